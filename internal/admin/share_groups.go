package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/base/wait"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

const transactionPatience = 2 * time.Second

// ResetShareGroup moves a share group's start in some partitions of a topic. It delivers again what lies
// from each offset on, and discards the pending records before it. Dead letters before it stay.
func (o Operator) ResetShareGroup(ctx context.Context, name string, topic catalog.Topic, offsets map[int32]int64) error {
	var moves []string
	for _, partition := range slices.Sorted(maps.Keys(offsets)) {
		moves = append(moves, fmt.Sprintf("partition %d to %d", partition, offsets[partition]))
	}
	action := audit.Action{Verb: audit.Reset, Subscription: name, Detail: fmt.Sprintf("topic %s: %s", topic.Name, strings.Join(moves, ", "))}
	return o.skipPending(ctx, action, topic, func(ctx context.Context) error {
		return o.Namespace.Subscriptions.Seek(ctx, name, topic.Name, offsets)
	}, func(id event.ID) bool { return id.Offset < offsets[id.Partition] })
}

// DetachShareGroup unbinds a share group from a topic, and discards its pending records of that topic.
func (o Operator) DetachShareGroup(ctx context.Context, name string, topic catalog.Topic) error {
	action := audit.Action{Verb: audit.Discard, Subscription: name, Detail: "unbound from topic " + topic.Name}
	return o.skipPending(ctx, action, topic, func(ctx context.Context) error {
		_, err := o.Namespace.Subscriptions.Put(ctx, name, func(s *catalog.Subscription, exists bool) error {
			if !exists {
				return errs.NotFound("subscription", name)
			}
			s.Bindings = slices.DeleteFunc(s.Bindings, func(b route.Binding) bool { return b.Topic == topic.Name })
			return nil
		})
		return err
	}, func(event.ID) bool { return true })
}

// skipPending runs first, and then discards those of the topic's pending records that are skipped.
func (o Operator) skipPending(ctx context.Context, action audit.Action, topic catalog.Topic, first func(context.Context) error, skipped func(event.ID) bool) error {
	ctx = context.WithoutCancel(ctx)
	identity, err := o.Namespace.Topics.Identify(topic.UID)
	if err != nil {
		return err
	}
	// A record of an open transaction cannot be discarded, and would come once that commits. The first wait
	// keeps a transaction that hangs from leaving the change half made.
	if err := o.awaitTransactions(ctx, action.Subscription); err != nil {
		return err
	}
	if err := first(ctx); err != nil {
		return err
	}
	undecided := o.awaitTransactions(ctx, action.Subscription)
	action.Count, err = o.Namespace.Records.Discard(ctx, action.Subscription, delivery.Filter{
		States: []ledger.State{ledger.Pending},
		Where:  func(id event.ID) bool { return id.Topic == identity.ID && skipped(id) },
	}, false)
	o.Record(ctx, action)
	return cmp.Or(err, undecided)
}

// awaitTransactions gives the transactions that are open in a subscription now a moment to end.
func (o Operator) awaitTransactions(ctx context.Context, subscription string) error {
	ctx, cancel := context.WithTimeout(ctx, transactionPatience)
	defer cancel()
	open, err := o.Namespace.Records.Undecided(subscription)
	for err == nil && len(open) > 0 {
		if wait.Sleep(ctx, 10*time.Millisecond); ctx.Err() != nil {
			return fmt.Errorf("%w: a Kafka transaction with records for %q is open: try again once it has ended", errs.ErrInvalid, subscription)
		}
		var still []uint64
		still, err = o.Namespace.Records.Undecided(subscription)
		open = lists.Filter(open, func(number uint64) bool { return slices.Contains(still, number) })
	}
	return err
}

// shareGroup stands in for the warnings about bindings, which a share group reads in its own way.
func (w *warnings) shareGroup(s catalog.Subscription) {
	w.addIf(s.Push != nil, "push: the share group's Kafka consumers get errors, and no records, while it is pushed")
	for _, b := range s.Bindings {
		w.addIf(b.Pattern != "" || b.Exact || len(b.Headers) > 0, "bindings: a share group takes every record of %q, whatever the pattern and headers", b.Topic)
		w.addIf(b.Filter != "", "bindings: a share group takes every record of %q, whatever the filter", b.Topic)
	}
}
