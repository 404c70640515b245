package ledger

import (
	"slices"
	"time"

	"waybill/internal/event"
)

// reviewAt is when a page that has changed like this may have records to give up, or zero.
func (p *Policy) reviewAt(before, after Summary) int64 {
	switch {
	case after.SettledAt != 0 && before.SettledAt == 0:
		return after.SettledAt + p.RecordRetention
	case p.BriefDeadLetters && after.OldestDeath != 0 && after.OldestDeath != before.OldestDeath:
		return after.OldestDeath + p.RecordRetention
	}
	return 0
}

// Review discards the brief dead letters of a page in memory, or deletes the page, if their time
// has come. kept says whether the log still has an event, and for how long its topic keeps events.
// The result is when to look again, or Never if a change to the page will bring that about.
func (l *Ledger) Review(now int64, first uint64, kept func(event.ID) (retention int64, ok bool)) (again int64) {
	l.now = now
	w, retention := &l.Window, l.policy.RecordRetention
	i := w.locate(first)
	if i < 0 || w.pages[i].first != first {
		return Never
	}
	p := w.pages[i]
	switch summary := Summarize(p.records); {
	case summary.OldestDeath != 0 && l.policy.BriefDeadLetters:
		if due := summary.OldestDeath + retention; due > now {
			return due
		}
		for _, r := range p.records {
			if r.State == DeadLettered && !r.Settled() && !r.ForwardDue() && r.EndedAt+retention <= now {
				l.Discard(now, r)
			}
		}
		// One that is on its way elsewhere may yet find nowhere to go, which would ask for no new review.
		if slices.ContainsFunc(p.records, (*Record).ForwardDue) {
			return now + time.Minute.Milliseconds()
		}
	case summary.SettledAt == 0:
	case summary.Active: // A record is releasing its key, which takes a moment.
		return now + time.Second.Milliseconds()
	case summary.SettledAt+retention > now:
		return summary.SettledAt + retention
	default:
		for _, r := range p.records {
			// A record lives as long as its event. Past the time that the topic's retention suggests,
			// look less and less often.
			if eventRetention, ok := kept(r.Event); ok && summary.SettledAt+eventRetention > now {
				return summary.SettledAt + eventRetention
			} else if ok {
				return now + max(time.Minute.Milliseconds(), (now-summary.SettledAt)/4)
			}
		}
		l.forget(p)
	}
	return Never
}

func (l *Ledger) forget(p *page) {
	if slices.ContainsFunc(p.records, func(r *Record) bool { return r.is(hasHistory) }) {
		l.effects.Forgotten = append(l.effects.Forgotten, [2]uint64{p.first, p.records[len(p.records)-1].Event.Seq + 1})
	}
	l.Window.resident -= len(p.records)
	p.records = nil
	l.Window.markChanged(p)
}
