package ledger

import (
	"math"

	"waybill/internal/event"
)

// Policy is the part of a subscription's settings that the ledger applies. Durations are in milliseconds.
type Policy struct {
	Ordered bool
	OrderBy event.Field
	// FairBy, if set, is the field by whose values new records take turns.
	FairBy event.Field
	// ByPartition has their partitions take turns, unless there is a FairBy.
	ByPartition bool
	// HoldKeys makes a dead letter block its key; with HoldOnlyFailures, not one that expired or overflowed.
	HoldKeys, HoldOnlyFailures bool

	// MaxPriority caps an event's priority. Delay is for an event that has none of its own.
	MaxPriority uint8
	Delay       int64
	// TTL counts only if HasTTL is set.
	TTL    int64
	HasTTL bool

	InitialBackoff, MaxBackoff int64
	// MaxAttempts of zero and a negative MaxAge are no limit.
	MaxAttempts uint32
	MaxAge      int64

	// MaxWaiting and MaxWaitingBytes bound the pending records not in flight; negative is no bound.
	MaxWaiting, MaxWaitingBytes int64
	// RejectNew gives up the newest record on overflow, not the oldest. Such a record is
	// forwarded only with ForwardRejected.
	RejectNew, ForwardRejected bool

	Forward, ForwardExpired bool
	// BriefDeadLetters discards, where it is not forwarded, what expired or overflowed at once, and
	// other dead letters after RecordRetention. That is also the least time a record outlives its settling.
	BriefDeadLetters bool
	RecordRetention  int64
}

// dueAt is when an event may first be tried.
func (p *Policy) dueAt(ev *event.Event) int64 {
	if ev.Delay > 0 || ev.HasDelay {
		return ev.Time + ev.Delay.Milliseconds()
	}
	return ev.Time + p.Delay
}

// expiry applies the lower of the subscription's TTL and the event's, if there is an event; zero is never.
func (p *Policy) expiry(dueAt int64, ev *event.Event) int64 {
	switch {
	case ev != nil && ev.HasTTL && (!p.HasTTL || ev.TTL.Milliseconds() < p.TTL):
		return dueAt + ev.TTL.Milliseconds()
	case p.HasTTL:
		return dueAt + p.TTL
	}
	return 0
}

// groupOf returns the group of a new record.
func (p *Policy) groupOf(ev *event.Event) uint16 {
	if p.FairBy == "" && p.ByPartition {
		return PartitionOf(ev.ID).group()
	} else if p.FairBy == "" {
		return 0
	}
	if hash := event.HashKey(p.FairBy.Of(ev)); hash != 0 {
		return uint16(hash%math.MaxUint16) + 1
	}
	return 0
}

// SetPolicy applies a new policy, to the records that exist as well. It reaches those in memory in
// slices, and nothing is handed out meanwhile. If it frees keys, it then has each parked page read.
func (l *Ledger) SetPolicy(now int64, p Policy) {
	old := l.policy
	l.now, l.policy = now, p
	looser := old.Ordered && (!p.Ordered || old.HoldKeys && (!p.HoldKeys || p.HoldOnlyFailures && !old.HoldOnlyFailures))
	if looser {
		l.revisitFrom, l.revisitRestarted, l.headerChanged = 1, true, true
	}
	if looser || old.Ordered != p.Ordered {
		l.reindexing, l.reindexFrom = true, 0
		l.spreadPolicy()
	}
}

func (l *Ledger) spreadPolicy() {
	if l.reindexing {
		l.reindexFrom = l.Window.Walk(l.reindexFrom, math.MaxUint64, func(r *Record) {
			if r.marked(behind) {
				r.marks &^= behind
				l.reschedule(r)
			}
			l.applyPolicy(r)
		})
		l.reindexing = l.reindexFrom != math.MaxUint64
	}
	if l.revisitFrom != 0 && !l.reindexing && (!l.Window.HasParked() || l.parked.Behind+Sum(&l.counters.Dead) == 0) {
		l.revisitFrom, l.revisitRestarted, l.headerChanged = 0, true, true
	}
}

// applyPolicy brings a record in memory up to date, which may have been indexed or stored under an earlier policy.
func (l *Ledger) applyPolicy(r *Record) {
	if r.is(holdsKey) && !l.holdsKey(r) || r.is(releasing) && !l.ordered(r) {
		l.beginChange(r)
		r.flags &^= holdsKey
		l.endChange(r)
	} else if r.chained != l.belongsInChain(r) {
		l.withdraw(r)
		l.index(r)
	}
}
