package sqs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/notification"
	"waybill/internal/protocol/sqs"
)

// maxSelectors bounds the lists of attribute names, which are searched for each attribute of each message.
const maxSelectors = 100

type receiveInput struct {
	queueRef
	MaxNumberOfMessages *int
	VisibilityTimeout   *int
	WaitTimeSeconds     *int
	// AttributeNames is the older name of MessageSystemAttributeNames.
	AttributeNames              []string `query:"AttributeName"`
	MessageSystemAttributeNames []string `query:"MessageSystemAttributeName"`
	MessageAttributeNames       []string `query:"MessageAttributeName"`
	AttemptID                   string   `json:"ReceiveRequestAttemptId" query:"ReceiveRequestAttemptId"`
}

type receiveResult struct {
	Messages []message `json:",omitempty" xml:"Message"`
}

func (c *call) receiveMessage(in *receiveInput) (*receiveResult, error) {
	q := c.queue
	opts, err := q.receiveOptions(in)
	if err != nil {
		return nil, err
	}
	asked := selection{slices.Concat(in.AttributeNames, in.MessageSystemAttributeNames), in.MessageAttributeNames}
	if len(asked.system)+len(asked.custom) > maxSelectors {
		return nil, invalidParameterValue.errorf("A receive names at most %d attributes.", maxSelectors)
	}
	var got []delivery.Delivery
	if q.fifo() && in.AttemptID != "" {
		got, err = c.receiveOnce(q, in.AttemptID, opts)
	} else {
		got, err = c.receive(q, opts)
	}
	if err != nil {
		return nil, err
	}
	messages := make([]message, len(got))
	wrapper := notification.Wrapper{Namespace: c.operator.Namespace, Signers: c.Signers, Queue: q.Name, BaseURL: awsapi.BaseURL(c.request)}
	for i, d := range got {
		if d.Event, err = wrapper.Wrap(c.ctx, &d); err != nil {
			return nil, err
		}
		messages[i] = q.message(&d, asked)
	}
	return &receiveResult{messages}, nil
}

func (q *queue) receiveOptions(in *receiveInput) (delivery.ReceiveOptions, error) {
	most, badMost := intParameter("MaxNumberOfMessages", in.MaxNumberOfMessages, 1, 1, sqs.MaxBatchEntries)
	wait, badWait := intParameter("WaitTimeSeconds", in.WaitTimeSeconds, waitSeconds.of(q), 0, maxWaitSeconds)
	visibility, badVisibility := intParameter("VisibilityTimeout", in.VisibilityTimeout, 0, 0, maxVisibilitySeconds)
	opts := delivery.ReceiveOptions{Max: most, Wait: seconds(wait), Lease: q.Lease, HasLease: true, KeyRuns: q.fifo()}
	if in.VisibilityTimeout != nil {
		opts.Lease = seconds(visibility)
	}
	return opts, cmp.Or(badMost, badWait, badVisibility, checkToken("ReceiveRequestAttemptId", in.AttemptID))
}

func (c *call) receive(q *queue, opts delivery.ReceiveOptions) ([]delivery.Delivery, error) {
	c.listed.StartConsuming(q.Name)
	opts.MaxInFlight, opts.BeforeRead = c.MaxInFlight, c.reserve
	c.share.Release()
	deliveries, err := c.ns.Workers.Receive(c.ctx, q.Name, opts)
	if errors.Is(err, errs.ErrInFlightLimit) {
		return nil, c.refuseOverLimit(q, opts.Wait)
	}
	return c.keepWhatFits(q, deliveries), err
}

// usualAttributeBytes is reserved for each message before its attributes have been read.
const usualAttributeBytes = 1024

// keepWhatFits gives back the messages for whose larger attributes there is no memory. The first always fits.
func (c *call) keepWhatFits(q *queue, deliveries []delivery.Delivery) []delivery.Delivery {
	for i, d := range deliveries {
		if !c.share.TryAdd(awsapi.BodyCopies*(d.Event.Size()-len(d.Event.Body)-usualAttributeBytes)) && i > 0 {
			receipts := lists.Map(deliveries[i:], func(d delivery.Delivery) delivery.Receipt { return d.Receipt })
			// If this fails the leases have ended with their queue or engine.
			_, _ = c.ns.Workers.Settle(context.WithoutCancel(c.ctx), q.Name, ledger.Outcome{Action: ledger.Unsent}, receipts...)
			return deliveries[:i]
		}
	}
	return deliveries
}

// reserve waits for the memory that an answer of that many messages takes.
func (c *call) reserve(ctx context.Context, count, bodyBytes int) error {
	return c.share.Reserve(ctx, awsapi.BodyCopies*(bodyBytes+count*usualAttributeBytes))
}

// refuseOverLimit follows AWS: only a short poll of a standard queue gets an error, and the others
// get no messages. A long poll is held for a moment, or its worker would spin.
func (c *call) refuseOverLimit(q *queue, wait time.Duration) error {
	if wait == 0 && !q.fifo() {
		return overLimit.errorf("The queue has %d messages in flight, which is the limit.", c.MaxInFlight)
	}
	select {
	case <-c.ctx.Done():
	case <-time.After(min(wait, time.Second)):
	}
	return nil
}
