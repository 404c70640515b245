package delivery

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// Filter selects records; every field that is set must match. The zero Filter matches all.
type Filter struct {
	// States of DeadLettered leaves out dead letters that were forwarded.
	States []ledger.State
	Class  ledger.Class
	// Key is what the subscription orders by.
	Key []byte
	// Type and Version are the event's. A record whose event is gone has no type.
	Type, Version string
	// From and To bound when the event was published: at or after From, and before To.
	From, To time.Time
	// Event selects one event's record.
	Event *event.ID
	// Where selects records by their events' places. It runs under the namespace's lock.
	Where func(event.ID) bool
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

// matcher asks only what a record knows. A sieve asks the rest.
func (f Filter) matcher(now int64) func(*ledger.Record) bool {
	hash := event.HashKey(f.Key)
	return func(r *ledger.Record) bool {
		age := millis(now - r.Since)
		return (len(f.States) == 0 || slices.Contains(f.States, r.State) && !r.Forwarded()) &&
			!r.Hidden() &&
			(f.Class == ledger.NoClass || r.Class == f.Class) &&
			(hash == 0 || r.KeyHash == hash) &&
			(f.Version == "" || r.Version() == f.Version) &&
			(f.Event == nil || r.Event == *f.Event) &&
			(f.Where == nil || f.Where(r.Event)) &&
			(f.OlderThan == 0 || age >= f.OlderThan) &&
			(f.NewerThan == 0 || age < f.NewerThan) &&
			(f.Before == 0 || r.Event.Seq < f.Before) &&
			(!f.NotInFlight || !r.InFlight())
	}
}

// narrowed keeps only those of the states that the filter allows, and reports whether any is left.
func (f Filter) narrowed(states ...ledger.State) (Filter, bool) {
	if len(f.States) > 0 {
		states = slices.DeleteFunc(states, func(s ledger.State) bool { return !slices.Contains(f.States, s) })
	}
	f.States = states
	return f, len(states) > 0
}

// markers names the kinds of row whose keys list every page that can hold a match.
func (f Filter) markers() []rows.Kind {
	var kinds []rows.Kind
	for _, state := range f.States {
		switch state {
		case ledger.Pending:
			kinds = append(kinds, pendingMarkers...)
		case ledger.DeadLettered:
			kinds = append(kinds, deadMarkers...)
		default:
			return nil
		}
	}
	return kinds
}

// Redrive makes matching dead letters pending again and counts them. With dryRun it only counts.
func (rs Records) Redrive(ctx context.Context, name string, f Filter, dryRun bool) (int64, error) {
	f, possible := f.narrowed(ledger.DeadLettered)
	return rs.changeAll(ctx, name, f, possible, dryRun, func(d *Dispatcher, s *subscription, r *ledger.Record) { s.ledger.Redrive(d.commits.Now, r) })
}

// Discard settles matching pending and dead-lettered records as discarded. A purge is a Discard.
func (rs Records) Discard(ctx context.Context, name string, f Filter, dryRun bool) (int64, error) {
	f, possible := f.narrowed(ledger.Pending, ledger.DeadLettered)
	return rs.changeAll(ctx, name, f, possible, dryRun, func(d *Dispatcher, s *subscription, r *ledger.Record) { s.ledger.Discard(d.commits.Now, r) })
}

// changeAll works in slices, each committed before the next is read, so deliveries go on between
// them. If it is cut short, what was done stays done and a second call does the rest.
func (rs Records) changeAll(ctx context.Context, name string, f Filter, possible, dryRun bool,
	change func(*Dispatcher, *subscription, *ledger.Record),
) (count int64, err error) {
	d := rs.Current()
	s, err := d.find(name)
	sieve, rangeErr := d.newSieve(f)
	if err = cmp.Or(err, rangeErr); err != nil || !possible {
		return 0, err
	}
	var matches func(*ledger.Record) bool
	// What is published after the request is none of its business.
	var before uint64
	if err := d.commits.Apply(ctx, func() error { matches, before = f.matcher(d.commits.Now), d.commits.NextSeq; return nil }); err != nil {
		return 0, err
	}
	known, err := d.lookUpKey(ctx, s, f, math.MaxInt)
	if err != nil {
		return 0, err
	}
	// passed holds the records of the present slice that have been through the sieve.
	var passed map[uint64]bool
	enough := func() bool { return f.HasAtMost && count >= f.AtMost }
	visit := func(r *ledger.Record) {
		if r.Event.Seq < before && matches(r) && (!f.needsEvents() || passed[r.Event.Seq]) && !enough() {
			if count++; !dryRun {
				change(d, s, r)
			}
		}
	}
	sifted := func(pages []ledger.Page, err error) ([]ledger.Page, error) {
		if err == nil && f.needsEvents() {
			passed, err = sieve.sift(ctx, pages, matches)
		}
		return pages, err
	}
	// The pages are walked only up to where the places of the matches are known.
	requested := before
	before = min(before, known.from)
	for from := uint64(0); from < before && err == nil && !enough() && !sieve.ended; {
		if !dryRun && !f.needsEvents() {
			from, err = d.changeSlice(ctx, s, f.markers(), from, visit)
			continue
		}
		// The events are read first, since no page can be fetched for a worker while a slice is being changed.
		pages, next, readErr := d.markedPages(ctx, s, f.markers(), from, ledger.SlicePages)
		if pages, err = sifted(pages, readErr); dryRun {
			for _, page := range pages {
				for _, r := range page.Records {
					visit(r)
				}
			}
		}
		for !dryRun && len(passed) > 0 && from < next && err == nil && !enough() {
			from, err = d.changeSlice(ctx, s, f.markers(), from, visit)
		}
		from = next
	}
	before = requested
	sieve, _ = d.newSieve(f) // The walk's last slice may have taken the first one further.
	for seqs := range slices.Chunk(known.seqs, ledger.SlicePages) {
		if err == nil && !enough() {
			err = d.changeAt(ctx, s, seqs, sifted, visit)
		}
	}
	return count, err
}

// changeAt visits, under the lock, the records at some sequence numbers. sifted sees their pages first.
func (d *Dispatcher) changeAt(ctx context.Context, s *subscription, seqs []uint64,
	sifted func([]ledger.Page, error) ([]ledger.Page, error), visit func(*ledger.Record),
) error {
	stored, err := d.withPages(ctx, s, func() ([]ledger.Page, error) { return sifted(d.pagesHolding(ctx, s, seqs)) }, func() error {
		for _, seq := range seqs {
			if r := s.ledger.Window.Find(seq); r != nil {
				visit(r)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return stored.Wait(ctx)
}

// changeSlice visits, under the lock, the records of the next marked pages from a sequence number
// on, and of any other page in memory among them. It returns where to go on.
func (d *Dispatcher) changeSlice(ctx context.Context, s *subscription, markers []rows.Kind, from uint64, visit func(*ledger.Record)) (next uint64, _ error) {
	limit, err := d.giveWay(ctx, s)
	if err != nil {
		return from, err
	}
	stored, err := d.withPages(ctx, s, func() (pages []ledger.Page, err error) {
		pages, next, err = d.markedPages(ctx, s, markers, from, limit)
		return pages, err
	}, func() error {
		next = s.ledger.Window.Walk(from, next, visit)
		return nil
	})
	if err != nil {
		return from, err
	}
	return next, stored.Wait(ctx)
}

// While events are being published, a slice of a repair is small and follows a rest, so that the
// commits they share stay quick and the repair leaves them the processor.
const (
	busyWithin     = 100 * time.Millisecond
	busySlicePages = 4
	busyRest       = 4 * time.Millisecond
)

// giveWay returns how many pages the next slice may take. It first sees to the keys that earlier ones let go, if they pile up.
func (d *Dispatcher) giveWay(ctx context.Context, s *subscription) (int, error) {
	for {
		d.commits.Lock()
		busy, congested := time.Since(d.publishedAt) < busyWithin, s.ledger.Window.Congested()
		d.commits.Unlock()
		switch {
		case congested:
			if err := d.pageIn(ctx, s); err != nil {
				return 0, err
			}
		case busy:
			time.Sleep(busyRest)
			return busySlicePages, nil
		default:
			return ledger.SlicePages, nil
		}
	}
}
