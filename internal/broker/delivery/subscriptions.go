package delivery

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"sync"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

type subscription struct {
	*catalog.SubscriptionEntry
	// id is ID, for reading without the lock.
	id     uint32
	ledger *ledger.Ledger
	// cursor is the replay or late start under way, if any.
	cursor *cursor

	// consumers are the attached ones, by falling priority; receivers are waiting receives, oldest first.
	consumers, receivers []*Consumer
	// turn is the index of the consumer to try first, and active the single active one.
	turn   int
	active *Consumer
	usedAt int64

	breakerOpenedAt int64
	latency         commit.Histogram

	keys keyIndex
	// flushedIn is the last commit that took its changes.
	flushedIn *commit.Commit
	// reading admits one reader of stored pages at a time; see withPages.
	reading sync.Mutex
	// working admits one slice of chores at a time.
	working sync.Mutex
	// clearedTo is how far the records of a deleted subscription are discarded. working guards it.
	clearedTo uint64

	touched, onChore bool
	alarmAt          int64
	alarmSlot        int
}

func (s *subscription) unsettled() int64 {
	c := s.ledger.Counters()
	return ledger.Sum(&c.Pending) + ledger.Sum(&c.Dead)
}

// policy has no key order once the subscription is deleted, so that clearing it away looks up no keys.
func (s *subscription) policy() ledger.Policy {
	policy := s.Policy()
	policy.Ordered = policy.Ordered && !s.Deleted
	return policy
}

func (d *Dispatcher) add(entry *catalog.SubscriptionEntry) *subscription {
	s := &subscription{SubscriptionEntry: entry, id: entry.ID, alarmAt: ledger.Never}
	s.ledger = ledger.New(s.policy(), d.opts.Window, d.opts.Pool, d.commits.Random)
	s.ledger.OnDelivered = func(ms int64) { s.latency.Observe(millis(ms)) }
	d.subscriptions[s.id] = s
	return s
}

func (d *Dispatcher) named(name string) (*subscription, error) {
	entry, err := d.catalog.Subscription(name)
	if err != nil {
		return nil, err
	}
	return d.subscriptions[entry.ID], nil
}

// find takes the lock. It is the first step of a call that goes on to read the store.
func (d *Dispatcher) find(name string) (*subscription, error) {
	return commit.View(d.commits, func() (*subscription, error) { return d.named(name) })
}

// view reads a subscription under the lock.
func view[T any](d *Dispatcher, name string, read func(*subscription) (T, error)) (T, error) {
	return commit.View(d.commits, func() (none T, _ error) {
		s, err := d.named(name)
		if err != nil {
			return none, err
		}
		return read(s)
	})
}

// update changes a subscription under the lock, and returns once that is durable.
func (d *Dispatcher) update(ctx context.Context, name string, change func(*subscription) error) error {
	stored, err := view(d, name, func(s *subscription) (*commit.Commit, error) { return d.commits.Open(), change(s) })
	if err != nil {
		return err
	}
	return stored.Wait(ctx)
}

// Subscriptions is a namespace's subscriptions, for callers that do not hold its lock.
type Subscriptions struct{ Current func() *Dispatcher }

// Put is Topics.Put for subscriptions; a new one starts from NewSubscription(name).
// A binding to a missing topic is ErrNotFound. Identical bindings are merged.
func (ss Subscriptions) Put(ctx context.Context, name string, edit func(s *catalog.Subscription, exists bool) error) (catalog.Subscription, error) {
	if err := catalog.ValidateName("subscription", name); err != nil {
		return catalog.Subscription{}, err
	}
	d := ss.Current()
	var joining *subscription
	settings, err := commit.Update(ctx, d.commits, func() (none catalog.Subscription, _ error) {
		settings, exists := d.catalog.Editable(name)
		s := d.subscriptions[settings.ID]
		if err := edit(&settings, exists); err != nil {
			return none, err
		}
		settings.Name = name
		entry, changed, err := d.catalog.PutSubscription(settings, exists && s.unsettled() > 0)
		if err != nil {
			return none, err
		}
		if !exists {
			s = d.add(entry)
		}
		if s.usedAt = d.commits.Now; changed {
			d.applySettings(s)
		}
		if !exists && !s.Start.IsZero() {
			d.startCursor(s, s.Start, 0)
			joining = s
		}
		return s.Subscription, nil
	})
	if err == nil && joining != nil {
		err = d.hurryCursor(ctx, joining)
	}
	return settings, err
}

