package sqs

import (
	"errors"
	"slices"

	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// receiveAttempts remembers FIFO receives by their ReceiveRequestAttemptId, so that a client that
// lost an answer can have it again. Forgetting one is safe: its messages come back in order when
// their visibility ends.
type receiveAttempts struct {
	byID      *recent[attemptID, *receiveAttempt]
	byReceipt *recent[delivery.Receipt, attemptID]
}

type attemptID struct {
	queue queueName
	token string
}

// receiveAttempt holds no bodies: its deliveries have no Event, and events has their ids.
type receiveAttempt struct {
	deliveries []delivery.Delivery
	events     []event.ID
	bodyBytes  int
}

// receiveOnce repeats the receive that had this token, if it can, and otherwise makes a new one.
func (c *call) receiveOnce(q *queue, token string, opts delivery.ReceiveOptions) ([]delivery.Delivery, error) {
	id := attemptID{c.qualified(q.Name), token}
	if earlier, ok := c.attempts.byID.get(c.ns.Now(), id); ok {
		if again, err := c.repeat(q, earlier, opts); err != nil || again != nil {
			return again, err
		}
	}
	got, err := c.receive(q, opts)
	if err != nil || len(got) == 0 {
		return got, err
	}
	now := c.ns.Now()
	attempt := &receiveAttempt{deliveries: slices.Clone(got)}
	for i, d := range got {
		attempt.events = append(attempt.events, d.Event.ID)
		attempt.bodyBytes += len(d.Event.Body)
		attempt.deliveries[i].Event = nil
		c.attempts.byReceipt.put(now, d.Receipt, id)
	}
	c.attempts.byID.put(now, id, attempt)
	return got, nil
}

// repeat restarts the visibility of an earlier receive's messages. It gives none unless all are still in flight.
func (c *call) repeat(q *queue, earlier *receiveAttempt, opts delivery.ReceiveOptions) ([]delivery.Delivery, error) {
	c.share.Release()
	if err := c.reserve(c.ctx, len(earlier.events), earlier.bodyBytes); err != nil {
		return nil, err
	}
	again := slices.Clone(earlier.deliveries)
	receipts := make([]delivery.Receipt, len(again))
	for i, id := range earlier.events {
		e, err := c.delivered(q, id)
		if errors.Is(err, errs.ErrNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		again[i].Event, receipts[i] = e, again[i].Receipt
	}
	verdicts, err := c.ns.Workers.Settle(c.ctx, q.Name, extension(opts.Lease), receipts...)
	if err != nil || slices.ContainsFunc(verdicts, func(v ledger.Verdict) bool { return v != ledger.Accepted }) {
		return nil, err
	}
	return again, nil
}

// delivered reads an event as the queue delivers it, which is with any body that an operator has corrected.
func (c *call) delivered(q *queue, id event.ID) (*event.Event, error) {
	stored, _, err := c.ns.Logs.Event(c.ctx, id)
	if err != nil {
		return nil, err
	}
	corrected := *stored
	if corrected.Body, err = c.ns.Records.CorrectedBody(c.ctx, q.Name, id); errors.Is(err, errs.ErrNotFound) {
		return stored, nil
	}
	return &corrected, err
}

// forgetAttempt notes that a message was deleted or had its visibility changed, after which its
// receive cannot be repeated.
func (c *call) forgetAttempt(q *queue, receipt delivery.Receipt) {
	if id, ok := c.attempts.byReceipt.get(c.ns.Now(), receipt); ok && id.queue == c.qualified(q.Name) {
		c.attempts.byID.remove(id)
		c.attempts.byReceipt.remove(receipt)
	}
}
