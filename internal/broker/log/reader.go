package log

import (
	"context"

	"waybill/internal/broker/errs"
	"waybill/internal/event"
)

const (
	// readerBytes bounds the events of one reader.
	readerBytes = 32 << 20
	// spareChunkBytes is how much of their chunks a reader's events may keep alive beyond their own size.
	spareChunkBytes = 512 << 10
)

// ReadFootprint is about the memory that a reader of so many events takes, beyond their content.
func ReadFootprint(events int) int {
	const chunkBytesEach = 8 << 10
	return events*event.StructBytes + min(events*chunkBytesEach, 2*spareChunkBytes)
}

// Reader fetches events one after another, without the lock. Neighbours mostly share a chunk.
type Reader struct {
	partition *Partition
	chunk     *event.Chunk
	// eventBytes adds up the content that has been read, structBytes the events and headers that
	// hold it, and chunkBytes the chunks that they keep alive.
	eventBytes, structBytes, chunkBytes int
	// copying is set while events are copied out of their chunk.
	copying bool
	// outcomes is for the batches of judged.
	outcomes Outcomes
	judged   *event.Chunk
}

// Full is for callers that chose their events by the size of the bodies, which leaves out headers.
func (r *Reader) Full() bool { return r.eventBytes+r.structBytes >= readerBytes }

// Read returns nil if the event is no longer stored. more is how many reads will follow.
func (r *Reader) Read(ctx context.Context, p *Partition, offset int64, more int) (*event.Event, error) {
	if stored, err := r.open(ctx, p, offset, more); !stored {
		return nil, err
	}
	return r.take(r.chunk.At(offset))
}

// next is Read for the first event from offset on, within one chunk. It returns that event's
// offset, or else the chunk's end. If the chunk is no longer stored, that is offset itself.
func (r *Reader) next(ctx context.Context, p *Partition, offset int64, more int) (*event.Event, int64, error) {
	if stored, err := r.open(ctx, p, offset, more); !stored {
		return nil, offset, err
	}
	ev, err := r.take(r.chunk.Next(offset))
	if ev == nil {
		return nil, r.chunk.End(), err
	}
	return ev, ev.ID.Offset, nil
}

func (r *Reader) open(ctx context.Context, p *Partition, offset int64, more int) (stored bool, _ error) {
	if r.chunk == nil || r.partition != p || offset < r.chunk.First() || offset >= r.chunk.End() {
		chunk, err := p.ChunkAt(ctx, offset, more+1)
		if r.partition, r.chunk = p, chunk; chunk == nil {
			return false, err
		}
		// A subscription that takes one event in a hundred would hold a hundred times what it asked for.
		if r.copying = r.chunkBytes > spareChunkBytes+r.eventBytes+r.structBytes; !r.copying {
			r.chunkBytes += chunk.Footprint()
		}
	}
	return true, nil
}

func (r *Reader) take(ev *event.Event, err error) (*event.Event, error) {
	if err != nil {
		return nil, errs.Damaged("%v", err)
	} else if ev == nil {
		return nil, nil
	}
	r.eventBytes += ev.Size()
	r.structBytes += event.StructBytes + cap(ev.Headers)*event.HeaderBytes
	if r.copying {
		ev = ev.Clone()
	}
	return ev, nil
}

// Kept returns an event and its topic's name. The event is nil if it is neither retained nor pinned,
// or is in a transaction that has not committed.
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
	if hidden, _, err := reader.hidden(ctx, ev); hidden {
		return nil, topic, err
	}
	return ev, topic, nil
}
