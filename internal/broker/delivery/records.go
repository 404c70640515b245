package delivery

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
)

// Record is the delivery record of one event for one subscription. Unset times are zero.
type Record struct {
	EventID      event.ID
	Subscription string
	Topic        string
	State        ledger.State
	WaitingOn    ledger.Wait
	// Forwarded marks a dead letter that was settled by publishing it elsewhere.
	Forwarded  bool
	Attempt    uint32
	Generation uint32
	ErrorClass ledger.Class
	Version    string
	// Key, which is what the subscription orders by, and Type come from the event, and are empty once it is gone.
	Key  []byte
	Type string
	// DueAt is when it first became due; EndedAt when it was delivered, dead-lettered or discarded.
	DueAt, FirstAttemptAt, LastAttemptAt, NextAttemptAt, LeaseEndsAt, EndedAt time.Time
	// Attempts holds the first and the latest 19.
	Attempts []ledger.Attempt
	// Corrections holds the latest 20, oldest first.
	Corrections []Correction
}

// searchSlices bounds what one page of a list looks at to about a million records.
const searchSlices = 256

// Records is a namespace's delivery records, as operators read and repair them.
type Records struct{ Current func() *Dispatcher }

// List lists matching records in order of publishing, from the cursor on (zero at first). It
// looks at a bounded number, so a page may be short or empty; the list ends when next is zero.
func (rs Records) List(ctx context.Context, name string, f Filter, cursor uint64, limit int) (records []Record, next uint64, _ error) {
	d := rs.Current()
	s, err := d.find(name)
	sieve, rangeErr := d.newSieve(f)
	if err = cmp.Or(err, rangeErr); err != nil {
		return nil, 0, err
	}
	var matches func(*ledger.Record) bool
	if err := d.commits.Apply(ctx, func() error { matches = f.matcher(d.commits.Now); return nil }); err != nil {
		return nil, 0, err
	}
	limit = log.PageLimit(limit)
	if f.Event != nil {
		cursor = max(cursor, f.Event.Seq)
	}
	cursor = min(cursor, math.MaxUint64-1)
	known, err := d.lookUpKey(ctx, s, f, limit)
	if err != nil {
		return nil, 0, err
	}
	pages, err := d.pageAt(ctx, s, cursor)
	from := cursor + 1
	if f.Event != nil {
		from = math.MaxUint64
	}
	var found []foundRecord
search:
	for slice := 0; err == nil; slice++ {
		for _, page := range pages {
			for _, r := range page.Records {
				if r.Event.Seq >= cursor && matches(r) && len(found) <= limit {
					if sieve.readBytes >= sieveBytes {
						next = r.Event.Seq
						break search
					}
					if passes, err := sieve.passes(ctx, r); err != nil {
						return nil, 0, err
					} else if passes {
						found = append(found, foundRecord{s, r})
					}
				}
				cursor = max(cursor, r.Event.Seq+1)
			}
		}
		if len(found) > limit {
			found, next = found[:limit], found[limit].Event.Seq
			break
		}
		if from == math.MaxUint64 || sieve.ended {
			break
		}
		if slice == searchSlices || slice > 0 && log.HasPassed(f.Deadline) {
			next = max(cursor, from)
			break
		}
		pages, from, err = d.matchingPages(ctx, s, f, known, from)
	}
	if err != nil {
		return nil, 0, err
	}
	records, err = d.describe(ctx, found)
	return records, next, err
}

// Trace returns an event's record in each subscription that has one, by name. It is ErrNotFound
// if neither the event nor a record exists.
func (rs Records) Trace(ctx context.Context, id event.ID) ([]Record, error) {
	d := rs.Current()
	all, err := viewAll(d, func(s *subscription) *subscription { return s })
	if err = cmp.Or(err, d.commits.Barrier(ctx)); err != nil {
		return nil, err
	}
	var found []foundRecord
	for _, s := range all {
		pages, err := d.pageAt(ctx, s, id.Seq)
		if err != nil {
			return nil, err
		}
		for _, page := range pages {
			if r := page.Find(id.Seq); r != nil && r.Event == id && !r.Hidden() {
				found = append(found, foundRecord{s, r})
			}
		}
	}
	if len(found) == 0 {
		ev, _, err := d.log.Kept(ctx, &log.Reader{}, id)
		if ev == nil {
			err = cmp.Or(err, errs.NotFound("event", id.String()))
		}
		return nil, err
	}
	return d.describe(ctx, found)
}

