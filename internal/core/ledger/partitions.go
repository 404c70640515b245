package ledger

import (
	"math"

	"waybill/internal/event"
)

// Partition names the log that an event is in.
type Partition struct {
	Topic uint32
	Index int32
}

// PartitionOf returns an event's.
func PartitionOf(id event.ID) Partition { return Partition{id.Topic, id.Partition} }

// group spreads the topics evenly over the groups, and gives one topic's partitions consecutive ones.
func (p Partition) group() uint16 {
	const goldenStep = 40507
	return uint16((uint64(p.Topic)*goldenStep+uint64(p.Index))%math.MaxUint16) + 1
}

// Scope limits a worker to the records of some partitions. It looks only at each group's next record, so
// where partitions share a group, one that nobody takes holds up the others. Policy.ByPartition keeps them apart.
type Scope struct {
	// Has must be cheap, and must not change while the scope is in use.
	Has func(Partition) bool
	// MaxInFlight, if positive, passes over a group that has that many leases.
	MaxInFlight int

	// latest is the group of the last lease.
	latest *group
}

func (s *Scope) allows(r *Record) bool { return s == nil || s.Has(PartitionOf(r.Event)) }

// sighting is the partition of a group's next record, which is remembered in case that record is parked.
// Otherwise a backlog that nobody takes would be read again and again.
type sighting struct {
	queue     *queue
	key       uint64
	partition Partition
}

func (s *Scope) takes(g *group, horizon uint64) bool {
	if g.next == nil || s.MaxInFlight > 0 && g.inFlight >= s.MaxInFlight {
		return false
	}
	if _, r, _ := g.next.first(horizon); r != nil {
		g.sighted = sighting{g.next, g.key, PartitionOf(r.Event)}
	}
	return g.sighted.queue != g.next || g.sighted.key != g.key || s.Has(g.sighted.partition)
}

// whoseTurnIn is whoseTurn within a scope. A worker stays with a partition while that has records at
// hand, because neighbours share a chunk to read and a batch to send.
func (l *Ledger) whoseTurnIn(s *Scope) *queue {
	l.rerank()
	t := &l.turns
	if len(t.ranked) == 0 {
		return nil
	}
	first := t.ranked[0]
	if g := s.latest; g != nil && l.policy.FairBy == "" && !g.rank.starved && g.rank.priority == first.rank.priority && s.takes(g, t.horizon) {
		return g.next
	}
	s.latest = nil
	for _, g := range t.ranked {
		if (s.latest == nil || g.outranks(s.latest)) && s.takes(g, t.horizon) {
			if s.latest = g; g == first {
				break
			}
		}
	}
	if s.latest == nil {
		return nil
	}
	return s.latest.next
}

// Failures is how much of max_attempts the record has spent. A redrive or a replay starts it again.
func (r *Record) Failures() uint32 { return r.failures }
