package ledger

// kill makes a changing record a dead letter.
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
func (l *Ledger) holdsKey(r *Record) bool { return l.ordered(r) && l.policy.holds(r) }

func (p *Policy) holds(r *Record) bool { return p.HoldKeys && (!p.HoldOnlyFailures || !r.unwanted()) }

func (l *Ledger) keepOrDiscard(r *Record) {
	if l.policy.BriefDeadLetters && r.unwanted() {
		l.dropped++
		l.discard(r)
		return
	}
	l.kept[r.Class]++
	l.recent.Death = Mishap{At: l.now, Seq: r.Event.Seq, Class: r.Class}
}

func (l *Ledger) discard(r *Record) {
	l.settle(r, Discarded)
	l.counters.Discarded++
}

// Discard settles an unsettled record without delivering it.
func (l *Ledger) Discard(now int64, r *Record) {
	l.now = now
	l.beginChange(r)
	l.discard(r)
	l.endChange(r)
	l.repaired++
}

// Redrive makes an unsettled dead letter pending, with a new retry budget and a new expiry.
// The event's own TTL does not apply again: an operator has asked for this delivery.
func (l *Ledger) Redrive(now int64, r *Record) {
	l.now = now
	l.beginChange(r)
	l.revive(r, l.policy.expiry(now, nil))
	l.endChange(r)
	l.noteRedrive()
}

// Correct is Redrive with another body. It voids the last receipt, whose late answer would be about
// the body before. The correction is part of the record's history, and is forgotten with it.
func (l *Ledger) Correct(now int64, r *Record, bodyBytes int) {
	l.now = now
	l.beginChange(r)
	l.revive(r, l.policy.expiry(now, nil))
	r.flags |= corrected | voided | hasHistory
	r.BodyBytes = uint32(bodyBytes)
	l.endChange(r)
	l.noteRedrive()
}

func (l *Ledger) revive(r *Record, expiresAt int64) {
	r.flags &^= deadLetterFlags | budgeted | duplicate
	r.State, r.Due, r.ExpiresAt = Pending, 0, expiresAt
	r.EndedAt, r.failures, r.Status = 0, 0, 0
	l.addedAt = min(l.addedAt, l.now)
}
