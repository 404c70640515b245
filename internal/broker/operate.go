package broker

import (
	"context"
	"math"
	"slices"
	"time"

	"waybill/internal/event"
	"waybill/internal/ledger"
	"waybill/internal/store"
)

// Pause stops handing out the whole subscription (NoClass) or the records whose last failure had that class.
func (n *Namespace) Pause(ctx context.Context, subscription string, class Class) error {
	return n.setPause(ctx, subscription, class, (*ledger.Ledger).Pause)
}

// Resume of NoClass lifts every pause, those of classes too.
func (n *Namespace) Resume(ctx context.Context, subscription string, class Class) error {
	return n.setPause(ctx, subscription, class, (*ledger.Ledger).Resume)
}

func (n *Namespace) setPause(ctx context.Context, name string, class Class, set func(*ledger.Ledger, int64, Class)) error {
	_, err := update(ctx, n, func(e *engine) (none, error) {
		s, err := e.subscription(name)
		if err == nil {
			set(s.ledger, e.now, class)
			e.touch(s)
			e.open.changed = true
		}
		return none{}, err
	})
	return err
}

// SetBreaker records, in memory, whether the push breaker is open, for stats and waiting_on.
func (n *Namespace) SetBreaker(subscription string, open bool) {
	// With no such subscription there is nothing to record.
	_, _ = view(n, func(e *engine) (none, error) {
		switch s := e.subscriptions[subscription]; {
		case s == nil:
		case !open:
			s.breakerOpenedAt = 0
		case s.breakerOpenedAt == 0:
			s.breakerOpenedAt = e.now
		}
		return none{}, nil
	})
}

// Filter selects records; every field that is set must match. The zero Filter matches all.
type Filter struct {
	// States of DeadLettered leaves out dead letters that were forwarded.
	States []State
	Class  Class
	// Key is what the subscription orders by.
	Key []byte
	// Event selects one event's record.
	Event *event.ID
	// OlderThan and NewerThan are measured from when the record first became due.
	OlderThan, NewerThan time.Duration
	NotInFlight          bool
	// Before, a Mark, leaves out the records of events published since.
	Before uint64
	// AtMost, if HasAtMost is set, ends a repair once it has changed that many records.
	AtMost    int64
	HasAtMost bool
	// Deadline, if set, ends a page of Records early. A repair ignores it.
	Deadline time.Time
}

// Mark is a point after every event published so far.
func (n *Namespace) Mark() (uint64, error) {
	return view(n, func(e *engine) (uint64, error) { return e.nextSeq, nil })
}

func (f Filter) matcher(now int64) func(*ledger.Record) bool {
	hash := keyHash(f.Key)
	return func(r *ledger.Record) bool {
		age := millis(now - r.Since)
		return (len(f.States) == 0 || slices.Contains(f.States, r.State) && !r.Forwarded()) &&
			(f.Class == NoClass || r.Class == f.Class) &&
			(hash == 0 || r.KeyHash == hash) &&
			(f.Event == nil || r.Event == *f.Event) &&
			(f.OlderThan == 0 || age >= f.OlderThan) &&
			(f.NewerThan == 0 || age < f.NewerThan) &&
			(f.Before == 0 || r.Event.Seq < f.Before) &&
			(!f.NotInFlight || !r.InFlight())
	}
}

// narrowed keeps only those of the states that the filter allows, and reports whether any is left.
func (f Filter) narrowed(states ...State) (Filter, bool) {
	if len(f.States) > 0 {
		states = slices.DeleteFunc(states, func(s State) bool { return !slices.Contains(f.States, s) })
	}
	f.States = states
	return f, len(states) > 0
}

var unsettledMarkers = []byte{activeRow, deadRow}

// markers names the kinds of row whose keys list every page that can hold a match.
func (f Filter) markers() []byte {
	var kinds []byte
	for _, state := range f.States {
		switch state {
		case Pending:
			kinds = append(kinds, activeRow)
		case DeadLettered:
			kinds = append(kinds, deadRow)
		default:
			return nil
		}
	}
	return kinds
}

// Redrive makes matching dead letters pending again and counts them. With dryRun it only counts.
func (n *Namespace) Redrive(ctx context.Context, name string, f Filter, dryRun bool) (int64, error) {
	f, possible := f.narrowed(DeadLettered)
	return n.changeAll(ctx, name, f, possible, dryRun, func(e *engine, s *subscription, r *ledger.Record) {
		// The event's own TTL does not apply again: an operator has asked for this delivery.
		s.ledger.Redrive(e.now, r, s.expiry(e.now, 0, false))
	})
}

