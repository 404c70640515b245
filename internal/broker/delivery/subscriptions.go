package delivery

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
)

type subscription struct {
	*catalog.SubscriptionEntry
	// id is ID, for reading without the lock.
	id     uint32
	ledger *ledger.Ledger
	// cursor is the replay or late start under way, if any.
	cursor *cursor
	// uncommitted holds the records that wait on a transaction, by its number. ended lists, in order,
	// those whose transaction has ended.
	uncommitted map[uint64]*uncommitted
	ended       []*uncommitted
	// corrections counts those that were stored at start-up or have been made since.
	corrections uint64

	// consumers are the attached ones, by falling priority; receivers are waiting receives, oldest first.
	consumers, receivers []*Consumer
	// turn is the index of the consumer to try first, and active the single active one.
	turn   int
	active *Consumer
	usedAt int64
	// workerSeenAt is when a worker last asked, answered or left, and resumedAt when a pause last ended.
	workerSeenAt, resumedAt int64

	breakerOpenedAt int64
	latency         commit.Histogram
	surveys         surveys
	traces          traces
	readFailures    readFailures

	keys    keyIndex
	sources keySources
	// flushedIn is the last commit that took its changes.
	flushedIn *commit.Commit
	// reading admits one reader of stored pages at a time; see withPages.
	reading sync.Mutex
	// working admits one slice of chores at a time.
	working sync.Mutex
	// aside is set while a slice waits for the archive.
	aside atomic.Bool
	// clearedTo is how far the records of a deleted subscription are discarded. working guards it.
	clearedTo uint64

	touched, listedOverLimit bool
	inLine                   [choreLines]bool
	alarmAt                  int64
	alarmSlot                int
}

// unsettled counts the records that need their events.
func (s *subscription) unsettled() int64 { return s.outstanding() + s.ledger.Counters().Uncommitted }

// outstanding counts those of them that are shown.
func (s *subscription) outstanding() int64 {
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
	return ss.Current().put(ctx, name, edit, false)
}

// PutSettings is Put without the bindings, which stay as they are and so cost nothing.
func (ss Subscriptions) PutSettings(ctx context.Context, name string, edit func(s *catalog.Subscription, exists bool) error) (catalog.Subscription, error) {
	return ss.Current().put(ctx, name, edit, true)
}

func (d *Dispatcher) put(ctx context.Context, name string, edit func(*catalog.Subscription, bool) error, keepBindings bool) (none catalog.Subscription, _ error) {
	if err := catalog.ValidateName("subscription", name); err != nil {
		return none, err
	}
	var settings catalog.Subscription
	var was *catalog.SubscriptionEntry
	var joining *subscription
	bindings, err := d.catalog.Edit(ctx, catalog.Edit{
		KeepBindings: keepBindings,
		Read: func() catalog.Target {
			settings, was = d.catalog.Editable(name)
			return catalog.Target{Subscription: was}
		},
		Change: func(bindings []route.Binding) ([]route.Binding, error) {
			settings.Bindings = bindings
			err := edit(&settings, was != nil)
			if settings.Name = name; err == nil {
				err = settings.Push.CheckTransform()
			}
			return settings.Bindings, err
		},
		Apply: func(bindings *catalog.Rebinding) error {
			entry, changed, err := d.catalog.PutSubscription(settings, bindings, was != nil && d.subscriptions[was.ID].unsettled() > 0)
			if err != nil {
				return err
			}
			if was == nil {
				d.add(entry)
			}
			s := d.subscriptions[entry.ID]
			if s.usedAt = d.commits.Now; changed {
				d.applySettings(s)
				d.applyLimits(s)
			}
			if was == nil && !s.Start.IsZero() {
				d.startCursor(s, Replay{From: s.Start}, 0)
				joining = s
			}
			settings = s.Subscription
			return nil
		},
	})
	if err != nil {
		return none, err
	}
	if settings.Bindings = bindings; joining != nil {
		d.hurryCursor(ctx, joining)
	}
	return settings, nil
}

// ChangeBinding adds or removes one of a subscription's bindings, and reports whether it did.
func (ss Subscriptions) ChangeBinding(ctx context.Context, name string, change catalog.BindingChange) (bool, error) {
	d := ss.Current()
	return d.catalog.ChangeBinding(ctx, change, func() (catalog.Target, error) {
		s, err := d.named(name)
		if err != nil {
			return catalog.Target{}, err
		}
		s.usedAt = d.commits.Now
		return s.target(), nil
	})
}

