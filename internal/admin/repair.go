package admin

import (
	"cmp"
	"context"

	"waybill/client"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// Pause holds the records whose last failure had the named class, or with no class all of them.
func (o Operator) Pause(ctx context.Context, subscription, class string) error {
	return o.setPause(ctx, audit.Pause, o.Namespace.Subscriptions.Pause, subscription, class)
}

// Resume ends the pause of the named class, or with no class every pause.
func (o Operator) Resume(ctx context.Context, subscription, class string) error {
	return o.setPause(ctx, audit.Resume, o.Namespace.Subscriptions.Resume, subscription, class)
}

func (o Operator) setPause(ctx context.Context, verb audit.Verb, set func(context.Context, string, ledger.Class) error, subscription, className string) error {
	class, err := ledger.ParseClass(className)
	if err != nil {
		return err
	}
	action := audit.Action{Verb: verb, Subscription: subscription, Detail: audit.ClassDetail(class)}
	return o.do(ctx, action, func(ctx context.Context) error { return set(ctx, subscription, class) })
}

// Repair is a Discard of the matching pending records and dead letters, or a Redrive of the dead letters,
// which makes them pending again. A dry run also gives the mark up to which it counted.
func (o Operator) Repair(ctx context.Context, verb audit.Verb, subscription string, f delivery.Filter, terms Terms) (client.Affected, error) {
	change := o.Namespace.Records.Redrive
	if verb == audit.Discard {
		change = o.Namespace.Records.Discard
	}
	return o.changeRecords(ctx, audit.Action{Verb: verb, Subscription: subscription, Detail: audit.FilterDetail(f)}, change, f, terms)
}

// Correct redrives the one dead letter that the filter names, with another body for this subscription alone.
func (o Operator) Correct(ctx context.Context, subscription string, f delivery.Filter, body []byte, terms Terms) (client.Affected, error) {
	correct := func(ctx context.Context, subscription string, f delivery.Filter, dryRun bool) (int64, error) {
		// Once begun, it is finished and recorded.
		count, err := o.Namespace.Records.Correct(context.WithoutCancel(ctx), subscription, f, body, delivery.Author{User: o.User, Via: o.Via}, dryRun)
		if err == nil && count == 0 && !dryRun {
			// A count of zero could pass for success, and the operator's work would be lost.
			err = errs.Conflict("nothing was changed, because event %s is not a matching dead letter of %q", f.Event, subscription)
		}
		return count, err
	}
	action := audit.Action{Verb: audit.Redrive, Subscription: subscription, Detail: audit.CorrectionDetail(f, len(body))}
	return o.changeRecords(ctx, action, correct, f, terms)
}

func (o Operator) changeRecords(ctx context.Context, action audit.Action, change func(context.Context, string, delivery.Filter, bool) (int64, error),
	f delivery.Filter, terms Terms,
) (done client.Affected, err error) {
	subscription := action.Subscription
	if f.Before = terms.Mark; terms.DryRun {
		now, err := o.Namespace.Logs.Mark()
		if err != nil {
			return done, err
		}
		f.Before = cmp.Or(terms.Mark, now)
		done.DryRun, done.Mark = true, f.Before
	}
	if terms.DryRun || terms.Expect != nil {
		done.Count, err = change(ctx, subscription, f, true)
		if err = cmp.Or(err, CheckCount(done.Count, terms.Expect)); err != nil || terms.DryRun {
			return done, err
		}
		// More may come to match between the count and the change.
		f.AtMost, f.HasAtMost = done.Count, true
	}
	done.Count, err = change(ctx, subscription, f, false)
	// A change runs in slices, so one that failed or was called off may still have changed some records.
	if action.Count = done.Count; err == nil || done.Count > 0 {
		o.Record(ctx, action)
	}
	return done, err
}

// Discard is the Repair that a protocol's purge makes.
func (o Operator) Discard(ctx context.Context, subscription string, f delivery.Filter, terms Terms) (int64, error) {
	done, err := o.Repair(ctx, audit.Discard, subscription, f, terms)
	return done.Count, err
}

// Replay delivers retained events again. It counts those that it looks at, whether they match the
// bindings or not. The replay of a key starts at the earliest event, unless it is told otherwise.
func (o Operator) Replay(ctx context.Context, subscription string, r delivery.Replay, terms Terms) (int64, error) {
	if r.From.IsZero() && len(r.Key) == 0 {
		return 0, errs.Invalid("from must be earliest or a time such as %s", exampleTime)
	}
	if len(r.Key) > event.MaxKeyBytes {
		return 0, event.TooLarge("key bytes", len(r.Key), event.MaxKeyBytes)
	}
	r.From = cmp.Or(r.From, catalog.Earliest)
	count, err := o.Namespace.Subscriptions.CountReplay(ctx, subscription, r)
	if err = cmp.Or(err, CheckCount(count, terms.Expect)); err != nil || terms.DryRun {
		return count, err
	}
	action := audit.Action{Verb: audit.Replay, Subscription: subscription, Detail: audit.ReplayDetail(r), Count: count}
	return count, o.do(ctx, action, func(ctx context.Context) error { return o.Namespace.Subscriptions.Replay(ctx, subscription, r) })
}
