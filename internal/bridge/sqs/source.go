package sqs

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"waybill/internal/bridge"
)

const (
	batchMessages   = 10
	longPollSeconds = 20
	requestTimeout  = 10 * time.Second
	// maxReceiveAnswerBytes holds a batch of SQS's largest messages, with every byte escaped in JSON.
	maxReceiveAnswerBytes = 128 << 20
	// deleteGrace is how long a reader that is being stopped may go on deleting what it has stored.
	deleteGrace = 2 * time.Second
)

// Read is the bridge.Reader for SQS.
func Read(ctx context.Context, source bridge.Source, sink *bridge.Sink, dial bridge.Dial) error {
	q, err := newQueue(&source.SQS.SQS, dial, source.SQS.Receivers()+1, maxReceiveAnswerBytes)
	if err != nil {
		return err
	}
	defer q.Close()
	// The first receive waits least, so that the source's health is known at once.
	if err := q.move(ctx, sink, 1); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { q.measureLag(ctx, sink); return nil })
	for range source.SQS.Receivers() {
		group.Go(func() (err error) {
			for err == nil {
				err = q.move(ctx, sink, longPollSeconds)
			}
			return err
		})
	}
	return group.Wait()
}

// move receives, stores and then deletes one batch.
func (q *queue) move(ctx context.Context, sink *bridge.Sink, waitSeconds int32) error {
	receiving, cancel := context.WithTimeout(ctx, time.Duration(waitSeconds)*time.Second+requestTimeout)
	defer cancel()
	received, err := q.ReceiveMessage(receiving, &sqs.ReceiveMessageInput{
		QueueUrl: q.url, MaxNumberOfMessages: batchMessages, WaitTimeSeconds: waitSeconds,
		MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
	})
	if err != nil {
		return fmt.Errorf("receive from SQS: %w", cause(err))
	}
	if len(received.Messages) == 0 {
		sink.Healthy()
		return nil
	}
	messages := make([]bridge.Message, len(received.Messages))
	for i := range messages {
		messages[i] = messageOf(&received.Messages[i])
	}
	if err := sink.Store(ctx, messages); err != nil {
		return err
	}
	return q.delete(ctx, received.Messages)
}

func (q *queue) delete(ctx context.Context, messages []types.Message) error {
	deleting, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(deleteGrace, cancel) })()

	entries := make([]types.DeleteMessageBatchRequestEntry, len(messages))
	for i := range messages {
		entries[i] = types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: messages[i].ReceiptHandle}
	}
	// An entry fails if its visibility timeout ran out during the commit. That message comes
	// again, and its id is then known.
	if _, err := q.DeleteMessageBatch(deleting, &sqs.DeleteMessageBatchInput{QueueUrl: q.url, Entries: entries}); err != nil {
		return fmt.Errorf("delete from SQS: %w", cause(err))
	}
	return nil
}

// measureLag leaves the lag as it was if it fails: the keys may be allowed to receive and not to look.
func (q *queue) measureLag(ctx context.Context, sink *bridge.Sink) {
	counts := []types.QueueAttributeName{
		types.QueueAttributeNameApproximateNumberOfMessages, types.QueueAttributeNameApproximateNumberOfMessagesNotVisible,
	}
	for ok := true; ok; ok = bridge.Sleep(ctx, bridge.LagInterval) {
		asking, cancel := context.WithTimeout(ctx, requestTimeout)
		answer, err := q.GetQueueAttributes(asking, &sqs.GetQueueAttributesInput{QueueUrl: q.url, AttributeNames: counts})
		cancel()
		if err != nil {
			continue
		}
		var lag int64
		for _, name := range counts {
			n, _ := strconv.ParseInt(answer.Attributes[string(name)], 10, 64)
			lag += n
		}
		sink.SetLag(lag)
	}
}
