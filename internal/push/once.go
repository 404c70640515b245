package push

import (
	"context"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// SendOnce makes one attempt with an event that has no record. It opens a destination of its own,
// so a sender's breaker, rate and connections neither affect it nor learn of it.
func (open Opener) SendOnce(ctx context.Context, subscription catalog.Subscription, e *event.Event) ledger.Outcome {
	destination := open.orUnusable(subscription)
	defer destination.Close()
	ctx, cancel := context.WithTimeout(ctx, subscription.Push.Deadline())
	defer cancel()
	outcome := destination.Send(ctx, &delivery.Delivery{Event: e, Receipt: delivery.Receipt{Attempt: 1}})
	outcome.Excerpt = secretsOf(subscription.Push).hide(outcome.Excerpt)
	return outcome
}
