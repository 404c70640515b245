package log

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/store"
	"waybill/internal/store/tier"
)

// What is here works on a log that is loaded and not running. It adds to the open commit.

func (l *Log) allPartitions() (all []*Partition) {
	for _, id := range slices.Sorted(maps.Keys(l.topics)) {
		all = append(all, l.topics[id].partitions...)
	}
	return all
}

// Recount makes the pins agree with the records that are left. Each unsettled one is told to Need.
type Recount struct {
	log      *Log
	needed   map[*topic.Pin]int64
	unpinned []event.ID
}

// NewRecount starts one.
func (l *Log) NewRecount() *Recount { return &Recount{log: l, needed: map[*topic.Pin]int64{}} }

// Need counts an unsettled record of an event.
func (r *Recount) Need(id event.ID) {
	if p := r.log.PartitionOf(id); p != nil {
		if pin := p.books.PinAt(id.Offset); pin != nil && r.needed[pin] < pin.Records {
			r.needed[pin]++
		} else {
			r.unpinned = append(r.unpinned, id)
		}
	}
}

// UnreadChunks is the error of a recount that needs chunks which the archive does not give. A scan of Keys meets it again.
type UnreadChunks struct {
	Keys store.Range
	error
}

func (u *UnreadChunks) Unwrap() error { return u.error }

