package delivery

import (
	"cmp"
	"context"
	"errors"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
)

// hasChores reports whether a subscription needs work that reads the store.
func (d *Dispatcher) hasChores(s *subscription) bool {
	if s.Deleted {
		return d.subscriptions[s.id] != nil
	}
	return s.cursor != nil || s.hasForwards() || len(s.ledger.Window.Wanted(1)) > 0
}

func (d *Dispatcher) queueChores(s *subscription) {
	if !s.onChore && d.hasChores(s) {
		s.onChore = true
		d.chores = append(d.chores, s)
		commit.Signal(d.choresWake)
	}
}

// doChores gives each subscription a slice in turn, so that one long replay starves no other.
func (d *Dispatcher) doChores(ctx context.Context) {
	for {
		var s *subscription
		d.commits.Lock()
		if len(d.chores) > 0 {
			s, d.chores[0], d.chores = d.chores[0], nil, d.chores[1:]
		}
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
			_ = d.commits.Locked(func() error { s.onChore = false; d.queueChores(s); return nil })
		}
		if err := d.choreSlice(ctx, s); err != nil {
			d.commits.Complain(ctx, "background work on a subscription failed and will be tried again", err)
			time.AfterFunc(time.Second, requeue)
		} else {
			requeue()
		}
	}
}

func (d *Dispatcher) choreSlice(ctx context.Context, s *subscription) error {
	s.working.Lock()
	defer s.working.Unlock()
	var steps []func(context.Context, *subscription) error
	err := d.commits.Locked(func() error {
		switch {
		case !d.hasChores(s):
			return nil
		case s.Deleted:
			steps = append(steps, d.clearAway)
			return nil
		}
		if len(s.ledger.Window.Wanted(1)) > 0 {
			steps = append(steps, d.pageIn)
		}
		if s.hasForwards() {
			steps = append(steps, d.forwardSlice)
		}
		if s.cursor != nil {
			steps = append(steps, d.cursorSlice)
		}
		return nil
	})
	for _, step := range steps {
		err = cmp.Or(err, step(ctx, s))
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
	d.commits.DeleteOwned(s.id, rows.Page, rows.ActiveMarker, rows.DeadMarker, rows.Attempt)
	d.commits.Set(rows.Header.Of(s.id), nil)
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
			due = len(d.alarms) > 0 && d.alarms[0].alarmAt <= d.commits.Now
			for _, s := range d.subscriptions {
				if d.hasChores(s) {
					busy = append(busy, s)
				}
			}
			return nil
		}))
		for _, s := range busy {
			if choreErr := d.choreSlice(ctx, s); !errors.Is(choreErr, errs.ErrNotFound) {
				err = cmp.Or(err, choreErr)
			}
		}
		if err != nil || (!due && len(busy) == 0) {
			return cmp.Or(err, d.commits.Barrier(ctx))
		}
	}
}