func (d *Dispatcher) applySettings(s *subscription) {
	s.ledger.SetPolicy(d.commits.Now, s.policy())
	if s.Ordered && len(s.keys.generations) == 0 && s.ledger.Window.HasParked() {
		s.keys.unposted = segmentPages
	}
	if s.Push == nil {
		s.breakerOpenedAt = 0
	}
	for _, c := range slices.Concat(s.consumers, s.receivers) {
		if err := s.admits(c); err != nil {
			c.end(err)
		}
	}
	d.touch(s)
}

// DeleteGuard makes a delete conditional: ErrInUse with attached consumers, ErrNotEmpty with waiting
// records, and ErrMoreThanExpected with more unsettled records than AtMost, if that is set.
type DeleteGuard struct {
	IfUnused, IfEmpty bool
	AtMost            *int64
}

// Delete returns the stats as they last stood. The subscription's consumers end with ErrNotFound.
func (ss Subscriptions) Delete(ctx context.Context, name string, guard DeleteGuard) (last Stats, _ error) {
	d := ss.Current()
	err := d.update(ctx, name, func(s *subscription) error {
		switch {
		case guard.IfUnused && len(s.consumers) > 0:
			return errs.ErrInUse
		case guard.IfEmpty && s.ledger.Counters().Waiting() > 0:
			return errs.ErrNotEmpty
		case guard.AtMost != nil && s.unsettled() > *guard.AtMost:
			return errs.MoreThanExpected(s.unsettled(), *guard.AtMost)
		}
		last = d.stats(s)
		d.delete(s)
		return nil
	})
	return last, err
}

func (d *Dispatcher) delete(s *subscription) {
	d.catalog.DeleteSubscription(s.SubscriptionEntry)
	d.endCursor(s)
	d.applySettings(s)
	// Most deleted subscriptions are small, and this leaves the chores nothing to do for them.
	s.ledger.Window.Walk(0, math.MaxUint64, d.discarder(s))
}

// Get returns a subscription's settings.
func (ss Subscriptions) Get(name string) (catalog.Subscription, error) {
	return view(ss.Current(), name, func(s *subscription) (catalog.Subscription, error) { return s.Subscription, nil })
}

// List lists the subscriptions by name.
func (ss Subscriptions) List() ([]catalog.Subscription, error) {
	return viewAll(ss.Current(), func(s *subscription) catalog.Subscription { return s.Subscription })
}

// viewAll reads every subscription, by name. It lets go of the lock between slices of them.
func viewAll[T any](d *Dispatcher, read func(*subscription) T) ([]T, error) {
	type named struct {
		name string
		*subscription
	}
	all, err := commit.View(d.commits, func() ([]named, error) {
		all := make([]named, 0, len(d.subscriptions))
		for _, s := range d.subscriptions {
			all = append(all, named{s.Name, s})
		}
		return all, nil
	})
	slices.SortFunc(all, func(a, b named) int { return strings.Compare(a.name, b.name) })
	list := make([]T, 0, len(all))
	for slice := range slices.Chunk(all, 128) {
		err = cmp.Or(err, d.commits.Locked(func() error {
			for _, s := range slice {
				if !s.Deleted {
					list = append(list, read(s.subscription))
				}
			}
			return nil
		}))
	}
	return list, err
}

// Pause stops handing out the whole subscription (NoClass) or the records whose last failure had that class.
func (ss Subscriptions) Pause(ctx context.Context, name string, class ledger.Class) error {
	return ss.Current().setPause(ctx, name, class, (*ledger.Ledger).Pause)
}

// Resume of NoClass lifts every pause, those of classes too.
func (ss Subscriptions) Resume(ctx context.Context, name string, class ledger.Class) error {
	return ss.Current().setPause(ctx, name, class, (*ledger.Ledger).Resume)
}

func (d *Dispatcher) setPause(ctx context.Context, name string, class ledger.Class, set func(*ledger.Ledger, int64, ledger.Class)) error {
	return d.update(ctx, name, func(s *subscription) error {
		set(s.ledger, d.commits.Now, class)
		d.touch(s)
		d.commits.Open().Announce = true
		return nil
	})
}

// SetBreaker records, in memory, whether the push breaker is open, for stats and waiting_on.
func (ss Subscriptions) SetBreaker(name string, open bool) {
	d := ss.Current()
	// With no such subscription there is nothing to record.
	_, _ = view(d, name, func(s *subscription) (struct{}, error) {
		if s.breakerOpenedAt = cmp.Or(s.breakerOpenedAt, d.commits.Now); !open {
			s.breakerOpenedAt = 0
		}
		return struct{}{}, nil
	})
}