func (s *subscription) target() catalog.Target {
	return catalog.Target{Subscription: s.SubscriptionEntry}
}

func (d *Dispatcher) applySettings(s *subscription) {
	s.ledger.SetPolicy(d.commits.Now, s.policy())
	if s.Ordered && len(s.keys.generations) == 0 && s.ledger.Window.HasParked() {
		s.keys.unposted = math.MaxInt32 // until the index has caught up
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
	d.forwardBeforeDeleting(ctx, name)
	err := d.update(ctx, name, func(s *subscription) error {
		switch {
		case guard.IfUnused && len(s.consumers) > 0:
			return errs.ErrInUse
		case guard.IfEmpty && s.ledger.Counters().Waiting() > 0:
			return errs.ErrNotEmpty
		case guard.AtMost != nil && s.outstanding() > *guard.AtMost:
			return errs.MoreThanExpected(s.outstanding(), *guard.AtMost)
		}
		last = d.stats(s)
		d.delete(s)
		return nil
	})
	return last, err
}

func (d *Dispatcher) delete(s *subscription) {
	d.catalog.DeleteSubscription(s.SubscriptionEntry)
	delete(d.forwarding, s)
	d.endCursor(s)
	d.forgetTransactions(s)
	d.applySettings(s)
	// Most deleted subscriptions are small, and this leaves the chores nothing to do for them.
	if s.ledger.Status().InMemory <= settleSlice {
		s.ledger.Window.Walk(0, math.MaxUint64, d.discarder(s))
	}
}

// withBindings is settings whose bindings are listed once the lock is released.
type withBindings struct {
	settings catalog.Subscription
	bindings catalog.Snapshot
}

func (d *Dispatcher) withBindings(s *subscription) withBindings {
	return withBindings{s.Subscription, d.catalog.Snapshot(s.target())}
}

func (w withBindings) list() catalog.Subscription {
	w.settings.Bindings = w.bindings.Bindings()
	return w.settings
}

// Get returns a subscription's settings and bindings.
func (ss Subscriptions) Get(name string) (catalog.Subscription, error) {
	d := ss.Current()
	found, err := view(d, name, func(s *subscription) (withBindings, error) { return d.withBindings(s), nil })
	return found.list(), err
}

// Settings is Get without the bindings, which take time to list.
func (ss Subscriptions) Settings(name string) (catalog.Subscription, error) {
	return view(ss.Current(), name, func(s *subscription) (catalog.Subscription, error) { return s.Subscription, nil })
}

// List lists the subscriptions by name.
func (ss Subscriptions) List() ([]catalog.Subscription, error) {
	d := ss.Current()
	found, err := viewAll(d, d.withBindings)
	list := make([]catalog.Subscription, len(found))
	for i := range found {
		list[i] = found[i].list()
	}
	return list, err
}

// Pushed returns the names of the push subscriptions, by id.
func (ss Subscriptions) Pushed() (map[uint32]string, error) {
	d := ss.Current()
	return commit.View(d.commits, func() (map[uint32]string, error) { return d.catalog.Pushed(), nil })
}

// viewAll reads every subscription, by name. It lets go of the lock between slices of them.
func viewAll[T any](d *Dispatcher, read func(*subscription) T) ([]T, error) {
	return viewInto(d, func(count int) []T { return make([]T, 0, count) }, func(s *subscription) (T, bool) { return read(s), true })
}

// viewSome is viewAll for a read that passes over most of them.
func viewSome[T any](d *Dispatcher, read func(*subscription) (T, bool)) ([]T, error) {
	return viewInto(d, func(int) []T { return nil }, read)
}

func viewInto[T any](d *Dispatcher, newList func(count int) []T, read func(*subscription) (T, bool)) ([]T, error) {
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
	list := newList(len(all))
	for slice := range slices.Chunk(all, 128) {
		err = cmp.Or(err, d.commits.Locked(func() error {
			for _, s := range slice {
				if s.Deleted {
					continue
				}
				if item, wanted := read(s.subscription); wanted {
					list = append(list, item)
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
		wasPaused := s.ledger.Status().PausedAt[ledger.NoClass] != 0
		if set(s.ledger, d.commits.Now, class); wasPaused && s.ledger.Status().PausedAt[ledger.NoClass] == 0 {
			s.resumedAt = d.commits.Now
		}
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
