package delivery

import (
	"context"
	"math"
	"slices"

	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// cursor is a replay, or a late joiner's start, that is walking the log. It walks only what was
// there at the request. Later events are routed as ever, and their records wait behind it, so
// there is no hand-over at the head to get wrong.
type cursor struct {
	// It takes what was published in [from, to), and that choice takes. to is Never if there is no end.
	from, to    int64
	choice      keyChoice
	requestedAt int64
	// generation is for the records that it has to create: 0 for a late joiner, 1 for a replay.
	generation uint32
	// placed is set once each source's next has been looked up by time.
	placed bool
	// nextSeq is the sequence number below which it has written every record.
	nextSeq uint64
	sources []*cursorSource
}

func (c *cursor) narrowed() bool { return c.to != ledger.Never || len(c.choice.key) > 0 }

// cursorSource is a cursor's place in one partition.
type cursorSource struct {
	partition *log.Partition
	// next is the first offset not done. Until the cursor is placed, it is where an earlier
	// cursor had got to, and retention waits at the start of the log instead.
	next, end int64
	hold      *log.Hold
	// read holds the events from next up to readTo. The subscription's working lock guards both.
	read   []walkedEvent
	readTo int64
	// places, if indexed is set, is where the cursor's one key may be. The working lock guards them too.
	places  topic.Spans
	indexed bool
}

// startCursor replaces any cursor under way with one that also covers what that had left. Neither may then be narrowed.
func (d *Dispatcher) startCursor(s *subscription, r Replay, generation uint32) {
	c := &cursor{from: r.From.UnixMilli(), to: endMillis(r.To), choice: keyChoice{s.OrderBy, r.Key}, requestedAt: d.commits.Now, generation: generation}
	left := map[*log.Partition]int64{}
	if old := s.cursor; old != nil {
		if !old.placed {
			c.from = min(c.from, old.from)
		}
		for _, source := range old.sources {
			left[source.partition] = source.next
		}
	}
	for _, t := range d.catalog.Upstream(s.SubscriptionEntry) {
		for _, p := range d.log.Topic(t).All() {
			next, unfinished := left[p]
			if !unfinished {
				next = p.NextOffset()
			}
			if unfinished || (p.Bounds().Start < p.NextOffset() && t.Retention.Age != 0) {
				c.sources = append(c.sources, &cursorSource{partition: p, next: next, end: p.NextOffset()})
			}
		}
	}
	old := s.cursor
	s.adopt(c)
	if old != nil {
		old.release()
	}
	d.saveCursor(s)
}

func (s *subscription) adopt(c *cursor) {
	s.cursor = c
	for _, source := range c.sources {
		if source.hold = source.partition.Hold(); c.placed {
			source.hold.From = source.next
		}
	}
	s.ledger.HoldFrom(c.nextSeq, c.requestedAt)
}

func (c *cursor) release() {
	for _, source := range c.sources {
		source.hold.Release()
	}
}

func (d *Dispatcher) endCursor(s *subscription) {
	if s.cursor != nil {
		s.cursor.release()
		s.cursor = nil
		s.ledger.HoldFrom(math.MaxUint64, ledger.Never)
		d.commits.Set(rows.Cursor.Of(s.id), nil)
		d.touch(s)
	}
}

// hurryCursor does the first slices itself, so that a caller sees a short replay complete. A failure is
// not the caller's: the cursor is stored, and the chores go on with it.
func (d *Dispatcher) hurryCursor(ctx context.Context, s *subscription) {
	_, err := unlessArchived(ctx, s, func(ctx context.Context, s *subscription) (err error) {
		for i := 0; i < 16 && err == nil; i++ {
			err = d.cursorSlice(ctx, s)
		}
		return err
	})
	if err != nil {
		d.commits.Complain(ctx, "a replay could not begin, and will be tried again", err)
	}
}

// The bits of a stored cursor. One that is narrowed has its end and its key before its sources.
const (
	cursorPlaced = 1 << iota
	cursorNarrowed
)

func (d *Dispatcher) saveCursor(s *subscription) {
	c := s.cursor
	row := pack.Uint(pack.Uint(pack.Int(pack.Int(nil, c.from), c.requestedAt), c.generation), c.nextSeq)
	var bits byte
	if c.placed {
		bits = cursorPlaced
	}
	if c.narrowed() {
		row = pack.Int(append(row, bits|cursorNarrowed), c.to)
		row = pack.Bytes(pack.String(row, string(c.choice.field)), c.choice.key)
	} else {
		row = append(row, bits)
	}
	for _, source := range c.sources {
		row = pack.Int(pack.Uint(row, source.partition.Topic.ID), source.partition.Index)
		row = pack.Int(pack.Int(row, source.next), source.end)
	}
	d.commits.Set(rows.Cursor.Of(s.id), row)
	d.touch(s)
}

func (d *Dispatcher) restoreCursor(s *subscription, row []byte) error {
	r := pack.NewReader(row)
	c := &cursor{from: r.Int(), requestedAt: r.Int(), generation: uint32(r.Uint()), nextSeq: r.Uint(), to: ledger.Never}
	bits := r.Uint()
	if c.placed = bits&cursorPlaced != 0; bits&cursorNarrowed != 0 {
		c.to, c.choice = r.Int(), keyChoice{event.Field(r.Text()), slices.Clone(r.Bytes())}
	}
	for r.More() {
		p := d.log.Partition(uint32(r.Uint()), int32(r.Int()))
		if p == nil {
			return rows.ErrOrphan
		}
		c.sources = append(c.sources, &cursorSource{partition: p, next: r.Int(), end: r.Int()})
	}
	s.adopt(c)
	return r.Err()
}
