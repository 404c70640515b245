package broker

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"waybill/internal/event"
	"waybill/internal/ledger"
	"waybill/internal/route"
)

type storedSubscription struct {
	Subscription
	// A deleted subscription has given up its name, and stays until its records have let go of their events.
	Deleted bool `json:"deleted,omitempty"`
}

type subscription struct {
	storedSubscription
	// id is ID, for reading without the lock.
	id     uint32
	ledger *ledger.Ledger
	inbox  *topicState
	// cursor is the replay or late start under way, if any.
	cursor *cursor

	// consumers are the attached ones, by falling priority; receivers are waiting receives, oldest first.
	consumers, receivers []*Consumer
	// turn is the index of the consumer to try first, and active the single active one.
	turn   int
	active *Consumer
	usedAt int64

	breakerOpenedAt int64
	latency         Histogram

	// reading admits one reader of stored pages at a time; see withPages.
	reading sync.Mutex
	// working admits one slice of chores at a time.
	working sync.Mutex
	// clearedTo is how far the records of a deleted subscription are discarded. working guards it.
	clearedTo uint64

	touched, onChore bool
	alarmAt          int64
	alarmSlot        int
	visit            uint64
}

// PutSubscription is PutTopic for subscriptions; a new one starts from NewSubscription(name).
// A binding to a missing topic is ErrNotFound. Identical bindings are merged.
func (n *Namespace) PutSubscription(ctx context.Context, name string, edit func(s *Subscription, exists bool) error) (Subscription, error) {
	if err := ValidateName("subscription", name); err != nil {
		return Subscription{}, err
	}
	var joining *subscription
	var by *engine
	settings, err := update(ctx, n, func(e *engine) (Subscription, error) {
		s := e.subscriptions[name]
		settings := NewSubscription(name)
		if s != nil {
			settings = s.editable()
		}
		if err := edit(&settings, s != nil); err != nil {
			return Subscription{}, err
		}
		settings.Name = name
		created := s == nil
		s, err := e.putSubscription(s, settings)
		if err != nil {
			return Subscription{}, err
		}
		if created && !s.Start.IsZero() {
			e.startCursor(s, s.Start, 0)
			joining, by = s, e
		}
		return s.Subscription, nil
	})
	if err == nil && joining != nil {
		err = by.hurryCursor(ctx, joining)
	}
	return settings, err
}

// editable copies all that an edit could change in place.
func (s *subscription) editable() Subscription {
	c := s.Subscription
	c.Bindings, c.Notes = slices.Clone(c.Bindings), maps.Clone(c.Notes)
	c.Limit, c.Forward, c.Push = cloned(c.Limit), cloned(c.Forward), cloned(c.Push)
	return c
}

