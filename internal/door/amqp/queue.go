package amqp

import (
	"context"
	"errors"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/amqp/wire"
)

type queueSpec struct {
	name                                        string
	durable, exclusive, autoDelete, serverNamed bool
	// A policy, which only an import has, shapes a new queue and need not be repeated.
	arguments, policy wire.Table
}

// queue is a subscription, which another door may have made, or a stream. A stream is a topic,
// and has only a name and notes here.
type queue struct {
	catalog.Subscription
	isStream bool
}

type queueDepth struct {
	ready     int64
	consumers int
}

// queueType is empty for a subscription that another door made.
func queueType(s *catalog.Subscription) string { return s.Notes[notePrefix+argQueueType] }

func roleToChange(s *catalog.Subscription) auth.Role {
	if s.Owner != "" {
		return auth.Consume
	}
	return auth.Admin
}

// anyQueue finds a queue, whoever owns it.
func (t topology) anyQueue(name string) (queue, error) {
	s, err := t.ns.Subscriptions.Settings(name)
	if !errors.Is(err, errs.ErrNotFound) {
		return queue{Subscription: s}, err
	}
	log, err := t.ns.Topics.Settings(streamTopic(name))
	if errors.Is(err, errs.ErrNotFound) {
		err = t.queueNamed(name).missing()
	}
	return queue{Subscription: catalog.Subscription{Name: name, Notes: log.Notes}, isStream: true}, err
}

// queue finds a queue that is not another connection's.
func (t topology) queue(name string) (queue, error) {
	q, err := t.anyQueue(name)
	if q.Owner != "" && q.Owner != t.owner {
		return q, t.locked(name)
	}
	return q, err
}

func (t topology) locked(name string) error {
	return resourceLocked.because("cannot obtain exclusive access to locked %v. It could be originally declared on "+
		"another connection or the exclusive property value does not match that of the original declaration.", t.queueNamed(name))
}

func readyCount(stats *delivery.Stats) int64 { return stats.Pending - stats.InFlight }

func (t topology) depth(q *queue) (queueDepth, error) {
	if q.isStream {
		bounds, err := t.streamBounds(q.Name)
		return queueDepth{ready: bounds.Events()}, err
	}
	stats, err := t.ns.Subscriptions.Stats(q.Name)
	return queueDepth{readyCount(&stats), stats.Consumers}, err
}

// inspectQueue is a passive declaration, which counts as use of a queue that expires.
func (t topology) inspectQueue(ctx context.Context, name string) (queueDepth, error) {
	q, err := t.queue(name)
	if err == nil && q.IdleExpiry > 0 {
		_, err = t.ns.Subscriptions.PutSettings(ctx, name, func(_ *catalog.Subscription, exists bool) error {
			if !exists {
				return t.queueNamed(name).missing()
			}
			return nil
		})
	}
	if err != nil {
		return queueDepth{}, err
	}
	return t.depth(&q)
}

func (t topology) declareQueue(ctx context.Context, spec queueSpec) (queueDepth, error) {
	r := t.queueNamed(spec.name)
	if err := r.refuseReservedName(); err != nil && !spec.serverNamed {
		return queueDepth{}, err
	}
	wanted, err := spec.settings(r)
	if err != nil {
		return queueDepth{}, err
	}
	if spec.exclusive {
		wanted.Owner = t.owner
	}
	if timeout := t.givenTimeout(underPolicy(spec.arguments, spec.policy), r); timeout > 0 {
		wanted.Notes[noteConsumerTimeout] = timeout.String()
	}
	q, err := t.anyQueue(spec.name)
	if unlessNotFound(err) != nil {
		return queueDepth{}, err
	} else if err != nil {
		q.isStream = queueType(&wanted.Subscription) == stream
	}
	if q.isStream {
		err = t.putStream(ctx, &wanted, r)
	} else {
		err = t.putQueue(ctx, &wanted, spec.arguments, r)
	}
	if err != nil {
		return queueDepth{}, err
	}
	return t.depth(&q)
}

