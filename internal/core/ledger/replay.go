package ledger

import "waybill/internal/event"

// HoldFrom makes the records from seq on wait for a cursor that is walking the log. since is
// when the walk was asked for: the records it has yet to write are that old. When it is over,
// seq is the highest number and since is Never.
func (l *Ledger) HoldFrom(seq uint64, since int64) { l.catchUpSeq, l.catchUpSince = seq, since }

// Replay makes a retained event pending, whether or not it has a record, and reports whether
// that takes a new pin on it. Every stored page that could hold the record must be in memory.
// generation is what a record that did not exist starts with.
func (l *Ledger) Replay(now, requestedAt int64, ev *event.Event, generation uint32) (pins bool) {
	l.now = now
	dueAt := max(requestedAt, l.policy.dueAt(ev))
	r := l.Window.Find(ev.ID.Seq)
	if r == nil {
		r = l.newRecord(ev, dueAt)
		if generation > 0 {
			r.Progress = &Progress{Generation: generation}
		}
		l.countIfUnkeyed(r)
		l.Window.insert(r)
		l.endChange(r)
		return true
	}
	// What was pending at the request is not doubled, even if it ended before the cursor came.
	if r.State == Pending || r.Hidden() || r.EndedAt > requestedAt {
		return false
	}
	pins = r.Settled()
	l.beginChange(r)
	if a, ok := r.Current(); ok {
		l.noteAttempt(r, a)
	}
	if !r.chained { // OrderBy may have changed since the record settled.
		r.KeyHash = event.HashKey(l.policy.OrderBy.Of(ev))
	}
	l.revive(r, l.policy.expiry(dueAt, ev))
	r.flags |= voided
	r.Generation++
	r.Class, r.Since, r.Due = NoClass, dueAt, dueAt
	l.endChange(r)
	return pins
}
