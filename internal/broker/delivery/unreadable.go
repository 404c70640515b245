package delivery

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/store/tier"
)

// ReadFault is why a subscription's events or pages cannot be read.
type ReadFault int

// The faults.
const (
	NoReadFault ReadFault = iota
	StoreFails
	StoreDamaged
	ArchiveFails
	ObjectLost
)

// Unreadable is the reads that keep failing for a subscription. They spend no attempt, so no record shows them.
type Unreadable struct {
	Fault ReadFault
	Since time.Time
}

// readFailureLasts is how long a failure counts if nothing repeats the read.
const readFailureLasts = 2 * time.Minute

// readFailures are set under the lock. They are atomic so that a read that succeeds does not take it.
type readFailures struct{ ofEvent, ofChores atomic.Pointer[readFailure] }

type readFailure struct {
	fault     ReadFault
	since, at int64
	// seq is the record whose event could not be read. Reads of other events say nothing about it.
	seq uint64
}

func faultOf(ctx context.Context, err error) ReadFault {
	switch {
	case err == nil, ctx.Err() != nil, errors.Is(err, tier.ErrNotLocal):
	case errors.Is(err, tier.ErrUnreadable) && tier.SeemsLost(err):
		return ObjectLost
	case errors.Is(err, tier.ErrUnreadable):
		return ArchiveFails
	case errors.Is(err, errs.ErrDamaged):
		return StoreDamaged
	case errors.Is(err, errs.ErrUnavailable):
		return StoreFails
	}
	return NoReadFault
}

// noteReadFailure goes on with the failure that stands in slot, if one does.
func (d *Dispatcher) noteReadFailure(s *subscription, slot *atomic.Pointer[readFailure], fault ReadFault, seq uint64) {
	if fault == NoReadFault {
		return
	}
	// The only error is that the engine has stopped, and its subscriptions with it.
	_ = d.commits.Locked(func() error {
		next := readFailure{fault: fault, since: d.commits.Now, at: d.commits.Now, seq: seq}
		if f := d.standingFailure(s, slot); f != nil {
			next.since, next.seq = f.since, f.seq
		}
		slot.Store(&next)
		return nil
	})
}

// noteEventsRead ends the failure of an event that is among those read.
func (s *subscription) noteEventsRead(read []lease) {
	slot := &s.readFailures.ofEvent
	if f := slot.Load(); f != nil && slices.ContainsFunc(read, func(l lease) bool { return l.Receipt.Seq == f.seq }) {
		slot.Store(nil)
	}
}

// noteChores takes the outcome of a slice in the work line.
func (d *Dispatcher) noteChores(ctx context.Context, s *subscription, err error) {
	if err == nil {
		s.readFailures.ofChores.Store(nil)
	}
	d.noteReadFailure(s, &s.readFailures.ofChores, faultOf(ctx, err), 0)
}

// standingFailure is nil once the read is no longer needed, or is no longer being tried.
func (d *Dispatcher) standingFailure(s *subscription, slot *atomic.Pointer[readFailure]) *readFailure {
	f := slot.Load()
	if f == nil || millis(d.commits.Now-f.at) > readFailureLasts {
		return nil
	}
	if slot == &s.readFailures.ofChores {
		if len(d.choresOf(s)) == 0 {
			return nil
		}
	} else if r := s.ledger.Window.Find(f.seq); r == nil || r.State != ledger.Pending {
		return nil
	}
	return f
}

// unreadable gives the older of the failures that stand.
func (d *Dispatcher) unreadable(s *subscription) Unreadable {
	f := d.standingFailure(s, &s.readFailures.ofEvent)
	if other := d.standingFailure(s, &s.readFailures.ofChores); f == nil || other != nil && other.since < f.since {
		f = other
	}
	if f == nil {
		return Unreadable{}
	}
	return Unreadable{f.fault, commit.TimeOf(f.since)}
}
