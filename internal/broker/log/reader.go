package log

import (
	"context"

	"waybill/internal/broker/errs"
	"waybill/internal/event"
)

// readerBytes bounds the chunks that one reader's events keep alive, and again those events.
const readerBytes = 32 << 20

// Reader fetches events one after another, without the lock. Neighbours mostly share a chunk.
type Reader struct {
	partition *Partition
	chunk     *event.Chunk
	// chunkBytes and eventBytes add up what has been read.
	chunkBytes, eventBytes int
}

// Full is for callers that chose their events by the size of the bodies, which leaves out headers.
func (r *Reader) Full() bool { return r.eventBytes >= readerBytes }

// Read returns nil if the event is no longer stored. more is how many reads will follow.
func (r *Reader) Read(ctx context.Context, p *Partition, offset int64, more int) (*event.Event, error) {
	if r.chunk == nil || r.partition != p || offset < r.chunk.First() || offset >= r.chunk.End() {
		chunk, err := p.ChunkAt(ctx, offset, more+1)
		if r.partition, r.chunk = p, chunk; chunk == nil {
			return nil, err
		}
		r.chunkBytes += chunk.Footprint()
	}
	ev, err := r.chunk.At(offset)
	if err != nil {
		return nil, errs.Damaged("%v", err)
	}
	r.eventBytes += ev.Size()
	// A subscription that takes one event in a hundred would hold a hundred times what it asked for.
	if r.chunkBytes > readerBytes {
		ev = ev.Clone()
	}
	return ev, nil
}

// Kept returns an event and its topic's name. The event is nil if it is neither retained nor pinned.
func (l *Log) Kept(ctx context.Context, reader *Reader, id event.ID) (_ *event.Event, topic string, _ error) {
	l.commits.Lock()
	p := l.PartitionOf(id)
	kept := p != nil && id.Offset < p.durableEnd.Offset && p.Keeps(id.Offset)
	if p != nil {
		topic = p.Topic.Name
	}
	l.commits.Unlock()
	if !kept {
		return nil, topic, nil
	}
	ev, err := reader.Read(ctx, p, id.Offset, 0)
	if ev == nil || ev.ID != id {
		return nil, topic, err
	}
	return ev, topic, nil
}
