package delivery

import (
	"waybill/internal/core/ledger"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Position is how far a subscription has got in a partition.
type Position struct {
	// Nothing below Start is still to be delivered. Pending counts what is, with what a cursor has yet to reach.
	Start, Pending int64

	unwalked topic.Span
}

// Positions has an entry for each partition that it draws from.
type Positions map[ledger.Partition]Position

// startPositions gives a survey's positions as they would be with no pending record. It is nil unless
// the subscription is a share group.
func (d *Dispatcher) startPositions(s *subscription) Positions {
	if !s.ShareGroup {
		return nil
	}
	positions := Positions{}
	for _, t := range d.catalog.Upstream(s.SubscriptionEntry) {
		for _, p := range d.log.Topic(t).All() {
			positions[ledger.Partition{Topic: t.ID, Index: p.Index}] = Position{Start: p.Bounds().Stable}
		}
	}
	if s.cursor != nil {
		for _, source := range s.cursor.sources {
			if left := source.end - source.next; left > 0 {
				at := ledger.Partition{Topic: source.partition.Topic.ID, Index: source.partition.Index}
				positions[at] = Position{min(positions[at].Start, source.next), left, topic.Span{First: source.next, End: source.end}}
			}
		}
	}
	return positions
}

func (ps Positions) count(pending event.ID) {
	if ps == nil {
		return
	}
	at := ledger.PartitionOf(pending)
	p, known := ps[at]
	if !known || pending.Offset < p.Start {
		p.Start = pending.Offset
	}
	if pending.Offset < p.unwalked.First || pending.Offset >= p.unwalked.End {
		p.Pending++
	}
	ps[at] = p
}
