package delivery

import (
	"context"
	"math"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
)

// byOffsets is the from of a cursor that was given its offsets. No event is that late, so placing it moves nothing.
const byOffsets = math.MaxInt64

// Seek binds a subscription to a topic, unless it is bound already, and replays the given partitions, each from
// its offset or the nearest retained one. The two are one commit, so a late start misses nothing in a crash.
func (ss Subscriptions) Seek(ctx context.Context, name, topic string, offsets map[int32]int64) error {
	d := ss.Current()
	var s *subscription
	var t *catalog.TopicEntry
	change := catalog.BindingChange{
		Binding: route.Binding{Topic: topic},
		Then:    func(bound bool) { d.seek(s, t, offsets, bound) },
	}
	_, err := d.catalog.ChangeBinding(ctx, change, func() (none catalog.Target, err error) {
		if s, err = d.named(name); err != nil {
			return none, err
		}
		if c := s.cursor; c != nil && !c.placed && c.from != byOffsets {
			// Its time would apply to these partitions too.
			return none, errs.Unavailable("a replay is starting")
		}
		if s.cursor != nil && s.cursor.narrowed() {
			return none, errs.Unavailable("a replay of a range or a key is under way")
		}
		t, err = d.catalog.Topic(topic)
		return s.target(), err
	})
	if err != nil {
		return err
	}
	d.hurryCursor(ctx, s)
	return nil
}

// seek replaces any cursor under way with one that also covers what that had left in other partitions.
func (d *Dispatcher) seek(s *subscription, t *catalog.TopicEntry, offsets map[int32]int64, joining bool) {
	c, old := &cursor{from: byOffsets, to: ledger.Never, requestedAt: d.commits.Now}, s.cursor
	s.surveys.finished = nil // Its positions are of no use now.
	if !joining {
		c.generation = 1
	}
	for index, offset := range offsets {
		if p := d.log.Partition(t.ID, index); p != nil && t.Retention.Age != 0 {
			if next := max(offset, p.Bounds().Start); next < p.NextOffset() {
				c.sources = append(c.sources, &cursorSource{partition: p, next: next, end: p.NextOffset()})
			}
		}
	}
	if old != nil {
		c.generation = max(c.generation, old.generation)
		for _, source := range old.sources {
			p := source.partition
			if _, moved := offsets[p.Index]; p.Topic.ID != t.ID || !moved && !joining {
				c.sources = append(c.sources, &cursorSource{partition: p, next: source.next, end: source.end})
			}
		}
	}
	if len(c.sources) == 0 {
		d.endCursor(s)
		return
	}
	s.adopt(c)
	if old != nil {
		old.release()
	}
	d.saveCursor(s)
}