func (t topology) putQueue(ctx context.Context, wanted *queueSettings, given wire.Table, r resource) error {
	var shortened bool
	_, err := t.ns.Subscriptions.PutSettings(ctx, wanted.Name, func(s *catalog.Subscription, exists bool) error {
		if !exists {
			*s = wanted.Subscription
			return t.mayCreate(s, r)
		}
		if err := t.requireSameQueue(&wanted.Subscription, s, r); err != nil {
			return err
		}
		t.adoptTimeout(&s.Notes, wanted)
		q := queueSettings{Subscription: *s}
		if err := queueArguments.additions().apply(&q, given, r); err != nil {
			return err
		}
		if q.Ordered == s.Ordered && q.OrderBy == s.OrderBy && q.FairBy == s.FairBy && q.Retry == s.Retry && q.Inbox == s.Inbox {
			return nil
		}
		*s, shortened = q.Subscription, keepsLess(q.Inbox, s.Inbox)
		return t.require(roleToChange(s), r)
	})
	if err == nil && shortened {
		t.ns.operator.Record(ctx, audit.Action{Verb: audit.Update, Subscription: wanted.Name, Detail: shortenedRetention})
	}
	return err
}

func (t topology) mayCreate(s *catalog.Subscription, r resource) error {
	if err := t.require(roleToChange(s), r); err != nil || s.Forward == nil {
		return err
	}
	// Dead-lettering publishes, so without this a consumer could write to any queue through its own.
	return t.require(auth.Publish, t.exchangeNamed(s.Forward.Topic))
}

func (t topology) requireSameQueue(wanted, current *catalog.Subscription, r resource) error {
	if wanted.Owner != current.Owner {
		return t.locked(r.name)
	}
	attributes := []attribute{
		flagAttribute("durable", !wanted.Transient, !current.Transient),
		flagAttribute("auto_delete", wanted.AutoDelete, current.AutoDelete),
	}
	// A subscription from another door passes for a classic queue and for a quorum queue.
	if queueType(current) != "" || queueType(wanted) == stream {
		attributes = append(attributes, attribute{argQueueType, quote(queueType(wanted)), quote(queueType(current))})
	}
	return r.requireEquivalent(append(attributes, queueArguments.attributes(wanted.Notes, current.Notes)...))
}

func (t topology) queueToChange(name string) (queue, error) {
	q, err := t.queue(name)
	if err != nil {
		return q, err
	}
	return q, t.require(roleToChange(&q.Subscription), t.queueNamed(name))
}

func (t topology) purgeQueue(ctx context.Context, name string) (int64, error) {
	q, err := t.queueToChange(name)
	if err != nil {
		return 0, err
	}
	if q.isStream {
		return 0, notImplemented.because("queue.purge not supported by stream queues %v", t.queueNamed(name))
	}
	return t.ns.operator.Discard(ctx, name, delivery.Filter{States: []ledger.State{ledger.Pending}, NotInFlight: true}, admin.Terms{})
}

// deleteQueue returns how many messages were waiting.
func (t topology) deleteQueue(ctx context.Context, name string, guard delivery.DeleteGuard) (int64, error) {
	q, err := t.queueToChange(name)
	if err != nil {
		return 0, err
	}
	var stats delivery.Stats
	switch {
	case q.isStream:
		return t.deleteStream(ctx, &q, guard)
	case q.Owner != "":
		stats, err = t.ns.operator.DeleteExclusive(ctx, name, guard)
	default:
		stats, err = t.ns.operator.DeleteSubscription(ctx, name, guard, nil)
	}
	switch {
	case errors.Is(err, errs.ErrInUse):
		err = preconditionFailed.because("%v in use", t.queueNamed(name))
	case errors.Is(err, errs.ErrNotEmpty):
		err = preconditionFailed.because("%v not empty", t.queueNamed(name))
	}
	return readyCount(&stats), err
}

// deleteIfOwned deletes an exclusive queue, unless it has gone and its name is now another's.
// That is the end of its lifetime, as with auto-delete, and not an operator's action.
func (t topology) deleteIfOwned(ctx context.Context, name string) error {
	s, err := t.ns.Subscriptions.Settings(name)
	if err == nil && s.Owner == t.owner {
		_, err = t.ns.Subscriptions.Delete(ctx, name, delivery.DeleteGuard{})
	}
	return unlessNotFound(err)
}
