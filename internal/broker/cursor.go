package broker

import (
	"context"
	"slices"
	"time"

	"waybill/internal/pack"
)

// cursor is a replay, or a late joiner's start, that is walking the log. It walks only what was
// there at the request. Later events are routed as ever, and their records wait behind it, so
// there is no hand-over at the head to get wrong.
type cursor struct {
	// from is the earliest time of publishing that it takes.
	from, requestedAt int64
	// generation is for the records that it has to create: 0 for a late joiner, 1 for a replay.
	generation uint32
	// placed is set once each source's next has been looked up by time.
	placed bool
	// nextSeq is the sequence number below which it has written every record.
	nextSeq uint64
	sources []*cursorSource
}

// cursorSource is a cursor's place in one partition.
type cursorSource struct {
	partition *partition
	// next is the first offset not done. Until the cursor is placed, it is where an earlier
	// cursor had got to, and retention waits at the start of the log instead.
	next, end int64
	placed    bool
	// read holds the events from next on that have been read. The subscription's working lock guards it.
	read []walkedEvent
}

// Replay delivers again the retained events published from then on. A short one is over when it
// returns; a long one goes on in the background, also after a restart.
func (n *Namespace) Replay(ctx context.Context, name string, from time.Time) error {
	e, s, err := n.find(name)
	if err != nil {
		return err
	}
	err = e.commit(ctx, func() error {
		if s.Deleted {
			return notFound("subscription", name)
		}
		e.startCursor(s, from, 1)
		return nil
	})
	if err != nil {
		return err
	}
	return e.hurryCursor(ctx, s)
}

// CountReplay is how many retained events a replay would look at, matching or not.
func (n *Namespace) CountReplay(ctx context.Context, name string, from time.Time) (count int64, _ error) {
	e, s, err := n.find(name)
	if err != nil {
		return 0, err
	}
	var partitions []*partition
	err = e.locked(func() error {
		for _, t := range e.upstream(s) {
			partitions = append(partitions, t.partitions...)
		}
		return nil
	})
	for i := 0; i < len(partitions) && err == nil; i++ {
		var offset int64
		bounds := e.bounds(partitions[i])
		offset, err = e.offsetAt(ctx, partitions[i], bounds, from.UnixMilli())
		count += bounds.End - offset
	}
	return count, err
}

// startCursor replaces any cursor under way with one that also covers what that had left.
func (e *engine) startCursor(s *subscription, from time.Time, generation uint32) {
	c := &cursor{from: from.UnixMilli(), requestedAt: e.now, generation: generation}
	left := map[*partition]int64{}
	if old := s.cursor; old != nil {
		if !old.placed {
			c.from = min(c.from, old.from)
		}
		for _, source := range old.sources {
			left[source.partition] = source.next
		}
	}
	for _, t := range e.upstream(s) {
		for _, p := range t.partitions {
			next, unfinished := left[p]
			if !unfinished {
				next = p.End.Offset
			}
			if unfinished || (p.Start.Offset < p.End.Offset && t.Retention.Age != 0) {
				c.sources = append(c.sources, &cursorSource{partition: p, next: next, end: p.End.Offset})
			}
		}
	}
	old := s.cursor
	s.adopt(c)
	if old != nil {
		old.release()
	}
	e.saveCursor(s)
}

func (s *subscription) adopt(c *cursor) {
	s.cursor = c
	for _, source := range c.sources {
		source.partition.cursors = append(source.partition.cursors, source)
	}
	s.ledger.HoldFrom(c.nextSeq, c.requestedAt)
}

func (c *cursor) release() {
	for _, source := range c.sources {
		source.release()
	}
}

func (source *cursorSource) release() {
	p := source.partition
	p.cursors = slices.DeleteFunc(p.cursors, func(other *cursorSource) bool { return other == source })
	p.keepNothingIfAsked()
}

func (e *engine) endCursor(s *subscription) {
	if s.cursor != nil {
		s.cursor.release()
		s.cursor = nil
		s.ledger.CaughtUp()
		e.set(ownedBy(cursorRow, s.id), nil)
		e.touch(s)
	}
}

// heldFrom is the offset that retention may not pass.
func (p *partition) heldFrom() int64 {
	offset := p.durableEnd.Offset
	for _, source := range p.cursors {
		if !source.placed {
			return p.Start.Offset
		}
		offset = min(offset, source.next)
	}
	return offset
}

// hurryCursor does the first slices itself, so that a caller sees a short replay complete.
func (e *engine) hurryCursor(ctx context.Context, s *subscription) error {
	s.working.Lock()
	defer s.working.Unlock()
	for range 16 {
		if err := e.cursorSlice(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (e *engine) saveCursor(s *subscription) {
	c := s.cursor
	row := pack.Uint(pack.Uint(pack.Int(pack.Int(nil, c.from), c.requestedAt), c.generation), c.nextSeq)
	if c.placed {
		row = append(row, 1)
	} else {
		row = append(row, 0)
	}
	for _, source := range c.sources {
		row = pack.Int(pack.Uint(row, source.partition.topic.id), source.partition.index)
		row = pack.Int(pack.Int(row, source.next), source.end)
	}
	e.set(ownedBy(cursorRow, s.id), row)
	e.touch(s)
}

func (e *engine) restoreCursor(s *subscription, row []byte) error {
	r := pack.NewReader(row)
	c := &cursor{from: r.Int(), requestedAt: r.Int(), generation: uint32(r.Uint()), nextSeq: r.Uint(), placed: r.Uint() == 1}
	for r.More() {
		p := e.partitionByID(uint32(r.Uint()), int32(r.Int()))
		if p == nil {
			return errOrphan
		}
		c.sources = append(c.sources, &cursorSource{partition: p, next: r.Int(), end: r.Int(), placed: c.placed})
	}
	s.adopt(c)
	return r.Err()
}
