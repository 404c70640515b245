package broker

import (
	"container/list"
	"context"
	"slices"
	"sort"
	"sync"

	"waybill/internal/event"
	"waybill/internal/store"
)

// chunkCache holds the chunks most recently written or read. A worker that keeps up gets the
// publisher's own events from it, with no read and no decoding.
type chunkCache struct {
	mu           sync.Mutex
	bytes, limit int
	// queue holds each *cachedChunk in order of arrival. Chunks are read once or a few times in
	// quick succession, so first in, first out does as well as anything cleverer.
	queue list.List
}

type cachedChunk struct {
	*event.Chunk
	partition *partition
	bytes     int
	place     *list.Element
}

func newChunkCache(limit int) *chunkCache { return &chunkCache{limit: limit} }

func (p *partition) findCached(offset int64) (int, bool) {
	i := sort.Search(len(p.cached), func(i int) bool { return p.cached[i].End() > offset })
	return i, i < len(p.cached) && p.cached[i].First() <= offset
}

func (c *chunkCache) get(p *partition, offset int64) *event.Chunk {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i, found := p.findCached(offset); found {
		return p.cached[i].Chunk
	}
	return nil
}

func (c *chunkCache) add(p *partition, chunk *event.Chunk) {
	added := &cachedChunk{Chunk: chunk, partition: p, bytes: chunk.Footprint()}
	c.mu.Lock()
	defer c.mu.Unlock()
	i, found := p.findCached(chunk.First())
	if found {
		return
	}
	p.cached, added.place = slices.Insert(p.cached, i, added), c.queue.PushBack(added)
	for c.bytes += added.bytes; c.bytes > c.limit; {
		c.remove(c.queue.Front().Value.(*cachedChunk))
	}
}

// forget lets go of a partition that is gone, which its chunks would otherwise keep in memory.
func (c *chunkCache) forget(p *partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(p.cached) > 0 {
		c.remove(p.cached[0])
	}
}

func (c *chunkCache) remove(chunk *cachedChunk) {
	c.queue.Remove(chunk.place)
	c.bytes -= chunk.bytes
	p := chunk.partition
	if i, _ := p.findCached(chunk.First()); i == 0 {
		p.cached[0], p.cached = nil, p.cached[1:]
	} else {
		p.cached = slices.Delete(p.cached, i, i+1)
	}
}

// chunkAt returns the chunk that holds a durable offset, or nil if it is no longer stored. If it
// must read, it reads on into small chunks, up to readAhead of them.
func (e *engine) chunkAt(ctx context.Context, p *partition, offset int64, readAhead int) (*event.Chunk, error) {
	if chunk := e.cache.get(p, offset); chunk != nil {
		return chunk, nil
	}
	found, err := e.scan(ctx, store.Range{
		From: p.key(chunkRow, offset), To: p.rowsOf(chunkRow).end(), MaxRows: max(1, min(readAhead, 256)), MaxBytes: chunkBytes / 2,
	})
	var holder *event.Chunk
	for i, row := range found {
		chunk, err := decodeChunk(row.Key, row.Value)
		if err != nil && i > 0 {
			break // not what was asked for
		}
		if err != nil || (i == 0 && chunk.First() > offset) {
			return nil, err
		}
		if e.cache.add(p, chunk); i == 0 {
			holder = chunk
		}
	}
	return holder, err
}

func decodeChunk(k key, row []byte) (*event.Chunk, error) {
	chunk, err := event.DecodeChunk(row)
	if err != nil || uint64(chunk.End()-1) != k.last64() {
		return nil, damaged("the chunk ending at offset %d of topic %d, partition %d fails its checksum", k.last64(), k.owner(), k.partition())
	}
	return chunk, nil
}

// readerBytes bounds the chunks that one reader's events keep alive, and again those events.
const readerBytes = 4 * MaxReceiveBytes

// eventReader fetches events one after another. Neighbours mostly share a chunk.
type eventReader struct {
	engine    *engine
	partition *partition
	chunk     *event.Chunk
	// chunkBytes and eventBytes add up what has been read.
	chunkBytes, eventBytes int
}

// full is for callers that chose their events by the size of the bodies, which leaves out headers.
func (r *eventReader) full() bool { return r.eventBytes >= readerBytes }

// read returns nil if the event is no longer stored. more is how many reads will follow.
func (r *eventReader) read(ctx context.Context, p *partition, offset int64, more int) (*event.Event, error) {
	if r.chunk == nil || r.partition != p || offset < r.chunk.First() || offset >= r.chunk.End() {
		chunk, err := r.engine.chunkAt(ctx, p, offset, more+1)
		if r.partition, r.chunk = p, chunk; chunk == nil {
			return nil, err
		}
		r.chunkBytes += chunk.Footprint()
	}
	ev, err := r.chunk.At(offset)
	if err != nil {
		return nil, damaged("%v", err)
	}
	r.eventBytes += ev.Size()
	// A subscription that takes one event in a hundred would hold a hundred times what it asked for.
	if r.chunkBytes > readerBytes {
		ev = ev.Clone()
	}
	return ev, nil
}

func missingEvent(p *partition, offset int64) error {
	return damaged("the event at offset %d of topic %d, partition %d is missing", offset, p.topic.id, p.index)
}
