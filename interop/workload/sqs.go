package workload

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"waybill/interop/history"
)

func (l *Load) sqsClient() (c *sqs.Client, queueURL *string) {
	return sqs.New(sqs.Options{
		BaseEndpoint: aws.String("http://" + l.routed.SQS), Region: "us-east-1", Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(cmp.Or(l.User, "any"), cmp.Or(l.Secret, "any"), ""),
		HTTPClient:  &http.Client{Transport: &http.Transport{}, Timeout: l.CallTimeout},
	}), aws.String("http://" + l.routed.SQS + "/000000000000/" + sqsQueue)
}

// declareSQS makes a FIFO queue, since a standard one answers a stale delete with success.
func (l *Load) declareSQS() {
	c, _ := l.sqsClient()
	_, err := c.CreateQueue(l.consuming, &sqs.CreateQueueInput{
		QueueName: aws.String(sqsQueue), Attributes: map[string]string{"FifoQueue": "true", "VisibilityTimeout": "1"},
	})
	must(l.t, err)
}

func (l *Load) sqsSender() sender {
	c, queueURL := l.sqsClient()
	return func(p parcel) history.Outcome {
		message := &sqs.SendMessageInput{QueueUrl: queueURL, MessageBody: aws.String(string(p.body)), MessageGroupId: &p.key, MessageDeduplicationId: &p.name}
		if p.spoiled {
			message.DelaySeconds = 5 // A FIFO queue has no delay for one message.
		}
		for {
			_, err := c.SendMessage(l.producing, message)
			switch refusal, answered := errors.AsType[*awshttp.ResponseError](err); {
			case err == nil:
				return history.Done
			case answered && refusal.HTTPStatusCode() == http.StatusBadRequest:
				return history.Failed
			case !l.rest(l.producing):
				return history.Unknown
			}
		}
	}
}

// workSQS handles a receive in order, as it may hold a run of one key.
func (l *Load) workSQS() {
	c, queueURL := l.sqsClient()
	const receiveCount = types.MessageSystemAttributeNameApproximateReceiveCount
	for l.consuming.Err() == nil {
		asked := l.Now()
		got, err := c.ReceiveMessage(l.consuming, &sqs.ReceiveMessageInput{
			QueueUrl: queueURL, MaxNumberOfMessages: 10, WaitTimeSeconds: int32(l.CallTimeout.Seconds() / 2),
			MessageSystemAttributeNames: []types.MessageSystemAttributeName{receiveCount},
		})
		if err != nil || len(got.Messages) < 10 {
			l.rest(l.consuming)
		}
		if err != nil || len(got.Messages) == 0 {
			continue
		}
		batch, acks := &sqs.DeleteMessageBatchInput{QueueUrl: queueURL}, map[string]*history.Ack{}
		for i, m := range got.Messages {
			attempt, _ := strconv.Atoi(m.Attributes[string(receiveCount)])
			acks[strconv.Itoa(i)] = l.ack(l.Receive(history.Delivery{
				Subscription: sqsQueue, Body: nameOf([]byte(*m.Body)), IdempotencyKey: *m.MessageId + ":" + sqsQueue,
				Attempt: uint32(attempt), Asked: asked,
			}))
			batch.Entries = append(batch.Entries, types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle})
		}
		if deleted, err := c.DeleteMessageBatch(l.consuming, batch); err == nil {
			for _, entry := range deleted.Successful {
				l.End(&acks[*entry.Id].Span, history.Done)
			}
		}
	}
}
