package ledger

import "math"

// HoldFrom makes the records from seq on wait for a cursor that is walking the log. since is
// when the walk was asked for: the records it has yet to write are that old.
func (l *Ledger) HoldFrom(seq uint64, since int64) { l.catchUpSeq, l.catchUpSince = seq, since }

// CaughtUp ends HoldFrom.
func (l *Ledger) CaughtUp() { l.HoldFrom(math.MaxUint64, Never) }

// Replay makes a retained event pending, whether or not it has a record, and reports whether
// that takes a new pin on it. Every stored page that could hold the record must be in memory.
// generation is what a record that did not exist starts with.
func (l *Ledger) Replay(now, requestedAt int64, e *Entry, generation uint32) (pins bool) {
	l.now = now
	r := l.Find(e.Event.Seq)
	if r == nil {
		r = l.newRecord(e)
		if generation > 0 {
			r.Progress = &Progress{Generation: generation}
		}
		l.insert(r)
		l.lay(r)
		return true
	}
	// What was pending at the request is not doubled, even if it ended before the cursor came.
	if r.State == Pending || r.EndedAt > requestedAt {
		return false
	}
	pins = r.Settled()
	l.lift(r)
	if a, ok := r.Current(); ok {
		l.noteAttempt(r, a)
	}
	l.revive(r, e.ExpiresAt)
	r.flags |= voided
	r.Generation++
	r.Class, r.Since, r.Due = NoClass, e.DueAt, e.DueAt
	l.lay(r)
	return pins
}
