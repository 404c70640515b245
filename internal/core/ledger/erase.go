package ledger

// Erase settles a record whose event is about to be erased, and has its history deleted. It reports
// whether that gave up a delivery, which a transaction that has not committed never promised.
func (l *Ledger) Erase(now int64, r *Record) (discarded bool) {
	if r.State == Uncommitted {
		l.Abort(now, r)
	} else if discarded = !r.Settled(); discarded {
		l.Discard(now, r)
	}
	if r.is(hasHistory) {
		l.effects.Forgotten = append(l.effects.Forgotten, [2]uint64{r.Event.Seq, r.Event.Seq + 1})
		// Forgetting reaches only the attempts that are stored already.
		for i := range l.effects.Attempts {
			if a := &l.effects.Attempts[i]; a.Event == r.Event {
				a.Excerpt = ""
			}
		}
	}
	return discarded
}
