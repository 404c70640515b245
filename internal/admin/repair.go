package admin

import (
	"cmp"
	"context"
	"time"

	"waybill/client"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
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
	return o.changeRecords(ctx, verb, change, subscription, f, terms)
}

func (o Operator) changeRecords(ctx context.Context, verb audit.Verb, change func(context.Context, string, delivery.Filter, bool) (int64, error),
	subscription string, f delivery.Filter, terms Terms,
) (done client.Affected, err error) {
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
		if err = cmp.Or(err, checkCount(done.Count, terms.Expect)); err != nil || terms.DryRun {
			return done, err
		}
		// More may come to match between the count and the change.
		f.AtMost, f.HasAtMost = done.Count, true
	}
	done.Count, err = change(ctx, subscription, f, false)
	// A change runs in slices, so one that failed or was called off may still have changed some records.
	if err == nil || done.Count > 0 {
		o.Record(ctx, audit.Action{Verb: verb, Subscription: subscription, Detail: audit.FilterDetail(f), Count: done.Count})
	}
	return done, err
}

// Discard is the Repair that a protocol's purge makes.
func (o Operator) Discard(ctx context.Context, subscription string, f delivery.Filter, terms Terms) (int64, error) {
	done, err := o.Repair(ctx, audit.Discard, subscription, f, terms)
	return done.Count, err
}

// Replay delivers again the retained events from a point on. It counts those that it looks at,
// whether they match the bindings or not.
func (o Operator) Replay(ctx context.Context, subscription string, from time.Time, terms Terms) (int64, error) {
	if from.IsZero() {
		return 0, errs.Invalid("from must be earliest or a time such as %s", exampleTime)
	}
	count, err := o.Namespace.Subscriptions.CountReplay(ctx, subscription, from)
	if err = cmp.Or(err, checkCount(count, terms.Expect)); err != nil || terms.DryRun {
		return count, err
	}
	action := audit.Action{Verb: audit.Replay, Subscription: subscription, Detail: audit.ReplayDetail(from), Count: count}
	return count, o.do(ctx, action, func(ctx context.Context) error { return o.Namespace.Subscriptions.Replay(ctx, subscription, from) })
}
