package ledger

// Status is what the counters do not say.
type Status struct {
	// OldestSince is when the oldest pending record became due, in memory or not, or Never.
	OldestSince int64
	// Delayed and InBackoff count the records that wait out a delay, and a backoff.
	Delayed, InBackoff int64
	// InMemory counts the records there, OnDisk the pending ones that are not, and Unloaded the open pages yet to be read.
	InMemory, OnDisk, Unloaded int64
	// Unforwarded counts the deaths since loading, but for those that were or will be forwarded.
	Unforwarded int64
	// PausedAt is when each class was paused. Gone says that a Gone answer paused the whole.
	PausedAt [NumClasses]int64
	Gone     bool
}

// Status describes the ledger as it stands.
func (l *Ledger) Status() Status {
	w := &l.Window
	return Status{
		OldestSince: min(l.catchUpSince, w.oldestSince()),
		Delayed:     int64(l.queues[delayQueue].len()) + l.parked.Delayed, InBackoff: int64(l.queues[backoffQueue].len()) + l.parked.InBackoff,
		InMemory: int64(w.resident), OnDisk: Sum(&l.counters.Pending) - int64(w.pendingInMemory), Unloaded: int64(len(w.unloaded)),
		Unforwarded: l.unforwarded, PausedAt: l.pausedAt, Gone: l.goneAt != 0,
	}
}

// WaitOf says what a record waits on. It may be one that was read from disk. behindParked is what
// the look-up of KeyQueryFor found.
func (l *Ledger) WaitOf(now int64, r *Record, behindParked bool) Wait {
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
	case behindParked || l.behindInMemory(r):
		return OnKey
	}
	return OnWorker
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

// Blocks is how many records in memory wait behind r, if r has failed and is its key's first.
func (l *Ledger) Blocks(r *Record) int {
	if !r.chained || r.prev != nil || r.Class == NoClass {
		return 0
	}
	return int(l.chains[r.KeyHash].length) - 1
}
