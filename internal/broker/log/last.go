package log

import (
	"context"
	"slices"

	"waybill/internal/event"
)

// OffsetOfLast is where the last count committed events of a partition's stable log begin.
func (ls Logs) OffsetOfLast(ctx context.Context, topic string, partition int32, count int) (int64, error) {
	p, bounds, err := ls.find(topic, partition)
	if err != nil {
		return 0, err
	}
	offset, err := p.offsetOfLast(ctx, bounds, count)
	return max(offset, bounds.Start), err
}

// offsetOfLast may find fewer: it gives up on a long run of aborted events, and takes a log that
// does not end in a transaction to have none near its end.
func (p *Partition) offsetOfLast(ctx context.Context, bounds Bounds, count int) (int64, error) {
	const maxHiddenBytes = 16 << 20
	offset, hiddenBytes := bounds.Stable, 0
	for offset > bounds.Start && hiddenBytes < maxHiddenBytes {
		chunk, err := p.ChunkAt(ctx, offset-1, 1)
		if chunk == nil {
			return offset, err
		}
		if offset == bounds.Stable && bounds.Gaps == 0 && !slices.ContainsFunc(chunk.Batches, (*event.Batch).Transactional) {
			return offset - int64(count), nil
		}
		outcomes, err := p.Outcomes(ctx, chunk.Batches)
		if err != nil {
			return 0, err
		}
		var shown []*event.Batch
		for _, b := range chunk.Batches {
			if outcomes.Of(b) == Committed {
				shown = append(shown, b)
			} else {
				hiddenBytes += b.Size()
			}
		}
		events, err := offsetsIn(shown, offset)
		if err != nil {
			return 0, err
		}
		if len(events) >= count {
			return events[len(events)-count], nil
		}
		offset, count = chunk.First(), count-len(events)
	}
	return offset, nil
}
