package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// Processor is a Handler that has results to publish. If it returns nil, what it gave to out is
// published in the commit that acks the delivery. Otherwise none of it is, and the error means what a
// Handler's does. It may run more than once for a delivery, but only one run's results are published.
type Processor func(ctx context.Context, d *Delivery, out *Output) error

// Process is Consume for a Processor. Each delivery's results are published exactly once and, under key
// order, after those of the earlier deliveries of its key. Whatever else the processor does, such as a
// write to a database, can happen again.
//
// Results that the server refuses, as for a topic that does not exist, nack their delivery alone.
func (c *Client) Process(ctx context.Context, subscription string, processor Processor, options ...ConsumeOption) error {
	return c.consume(ctx, subscription, processor, options)
}

// Output collects the results of one delivery. It copies them, and sends nothing until the processor
// has returned. It is not safe for concurrent use, nor for any use afterwards.
type Output struct {
	publishes []encodedPublishes
	bytes     int
	// err is about the first event that could not be sent. It fails the delivery.
	err error
}

// encodedPublishes is a Publishes whose events are JSON already.
type encodedPublishes struct {
	Topic        string            `json:"topic,omitempty"`
	Subscription string            `json:"subscription,omitempty"`
	Events       []json.RawMessage `json:"events"`
}

// Publish adds events for a topic.
func (o *Output) Publish(topic string, events ...Event) {
	o.add(encodedPublishes{Topic: topic}, events)
}

// Enqueue adds events that go straight to a subscription.
func (o *Output) Enqueue(subscription string, events ...Event) {
	o.add(encodedPublishes{Subscription: subscription}, events)
}

func (o *Output) add(to encodedPublishes, events []Event) {
	var enc encoder
	for i := 0; i < len(events) && o.err == nil; i++ {
		var text []byte
		if _, o.err = enc.convert(&events[i]); o.err == nil {
			text, o.err = events[i].MarshalJSON()
		}
		to.Events, o.bytes = append(to.Events, text), o.bytes+len(text)+len(to.Topic)+len(to.Subscription)
	}
	if len(to.Events) > 0 {
		o.publishes = appendPublishes(o.publishes, to)
	}
}

// appendPublishes joins neighbours that go to the same place. It never writes to the events of next.
func appendPublishes(list []encodedPublishes, next encodedPublishes) []encodedPublishes {
	if n := len(list); n > 0 && list[n-1].Topic == next.Topic && list[n-1].Subscription == next.Subscription {
		list[n-1].Events = append(list[n-1].Events, next.Events...)
		return list
	}
	next.Events = slices.Clip(next.Events)
	return append(list, next)
}

// transactionBytes bounds the results of deliveries that share a transaction. With their receipts they
// stay under the 1 MiB that nginx lets through by default.
const transactionBytes = 512 << 10

// commitAll acks deliveries with their results, in order, and as many at a time as fit.
func (c *consumer) commitAll(ctx context.Context, leases []*lease) error {
	var failures []error
	for len(leases) > 0 {
		n, bytes := 1, leases[0].output.bytes
		for ; n < len(leases) && bytes+leases[n].output.bytes <= transactionBytes; n++ {
			bytes += leases[n].output.bytes
		}
		failures = append(failures, c.commit(ctx, leases[:n]))
		for _, l := range leases[:n] {
			l.committing.Store(false)
		}
		leases = leases[n:]
	}
	return errors.Join(failures...)
}

// commit narrows a refusal down, so that only the deliveries which cause it are held back. Trying some
// again is safe whatever became of the whole, because a receipt commits only once.
func (c *consumer) commit(ctx context.Context, leases []*lease) error {
	acks := Acks{Subscription: c.subscription}
	var publishes []encodedPublishes
	for _, l := range leases {
		acks.Receipts = append(acks.Receipts, l.receipt)
		for _, p := range l.output.publishes {
			publishes = appendPublishes(publishes, p)
		}
	}
	done, err := c.client.transact(ctx, map[string]any{"acks": []Acks{acks}, "publishes": publishes}, "")
	status := StatusOf(err)
	switch half := len(leases) / 2; {
	case err == nil:
		c.noteOverflows(done)
		return nil
	case status/100 != 4 || IsRetryable(err):
		return fmt.Errorf("commit the results of %d deliveries, which may come again: %w", len(leases), err)
	case half > 0:
		return errors.Join(c.commit(ctx, leases[:half]), c.commit(ctx, leases[half:]))
	case status == http.StatusConflict:
		c.opts.onError(fmt.Errorf("the results of a delivery came too late, and were dropped: %w", err))
		return nil
	}
	err = fmt.Errorf("its results were refused: %w", err)
	c.opts.onError(fmt.Errorf("handling %s: %w", leases[0].EventID, err))
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		err = Fail(Auth, err)
	}
	return c.send(ctx, verdict{"nack", FailureOf(err)}, acks.Receipts)
}

func (c *consumer) noteOverflows(done Transacted) {
	overflowed := 0
	for _, published := range done.Publishes {
		for _, placed := range published.Events {
			if placed.Overflowed {
				overflowed++
			}
		}
	}
	if overflowed > 0 {
		c.opts.onError(fmt.Errorf("a subscription at its length limit rejected %d results", overflowed))
	}
}
