package rabbit

import (
	"context"
	"errors"
	"fmt"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

// Publish is basic.publish for one message and no channel. It returns once the message is durable.
func (v Vhost) Publish(ctx context.Context, exchange, routingKey string, properties, body []byte) (routed bool, _ error) {
	var p wire.Properties
	if err := p.Parse(properties); err != nil {
		return false, PreconditionFailed.Because("%v", err)
	}
	entrance, err := v.Entrance(ctx, exchange)
	if err != nil {
		return false, err
	}
	e := NewEvent(routingKey, AppendStored(nil, exchange, properties), body)
	if err := errors.Join(CheckUserID(&p, v.User.Name), entrance.Describe(&e, &p, false)); err != nil {
		return false, err
	}
	publications := []broker.Publication{{Topic: exchange, Events: []event.Event{e}}}
	if exchange == "" {
		if publications, err = v.toQueues(&e); len(publications) == 0 {
			return false, err
		}
	}
	placements, err := v.ns().Publish(ctx, publications...)
	if len(placements) > 0 && placements[0].Forwarding {
		_ = v.ns().Workers.FinishForwards(ctx) // The message is stored, and the background does what this leaves.
	}
	for _, placed := range placements {
		if placed.Overflowed {
			return false, PreconditionFailed.Because("rejected Unable to publish message. Check queue limits.")
		}
		routed = routed || placed.Routed || exchange == ""
	}
	return routed, err
}

// toQueues gives a publication for each queue that a message names to the default exchange, if it exists.
func (v Vhost) toQueues(e *event.Event) (publications []broker.Publication, _ error) {
	for _, name := range QueueNames(nil, e) {
		if v.ns().ReservesQueue(name) {
			return nil, fmt.Errorf("cannot publish to %v: %w", v.QueueNamed(name), errs.ErrReserved)
		}
		if err := v.MaySend(name); err != nil {
			return nil, err
		}
		target, found, err := v.QueueTarget(name)
		if err != nil {
			return nil, err
		}
		if found {
			target.Events = []event.Event{*e}
			publications = append(publications, target)
		}
	}
	return publications, nil
}
