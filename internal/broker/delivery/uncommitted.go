package delivery

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/core/txn"
	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// uncommitted is the records that one transaction has in one subscription. Its row lasts until all
// of them have been told the outcome, so a transaction of any size ends by writing that row.
type uncommitted struct {
	subscription *subscription
	transaction  uint64
	// state is the transaction's, and endedAt when that stopped being open.
	state   txn.State
	endedAt int64
	// seenAt is when this load of the namespace first knew of it.
	seenAt int64
	// The records are in pages that start at or after from, and before to.
	from, to uint64
	// left counts them. A restart loses the count, and makes it one that never runs out.
	left int64
}

// promptRecords bounds the records that the end of a transaction looks at itself. Chores do the rest.
const promptRecords = 8192

func (u *uncommitted) key() rows.Key { return u.subscription.key(rows.Uncommitted, u.transaction) }

func (d *Dispatcher) saveUncommitted(u *uncommitted) {
	d.commits.Set(u.key(), pack.Uint(pack.Uint(nil, u.state), u.from))
}

func (d *Dispatcher) restoreUncommitted(s *subscription, k rows.Key, row []byte) error {
	r := pack.NewReader(row)
	u := &uncommitted{subscription: s, transaction: k.Last64(), state: txn.State(r.Uint()), from: r.Uint(), to: d.commits.NextSeq, left: math.MaxInt64 / 2}
	if u.state == txn.Empty || u.state > txn.Aborted {
		r.Fail()
	}
	d.track(u)
	return r.Err()
}

func (d *Dispatcher) track(u *uncommitted) {
	s := u.subscription
	u.seenAt = d.commits.Now
	if s.uncommitted == nil {
		s.uncommitted = map[uint64]*uncommitted{}
	}
	if s.uncommitted[u.transaction] = u; u.state == txn.Open {
		d.inTransaction[u.transaction] = append(d.inTransaction[u.transaction], u)
	} else {
		s.ended = append(s.ended, u)
	}
}

// openTransactionAge is that of the oldest open transaction with a record in the subscription, or zero.
func (d *Dispatcher) openTransactionAge(s *subscription) time.Duration {
	oldest := d.commits.Now
	for _, u := range s.uncommitted {
		if u.state == txn.Open {
			oldest = min(oldest, u.seenAt)
		}
	}
	return millis(d.commits.Now - oldest)
}

func (d *Dispatcher) forgetUncommitted(u *uncommitted) {
	delete(u.subscription.uncommitted, u.transaction)
	d.commits.Set(u.key(), nil)
}

// forgetTransactions is for a deleted subscription, whose records are discarded whatever the outcome.
func (d *Dispatcher) forgetTransactions(s *subscription) {
	for _, u := range s.uncommitted {
		d.forgetUncommitted(u)
	}
	s.ended = nil
}

// AddUncommitted is Add for an event of an open transaction.
func (d *Dispatcher) AddUncommitted(to *catalog.SubscriptionEntry, ev *event.Event, transaction uint64) {
	s := d.subscriptions[to.ID]
	d.touch(s)
	d.noteSource(s, ev)
	d.noteUncommitted(s, s.ledger.AddUncommitted(ev, transaction))
}

func (d *Dispatcher) noteUncommitted(s *subscription, r *ledger.Record) {
	u := s.uncommitted[r.Transaction()]
	if u == nil {
		u = &uncommitted{subscription: s, transaction: r.Transaction(), state: txn.Open, from: math.MaxUint64}
		d.track(u)
	}
	if u.to, u.left = max(u.to, r.Event.Seq+1), u.left+1; r.PageFirst() < u.from {
		u.from = r.PageFirst()
		d.saveUncommitted(u)
	}
}

// replay makes the subscription's record of a walked event, or makes it pending again, and reports whether
// that takes a new pin. An event of an open transaction gets a record that waits with the others.
func (d *Dispatcher) replay(s *subscription, ev *walkedEvent) (pins bool) {
	d.noteSource(s, ev.Event)
	switch c := s.cursor; ev.outcome {
	case log.Committed:
		return s.ledger.Replay(d.commits.Now, c.requestedAt, ev.Event, c.generation)
	case log.Undecided:
		open, _ := ev.source.partition.OpenTransaction(ev.producerID)
		if r := s.ledger.ReplayUncommitted(d.commits.Now, ev.Event, c.generation, open.Number); r != nil {
			d.noteUncommitted(s, r)
			return true
		}
	}
	return false
}

