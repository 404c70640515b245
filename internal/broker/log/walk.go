package log

import (
	"context"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/store"
)

// keyed is as much of an event as the key index and a search look at.
type keyed struct {
	ID       event.ID
	time     int64
	key      []byte
	dedupKey string
}

// walkKeys visits the stored events of a durable span in order, markers too, until visit returns false.
// It adds nothing to the cache, which would lose what subscribers need to a long walk.
func (p *Partition) walkKeys(ctx context.Context, span topic.Span, visit func(*event.Batch, keyed) bool) error {
	for span.Len() > 0 {
		chunks, err := p.chunksOver(ctx, span)
		if err != nil {
			return err
		}
		if len(chunks) == 0 || chunks[0].First() > span.First {
			if span.First, err = p.nextKept(span.First); err != nil {
				return err
			}
			continue
		}
		for _, chunk := range chunks {
			if chunk.First() > span.First {
				break
			}
			for _, b := range chunk.From(span.First) {
				if more, err := walkBatch(b, span, visit); !more {
					return err
				}
			}
			span.First = chunk.End()
		}
	}
	return nil
}

// nextKept passes over an offset whose chunk is not stored, which is damage if it is still kept.
func (p *Partition) nextKept(offset int64) (int64, error) {
	return commit.View(p.log.commits, func() (int64, error) {
		if p.Keeps(offset) {
			return offset, p.Missing(offset)
		}
		kept, _ := p.books.AddKept(nil, offset, 1)
		return max(kept.Next(offset, p.NextOffset()), offset+1), nil
	})
}

// chunksOver returns the first chunks of a span, or if it has none a later one.
func (p *Partition) chunksOver(ctx context.Context, span topic.Span) (chunks []*event.Chunk, err error) {
	if cached, _ := p.log.cache.get(p, span.First); cached != nil {
		return []*event.Chunk{cached}, nil
	}
	// A chunk is stored under its last offset, so the one that the span ends in takes a read of its own.
	from := p.key(rows.Chunk, span.First)
	if span.Len() > 1 {
		chunks, err = p.scanChunks(ctx, store.Range{From: from, To: p.key(rows.Chunk, span.End), MaxRows: rewriteChunks, MaxBytes: chunkBytes})
	}
	if len(chunks) == 0 && err == nil {
		chunks, err = p.scanChunks(ctx, store.Range{From: from, To: p.rowsOf(rows.Chunk).End(), MaxRows: 1})
	}
	return p.orMended(ctx, span.First, chunks, err)
}

func walkBatch(b *event.Batch, span topic.Span, visit func(*event.Batch, keyed) bool) (more bool, err error) {
	more = b.First.Offset < span.End
	each := func(k keyed) {
		if more = more && k.ID.Offset < span.End; more && k.ID.Offset >= span.First {
			more = visit(b, k)
		}
	}
	switch {
	case !more:
	case b.Kafka != nil:
		// Its records have no dedup keys, and unpacking them would take many times as long.
		err = b.Skim(func(e event.Brief) {
			id := b.First
			id.Seq, id.Offset = id.Seq+uint64(e.Offset-id.Offset), e.Offset
			each(keyed{ID: id, time: b.Time, key: e.Key})
		})
	default:
		var events []*event.Event
		events, err = b.EventsFrom(span.First)
		for i := 0; i < len(events) && more; i++ {
			e := events[i]
			each(keyed{e.ID, e.Time, e.Key, e.DedupKey})
		}
	}
	if err != nil {
		return false, errs.Damaged("%v", err)
	}
	return more, nil
}
