package rabbit

import (
	"context"
	"errors"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/amqp/wire"
)

// QueueSpec is the declaration of a queue.
type QueueSpec struct {
	Name                                        string
	Durable, Exclusive, AutoDelete, ServerNamed bool
	Arguments                                   wire.Table
}

// Queue is a subscription, which another door may have made, or a stream. A stream is a topic,
// and has only a name and notes here.
type Queue struct {
	catalog.Subscription
	IsStream bool
}

// Depth is what a declaration tells of a queue.
type Depth struct {
	Ready     int64
	Consumers int
}

// queueType is empty for a subscription that another door made.
func queueType(s *catalog.Subscription) string { return s.Notes[notePrefix+argQueueType] }

func roleToChange(s *catalog.Subscription) auth.Role {
	if s.Owner != "" {
		return auth.Consume
	}
	return auth.Admin
}

// Queue finds a queue, whoever owns it.
func (v Vhost) Queue(name string) (Queue, error) { return v.queueFor(auth.AnyRole, name) }

// queueFor refuses alike whether or not the queue exists.
func (v Vhost) queueFor(role auth.Role, name string) (Queue, error) {
	q, err := v.storedQueue(name)
	q.Name = name
	if refusal := v.requireOn(role, &q.Subscription); refusal != nil {
		return Queue{}, refusal
	}
	return q, err
}

func (v Vhost) storedQueue(name string) (Queue, error) {
	s, err := v.ns().Subscriptions.Settings(name)
	if !errors.Is(err, errs.ErrNotFound) {
		return Queue{Subscription: s}, err
	}
	log, err := v.ns().Topics.Settings(StreamTopic(name))
	if errors.Is(err, errs.ErrNotFound) {
		err = v.QueueNamed(name).Missing()
	}
	return Queue{Subscription: catalog.Subscription{Name: name, Notes: log.Notes}, IsStream: true}, err
}

// ownQueue finds a queue that is not another connection's.
func (v Vhost) ownQueue(name string) (Queue, error) {
	q, err := v.Queue(name)
	if q.Owner != "" && q.Owner != v.Owner {
		return q, v.locked(name)
	}
	return q, err
}

// QueueToRead finds a queue that the user may consume.
func (v Vhost) QueueToRead(name string) (Queue, error) {
	if _, err := v.queueFor(auth.Consume, name); err != nil {
		return Queue{}, err
	}
	return v.ownQueue(name)
}

func (v Vhost) locked(name string) error {
	return ResourceLocked.Because("cannot obtain exclusive access to locked %v. It could be originally declared on "+
		"another connection or the exclusive property value does not match that of the original declaration.", v.QueueNamed(name))
}

func readyCount(stats *delivery.Stats) int64 { return stats.Pending - stats.InFlight }

// Depth counts what is ready in a queue, and its consumers.
func (v Vhost) Depth(q *Queue) (Depth, error) {
	if q.IsStream {
		bounds, err := v.StreamBounds(q.Name)
		return Depth{Ready: bounds.Events()}, err
	}
	stats, err := v.ns().Subscriptions.Stats(q.Name)
	return Depth{readyCount(&stats), stats.Consumers}, err
}

// InspectQueue is a passive declaration, which counts as use of a queue that expires.
func (v Vhost) InspectQueue(ctx context.Context, name string) (Depth, error) {
	q, err := v.ownQueue(name)
	if err == nil && q.IdleExpiry > 0 {
		_, err = v.ns().Subscriptions.PutSettings(ctx, name, func(_ *catalog.Subscription, exists bool) error {
			if !exists {
				return v.QueueNamed(name).Missing()
			}
			return nil
		})
	}
	if err != nil {
		return Depth{}, err
	}
	return v.Depth(&q)
}

// DeclareQueue makes a queue, or checks that the one of that name is equivalent.
func (v Vhost) DeclareQueue(ctx context.Context, spec QueueSpec) (q Queue, created bool, _ error) {
	r := v.QueueNamed(spec.Name)
	if err := r.refuseReservedName(); err != nil && !spec.ServerNamed {
		return q, false, err
	}
	err := v.withRules(ctx, func(rules *rules) error {
		wanted, err := spec.settings(r, rules.metadata.DefaultQueueType)
		if err != nil {
			return err
		}
		if spec.Exclusive {
			wanted.Owner = v.Owner
		}
		if timeout := v.givenTimeout(spec.Arguments, r); timeout > 0 {
			wanted.Notes[noteConsumerTimeout] = timeout.String()
		}
		if err := v.requireOn(auth.AnyRole, &wanted.Subscription); err != nil {
			return err
		}
		if q, err = v.storedQueue(spec.Name); UnlessNotFound(err) != nil {
			return err
		}
		if created = err != nil; created {
			q.IsStream = queueType(&wanted.Subscription) == stream
		}
		if q.IsStream {
			q.Notes, err = v.putStream(ctx, wanted, rules, r)
		} else {
			q.Subscription, err = v.putQueue(ctx, wanted, rules, spec.Arguments, r)
		}
		return err
	})
	return q, created, err
}

