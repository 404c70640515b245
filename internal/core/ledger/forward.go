package ledger

import (
	"slices"

	"waybill/internal/event"
)

// maxDeaths bounds an event's history of dead-lettering; the oldest entries go.
const maxDeaths = 64

// Forwards returns the oldest dead letters in memory that wait to be forwarded, at most limit of them.
func (l *Ledger) Forwards(limit int) (records []*Record) {
	for queue := &l.queues[forwardQueue]; queue.len() > 0 && len(records) < limit; {
		records = append(records, queue.top())
		l.dequeue(queue.top())
	}
	for _, r := range records {
		l.reschedule(r)
	}
	return records
}

// MayForwardParked reports whether parked pages hold dead letters to forward, or timers that are due and may make some.
func (l *Ledger) MayForwardParked(now int64) bool {
	timers := &l.queues[timerLane]
	return l.Window.HasParked() && (l.queues[forwardQueue].parked || timers.parked && timers.head.Key <= uint64(now))
}

func (l *Ledger) settleForwarded(r *Record) Verdict {
	if !r.ForwardDue() {
		return Stale
	}
	l.beginChange(r)
	l.settle(r, DeadLettered)
	r.flags |= forwarded
	l.counters.Forwarded++
	l.endChange(r)
	return Accepted
}

// CancelForward is for a dead letter that has nowhere to go. It stays as it would under a policy that does not forward.
func (l *Ledger) CancelForward(now int64, r *Record) {
	l.now = now
	l.beginChange(r)
	r.flags &^= forwardDue
	l.keepOrDiscard(r)
	l.endChange(r)
}

// Afresh copies an event for publishing again, without what applied only to its first life.
// It has had its delay, and gets no other.
func Afresh(ev *event.Event) event.Event {
	c := *ev
	c.DedupKey, c.Delay, c.HasDelay, c.TTL, c.HasTTL, c.Deaths = "", 0, true, 0, false, nil
	return c
}

// Letter is the event that forwarding a record publishes: its own, afresh, with this death first in its history.
func (r *Record) Letter(now int64, dead *event.Event, subscription, topic string) event.Event {
	letter := Afresh(dead)
	letter.Deaths = withDeath(dead, event.Death{Subscription: subscription, Reason: r.DeathReason(), Topic: topic, Attempts: r.Attempt, LastAt: now})
	return letter
}

func withDeath(dead *event.Event, death event.Death) []event.Death {
	others := slices.Clone(dead.Deaths)
	i := slices.IndexFunc(others, func(d event.Death) bool {
		return d.Subscription == death.Subscription && d.Reason == death.Reason
	})
	if i >= 0 {
		others[i].LastAt = death.LastAt
		death = others[i]
		others = slices.Delete(others, i, i+1)
	} else {
		death.FirstAt, death.TTL, death.HasTTL = death.LastAt, dead.TTL, dead.HasTTL
		death.Event, death.PublishedAt = dead.ID, dead.Time
		death.Types = append([]string{dead.Type}, dead.AlsoTypes...)
	}
	death.Count++
	return append([]event.Death{death}, others[:min(len(others), maxDeaths-1)]...)
}

// Circles reports whether the event has left that subscription before, and only expired or
// overflowed since. Nothing would ever take it out of such a loop.
func Circles(deaths []event.Death, subscription string) bool {
	for _, d := range deaths {
		if d.Reason == event.DeathRejected || d.Reason == event.DeathExhausted {
			return false
		}
		if d.Subscription == subscription {
			return true
		}
	}
	return false
}
