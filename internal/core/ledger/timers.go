package ledger

// sliceRecords bounds the work of one pass, so that a million deadlines in the same millisecond
// do not stall the namespace. What is left shows in NextDeadline.
const sliceRecords = 4096

// Advance ends the leases, waits and TTLs that are due.
func (l *Ledger) Advance(now int64) {
	l.now = now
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
}

// Shed applies TTLs and the length limit to what no waiting worker has taken, and reports
// whether it gave anything up.
func (l *Ledger) Shed() bool {
	died := l.counters.Died
	l.expire(l.now)
	if l.overflowing() {
		l.dropOldest()
	}
	return l.counters.Died > died
}

func (l *Ledger) dropOldest() {
	budget := sliceRecords
	for _, p := range l.Window.pages[max(0, l.Window.locate(l.waitingFrom)):] {
		if p.first >= l.Window.frontier() {
			return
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

// NextDeadline is when Advance or Shed next has something to do, or Never.
func (l *Ledger) NextDeadline() int64 {
	// With pages on disk, the oldest record may be there; paging it in brings another pass.
	if l.overflowing() && len(l.Window.onDisk) == 0 {
		return l.now
	}
	next := int64(Never)
	for _, h := range []*heap{&l.queues[leaseQueue], &l.queues[delayQueue], &l.queues[backoffQueue], &l.expiry} {
		if h.len() > 0 {
			next = min(next, int64(h.topKey()))
		}
	}
	return next
}