func cloned[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func (e *engine) putSubscription(s *subscription, settings Subscription) (_ *subscription, err error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	if settings.Bindings, err = e.checkBindings(settings.Bindings, nil); err != nil {
		return nil, err
	}
	settings.ID, settings.CreatedAt, settings.UpdatedAt = e.nextID, timeOf(e.now), timeOf(e.now)
	if s != nil {
		settings.ID, settings.CreatedAt, settings.UpdatedAt, settings.Start = s.ID, s.CreatedAt, s.UpdatedAt, s.Start
	}
	row, err := encodeSettings(storedSubscription{Subscription: settings})
	if err != nil {
		return nil, err
	}
	var wasBound []route.Binding
	switch {
	case s == nil && len(e.subscriptions) >= MaxSubscriptions:
		return nil, event.TooLarge("subscriptions", len(e.subscriptions)+1, MaxSubscriptions)
	case s == nil:
		e.newID()
		s = e.addSubscription(storedSubscription{Subscription: settings})
	case bytes.Equal(row, s.row()):
		s.usedAt = e.now
		return s, nil
	case cmp.Or(settings.OrderBy, FieldKey) != cmp.Or(s.OrderBy, FieldKey) && s.unsettled() > 0:
		return nil, conflict("order_by of %q cannot change while it has unsettled records", s.Name)
	default:
		settings.UpdatedAt = timeOf(e.now)
		wasBound, s.Subscription = s.Bindings, settings
		e.applySettings(s)
	}
	s.usedAt = e.now
	e.saveSettings(ownedBy(subscriptionRow, s.ID), s.row())
	e.bind(target{subscription: s}, wasBound, s.Bindings)
	e.touch(s)
	return s, nil
}

// row cannot fail, because these settings have been encoded before.
func (s *subscription) row() []byte {
	row, _ := encodeSettings(s.storedSubscription)
	return row
}

func (s *subscription) unsettled() int64 {
	c := s.ledger.Counters()
	return ledger.Sum(&c.Pending) + ledger.Sum(&c.Dead)
}

func (e *engine) addSubscription(stored storedSubscription) *subscription {
	s := &subscription{storedSubscription: stored, id: stored.ID, alarmAt: ledger.Never}
	s.ledger = ledger.New(e.policy(s), e.random)
	s.ledger.OnDelivered = func(ms int64) { s.latency.observe(millis(ms)) }
	s.inbox = e.addTopic(s.ID, storedTopic{Topic: Topic{Partitions: 1, Retention: s.Inbox}})
	e.subscriptionsByID[s.ID] = s
	if !s.Deleted {
		e.subscriptions[s.Name] = s
	}
	return s
}

func (e *engine) applySettings(s *subscription) {
	s.ledger.SetPolicy(e.now, e.policy(s))
	s.inbox.Retention = s.Inbox
	s.inbox.applyRetention()
	if s.Push == nil {
		s.breakerOpenedAt = 0
	}
	for _, c := range slices.Concat(s.consumers, s.receivers) {
		if err := s.admits(c); err != nil {
			c.end(err)
		}
	}
}

func (e *engine) policy(s *subscription) ledger.Policy {
	p := ledger.Policy{
		Window: e.ns.opts.Window, Ordered: s.Ordered, HoldKeys: s.HoldOnDeadLetter, HoldOnlyFailures: s.HoldOnlyFailures,
		InitialBackoff: s.Retry.Initial.Milliseconds(), MaxBackoff: s.Retry.Max.Milliseconds(),
		MaxAttempts: uint32(min(s.Retry.MaxAttempts, math.MaxInt32)), MaxAge: s.Retry.MaxAge.Milliseconds(),
		MaxWaiting: -1, MaxWaitingBytes: -1,
		Forward: s.Forward != nil, ForwardExpired: s.Forward != nil && !s.Forward.SkipExpired,
		DiscardUnwanted: s.BriefDeadLetters,
	}
	if s.Retry.MaxAge == Forever {
		p.MaxAge = -1
	}
	if l := s.Limit; l != nil {
		p.MaxWaiting, p.MaxWaitingBytes = l.Count, l.Bytes
		p.RejectNew, p.ForwardRejected = l.Overflow != DropOldest, l.Overflow == RejectNewAndForward
	}
	return p
}

// DeleteGuard makes a delete conditional: ErrInUse with attached consumers, ErrNotEmpty with waiting records.
type DeleteGuard struct{ IfUnused, IfEmpty bool }

// DeleteSubscription returns the stats as they last stood. Its consumers end with ErrNotFound.
func (n *Namespace) DeleteSubscription(ctx context.Context, name string, guard DeleteGuard) (Stats, error) {
	return update(ctx, n, func(e *engine) (Stats, error) {
		s, err := e.subscription(name)
		switch {
		case err != nil:
			return Stats{}, err
		case guard.IfUnused && len(s.consumers) > 0:
			return Stats{}, ErrInUse
		case guard.IfEmpty && s.ledger.Counters().Waiting() > 0:
			return Stats{}, ErrNotEmpty
		}
		stats := e.stats(s)
		e.deleteSubscription(s)
		return stats, nil
	})
}

func (e *engine) deleteSubscription(s *subscription) {
	delete(e.subscriptions, s.Name)
	wasBound := s.Bindings
	s.Deleted, s.Bindings, s.Forward, s.Push, s.Inbox = true, nil, nil, nil, Retention{}
	for _, c := range slices.Concat(s.consumers, s.receivers) {
		c.end(notFound("subscription", s.Name))
	}
	e.endCursor(s)
	e.applySettings(s)
	// Most deleted subscriptions are small, and this leaves the chores nothing to do for them.
	s.ledger.Walk(0, math.MaxUint64, e.discarder(s))
	e.saveSettings(ownedBy(subscriptionRow, s.ID), s.row())
	e.bind(target{subscription: s}, wasBound, nil)
	e.touch(s)
}

func (e *engine) subscription(name string) (*subscription, error) {
	if s := e.subscriptions[name]; s != nil {
		return s, nil
	}
	return nil, notFound("subscription", name)
}

// find is the first step of a call that goes on to read the store.
func (n *Namespace) find(name string) (e *engine, s *subscription, err error) {
	s, err = view(n, func(current *engine) (*subscription, error) {
		e = current
		return e.subscription(name)
	})
	return e, s, err
}

// Subscription returns a subscription's settings.
func (n *Namespace) Subscription(name string) (Subscription, error) {
	return view(n, func(e *engine) (Subscription, error) {
		s, err := e.subscription(name)
		if err != nil {
			return Subscription{}, err
		}
		return s.Subscription, nil
	})
}

// Subscriptions lists the subscriptions by name.
func (n *Namespace) Subscriptions() ([]Subscription, error) {
	return eachSubscription(n, func(_ *engine, s *subscription) Subscription { return s.Subscription })
}

// eachSubscription reads every subscription, by name. It lets go of the lock between slices of them.
func eachSubscription[T any](n *Namespace, read func(*engine, *subscription) T) ([]T, error) {
	type named struct {
		name string
		*subscription
	}
	var e *engine
	all, err := view(n, func(current *engine) ([]named, error) {
		e = current
		all := make([]named, 0, len(e.subscriptions))
		for name, s := range e.subscriptions {
			all = append(all, named{name, s})
		}
		return all, nil
	})
	slices.SortFunc(all, func(a, b named) int { return strings.Compare(a.name, b.name) })
	list := make([]T, 0, len(all))
	for slice := range slices.Chunk(all, 128) {
		err = cmp.Or(err, e.locked(func() error {
			for _, s := range slice {
				if !s.Deleted {
					list = append(list, read(e, s.subscription))
				}
			}
			return nil
		}))
	}
	return list, err
}
