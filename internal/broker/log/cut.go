package log

import (
	"context"
	"slices"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
)

// cutChunk is a chunk without some events that no record needs. Unlike a rewrite's replacement, it is
// never joined to another. It keeps its span, so it may be pinned, held by a replay, or before the log's start.
type cutChunk struct {
	span    topic.Span
	offsets []int64
	removed topic.Removed
	// entryRow is nil once the chunk has been swept past.
	row, entryRow []byte
}

// cut takes the events at some offsets, which are in order, out of one slice of chunks, and returns the
// offsets that are left. No compaction may be running.
func (p *Partition) cut(ctx context.Context, offsets []int64) (left []int64, _ error) {
	l := p.log
	// A chunk that was swept between the read and the commit would come back.
	l.trimming.Lock()
	defer l.trimming.Unlock()
	if err := l.commits.Barrier(ctx); err != nil {
		return nil, err
	}
	var cuts []cutChunk
	for bytes := 0; len(offsets) > 0 && bytes < rewriteBytes && len(cuts) < rewriteChunks; {
		c, rest, err := p.cutNext(ctx, offsets)
		if err != nil {
			return nil, err
		}
		if offsets = rest; c != nil {
			cuts, bytes = append(cuts, *c), bytes+len(c.row)+int(c.removed.Bytes)
		}
	}
	return offsets, l.commits.Apply(context.WithoutCancel(ctx), func() error {
		if len(cuts) == 0 || l.topics[p.Topic.ID] != p.Topic {
			return nil
		}
		var removed []int64
		for i := range cuts {
			p.swapCut(&cuts[i])
			removed = append(removed, cuts[i].offsets...)
		}
		p.noteRemoved(removed)
		changed := topic.Span{First: cuts[0].span.First, End: cuts[len(cuts)-1].span.End}
		l.commits.Open().OnDurable(func() { l.cache.invalidate(p, changed) })
		return nil
	})
}

// cutNext returns nil if the chunk of the first offset is no longer stored.
func (p *Partition) cutNext(ctx context.Context, offsets []int64) (_ *cutChunk, left []int64, _ error) {
	old, err := p.chunkAsItIs(ctx, offsets[0])
	if old == nil {
		return nil, nil, err
	}
	first, _ := slices.BinarySearch(offsets, old.First())
	end, _ := slices.BinarySearch(offsets, old.End())
	if first == end {
		return nil, offsets[end:], nil
	}
	c := &cutChunk{span: topic.Span{First: old.First(), End: old.End()}, offsets: offsets[first:end]}
	rest, err := old.Without(c.offsets)
	if err != nil {
		return nil, nil, errs.Damaged("%v", err)
	}
	c.row, c.removed = rest.Encode(nil), topic.Removed{Events: int64(old.Held() - rest.Held()), Bytes: int64(old.Size() - rest.Size())}
	entries, err := p.entries(ctx, c.span.End-1, 1)
	if len(entries) > 0 && entries[0].Span() == c.span {
		entry := entries[0]
		entry.Removed = entry.Removed.Plus(c.removed)
		entry.Marks = slices.DeleteFunc(entry.Marks, func(m topic.Mark) bool { _, goes := slices.BinarySearch(c.offsets, m.Offset); return goes })
		c.entryRow = entry.Encode(nil)
	}
	return c, offsets[end:], err
}

func (p *Partition) swapCut(c *cutChunk) {
	l, last := p.log, c.span.End-1
	l.commits.Set(p.key(rows.Chunk, last), c.row)
	if c.entryRow != nil {
		l.commits.Set(p.key(rows.ChunkEntry, last), c.entryRow)
	}
	if start := p.books.Start.Offset; last >= start {
		beforeStart, _ := slices.BinarySearch(c.offsets, start)
		p.addGaps(c.removed, p.books.Gaps.BeforeStart+int64(beforeStart))
	}
	p.moved = true
	p.touch()
}
