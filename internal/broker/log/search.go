package log

import (
	"context"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// OffsetAt is the first retained offset published at or after t by the server's clock, or End.
func (ls Logs) OffsetAt(ctx context.Context, topic string, partition int32, t time.Time) (int64, error) {
	p, bounds, err := ls.find(topic, partition)
	if err != nil {
		return 0, err
	}
	return p.OffsetAt(ctx, bounds, t.UnixMilli())
}

// OffsetAt is the first offset within bounds that was published at or after a time, or their End.
func (p *Partition) OffsetAt(ctx context.Context, bounds Bounds, unixMilli int64) (int64, error) {
	if unixMilli <= 0 {
		return bounds.Start, nil
	}
	reaches := func(entry topic.Entry) bool { return entry.Time >= unixMilli }
	ev, err := p.firstEvent(ctx, bounds, reaches, reaches, func(ev *event.Event) bool { return ev.Time >= unixMilli })
	if ev == nil {
		return bounds.End, err
	}
	return ev.ID.Offset, nil
}

// FirstProducedAt is the first retained event whose ProducedAt (its Time, if that is zero) is at
// least unixMilli, or nil.
func (ls Logs) FirstProducedAt(ctx context.Context, topicName string, partition int32, unixMilli int64) (*event.Event, error) {
	p, bounds, err := ls.find(topicName, partition)
	if err != nil {
		return nil, err
	}
	return p.firstEvent(ctx, bounds,
		func(entry topic.Entry) bool { return entry.ProducedSoFar >= unixMilli },
		func(entry topic.Entry) bool { return entry.ProducedAt >= unixMilli },
		func(ev *event.Event) bool { return producedAt(ev) >= unixMilli })
}

// LatestProduced is the first retained event with the highest such time, or nil.
func (ls Logs) LatestProduced(ctx context.Context, topicName string, partition int32) (*event.Event, error) {
	p, bounds, err := ls.find(topicName, partition)
	if err != nil {
		return nil, err
	}
	p.log.commits.Lock()
	latest := p.books.LatestProducedAt
	p.log.commits.Unlock()
	best, err := ls.FirstProducedAt(ctx, topicName, partition, latest)
	if best != nil || err != nil {
		return best, err
	}
	// Retention or compaction has taken the event with the highest time of all, so every chunk is a candidate.
	_, err = p.firstEvent(ctx, bounds,
		func(topic.Entry) bool { return true },
		func(entry topic.Entry) bool { return best == nil || entry.ProducedAt > producedAt(best) },
		func(ev *event.Event) bool {
			if best == nil || producedAt(ev) > producedAt(best) {
				best = ev
			}
			return false
		})
	return best, err
}

// firstEvent returns the first event within bounds that matches, or nil. It bisects to the first
// chunk for which reached holds, as it must for all later ones, and from there opens the chunks
// that mayHold one.
func (p *Partition) firstEvent(ctx context.Context, bounds Bounds,
	reached, mayHold func(topic.Entry) bool, matches func(*event.Event) bool,
) (*event.Event, error) {
	offset := bounds.Start
	for high := bounds.End; offset < high; {
		middle := (offset + high) / 2
		entries, err := p.entries(ctx, middle, 1)
		switch {
		case err != nil:
			return nil, err
		case len(entries) == 0 || reached(entries[0]):
			high = middle
		default:
			offset = entries[0].End.Offset
		}
	}
	for offset < bounds.End {
		entries, err := p.entries(ctx, offset, 64)
		if err != nil || len(entries) == 0 {
			return nil, err
		}
		for _, entry := range entries {
			offset = max(offset, entry.Start.Offset)
			if offset < bounds.End && mayHold(entry) {
				if ev, err := p.firstInChunk(ctx, offset, matches); ev != nil || err != nil {
					return ev, err
				}
			}
			offset = entry.End.Offset
		}
	}
	return nil, nil
}

func (p *Partition) firstInChunk(ctx context.Context, offset int64, matches func(*event.Event) bool) (*event.Event, error) {
	chunk, err := p.ChunkAt(ctx, offset, 1)
	for chunk != nil {
		ev, err := chunk.Next(offset)
		if err != nil {
			return nil, errs.Damaged("%v", err)
		}
		if ev == nil || matches(ev) {
			return ev, nil
		}
		offset = ev.ID.Offset + 1
	}
	return nil, err
}

// PublishedAt is about when the first retained event from offset on was published, or zero if there is none. It reads no events.
func (ls Logs) PublishedAt(ctx context.Context, topic string, partition int32, offset int64) (time.Time, error) {
	p, bounds, err := ls.find(topic, partition)
	if err != nil {
		return time.Time{}, err
	}
	entries, err := p.entries(ctx, max(offset, bounds.Start), 1)
	if len(entries) == 0 {
		return time.Time{}, err
	}
	return commit.TimeOf(entries[0].Time), nil
}
