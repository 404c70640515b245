package sqs

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"waybill/internal/base/lists"
	"waybill/internal/base/wait"
	"waybill/internal/bridge"
	rules "waybill/internal/protocol/sqs"
)

const (
	longPollSeconds = 20
	requestTimeout  = 10 * time.Second
	// maxReceiveAnswerBytes holds a batch of SQS's largest messages, with every byte escaped in JSON.
	maxReceiveAnswerBytes = 128 << 20
	// deleteGrace is how long a reader that is being stopped may go on deleting what it has stored.
	deleteGrace = 2 * time.Second
	// Messages that are not stored within firstExtension are kept hidden, extensionSeconds at a time.
	firstExtension   = 500 * time.Millisecond
	extensionSeconds = 30
)

// Read is the bridge.Reader for SQS.
func (i *Identity) Read(ctx context.Context, source bridge.Source, sink *bridge.Sink, dial bridge.Dial) error {
	q, err := newQueue(&source.SQS.SQS, i.credentials(sink.Namespace(), &source.SQS.SQS), dial, source.SQS.Receivers()+1, maxReceiveAnswerBytes)
	if err != nil {
		return err
	}
	defer q.Close()
	// A queue that cannot be reached shows as that, even while the sink is not ready for a receive.
	if failure, ok := errors.AsType[*url.Error](q.measureLag(ctx, sink)); ok {
		return fmt.Errorf("connect to SQS: %w", failure.Err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for wait.Sleep(ctx, bridge.LagInterval) {
			_ = q.measureLag(ctx, sink) // The keys may be allowed to receive and not to look.
		}
		return nil
	})
	group.Go(func() error {
		// The first receive waits least, so that the source's health is known at once.
		if err := q.move(ctx, sink, 1); err != nil {
			return err
		}
		for range source.SQS.Receivers() {
			group.Go(func() (err error) {
				for err == nil {
					err = q.move(ctx, sink, longPollSeconds)
				}
				return err
			})
		}
		return nil
	})
	return group.Wait()
}

// move receives, stores and then deletes one batch.
func (q *queue) move(ctx context.Context, sink *bridge.Sink, waitSeconds int32) error {
	if err := sink.AwaitReady(ctx); err != nil {
		return err
	}
	receiving, cancel := context.WithTimeout(ctx, time.Duration(waitSeconds)*time.Second+requestTimeout)
	defer cancel()
	received, err := q.ReceiveMessage(receiving, &sqs.ReceiveMessageInput{
		QueueUrl: q.url, MaxNumberOfMessages: rules.MaxBatchEntries, WaitTimeSeconds: waitSeconds,
		MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
	})
	if err != nil {
		return fmt.Errorf("receive from SQS: %w", cause(err))
	}
	if len(received.Messages) == 0 {
		sink.Healthy()
		return nil
	}
	messages := lists.Map(received.Messages, func(m types.Message) bridge.Message { return messageOf(&m) })
	storing, stored := context.WithCancel(ctx)
	var hiding sync.WaitGroup
	hiding.Go(func() { q.keepHidden(storing, received.Messages) })
	err = sink.Store(ctx, messages)
	stored()
	hiding.Wait()
	if err != nil {
		return err
	}
	return q.delete(ctx, received.Messages)
}

// keepHidden extends the messages' visibility timeout until ctx ends. Once that runs out, a receive
// that is already waiting takes them again, which counts towards the queue's maxReceiveCount.
func (q *queue) keepHidden(ctx context.Context, messages []types.Message) {
	for pause := firstExtension; wait.Sleep(ctx, pause); pause = min(2*pause, extensionSeconds*time.Second/4) {
		entries := make([]types.ChangeMessageVisibilityBatchRequestEntry, len(messages))
		for i := range messages {
			entries[i] = types.ChangeMessageVisibilityBatchRequestEntry{
				Id: new(strconv.Itoa(i)), ReceiptHandle: messages[i].ReceiptHandle, VisibilityTimeout: extensionSeconds,
			}
		}
		asking, cancel := context.WithTimeout(ctx, requestTimeout)
		// The keys may not be allowed this. No new receive begins meanwhile, which is the main defence.
		_, _ = q.ChangeMessageVisibilityBatch(asking, &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: q.url, Entries: entries})
		cancel()
	}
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

// measureLag leaves the lag as it was if it fails.
func (q *queue) measureLag(ctx context.Context, sink *bridge.Sink) error {
	counts := []types.QueueAttributeName{
		types.QueueAttributeNameApproximateNumberOfMessages, types.QueueAttributeNameApproximateNumberOfMessagesNotVisible,
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := q.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: q.url, AttributeNames: counts})
	if err != nil {
		return err
	}
	var lag int64
	for _, name := range counts {
		n, _ := strconv.ParseInt(answer.Attributes[string(name)], 10, 64)
		lag += n
	}
	sink.SetLag(lag)
	return nil
}
