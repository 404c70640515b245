package ledger

// sliceRecords bounds the work of one pass, so that a million deadlines in the same millisecond
// do not stall the namespace. What is left shows in NextDeadline.
const sliceRecords = 4096

// Advance ends the leases, waits and TTLs that are due.
func (l *Ledger) Advance(now int64) {
	l.now, l.searchUnfinished = now, false
	l.spreadPolicy()
	held := &l.queues[heldQueue]
	for budget := 2 * sliceRecords; budget > 0 && held.len() > 0 && held.topKey() < l.horizon(); budget-- {
		l.reschedule(held.top())
	}
	for range sliceRecords {
		if r := l.queues[leaseQueue].dueBy(now); r != nil {
			l.beginChange(r)
			l.fail(r, &leaseRanOut)
			l.endChange(r)
		} else if r := l.queues[delayQueue].dueBy(now); r != nil {
			l.reschedule(r)
		} else if r := l.queues[backoffQueue].dueBy(now); r != nil {
			l.reschedule(r)
		} else {
			break
		}
	}
	// Records added since the last flush first get their chance at a waiting worker: that is
	// what a TTL of zero asks for.
	l.expire(min(now, l.addedAt-1))
	if l.overflowed && l.overflowing() {
		l.dropOldest()
	}
}

// MustShed reports whether Shed has something to give up.
func (l *Ledger) MustShed() bool { return l.overflowing() || l.expiry.dueBy(l.now) != nil }

// shedding reports whether the backlog is so far over its limit that it is being dropped in slices.
func (l *Ledger) shedding() bool { return l.overflowed && l.overflowing() && !l.Window.oldestIsOnDisk }

// Shed applies TTLs and the length limit to what no waiting worker has taken, and reports
// whether it gave anything up.
func (l *Ledger) Shed() bool {
	died := l.counters.Died
	l.expire(l.now)
	if l.overflowing() {
		l.dropOldest()
	}
	l.overflowed = l.overflowing()
	return l.counters.Died > died
}

func (l *Ledger) dropOldest() {
	w, budget := &l.Window, sliceRecords
	w.draining, w.oldestIsOnDisk = true, false
	for _, p := range w.pages[max(0, w.locate(l.waitingFrom)):] {
		if p.first >= min(w.firstUnloaded(), w.firstIn(waitingLane)) {
			break
		}
		l.waitingFrom = p.first
		for _, r := range p.records {
			if r.State != Pending || r.InFlight() {
				continue
			}
			l.giveUp(r, Overflow)
			if budget--; budget == 0 || !l.overflowing() {
				return
			}
		}
	}
	w.oldestIsOnDisk = true
}

func (l *Ledger) expire(by int64) {
	for range sliceRecords {
		r := l.expiry.dueBy(by)
		if r == nil {
			return
		}
		l.giveUp(r, Expired)
	}
}

func (l *Ledger) giveUp(r *Record, class Class) {
	l.beginChange(r)
	l.kill(r, class, class != Expired || l.policy.ForwardExpired)
	l.endChange(r)
}

func (l *Ledger) overflowing() bool { return !l.policy.RejectNew && l.overLimit(0, 0) }

func (l *Ledger) overLimit(extraRecords, extraBytes int64) bool {
	p := &l.policy
	return p.MaxWaiting >= 0 && l.counters.Waiting()+extraRecords > p.MaxWaiting ||
		p.MaxWaitingBytes >= 0 && l.counters.WaitingBytes+extraBytes > p.MaxWaitingBytes
}

// NextDeadline is when the ledger next has something to do without a read, or a read to ask for, or Never.
func (l *Ledger) NextDeadline() int64 {
	w := &l.Window
	if l.overflowing() && !w.oldestIsOnDisk || l.sorting() || l.searchUnfinished || w.parkingUnfinished && !w.reading {
		return l.now
	}
	next := w.lowestIn(timerLane)
	if next <= l.now {
		next = Never // It is wanted already.
	}
	for _, h := range []*heap{&l.queues[leaseQueue].heap, &l.queues[delayQueue].heap, &l.queues[backoffQueue].heap, &l.expiry} {
		if h.len() > 0 {
			next = min(next, int64(h.topKey()))
		}
	}
	return next
}
