package ledger

import "waybill/internal/event"

// Status is what the counters do not say.
type Status struct {
	// OldestSince is when the oldest pending record became due, in memory or not, or Never.
	OldestSince int64
	// Delayed and InBackoff count the records that wait out a delay, and a backoff.
	Delayed, InBackoff int64
	// InMemory counts the records there, and Unloaded the open pages yet to be read.
	InMemory, Unloaded int64
	// Of the deaths since loading that were not forwarded, Kept counts by class those that stayed, and
	// Dropped those that were discarded at once.
	Kept    [NumClasses]int64
	Dropped int64
	// Expiring says that some record in memory has a TTL.
	Expiring bool
	// PausedAt is when each class was paused. Gone says that a Gone answer paused the whole.
	PausedAt [NumClasses]int64
	Gone     bool
}

// Status describes the ledger as it stands.
func (l *Ledger) Status() Status {
	w := &l.Window
	return Status{
		OldestSince: min(l.catchUpSince, w.oldestSince()),
		Delayed:     l.Delayed(), InBackoff: int64(l.queues[backoffQueue].len()) + l.parked.InBackoff,
		InMemory: int64(w.resident), Unloaded: int64(len(w.unloaded)),
		Kept: l.kept, Dropped: l.dropped, Expiring: l.expiry.len() > 0, PausedAt: l.pausedAt, Gone: l.goneAt != 0,
	}
}

// Delayed counts the records that wait out a delay.
func (l *Ledger) Delayed() int64 { return int64(l.queues[delayQueue].len()) + l.parked.Delayed }

// Repaired counts the records redriven or discarded since loading.
func (l *Ledger) Repaired() int64 { return l.repaired }

// Recent returns how the latest attempts went, which the caller must not change.
func (l *Ledger) Recent() *Recent { return &l.recent }

// Rules is a copy of what decides a record's wait, for judging stored records without the ledger.
type Rules struct {
	now        int64
	policy     Policy
	pausedAt   [NumClasses]int64
	catchUpSeq uint64
}

// Rules returns the rules as they stand.
func (l *Ledger) Rules(now int64) Rules { return Rules{now, l.policy, l.pausedAt, l.catchUpSeq} }

// WaitOf says what a record waits on, given whether another record has its key.
func (u *Rules) WaitOf(r *Record, keyTaken bool) Wait {
	switch {
	case r.State != Pending:
		return NotWaiting
	case r.InFlight():
		return OnInFlight
	case u.pausedAt[NoClass] != 0 || u.pausedAt[r.Class] != 0:
		return OnPause
	case r.Due > u.now && r.Class == NoClass:
		return OnDelay
	case r.Due > u.now:
		return OnBackoff
	case r.Event.Seq >= u.catchUpSeq:
		return OnCatchUp
	case keyTaken:
		return OnKey
	}
	return OnWorker
}

// takesKey allows for a dead letter that was parked under a stricter policy.
func (u *Rules) takesKey(r *Record) bool {
	return u.policy.Ordered && r.KeyHash != 0 && r.TakesKey() && (r.State != DeadLettered || u.policy.holds(r))
}

// GroupName is the event's value of the FairBy field, or nil if that is not what put it in the group.
func (u *Rules) GroupName(group uint16, ev *event.Event) []byte {
	if group == 0 || u.policy.groupOf(ev) != group {
		return nil
	}
	return u.policy.FairBy.Of(ev)
}

// WaitOf says what a record waits on. It may be one that was read from disk. behindParked is what
// the look-up of KeyQueryFor found.
func (l *Ledger) WaitOf(now int64, r *Record, behindParked bool) Wait {
	rules := l.Rules(now)
	return rules.WaitOf(r, behindParked || l.behindInMemory(r))
}

func (l *Ledger) behindInMemory(r *Record) bool {
	c := l.chains[r.KeyHash]
	if c == nil || !l.ordered(r) {
		return false
	}
	first := c.head
	if !first.TakesKey() {
		first = first.next
	}
	return seqOf(first) < r.Event.Seq || c.inFlight > 0
}
