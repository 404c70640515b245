package ledger

// Terms are how a worker wants its leases.
type Terms struct {
	LeaseMillis int64
	// Volatile leases have no deadline, and end with the process.
	Volatile      bool
	PreferUntried bool
	Holder        Holder
}

// horizon is the sequence number from which nothing is handed out, because an earlier record of
// the same key may be on disk only, or not written yet.
func (l *Ledger) horizon() uint64 { return min(l.Window.frontier(), l.catchUpSeq) }

// HasReady reports whether Lease would find something, and all that had expired is out of its way.
func (l *Ledger) HasReady() bool {
	return l.expiry.dueBy(min(l.now, l.addedAt-1)) == nil && l.nextReady(false) != nil
}

// Lease leases the next record, by priority and then by age or, for a retry, by due time, or returns nil.
func (l *Ledger) Lease(now int64, terms *Terms) *Record {
	l.now = now
	r := l.nextReady(terms.PreferUntried)
	if r != nil {
		l.retriedLast = r.is(backedOff)
		l.lease(r, terms)
	}
	return r
}

// LeaseAfter leases the record that follows a just-leased one in its key, if that is due.
func (l *Ledger) LeaseAfter(previous *Record, terms *Terms) *Record {
	r := previous.next
	if r == nil || r.State != Pending || r.InFlight() || r.Due > l.now || l.paused(r.Class) || r.Event.Seq >= l.horizon() {
		return nil
	}
	l.lease(r, terms)
	return r
}

func (l *Ledger) nextReady(preferUntried bool) *Record {
	if l.paused(NoClass) {
		return nil
	}
	horizon := l.horizon()
	held := &l.queues[heldQueue]
	for held.len() > 0 && held.topKey() < horizon {
		l.reschedule(held.top())
	}
	if untried := &l.queues[readyQueue]; preferUntried && l.surface(untried, horizon) {
		return untried.top()
	}
	// Retries take every other turn at most, or records that always fail would starve the rest.
	ready, retry := l.firstOf(readyQueue, horizon), l.firstOf(retryQueue, horizon)
	if ready == nil || retry != nil && !l.retriedLast && retry.Priority >= ready.Priority {
		return retry
	}
	return ready
}

// firstOf returns the first record of the classes that are not paused, among the ready or the retry queues.
func (l *Ledger) firstOf(queues queueID, horizon uint64) *Record {
	var best *heap
	for class := range NumClasses {
		h := &l.queues[queues+queueID(class)]
		if h.len() > 0 && !l.paused(class) && l.surface(h, horizon) && (best == nil || h.topKey() < best.topKey()) {
			best = h
		}
	}
	if best == nil {
		return nil
	}
	return best.top()
}

// surface reports whether a queue has a record below the horizon, and brings it to the top.
func (l *Ledger) surface(ready *heap, horizon uint64) bool {
	for r := ready.top(); r != nil; r = ready.top() {
		if r.Event.Seq < horizon {
			return true
		}
		if r.Priority == 0 && !r.is(backedOff) {
			return false // all the others are later still
		}
		l.dequeue(r)
		l.enqueue(r, heldQueue, r.Event.Seq)
	}
	return false
}

func (l *Ledger) lease(r *Record, terms *Terms) {
	l.beginChange(r)
	r.Attempt++
	r.LastAttemptAt = l.now
	if r.FirstAttemptAt == 0 {
		r.FirstAttemptAt = l.now
	}
	if !r.is(budgeted) {
		r.budgetStart = l.unpausedClock(r.Class)
	}
	r.flags = r.flags&^voided | inFlight | budgeted
	r.Due, r.holder = l.now+terms.LeaseMillis, terms.Holder
	if terms.Volatile {
		r.flags |= volatile
		r.Due = 0
	}
	l.counters.Attempts++
	if r.Class != NoClass {
		l.counters.Retries++
	}
	l.endChange(r)
}

// endLease is harmless on a changing record that has none.
func (l *Ledger) endLease(r *Record) {
	if r.holder != nil {
		r.holder.LeaseEnded()
	}
	r.flags &^= inFlight | volatile | backedOff
	r.holder, r.Due = nil, 0
}
