package log

import (
	"cmp"
	"context"

	"waybill/internal/broker/errs"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Events is how many the log holds.
func (b Bounds) Events() int64 { return b.End - b.Start - b.Gaps }

// Gone reports whether an event has left the log, by retention, compaction or erasure. It reads only in a partition that has gaps.
func (l *Log) Gone(ctx context.Context, reader *Reader, id event.ID) (bool, error) {
	l.commits.Lock()
	p := l.PartitionOf(id)
	kept := p != nil && p.Keeps(id.Offset)
	mayBeInGap := kept && p.books.Gaps.Events > 0
	l.commits.Unlock()
	if !mayBeInGap {
		return !kept, nil
	}
	ev, err := reader.Read(ctx, p, id.Offset, 0)
	return ev == nil && err == nil, err
}

// HasGaps is false if compaction, erasure and damage have removed nothing, so that Keeps tells all. It needs no lock.
func (l *Log) HasGaps() bool { return l.hasGaps.Load() }

// addGaps counts what a retained chunk has just lost. beforeStart is the new value of Gaps.BeforeStart.
func (p *Partition) addGaps(lost topic.Removed, beforeStart int64) {
	p.books.Gaps = topic.Gaps{Removed: p.books.Gaps.Plus(lost), BeforeStart: beforeStart}
	p.log.hasGaps.Store(true)
	p.moved = true
	p.touch()
}

// offsetsIn lists the offsets of some batches' events before end.
func offsetsIn(batches []*event.Batch, end int64) (offsets []int64, _ error) {
	for _, batch := range batches {
		err := batch.Skim(func(e event.Brief) {
			if e.Offset < end {
				offsets = append(offsets, e.Offset)
			}
		})
		if err != nil {
			return nil, errs.Damaged("%v", err)
		}
	}
	return offsets, nil
}

// gapsFrom is what the partition's gaps would be if it started at a later offset. The caller holds
// trimming, so they do not change meanwhile.
func (p *Partition) gapsFrom(ctx context.Context, offset int64) (topic.Gaps, error) {
	p.log.commits.Lock()
	gaps, next, end := p.books.Gaps, p.books.Start.Offset, p.durableEnd.Offset
	p.log.commits.Unlock()
	if gaps == (topic.Gaps{}) || offset >= end {
		return topic.Gaps{}, nil
	} else if offset <= next {
		return gaps, nil
	}
	for {
		entries, err := p.entries(ctx, next, 1024)
		if len(entries) == 0 {
			return gaps, cmp.Or(err, p.Missing(next))
		}
		for _, entry := range entries {
			if next = entry.End.Offset; next <= offset {
				gaps.Removed = gaps.Minus(entry.Removed)
				continue
			}
			chunk, err := p.chunkAsItIs(ctx, offset)
			if chunk == nil || chunk.First() > offset {
				return gaps, cmp.Or(err, p.Missing(offset))
			}
			before, err := offsetsIn(chunk.Batches, offset)
			gaps.BeforeStart = offset - chunk.First() - int64(len(before))
			return gaps, err
		}
	}
}

// checkGaps holds a partition's counts of what it has lost to its retained chunks.
func (p *Partition) checkGaps(ctx context.Context) error {
	var counted topic.Gaps
	start := p.books.Start.Offset
	for span := (topic.Span{First: start, End: p.books.End.Offset}); (p.books.Compaction.Goal > 0 || p.books.Gaps.Events > 0) && span.First < span.End; {
		chunks, err := p.readStored(ctx, span)
		if err != nil {
			return err
		}
		for _, c := range chunks {
			lost := topic.Removed{Events: c.End() - c.First() - int64(c.Held()), Bytes: c.entry.End.Bytes - c.entry.Start.Bytes - int64(c.Size())}
			if lost != c.entry.Removed {
				return errs.Damaged("the chunk at offset %d has lost %d events, and its entry says %d", c.First(), lost.Events, c.entry.Removed.Events)
			}
			if c.First() < start {
				before, err := offsetsIn(c.Batches, start)
				if err != nil {
					return err
				}
				counted.BeforeStart = start - c.First() - int64(len(before))
			}
			counted.Removed, span.First = counted.Plus(lost), c.End()
		}
	}
	if counted != p.books.Gaps {
		return errs.Damaged("its chunks have lost %d events, and it counts %d", counted.Events, p.books.Gaps.Events)
	}
	return nil
}