// foundRecord is a copy of a record, which the ledger does not know.
type foundRecord struct {
	subscription *subscription
	*ledger.Record
}

// describe adds to each record what it waits on, its event's key and type, and its history.
func (d *Dispatcher) describe(ctx context.Context, found []foundRecord) ([]Record, error) {
	records, orderBy := make([]Record, len(found)), make([]event.Field, len(found))
	bySubscription, behind := map[*subscription][]*ledger.Record{}, map[*subscription]map[uint64]bool{}
	for _, r := range found {
		bySubscription[r.subscription] = append(bySubscription[r.subscription], r.Record)
	}
	for s, its := range bySubscription {
		var err error
		if behind[s], err = d.behindParked(ctx, s, its); err != nil {
			return nil, err
		}
	}
	err := d.commits.Locked(func() error {
		for i, r := range found {
			s := r.subscription
			records[i], orderBy[i] = s.describe(d.commits.Now, r.Record, behind[s][r.Event.Seq]), s.OrderBy
		}
		return nil
	})
	reader := &log.Reader{}
	for i := 0; i < len(found) && err == nil; i++ {
		var ev *event.Event
		if ev, records[i].Topic, err = d.log.Kept(ctx, reader, found[i].Event); ev != nil {
			records[i].Key, records[i].Type = slices.Clone(orderBy[i].Of(ev)), ev.Type
		}
		if err == nil {
			records[i].Attempts, err = d.history(ctx, found[i])
		}
		if err == nil && found[i].Corrected() {
			records[i].Corrections, err = d.corrections(ctx, found[i])
		}
	}
	if err != nil {
		return nil, err
	}
	return records, d.commits.Barrier(ctx)
}

func (s *subscription) describe(now int64, r *ledger.Record, behindParked bool) Record {
	record := Record{
		EventID: r.Event, Subscription: s.Name, State: r.State, WaitingOn: s.waitOf(now, r, behindParked), Forwarded: r.Forwarded(),
		Attempt: r.Attempt, Generation: r.Generation, ErrorClass: r.Class, Version: r.Version(),
		DueAt: commit.TimeOf(r.Since), FirstAttemptAt: commit.TimeOf(r.FirstAttemptAt), LastAttemptAt: commit.TimeOf(r.LastAttemptAt),
		EndedAt: commit.TimeOf(r.EndedAt),
	}
	if r.InFlight() {
		record.LeaseEndsAt = commit.TimeOf(r.Due)
	} else if r.State == ledger.Pending {
		record.NextAttemptAt = commit.TimeOf(r.Due)
	}
	return record
}

func (s *subscription) waitOf(now int64, r *ledger.Record, behindParked bool) ledger.Wait {
	wait := s.ledger.WaitOf(now, r, behindParked)
	if wait == ledger.OnWorker && s.breakerOpenedAt != 0 {
		return ledger.OnBreaker
	}
	return wait
}

func (d *Dispatcher) history(ctx context.Context, r foundRecord) (attempts []ledger.Attempt, _ error) {
	current, hasCurrent := r.Current()
	if r.HasHistory() {
		// Newer attempts than the copy knows of are left out, so that the two agree.
		seq := r.Event.Seq
		found, err := d.commits.Store.Scan(ctx, store.Range{
			From: r.subscription.key(rows.Attempt, seq), To: r.subscription.key(rows.Attempt, seq).Add32(r.Attempt).Next(), MaxRows: log.MaxPage,
		})
		if err != nil {
			return nil, err
		}
		for _, row := range found {
			a, err := ledger.DecodeAttempt(row.Value)
			if err != nil {
				return nil, errs.Damaged("an attempt at event %s is malformed", r.Event)
			}
			// A lease that ran out has a row, which a late ack or extension outdates.
			if !hasCurrent || a.Number != current.Number {
				attempts = append(attempts, a)
			}
		}
	}
	if hasCurrent {
		attempts = append(attempts, current)
	}
	if surplus := len(attempts) - 1 - ledger.KeptAttempts; surplus > 0 {
		attempts = slices.Delete(attempts, 1, 1+surplus)
	}
	return attempts, nil
}
