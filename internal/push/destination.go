// Package push leases the deliveries of push subscriptions and sends them to their destinations.
//
// The engine owns backoff, retry budgets, dead letters and key order. This package decides only
// how fast to lease (throttle.go), and what an answer means (the Destination).
package push

import (
	"context"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// Destination is somewhere to send deliveries. It connects when it first needs to.
type Destination interface {
	// Send makes one attempt, and returns soon after ctx ends. It is called concurrently. The
	// outcome is an Ack, or a Nack with a class; the sender takes the secrets out of its excerpt.
	Send(ctx context.Context, d *delivery.Delivery) ledger.Outcome
	// Close is called once no Send is running.
	Close()
}

// Opener makes the destination that a subscription's Push describes. It must not block.
type Opener func(subscription catalog.Subscription) (Destination, error)

// Failed is the outcome of an attempt that got no answer.
func Failed(ctx context.Context, err error) ledger.Outcome {
	if ctx.Err() != nil {
		return ledger.Outcome{Action: ledger.Nack, Class: ledger.Timeout, Excerpt: "no answer within push.timeout"}
	}
	return Refused(ledger.Unavailable, err)
}

// Refused is the outcome of an attempt that failed for a known reason.
func Refused(class ledger.Class, err error) ledger.Outcome {
	return ledger.Outcome{Action: ledger.Nack, Class: class, Excerpt: err.Error()}
}

func (open Opener) orUnusable(subscription catalog.Subscription) Destination {
	destination, err := open(subscription)
	if err != nil {
		return unusable{err}
	}
	return destination
}

// unusable stands in for a destination that could not be made, so that the reason shows in the
// delivery records, the breaker and the alerts like any other outage.
type unusable struct{ err error }

func (u unusable) Send(ctx context.Context, _ *delivery.Delivery) ledger.Outcome {
	return Failed(ctx, u.err)
}

func (unusable) Close() {}