// judge notes what had become of the event's transaction when its chunk was read.
func (ev *walkedEvent) judge(chunk *event.Chunk, outcomes *log.Outcomes) {
	batch := chunk.From(ev.ID.Offset)[0]
	if ev.outcome = outcomes.Of(batch); ev.outcome == log.Undecided {
		ev.producerID = batch.ProducerID()
	}
}

// outdated reports whether the event's transaction has ended since then.
func (ev *walkedEvent) outdated() bool {
	if ev.outcome != log.Undecided {
		return false
	}
	open, ok := ev.source.partition.OpenTransaction(ev.producerID)
	return !ok || !open.Covers(ev.ID.Offset)
}

// EndTransaction commits or aborts a transaction's records. Those of a small one go out with the open commit.
func (d *Dispatcher) EndTransaction(ending *txn.Ending) {
	looked := 0
	for _, u := range d.inTransaction[ending.Number] {
		s := u.subscription
		if s.Deleted {
			continue
		}
		if u.state, u.endedAt = txn.Aborted, d.commits.Now; ending.Commit {
			u.state = txn.Committed
		}
		if u.left <= int64(promptRecords-looked) {
			s.ledger.Window.Walk(u.from, u.to, func(r *ledger.Record) { looked++; d.resolve(s, r) })
		}
		if d.touch(s); u.left == 0 {
			d.forgetUncommitted(u)
		} else {
			s.ended = append(s.ended, u)
			d.saveUncommitted(u)
		}
	}
	delete(d.inTransaction, ending.Number)
}

// resolve tells a record the outcome of its transaction, if it waits for one that has ended.
func (d *Dispatcher) resolve(s *subscription, r *ledger.Record) {
	if r.State != ledger.Uncommitted {
		return
	}
	switch u := s.uncommitted[r.Transaction()]; {
	case u == nil || u.state == txn.Open:
		return
	case u.state == txn.Committed:
		u.left--
		s.ledger.Commit(d.commits.Now, r)
	default:
		u.left--
		s.ledger.Abort(d.commits.Now, r)
	}
	d.commits.Open().Records++
}

// resolving reports whether some records have yet to learn of a transaction that had ended by then.
func (s *subscription) resolving(by int64) bool { return len(s.ended) > 0 && s.ended[0].endedAt <= by }

// resolveSlice serves all the transactions that have ended at once. One at a time, it would fall
// behind many producers for good.
func (d *Dispatcher) resolveSlice(ctx context.Context, s *subscription) error {
	ended, from := map[uint64]bool{}, uint64(math.MaxUint64)
	err := d.commits.Locked(func() error {
		for _, u := range s.ended {
			ended[u.transaction], from = true, min(from, u.from)
		}
		return nil
	})
	if err != nil || len(ended) == 0 {
		return err
	}
	var next uint64
	_, err = d.withPages(ctx, s, func() (pages []ledger.Page, err error) {
		pages, next, err = d.markedPages(ctx, s, pendingMarkers, from, ledger.SlicePages)
		return slices.DeleteFunc(pages, func(page ledger.Page) bool {
			return !slices.ContainsFunc(page.Records, func(r *ledger.Record) bool { return r.State == ledger.Uncommitted && ended[r.Transaction()] })
		}), err
	}, func() error {
		next = s.ledger.Window.Walk(from, next, func(r *ledger.Record) { d.resolve(s, r) })
		s.ended = slices.DeleteFunc(s.ended, func(u *uncommitted) bool {
			if ended[u.transaction] {
				u.from = max(u.from, next)
			}
			done := u.left == 0 || u.from >= u.to
			if done {
				d.forgetUncommitted(u)
			}
			return done
		})
		return nil
	})
	return err
}

// checkUncommitted verifies that the end of a stored record's transaction will find it.
func (s *subscription) checkUncommitted(page ledger.Page, r *ledger.Record) error {
	if r.State != ledger.Uncommitted || s.Deleted {
		return nil
	}
	if u := s.uncommitted[r.Transaction()]; u == nil || page.First < u.from {
		return errs.Damaged("the record of event %s waits for a transaction that does not know of it", r.Event)
	}
	return nil
}

// OpenTransactions lists the transactions for whose outcome some record waits.
func (d *Dispatcher) OpenTransactions() (numbers []uint64) {
	for number := range d.inTransaction {
		numbers = append(numbers, number)
	}
	return numbers
}

// Undecided lists the transactions of whose outcome some record of a subscription has yet to learn.
func (rs Records) Undecided(name string) ([]uint64, error) {
	d := rs.Current()
	return commit.View(d.commits, func() ([]uint64, error) {
		s, err := d.named(name)
		if err != nil {
			return nil, err
		}
		return slices.Collect(maps.Keys(s.uncommitted)), nil
	})
}
