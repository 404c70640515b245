package push

import (
	"context"
	"errors"
	"net/http"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

// Payload is what is sent in place of an event's own body.
type Payload struct {
	Body        []byte
	ContentType string
	// Header is added to a request, with one value for each name. A destination that is not HTTP ignores it.
	Header http.Header
}

// A Composer makes the payload of one attempt, and is called concurrently. An error that wraps
// errs.ErrInvalid is an invalid payload, which is not retried. Any other but ErrNothingToSend is an outage.
type Composer func(ctx context.Context, d *delivery.Delivery) (Payload, error)

// ErrNothingToSend is a Composer's way to have a delivery count as done.
var ErrNothingToSend = errors.New("there is nothing to send")

// Composing is the one place where a push's body is made from its event. composerFor is asked once for
// each version of a subscription's Push, and gives nil where the event goes as it is.
func Composing(open Opener, composerFor func(catalog.Subscription) Composer) Opener {
	return func(subscription catalog.Subscription) (Destination, error) {
		destination, err := open(subscription)
		if compose := composerFor(subscription); err == nil && compose != nil {
			return composing{destination, compose}, nil
		}
		return destination, err
	}
}

type composing struct {
	Destination
	compose Composer
}

func (c composing) Send(ctx context.Context, d *delivery.Delivery) ledger.Outcome {
	payload, err := c.compose(ctx, d)
	switch {
	case errors.Is(err, ErrNothingToSend):
		return ledger.Outcome{Action: ledger.Ack}
	case errors.Is(err, errs.ErrInvalid):
		return Refused(ledger.InvalidPayload, err)
	case err != nil:
		return Failed(ctx, err)
	}
	// The event is shared with the log and with other subscriptions.
	ev, composed := *d.Event, *d
	ev.Body, ev.ContentType, composed.Event = payload.Body, payload.ContentType, &ev
	if to, isHTTP := c.Destination.(*endpoint); isHTTP {
		return to.post(ctx, &composed, payload.Header)
	}
	return c.Destination.Send(ctx, &composed)
}
