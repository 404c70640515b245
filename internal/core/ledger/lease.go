package ledger

// Terms are how a worker wants its leases.
type Terms struct {
	LeaseMillis int64
	// Volatile leases end with the process, and have no deadline unless Timed is set.
	Volatile, Timed bool
	PreferUntried   bool
	Holder          Holder
	// Scope, if set, takes the place of PreferUntried.
	Scope *Scope
}

// horizon is the sequence number from which nothing is handed out, because an earlier record of
// the same key may not be loaded yet, or not written yet.
func (l *Ledger) horizon() uint64 { return min(l.Window.firstUnloaded(), l.catchUpSeq) }

// HasReady reports whether Lease would find something, and all that had expired or overflowed is out of its way.
// Like Lease, it has whatever stands in the way read.
func (l *Ledger) HasReady() bool {
	return !l.expiryOverdue() && !l.shedding() && l.nextReady(&Terms{}) != nil
}

func (l *Ledger) expiryOverdue() bool { return l.expiry.dueBy(min(l.now, l.addedAt-1)) != nil }

// Undecided reports whether a search that has just found nothing may yet find something that was due by that time.
func (l *Ledger) Undecided(by int64) bool {
	w := &l.Window
	return !l.paused(NoClass) && (len(w.unloaded)+len(w.demands)+len(l.keys.releasing) > 0 || w.lowestIn(timerLane) <= by ||
		l.revisitFrom != 0 || l.sorting() || l.searchUnfinished || l.expiryOverdue() || l.shedding())
}

// sorting reports whether Advance has yet to put some records in memory where they belong.
func (l *Ledger) sorting() bool {
	held := &l.queues[heldQueue]
	return l.reindexing || held.len() > 0 && held.topKey() < l.horizon()
}

// Lease leases the next record, or returns nil. Priority comes first, then the group with the least in
// flight or served longest ago, and then age or, for a retry, due time.
func (l *Ledger) Lease(now int64, terms *Terms) *Record {
	l.now = now
	r := l.nextReady(terms)
	if r == nil || !terms.Scope.allows(r) {
		return nil
	}
	l.turns.served(r)
	l.lease(r, terms)
	return r
}

// LeaseAfter leases the record that follows a just-leased one in its key, if that is due.
func (l *Ledger) LeaseAfter(previous *Record, terms *Terms) *Record {
	r := previous.next
	if r == nil || r.State != Pending || r.InFlight() || r.Due > l.now || l.paused(r.Class) || !l.inSight(r) {
		return nil
	}
	l.lease(r, terms)
	return r
}

// inSight reports whether every earlier record of r's key is known to be in its chain.
func (l *Ledger) inSight(r *Record) bool {
	return r.Event.Seq < l.horizon() && !l.reindexing && l.clearBefore(r, r.Event.Seq)
}

func (l *Ledger) nextReady(terms *Terms) *Record {
	if l.searchUnfinished = false; l.paused(NoClass) || l.sorting() || l.Window.Congested() || l.outOfOrder && len(l.Window.unloaded) > 0 {
		return nil
	}
	for range sliceRecords {
		q := l.whoseTurn(terms)
		if q == nil {
			l.keys.foundInVain = 0
			return nil
		}
		switch _, r, _ := q.first(l.horizon()); {
		case r != nil && r.Event.Seq >= l.horizon():
			l.reschedule(r)
		case r != nil && l.inSight(r):
			l.Window.next, l.keys.foundInVain = r.page, 0
			return r
		case q.demanded:
			return l.overtaker(q)
		default:
			l.Window.demand(q, r)
		}
	}
	l.searchUnfinished = true
	return nil
}

// overtaker returns a new record whose key is known to be free, if the search that the queue waits for has
// long been finding only blocked keys. Going through millions of those takes a minute, if only once.
func (l *Ledger) overtaker(q *queue) *Record {
	const newestPages = 4
	if l.keys.foundInVain < 2*sliceRecords {
		return nil
	}
	key, _, _ := q.first(l.horizon())
	pages := l.Window.pages
	for _, p := range pages[max(0, len(pages)-newestPages):] {
		for _, r := range p.records {
			if laneOf(r.queue, r.Group) == q.head.Lane && r.Priority == priorityOf(key) && l.inSight(r) {
				return r
			}
		}
	}
	return nil
}

func (l *Ledger) lease(r *Record, terms *Terms) {
	l.Window.draining = true
	l.Window.pace.leased(l.now, l.counters.InFlight)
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
		if r.flags |= volatile; !terms.Timed {
			r.Due = 0
		}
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
	if l.OnLeaseEnded != nil && r.InFlight() {
		l.OnLeaseEnded(r.Event.Seq)
	}
	r.flags &^= inFlight | volatile | backedOff
	r.holder, r.Due = nil, 0
}
