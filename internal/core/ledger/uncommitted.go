package ledger

import "waybill/internal/event"

// An event of an open transaction has its record from the start, so that the record has the event's
// place among those of its key. Until the transaction ends it holds that key as a dead letter would,
// and no count, limit or timer knows of it.

// Hidden reports whether the record is of a transaction that has not committed. Nobody may be shown it.
func (r *Record) Hidden() bool { return r.State >= Uncommitted }

// Transaction is the number of an Uncommitted record's transaction.
func (r *Record) Transaction() uint64 { return uint64(r.Due) }

// AddUncommitted is Add for an event of an open transaction.
func (l *Ledger) AddUncommitted(ev *event.Event, transaction uint64) *Record {
	l.now = ev.Time
	r := l.newUncommitted(ev, l.policy.dueAt(ev), transaction)
	l.Window.append(r)
	l.endChange(r)
	return r
}

// ReplayUncommitted is Replay for an event of an open transaction. It returns nil if the event has a record already.
func (l *Ledger) ReplayUncommitted(now int64, ev *event.Event, generation uint32, transaction uint64) *Record {
	if l.now = now; l.Window.Find(ev.ID.Seq) != nil {
		return nil
	}
	r := l.newUncommitted(ev, l.policy.dueAt(ev), transaction)
	if generation > 0 {
		r.Progress = &Progress{Generation: generation}
	}
	l.Window.insert(r)
	l.endChange(r)
	return r
}

func (l *Ledger) newUncommitted(ev *event.Event, dueAt int64, transaction uint64) *Record {
	r := l.newRecord(ev, dueAt)
	r.State, r.Due = Uncommitted, int64(transaction)
	return r
}

// Commit makes an Uncommitted record pending. It was not due before now, so its age and its TTL start
// no earlier, and it meets the length limit now.
func (l *Ledger) Commit(now int64, r *Record) {
	l.now, l.addedAt = now, min(l.addedAt, now)
	rejected := l.WouldReject(1, int64(r.BodyBytes))
	l.beginChange(r)
	waited := max(now-r.Since, 0)
	r.State, r.Since, r.Due = Pending, r.Since+waited, r.Since+waited
	if r.ExpiresAt != 0 {
		r.ExpiresAt += waited
	}
	if l.countIfUnkeyed(r); rejected {
		l.kill(r, Overflow, l.policy.ForwardRejected)
	}
	l.endChange(r)
}

// Abort settles an Uncommitted record, which lets go of its key and its event and leaves no trace in the counters.
func (l *Ledger) Abort(now int64, r *Record) {
	l.now = now
	l.beginChange(r)
	l.settle(r, Aborted)
	l.endChange(r)
}
