package ledger

import "cmp"

// Status is what the counters do not say.
type Status struct {
	// OldestSince is when the oldest pending record became due, in memory or not, or Never.
	OldestSince int64
	// Delayed and InBackoff count the records in memory that wait out a delay, and a backoff.
	Delayed, InBackoff int64
	// InMemory counts the records there, and OnDisk the pending ones that are not.
	InMemory, OnDisk int64
	// Unforwarded counts the deaths since loading, but for those that were or will be forwarded.
	Unforwarded int64
	// PausedAt is when each class was paused. Gone says that a Gone answer paused the whole.
	PausedAt [NumClasses]int64
	Gone     bool
}

// Status describes the ledger as it stands.
func (l *Ledger) Status() Status {
	w := &l.Window
	s := Status{
		OldestSince: l.catchUpSince, Delayed: int64(l.queues[delayQueue].len()), InBackoff: int64(l.queues[backoffQueue].len()),
		InMemory: int64(w.resident), OnDisk: Sum(&l.counters.Pending) - int64(w.pendingInMemory),
		Unforwarded: l.unforwarded, PausedAt: l.pausedAt, Gone: l.goneAt != 0,
	}
	consider := func(since int64) { s.OldestSince = min(s.OldestSince, cmp.Or(since, Never)) }
	for _, p := range w.pages {
		if p.isChanged {
			consider(Summarize(p.records).OldestSince)
		} else {
			consider(p.stored.OldestSince)
		}
	}
	for _, stub := range w.onDisk {
		consider(stub.oldestSince)
	}
	return s
}

// WaitOf says what a record waits on. It may be one that was read from disk.
func (l *Ledger) WaitOf(now int64, r *Record) Wait {
	c := l.chains[r.KeyHash]
	switch {
	case r.State != Pending:
		return NotWaiting
	case r.InFlight():
		return OnInFlight
	case l.paused(r.Class):
		return OnPause
	case r.Due > now && r.Class == NoClass:
		return OnDelay
	case r.Due > now:
		return OnBackoff
	case r.Event.Seq >= l.catchUpSeq:
		return OnCatchUp
	case c != nil && (c.head.Event.Seq < r.Event.Seq || c.inFlight > 0):
		return OnKey
	}
	return OnWorker
}

// Blocks is how many records in memory wait behind r, if r has failed and is its key's first.
func (l *Ledger) Blocks(r *Record) int {
	if !r.chained || r.prev != nil || r.Class == NoClass {
		return 0
	}
	return int(l.chains[r.KeyHash].length) - 1
}