// EachUnaccounted visits the readable, committed events that are pinned for more records than have been counted.
func (r *Recount) EachUnaccounted(ctx context.Context, visit func(*Partition, *event.Event)) error {
	for _, p := range r.log.allPartitions() {
		for _, pin := range p.books.Pins() {
			if r.needed[pin] == pin.Records {
				continue
			}
			keys := store.Range{From: p.key(rows.Chunk, pin.First), To: p.key(rows.Chunk, pin.End), MaxRows: 256, MaxBytes: chunkBytes}
			left := keys
			err := store.WalkPast(ctx, r.log.commits.Store, keys, func(row store.Row) error {
				left.From = rows.Key(row.Key).Next()
				return p.eachCommitted(ctx, row, visit)
			}, func(store.Hole) error { return nil })
			if errors.Is(err, tier.ErrUnreadable) {
				return &UnreadChunks{left, err}
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Partition) eachCommitted(ctx context.Context, row store.Row, visit func(*Partition, *event.Event)) error {
	chunk, _ := decodeChunk(row.Key, row.Value)
	if chunk == nil {
		return nil
	}
	outcomes, err := p.Outcomes(ctx, chunk.Batches)
	for i := 0; i < len(chunk.Batches) && err == nil; i++ {
		if batch := chunk.Batches[i]; outcomes.Of(batch) == Committed {
			events, _ := batch.Events()
			for _, ev := range events {
				visit(p, ev)
			}
		}
	}
	return err
}

// Finish corrects the pins.
func (r *Recount) Finish(ctx context.Context) error {
	for _, p := range r.log.allPartitions() {
		for _, pin := range p.books.Pins() {
			for range pin.Records - r.needed[pin] {
				p.books.Unpin(pin.First)
				p.touch()
			}
		}
	}
	for _, id := range r.unpinned {
		p, span := r.log.PartitionOf(id), topic.Span{First: id.Offset, End: id.Offset + 1}
		if p.books.PinAt(id.Offset) == nil {
			chunk, err := p.firstChunk(ctx, id.Offset)
			if errors.Is(err, tier.ErrUnreadable) {
				return &UnreadChunks{store.Range{From: p.key(rows.Chunk, id.Offset), To: p.rowsOf(rows.Chunk).End(), MaxRows: 1}, err}
			} else if err != nil && !errors.Is(err, errs.ErrDamaged) {
				return err
			} else if chunk != nil && chunk.First() <= id.Offset {
				span = topic.Span{First: chunk.First(), End: chunk.End()}
			}
		}
		p.Pin(span, chunkBytes)
		p.reach(span.End)
	}
	return nil
}

// reach moves the end of a partition whose row was lost.
func (p *Partition) reach(end int64) {
	if end > p.books.End.Offset {
		p.books.End.Offset, p.durableEnd.Offset, p.moved = end, end, true
		p.touch()
	}
}

// RestoreBounds works out where each partition starts and ends, if its row is lost.
func (l *Log) RestoreBounds(ctx context.Context) error {
	for _, p := range l.allPartitions() {
		if p.books.End.Offset > 0 {
			continue
		}
		for _, kind := range []rows.Kind{rows.Chunk, rows.ChunkEntry} {
			last, err := l.commits.Store.Scan(ctx, store.Range{From: p.rowsOf(kind), To: p.rowsOf(kind).End(), Reverse: true, MaxRows: 1})
			if err != nil {
				return err
			} else if len(last) > 0 {
				p.reach(int64(rows.Key(last[0].Key).Last64()) + 1)
			}
		}
		if p.books.Start = p.books.End; p.Topic.Retention.Age == 0 {
			continue
		}
		// Chunks outlive their entries only under pins. With no entries, the log is the last unbroken run of chunks.
		entries, err := p.entries(ctx, 0, 1)
		if len(entries) > 0 {
			p.books.Start = entries[0].Start
		} else if err == nil {
			p.books.Start.Offset = 0
			err = p.eachBreak(ctx, 0, math.MaxInt64, func(b chunkBreak) error { p.books.Start.Offset = b.End; return nil })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// MendAll writes off every chunk that is wanted and cannot be read, and gives each retained one its entry.
// save must commit what has been added.
func (l *Log) MendAll(ctx context.Context, save func() error) error {
	for _, p := range l.allPartitions() {
		err := p.eachBreak(ctx, 0, math.MaxInt64, func(b chunkBreak) error {
			pieces, err := p.replacementsFor(ctx, b)
			if err != nil {
				return err
			}
			p.replace(b, pieces)
			return save()
		})
		if err == nil {
			err = p.recountEntries(ctx)
		}
		if err == nil {
			err = save()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Partition) recountEntries(ctx context.Context) error {
	var gaps topic.Gaps
	start, previous := p.books.Start.Offset, topic.Entry{End: p.books.Start}
	for offset := start; offset < p.books.End.Offset; {
		chunks, err := p.scanChunks(ctx, store.Range{From: p.key(rows.Chunk, offset), To: p.rowsOf(rows.Chunk).End(), MaxRows: rewriteChunks, MaxBytes: rewriteBytes})
		if err != nil {
			return err
		} else if len(chunks) == 0 {
			return p.Missing(offset)
		}
		entries, err := p.entries(ctx, offset, 1)
		for _, chunk := range chunks {
			if err != nil {
				return err
			}
			if len(entries) > 0 && entries[0].End.Offset == chunk.End() {
				previous = entries[0]
				entries, err = p.entries(ctx, chunk.End(), 1)
			} else {
				previous = entryOf(chunk, previous)
				p.log.commits.Set(p.key(rows.ChunkEntry, chunk.End()-1), previous.Encode(nil))
			}
			if chunk.First() < start && previous.Removed.Events > 0 {
				held, _ := offsetsIn(chunk.Batches, start)
				gaps.BeforeStart = start - chunk.First() - int64(len(held))
			}
			gaps.Removed, offset = gaps.Plus(previous.Removed), chunk.End()
		}
		if err != nil {
			return err
		}
	}
	if gaps != p.books.Gaps || previous.End.Bytes > p.books.End.Bytes {
		p.books.Gaps, p.books.End.Bytes, p.moved = gaps, max(p.books.End.Bytes, previous.End.Bytes), true
		p.touch()
	}
	return nil
}

// entryOf describes a chunk whose entry is lost.
func entryOf(chunk *event.Chunk, previous topic.Entry) topic.Entry {
	entry := topic.Entry{
		Start: topic.Position{Offset: chunk.First(), Bytes: previous.End.Bytes},
		End:   topic.Position{Offset: chunk.End(), Bytes: previous.End.Bytes + int64(chunk.Size())},
		Time:  previous.Time, Removed: topic.Removed{Events: chunk.End() - chunk.First() - int64(chunk.Held())},
	}
	for _, batch := range chunk.Batches {
		events, _ := batch.Events()
		for _, ev := range events {
			entry.Time, entry.ProducedAt = max(entry.Time, ev.Time), max(entry.ProducedAt, producedAt(ev))
		}
	}
	entry.ProducedSoFar = max(previous.ProducedSoFar, entry.ProducedAt)
	return entry
}