// Discard settles matching pending and dead-lettered records as discarded. A purge is a Discard.
func (n *Namespace) Discard(ctx context.Context, name string, f Filter, dryRun bool) (int64, error) {
	f, possible := f.narrowed(Pending, DeadLettered)
	return n.changeAll(ctx, name, f, possible, dryRun, func(e *engine, s *subscription, r *ledger.Record) {
		s.ledger.Discard(e.now, r)
	})
}

// changeAll works in slices, each committed before the next is read, so deliveries go on between
// them. If it is cut short, what was done stays done and a second call does the rest.
func (n *Namespace) changeAll(ctx context.Context, name string, f Filter, possible, dryRun bool,
	change func(*engine, *subscription, *ledger.Record),
) (count int64, err error) {
	e, s, err := n.find(name)
	if err != nil || !possible {
		return 0, err
	}
	var matches func(*ledger.Record) bool
	// What is published after the request is none of its business.
	var before uint64
	if err := e.commit(ctx, func() error { matches, before = f.matcher(e.now), e.nextSeq; return nil }); err != nil {
		return 0, err
	}
	enough := func() bool { return f.HasAtMost && count >= f.AtMost }
	visit := func(r *ledger.Record) {
		if r.Event.Seq < before && matches(r) && !enough() {
			if count++; !dryRun {
				change(e, s, r)
			}
		}
	}
	if f.Event != nil {
		commit, err := e.withPages(s, func() ([]ledger.Page, error) { return e.pageAt(ctx, s, f.Event.Seq) }, func() error {
			if r := s.ledger.Find(f.Event.Seq); r != nil {
				visit(r)
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
		return count, commit.Wait(ctx)
	}
	for from := uint64(0); from < before && err == nil && !enough(); {
		if dryRun {
			var pages []ledger.Page
			pages, from, err = e.markedPages(ctx, s, f.markers(), from, slicePages)
			for _, page := range pages {
				for _, r := range page.Records {
					visit(r)
				}
			}
		} else {
			from, err = e.changeSlice(ctx, s, f.markers(), from, visit)
		}
	}
	return count, err
}

// changeSlice visits, under the lock, the records of the next marked pages from a sequence number
// on, and of any other page in memory among them. It returns where to go on.
func (e *engine) changeSlice(ctx context.Context, s *subscription, markers []byte, from uint64, visit func(*ledger.Record)) (next uint64, _ error) {
	limit := e.giveWay()
	commit, err := e.withPages(s, func() (pages []ledger.Page, err error) {
		pages, next, err = e.markedPages(ctx, s, markers, from, limit)
		return pages, err
	}, func() error {
		next = s.ledger.Walk(from, next, visit)
		return nil
	})
	if err != nil {
		return from, err
	}
	return next, commit.Wait(ctx)
}

// While events are being published, a slice of a repair is small and follows a rest, so that the
// commits they share stay quick and the repair leaves them the processor.
const (
	busyWithin     = 100 * time.Millisecond
	busySlicePages = 4
	busyRest       = 4 * time.Millisecond
)

// giveWay returns how many pages the next slice may take.
func (e *engine) giveWay() int {
	e.mu.Lock()
	busy := time.Since(e.publishedAt) < busyWithin
	e.mu.Unlock()
	if !busy {
		return slicePages
	}
	time.Sleep(busyRest)
	return busySlicePages
}

// markedPages returns up to limit of the pages that start at or after from and have a marker of one
// of the kinds, or of all pages if no kind is given. next is past them: MaxUint64 at the end.
func (s rows) markedPages(ctx context.Context, sub *subscription, kinds []byte, from uint64, limit int) (_ []ledger.Page, next uint64, _ error) {
	next = math.MaxUint64
	if len(kinds) == 0 {
		pages, err := s.scanPages(ctx, sub, from, next, limit, false)
		if len(pages) == limit {
			next = pages[limit-1].First + 1
		}
		return pages, next, err
	}
	var firsts []uint64
	for _, kind := range kinds {
		found, err := s.scan(ctx, store.Range{From: sub.key(kind, from), To: sub.key(kind, math.MaxUint64), MaxRows: limit})
		if err != nil {
			return nil, from, err
		}
		for _, row := range found {
			firsts = append(firsts, key(row.Key).last64())
		}
	}
	slices.Sort(firsts)
	if firsts = slices.Compact(firsts); len(firsts) >= limit {
		firsts, next = firsts[:limit], firsts[limit-1]+1
	}
	pages, err := s.lookUpPages(ctx, sub, firsts)
	return pages, next, err
}
