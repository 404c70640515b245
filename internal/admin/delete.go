package admin

import (
	"context"

	"waybill/internal/admin/audit"
	"waybill/internal/broker/delivery"
)

// DeleteSubscription returns the stats as they last stood. expect counts pending records and dead letters.
func (o Operator) DeleteSubscription(ctx context.Context, name string, guard delivery.DeleteGuard, expect *int64) (delivery.Stats, error) {
	guard.AtMost = expect
	stats, err := o.Namespace.Subscriptions.Delete(context.WithoutCancel(ctx), name, guard)
	if err == nil {
		o.Record(ctx, audit.Action{Verb: audit.Delete, Subscription: name, Count: stats.Pending + stats.DeadLettered})
	}
	return stats, err
}

// DeleteExclusive is DeleteSubscription for its owner, and leaves no record if it was empty. An RPC client
// may delete one for each call, and should not wait for a second commit that would tell an operator nothing.
func (o Operator) DeleteExclusive(ctx context.Context, name string, guard delivery.DeleteGuard) (delivery.Stats, error) {
	stats, err := o.Namespace.Subscriptions.Delete(context.WithoutCancel(ctx), name, guard)
	if count := stats.Pending + stats.DeadLettered; err == nil && count > 0 {
		o.Record(ctx, audit.Action{Verb: audit.Delete, Subscription: name, Count: count})
	}
	return stats, err
}

// DeleteTopic removes a topic and the bindings to it. expect counts the events in its log.
func (o Operator) DeleteTopic(ctx context.Context, name string, ifUnused bool, expect *int64) error {
	action := audit.On(audit.Delete, "topic", name)
	err := o.Namespace.Logs.DeleteTopic(context.WithoutCancel(ctx), name, ifUnused, func(events int64) error {
		action.Count = events
		return CheckCount(events, expect)
	})
	if err == nil {
		o.Record(ctx, action)
	}
	return err
}
