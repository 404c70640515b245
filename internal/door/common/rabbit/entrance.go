package rabbit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

// Entrance is an exchange that a user has been found able to publish to.
type Entrance struct {
	Exchange string
	delayed  bool
	// compacted is set if each message needs a key.
	compacted *catalog.Topic
}

// Entrance checks an exchange once for any number of messages.
func (v Vhost) Entrance(ctx context.Context, exchange string) (Entrance, error) {
	entrance, r := Entrance{Exchange: exchange}, v.exchangeNamed(exchange)
	if exchange == "" && v.User.MaySome(auth.Publish, auth.Subscription) {
		return entrance, nil // MaySend checks each queue.
	}
	if err := v.require(auth.Publish, r); err != nil || exchange == "" {
		return entrance, err
	}
	topic, err := v.storedExchange(ctx, exchange)
	switch {
	case err != nil:
		return entrance, err
	case topic.Internal:
		return entrance, AccessRefused.Because("cannot publish to internal %v", r)
	case v.ns().Reserves(exchange):
		return entrance, fmt.Errorf("cannot publish to %v: %w", r, errs.ErrReserved)
	}
	if entrance.delayed = isDelayed(&topic); topic.Compact {
		entrance.compacted = new(topic)
	}
	return entrance, nil
}

// Describe completes and checks the event of a message, so that one that is refused fails alone
// and not its batch. edited says that p is no longer what the event has stored.
func (to Entrance) Describe(e *event.Event, p *wire.Properties, edited bool) error {
	hasBCC, err := describe(e, p, to.delayed)
	if err == nil && to.compacted != nil {
		err = to.compacted.CheckKey(e)
	}
	if err != nil {
		return err
	}
	if hasBCC {
		p[wire.Headers] = wire.Table(p[wire.Headers]).Without(func(name string) bool { return name == "BCC" })
	}
	if hasBCC || edited {
		e.Properties = p.Append(AppendStored(nil, to.Exchange, nil))
	}
	if err := e.CheckLimits(); err != nil {
		return err
	}
	// The default exchange makes a copy for each queue that the message names.
	if copies := 1 + len(e.AlsoTypes); to.Exchange == "" && copies > 1 && copies*e.Size() > broker.MaxPublishBytes {
		return event.TooLarge("bytes in copies for CC and BCC", copies*e.Size(), broker.MaxPublishBytes)
	}
	return nil
}

// CheckUserID refuses a message that claims to be from someone else.
func CheckUserID(p *wire.Properties, login string) error {
	if user := p[wire.UserID]; user != nil && string(user) != login {
		return PreconditionFailed.Because("user_id property set to '%s' but authenticated user was '%s'", user, login)
	}
	return nil
}

// QueueNames lists, once each, the queues that a message names to the default exchange.
func QueueNames(scratch []string, e *event.Event) []string {
	names := append(append(scratch, e.Type), e.AlsoTypes...)
	slices.Sort(names)
	return slices.Compact(names)
}

// QueueTarget gives the publication through which the default exchange reaches a queue.
func (v Vhost) QueueTarget(name string) (target broker.Publication, found bool, err error) {
	q, err := v.storedQueue(name)
	switch {
	case errors.Is(err, errs.ErrInvalid):
		return target, false, nil
	case err != nil:
		return target, false, UnlessNotFound(err)
	case q.IsStream:
		return broker.Publication{Topic: StreamTopic(name)}, true, nil
	}
	return broker.Publication{Subscription: name}, true, nil
}
