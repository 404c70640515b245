package ledger

// kill makes a lifted record a dead letter.
func (l *Ledger) kill(r *Record, class Class, mayForward bool) {
	l.endLease(r)
	r.State, r.Class, r.EndedAt = DeadLettered, class, l.now
	l.counters.Died++
	if l.holdsKey(r) {
		r.flags |= holdsKey
	}
	if mayForward && l.policy.Forward {
		r.flags |= forwardDue
	} else {
		l.keepOrDiscard(r)
	}
}

// holdsKey reports whether the policy has a dead letter block its key.
func (l *Ledger) holdsKey(r *Record) bool {
	return l.policy.HoldKeys && l.ordered(r) && (!l.policy.HoldOnlyFailures || !r.unwanted())
}

// Unforwarded counts the deaths since loading, but for those that were or will be forwarded.
func (l *Ledger) Unforwarded() int64 { return l.unforwarded }

func (l *Ledger) keepOrDiscard(r *Record) {
	l.unforwarded++
	if l.policy.DiscardUnwanted && r.unwanted() {
		l.discard(r)
	}
}

func (l *Ledger) discard(r *Record) {
	l.settle(r, Discarded)
	l.counters.Discarded++
}

// releaseKeyIfAllowed lets go of a key that a dead letter took under an earlier policy.
func (l *Ledger) releaseKeyIfAllowed(r *Record) {
	if r.is(holdsKey) && !l.holdsKey(r) {
		l.lift(r)
		r.flags &^= holdsKey
		l.lay(r)
	}
}

// Discard settles an unsettled record without delivering it.
func (l *Ledger) Discard(now int64, r *Record) {
	l.now = now
	l.lift(r)
	l.discard(r)
	l.lay(r)
}

// HasForwards reports whether a dead letter in memory is waiting to be forwarded.
func (l *Ledger) HasForwards() bool { return l.queues[forwardQueue].len() > 0 }

// Forwards returns the oldest dead letters that wait to be forwarded, at most limit of them.
func (l *Ledger) Forwards(limit int) (records []*Record) {
	for l.HasForwards() && len(records) < limit {
		r := l.queues[forwardQueue].top()
		l.dequeue(r)
		records = append(records, r)
	}
	for _, r := range records {
		l.reschedule(r)
	}
	return records
}

// EndForward settles a dead letter that was published elsewhere. If it had nowhere to go, it
// stays as it would under a policy that does not forward.
func (l *Ledger) EndForward(now int64, r *Record, published bool) {
	l.now = now
	l.lift(r)
	if published {
		l.settle(r, DeadLettered)
		r.flags |= forwarded
		l.counters.Forwarded++
	} else {
		r.flags &^= forwardDue
		l.keepOrDiscard(r)
	}
	l.lay(r)
}

// Redrive makes an unsettled dead letter pending, with a new retry budget and a new expiry.
func (l *Ledger) Redrive(now int64, r *Record, expiresAt int64) {
	l.now = now
	l.lift(r)
	l.revive(r, expiresAt)
	l.lay(r)
}

func (l *Ledger) revive(r *Record, expiresAt int64) {
	r.flags &^= deadLetterFlags | budgeted | duplicate
	r.State, r.Due, r.ExpiresAt = Pending, 0, expiresAt
	r.EndedAt, r.failures, r.Status = 0, 0, 0
	l.addedAt = min(l.addedAt, l.now)
}
