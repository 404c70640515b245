package delivery

import (
	"cmp"
	"context"
	"errors"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/store/tier"
)

// chore is a slice of work that reads the store.
type chore func(context.Context, *subscription) error

// choresOf returns what a subscription needs now.
func (d *Dispatcher) choresOf(s *subscription) (chores []chore) {
	if d.subscriptions[s.id] == nil {
		return nil
	}
	if s.Deleted {
		return []chore{d.clearAway}
	}
	if s.ledger.Window.Wants() {
		chores = append(chores, d.pageIn)
	}
	if s.hasForwards() {
		chores = append(chores, d.forwardSlice)
	}
	if len(s.ended) > 0 && !s.ledger.Window.Congested() {
		chores = append(chores, d.resolveSlice)
	}
	if s.cursor != nil {
		chores = append(chores, d.cursorSlice)
	}
	return chores
}

// upkeepOf returns what a subscription's key index needs now.
func (d *Dispatcher) upkeepOf(s *subscription) []chore {
	if d.subscriptions[s.id] != nil && !s.Deleted {
		if next := d.keyIndexChore(s); next != nil {
			return []chore{next}
		}
	}
	return nil
}

// The lines in which subscriptions wait for a slice. They share the time equally, so that the
// reads that workers wait for do not queue behind the upkeep of every other subscription's index.
const (
	workLine = iota
	upkeepLine
	choreLines
)

// maxUpkeepLead bounds what either line can save up while the other is empty.
const maxUpkeepLead = 50 * time.Millisecond

func (d *Dispatcher) choresIn(line int, s *subscription) []chore {
	if line == upkeepLine {
		return d.upkeepOf(s)
	}
	return d.choresOf(s)
}

func (d *Dispatcher) queueChores(s *subscription) {
	for line := range choreLines {
		if !s.inLine[line] && len(d.choresIn(line, s)) > 0 {
			s.inLine[line] = true
			d.chores[line] = append(d.chores[line], s)
			wait.Wake(d.choresWake)
		}
	}
}

// nextInLine returns nil if no subscription waits.
func (d *Dispatcher) nextInLine(upkeepLead time.Duration) (line int, s *subscription) {
	if len(d.chores[workLine]) == 0 || len(d.chores[upkeepLine]) > 0 && upkeepLead < 0 {
		line = upkeepLine
	}
	if waiting := d.chores[line]; len(waiting) > 0 {
		s, waiting[0], d.chores[line] = waiting[0], nil, waiting[1:]
	}
	return line, s
}

// doChores gives each subscription a slice in turn, so that one long replay starves no other.
func (d *Dispatcher) doChores(ctx context.Context) {
	d.asideTurns = make(chan struct{}, maxAside)
	defer d.asides.Wait()
	upkeepLead := maxUpkeepLead
	for {
		d.commits.Lock()
		line, s := d.nextInLine(upkeepLead)
		d.commits.Unlock()
		if s == nil {
			select {
			case <-d.choresWake:
				continue
			case <-ctx.Done():
				return
			}
		}
		requeue := func() {
			// The only error is that the engine has stopped, and its chores with it.
			_ = d.commits.Locked(func() error { s.inLine[line] = false; d.queueChores(s); return nil })
		}
		if s.aside.Load() {
			const asidePoll = 20 * time.Millisecond
			time.AfterFunc(asidePoll, requeue)
			continue
		}
		began := time.Now()
		err := d.choreSlice(tier.LocalOnly(ctx), line, s)
		if line == upkeepLine {
			upkeepLead = min(upkeepLead+time.Since(began), maxUpkeepLead)
		} else {
			upkeepLead = max(upkeepLead-time.Since(began), -maxUpkeepLead)
		}
		done := func(err error) {
			if err != nil {
				d.commits.Complain(ctx, "background work on a subscription failed and will be tried again", err)
				_ = d.commits.Locked(func() error { s.failUndecided(err); return nil })
				time.AfterFunc(time.Second, requeue)
			} else {
				requeue()
			}
		}
		if errors.Is(err, tier.ErrNotLocal) {
			d.setAside(ctx, line, s, done)
		} else {
			done(err)
		}
	}
}

func (d *Dispatcher) choreSlice(ctx context.Context, line int, s *subscription) error {
	s.working.Lock()
	defer s.working.Unlock()
	chores, err := commit.View(d.commits, func() ([]chore, error) { return d.choresIn(line, s), nil })
	for _, do := range chores {
		err = cmp.Or(err, do(ctx, s))
	}
	if errors.Is(err, errKeyIndexDamaged) {
		d.commits.Complain(ctx, "a key index is damaged and will be built again", err)
		return d.dropKeyIndex(ctx, s)
	}
	if line == workLine {
		d.noteChores(ctx, s, err)
	}
	return err
}

// clearAway discards a slice of a deleted subscription's records, which lets go of their events.
func (d *Dispatcher) clearAway(ctx context.Context, s *subscription) (err error) {
	if err := d.commits.Barrier(ctx); err != nil {
		return err
	}
	s.clearedTo, err = d.changeSlice(ctx, s, unsettledMarkers, s.clearedTo, d.discarder(s))
	return err
}

func (d *Dispatcher) discarder(s *subscription) func(*ledger.Record) {
	return func(r *ledger.Record) {
		if !r.Settled() {
			s.ledger.Discard(d.commits.Now, r)
		}
	}
}

// dropIfCleared removes the rows of a deleted subscription whose records have all settled. Nothing
// of it may be left in the open commit, which a range delete would not reach.
func (d *Dispatcher) dropIfCleared(s *subscription) {
	if !s.Deleted || s.unsettled() > 0 || s.touched || d.subscriptions[s.id] == nil || d.log.Topic(s.InboxTopic).Touched() {
		return
	}
	d.commits.DeleteOwned(s.id, rows.Page, rows.OpenMarker, rows.DeadMarker, rows.Attempt)
	d.forgetCorrections(s, 0, d.commits.NextSeq)
	if s.keys.changedIn > 0 || len(s.keys.generations) > 0 {
		d.commits.DeleteOwned(s.id, rows.Postings, rows.KeyIndex)
	}
	if s.sources.stored {
		d.commits.Set(rows.KeySources.Of(s.id), nil)
	}
	d.commits.Set(rows.Header.Of(s.id), nil)
	s.ledger.Window.Close()
	d.catalog.ForgetSubscription(s.SubscriptionEntry)
	d.setAlarm(s, ledger.Never)
	delete(d.subscriptions, s.id)
	d.log.Drop(d.log.Topic(s.InboxTopic))
}

// FinishChores does, durably, all background work that is due.
func (d *Dispatcher) FinishChores(ctx context.Context) error {
	for {
		var busy []*subscription
		var due bool
		err := cmp.Or(d.commits.Barrier(ctx), d.commits.Locked(func() error {
			due = len(d.touched) > 0 || len(d.alarms) > 0 && d.alarms[0].alarmAt <= d.commits.Now
			for _, s := range d.subscriptions {
				if len(d.choresOf(s))+len(d.upkeepOf(s)) > 0 {
					busy = append(busy, s)
				}
			}
			return nil
		}))
		for _, s := range busy {
			for line := range choreLines {
				if choreErr := d.choreSlice(ctx, line, s); !errors.Is(choreErr, errs.ErrNotFound) {
					err = cmp.Or(err, choreErr)
				}
			}
		}
		if err != nil || (!due && len(busy) == 0) {
			return cmp.Or(err, d.commits.Barrier(ctx))
		}
	}
}