func (v Vhost) putQueue(ctx context.Context, wanted queueSettings, rules *rules, given wire.Table, r Resource) (catalog.Subscription, error) {
	var shortened bool
	stored, err := v.ns().Subscriptions.PutSettings(ctx, wanted.Name, func(s *catalog.Subscription, exists bool) error {
		if !exists {
			shaped := wanted
			rules.shapeQueue(&shaped)
			*s = shaped.Subscription
			return v.mayCreate(&wanted.Subscription, r)
		}
		if err := v.requireSameQueue(&wanted.Subscription, s, r); err != nil {
			return err
		}
		v.adoptTimeout(&s.Notes, &wanted)
		q := queueSettings{Subscription: *s}
		if err := queueArguments.additions().apply(&q, given, r); err != nil {
			return err
		}
		if q.Ordered == s.Ordered && q.OrderBy == s.OrderBy && q.FairBy == s.FairBy && q.Retry == s.Retry && q.Inbox == s.Inbox {
			return nil
		}
		*s, shortened = q.Subscription, keepsLess(q.Inbox, s.Inbox)
		return v.requireOn(roleToChange(s), s)
	})
	if err == nil && shortened {
		v.Operator.Record(ctx, audit.Action{Verb: audit.Update, Subscription: wanted.Name, Detail: shortenedRetention})
	}
	return stored, err
}

func (v Vhost) mayCreate(s *catalog.Subscription, r Resource) error {
	if err := v.requireOn(roleToChange(s), s); err != nil || s.Forward == nil {
		return err
	}
	// Dead-lettering publishes, so without this a consumer could write to any queue through its own.
	if len(v.User.Now().Grants) == 0 {
		return v.require(auth.Publish, v.exchangeNamed(s.Forward.Topic))
	}
	return v.refused(r, scope.Forward(v.User, s.Forward))
}

func (v Vhost) requireSameQueue(wanted, current *catalog.Subscription, r Resource) error {
	if wanted.Owner != current.Owner {
		return v.locked(r.name)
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

func (v Vhost) queueToChange(name string) (Queue, error) {
	q, err := v.ownQueue(name)
	if err != nil {
		return q, err
	}
	return q, v.requireOn(roleToChange(&q.Subscription), &q.Subscription)
}

// PurgeQueue discards the messages that are waiting, and returns how many.
func (v Vhost) PurgeQueue(ctx context.Context, name string) (int64, error) {
	q, err := v.queueToChange(name)
	if err != nil {
		return 0, err
	}
	if q.IsStream {
		return 0, NotImplemented.Because("queue.purge not supported by stream queues %v", v.QueueNamed(name))
	}
	return v.Operator.Discard(ctx, name, delivery.Filter{States: []ledger.State{ledger.Pending}, NotInFlight: true}, admin.Terms{})
}

// DeleteQueue returns how many messages were waiting.
func (v Vhost) DeleteQueue(ctx context.Context, name string, guard delivery.DeleteGuard) (int64, error) {
	q, err := v.queueToChange(name)
	if err != nil {
		return 0, err
	}
	var stats delivery.Stats
	switch {
	case q.IsStream:
		return v.deleteStream(ctx, &q, guard)
	case q.Owner != "":
		stats, err = v.Operator.DeleteExclusive(ctx, name, guard)
	default:
		stats, err = v.Operator.DeleteSubscription(ctx, name, guard, nil)
	}
	switch {
	case errors.Is(err, errs.ErrInUse):
		err = PreconditionFailed.Because("%v in use", v.QueueNamed(name))
	case errors.Is(err, errs.ErrNotEmpty):
		err = PreconditionFailed.Because("%v not empty", v.QueueNamed(name))
	}
	return readyCount(&stats), err
}

// DeleteIfOwned deletes an exclusive queue, unless it has gone and its name is now another's.
// That is the end of its lifetime, as with auto-delete, and not an operator's action.
func (v Vhost) DeleteIfOwned(ctx context.Context, name string) error {
	s, err := v.ns().Subscriptions.Settings(name)
	if err == nil && s.Owner == v.Owner {
		_, err = v.ns().Subscriptions.Delete(ctx, name, delivery.DeleteGuard{})
	}
	return UnlessNotFound(err)
}
