package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// The load's clients for the three doors that are other people's protocols.

func (l *load) dialAMQP(node int) (*amqp.Channel, func(), error) {
	conn, err := amqp.DialConfig("amqp://"+appUser+":"+appSecret+"@"+l.nodes[node].AMQP+"/",
		amqp.Config{Heartbeat: time.Second, Dial: amqp.DefaultDial(tryTimeout)})
	if err != nil {
		return nil, nil, err
	}
	hangUp := func() { _ = conn.CloseDeadline(time.Now()) }
	context.AfterFunc(l.ctx, hangUp)
	channel, err := conn.Channel()
	if err != nil {
		hangUp()
	}
	return channel, hangUp, err
}

func (l *load) amqpSender(first int) sender {
	nodes := l.rotation(first)
	var channel *amqp.Channel
	var hangUp func()
	return func(ctx context.Context, lane, body string) error {
		return nodes.try(ctx, func(ctx context.Context, node int) (err error) {
			if channel == nil {
				if channel, hangUp, err = l.dialAMQP(node); err != nil {
					return err
				}
				err = channel.Confirm(false)
			}
			if err == nil {
				err = publishConfirmed(ctx, channel, lane, body)
			}
			if err != nil {
				hangUp()
				channel = nil
			}
			return err
		})
	}
}

func publishConfirmed(ctx context.Context, channel *amqp.Channel, key, body string) error {
	confirmation, err := channel.PublishWithDeferredConfirmWithContext(ctx, loadTopic, "parcel", false, false,
		amqp.Publishing{Headers: amqp.Table{"waybill-key": key}, Body: []byte(body)})
	if err != nil {
		return err
	}
	if confirmed, err := confirmation.WaitContext(ctx); !confirmed {
		return errors.Join(errors.New("not confirmed"), err)
	}
	return nil
}

func (l *load) consumeAMQP() {
	for node := len(l.nodes) - 1; l.rest(); node = (node + 1) % len(l.nodes) {
		channel, hangUp, err := l.dialAMQP(node)
		if err != nil {
			continue
		}
		if deliveries, err := channel.Consume(amqpQueue, "", false, false, false, false, nil); err == nil {
			for d := range deliveries {
				l.received("amqp", string(d.Body))
				_ = d.Ack(false) // AMQP does not answer an ack
			}
		}
		hangUp()
	}
}

// kafkaClient knows only the last node at first, and must learn of the others from metadata.
func (l *load) kafkaClient(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(l.nodes[len(l.nodes)-1].Kafka), kgo.SASL(plain.Auth{User: appUser, Pass: appSecret}.AsMechanism()),
		kgo.DialTimeout(tryTimeout), kgo.RequestTimeoutOverhead(tryTimeout), kgo.ProduceRequestTimeout(time.Second),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
	)...)
	must(t, err)
	context.AfterFunc(l.ctx, c.Close)
	return c
}

func (l *load) kafkaSender(t *testing.T) sender {
	c := l.kafkaClient(t, kgo.DefaultProduceTopic(loadTopic), kgo.ProducerLinger(0))
	return func(ctx context.Context, lane, body string) error {
		record, err := c.ProduceSync(ctx, kgo.KeyStringRecord(lane, body)).First()
		if err == nil {
			l.sawAt(position{record.Partition, record.Offset}, body)
		}
		return err
	}
}

func (l *load) kafkaReader(t *testing.T) *kgo.Client {
	return l.kafkaClient(t, kgo.ConsumeTopics(loadTopic), kgo.FetchMaxWait(tryTimeout/4))
}

func (l *load) consumeKafka(c *kgo.Client) {
	for l.rest() {
		c.PollFetches(l.ctx).EachRecord(func(record *kgo.Record) {
			l.sawAt(position{record.Partition, record.Offset}, string(record.Value))
			l.received("kafka", string(record.Value))
		})
	}
}

// sqsClients has one for each node.
func (l *load) sqsClients() (clients []*sqs.Client) {
	for _, node := range l.nodes {
		clients = append(clients, sqs.New(sqs.Options{
			BaseEndpoint: aws.String("http://" + node.SQS), Region: "us-east-1", Retryer: aws.NopRetryer{},
			Credentials: credentials.NewStaticCredentialsProvider(appUser, appSecret, ""),
		}))
	}
	return clients
}

func (l *load) declareSQS(t *testing.T) {
	t.Helper()
	queue, err := l.sqsClients()[0].CreateQueue(t.Context(), &sqs.CreateQueueInput{
		QueueName: aws.String(sqsQueue), Attributes: map[string]string{"FifoQueue": "true", "VisibilityTimeout": "1"},
	})
	must(t, err)
	l.queueURL = queue.QueueUrl
}

func (l *load) sqsSender(first int) sender {
	nodes, clients := l.rotation(first), l.sqsClients()
	return func(ctx context.Context, lane, body string) error {
		return nodes.try(ctx, func(ctx context.Context, node int) error {
			_, err := clients[node].SendMessage(ctx, &sqs.SendMessageInput{
				QueueUrl: l.queueURL, MessageBody: &body, MessageGroupId: &lane, MessageDeduplicationId: &body,
			})
			return err
		})
	}
}

func (l *load) consumeSQS() {
	for nodes, clients := l.rotation(1), l.sqsClients(); l.rest(); {
		_ = nodes.try(l.ctx, func(ctx context.Context, node int) error {
			got, err := clients[node].ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: l.queueURL, MaxNumberOfMessages: 10})
			if err != nil || len(got.Messages) == 0 {
				return err
			}
			done := &sqs.DeleteMessageBatchInput{QueueUrl: l.queueURL}
			for i, m := range got.Messages {
				l.received("sqs", *m.Body)
				done.Entries = append(done.Entries, types.DeleteMessageBatchRequestEntry{Id: aws.String(fmt.Sprint(i)), ReceiptHandle: m.ReceiptHandle})
			}
			_, err = clients[node].DeleteMessageBatch(ctx, done)
			return err
		})
	}
}
