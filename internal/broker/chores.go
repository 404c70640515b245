package broker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"waybill/internal/ledger"
)

// hasChores reports whether a subscription needs work that reads the store.
func (e *engine) hasChores(s *subscription) bool {
	if s.Deleted {
		return e.subscriptionsByID[s.id] != nil
	}
	return s.cursor != nil || s.ledger.HasForwards() || len(s.ledger.Wanted(1)) > 0
}

func (e *engine) queueChores(s *subscription) {
	if !s.onChore && e.hasChores(s) {
		s.onChore = true
		e.chores = append(e.chores, s)
		signal(e.choresWake)
	}
}

// doChores gives each subscription a slice in turn, so that one long replay starves no other.
func (e *engine) doChores(ctx context.Context) {
	for {
		var s *subscription
		e.mu.Lock()
		if len(e.chores) > 0 {
			s, e.chores[0], e.chores = e.chores[0], nil, e.chores[1:]
		}
		e.mu.Unlock()
		if s == nil {
			select {
			case <-e.choresWake:
				continue
			case <-ctx.Done():
				return
			}
		}
		requeue := func() {
			// The only error is that the engine has stopped, and its chores with it.
			_ = e.locked(func() error { s.onChore = false; e.queueChores(s); return nil })
		}
		if err := e.choreSlice(ctx, s); err != nil {
			e.complain(ctx, "background work on a subscription failed and will be tried again", err)
			time.AfterFunc(time.Second, requeue)
		} else {
			requeue()
		}
	}
}

// complain logs an error of background work, unless it only says that the engine is stopping.
func (e *engine) complain(ctx context.Context, message string, err error) {
	if ctx.Err() == nil && !errors.Is(err, ErrNotFound) && e.locked(func() error { return nil }) == nil {
		e.ns.log.Error(message, "error", err)
	}
}

func (e *engine) choreSlice(ctx context.Context, s *subscription) error {
	s.working.Lock()
	defer s.working.Unlock()
	var steps []func(context.Context, *subscription) error
	err := e.locked(func() error {
		switch {
		case !e.hasChores(s):
			return nil
		case s.Deleted:
			steps = append(steps, e.clearAway)
			return nil
		}
		if len(s.ledger.Wanted(1)) > 0 {
			steps = append(steps, e.pageIn)
		}
		if s.ledger.HasForwards() {
			steps = append(steps, e.forwardSlice)
		}
		if s.cursor != nil {
			steps = append(steps, e.cursorSlice)
		}
		return nil
	})
	for _, step := range steps {
		err = cmp.Or(err, step(ctx, s))
	}
	return err
}

// clearAway discards a slice of a deleted subscription's records, which lets go of their events.
func (e *engine) clearAway(ctx context.Context, s *subscription) (err error) {
	if err := e.barrier(ctx); err != nil {
		return err
	}
	s.clearedTo, err = e.changeSlice(ctx, s, unsettledMarkers, s.clearedTo, e.discarder(s))
	return err
}

func (e *engine) discarder(s *subscription) func(*ledger.Record) {
	return func(r *ledger.Record) {
		if !r.Settled() {
			s.ledger.Discard(e.now, r)
		}
	}
}

// dropIfCleared removes the rows of a deleted subscription whose records have all settled. Nothing
// of it may be left in the open commit, which a range delete would not reach.
func (e *engine) dropIfCleared(s *subscription) {
	if !s.Deleted || s.unsettled() > 0 || s.touched || s.inbox.partitions[0].touched || e.subscriptionsByID[s.id] == nil {
		return
	}
	for _, kind := range []byte{pageRow, activeRow, deadRow, attemptRow} {
		e.deleteRange(ownedBy(kind, s.id), ownedBy(kind, s.id).end())
	}
	e.set(ownedBy(headerRow, s.id), nil)
	e.set(ownedBy(subscriptionRow, s.id), nil)
	e.setAlarm(s, ledger.Never)
	delete(e.subscriptionsByID, s.id)
	e.dropTopic(s.inbox)
}

// Tick does, durably, everything that is due by the clock: timers, paging, catching up,
// forwarding and retention. The namespace does these by itself; Tick is for a clock that jumps.
func (n *Namespace) Tick(ctx context.Context) error {
	e, err := n.current()
	if err != nil {
		return err
	}
	if err := e.finishChores(ctx); err != nil {
		return err
	}
	if err := e.tidyUp(ctx); err != nil {
		return err
	}
	return e.finishChores(ctx)
}

func (e *engine) finishChores(ctx context.Context) error {
	for {
		var busy []*subscription
		var due bool
		err := cmp.Or(e.barrier(ctx), e.locked(func() error {
			due = len(e.alarms) > 0 && e.alarms[0].alarmAt <= e.now
			for _, s := range e.subscriptionsByID {
				if e.hasChores(s) {
					busy = append(busy, s)
				}
			}
			return nil
		}))
		for _, s := range busy {
			if choreErr := e.choreSlice(ctx, s); !errors.Is(choreErr, ErrNotFound) {
				err = cmp.Or(err, choreErr)
			}
		}
		if err != nil || (!due && len(busy) == 0) {
			return cmp.Or(err, e.barrier(ctx))
		}
	}
}
