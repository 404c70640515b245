package ledger

// OldestSince is when the oldest pending record became due, in memory or not, or Never.
func (l *Ledger) OldestSince() int64 {
	oldest := l.catchUpSince
	consider := func(since int64) {
		if since != 0 {
			oldest = min(oldest, since)
		}
	}
	for _, p := range l.pages {
		if p.isChanged {
			consider(Summarize(p.records).OldestSince)
		} else {
			consider(p.stored.OldestSince)
		}
	}
	for _, s := range l.shelf {
		consider(s.oldestSince)
	}
	return oldest
}

// Sleeping counts the records in memory that wait out a delay, and those that wait out a backoff.
func (l *Ledger) Sleeping() (delayed, inBackoff int) {
	return l.queues[delayQueue].len(), l.queues[backoffQueue].len()
}

// InMemory is the number of records in memory.
func (l *Ledger) InMemory() int { return l.resident }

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

// Shelved counts the pending records that are not in memory.
func (l *Ledger) Shelved() int64 { return Sum(&l.counters.Pending) - int64(l.pendingInMemory) }
