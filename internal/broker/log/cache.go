package log

import (
	"container/list"
	"context"
	"slices"
	"sort"
	"sync"

	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Cache holds the chunks most recently written or read, for any number of namespaces. A worker
// that keeps up gets the publisher's own events from it, with no read and no decoding.
type Cache struct {
	mu           sync.Mutex
	bytes, limit int
	// lent is the part of limit that compaction is using.
	lent int
	// tails is the part that holds the keys of events not yet indexed.
	tails int
	// borrowed is the part that the holder of borrowTurn is using.
	borrowed   int
	borrowTurn chan struct{}
	// indexTurn admits one step of indexing at a time, which bounds the memory of them all.
	indexTurn chan struct{}
	// queue holds each *cachedChunk in order of arrival. Chunks are read once or a few times in
	// quick succession, so first in, first out does as well as anything cleverer.
	queue list.List
}

// NewCache returns a cache of that many bytes.
func NewCache(bytes int) *Cache {
	return &Cache{limit: bytes, borrowTurn: make(chan struct{}, 1), indexTurn: make(chan struct{}, 1)}
}

// Bytes is how much the cache holds or has lent.
func (c *Cache) Bytes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes + c.lent + c.tails + c.borrowed
}

// room is what is left for chunks.
func (c *Cache) room() int { return max(c.limit-c.lent-c.tails-c.borrowed, 0) }

// Borrow takes the bytes that are wanted, or half of the cache if that is less. It admits one borrower at a
// time among all namespaces, and so waits until the one before has given back.
func (c *Cache) Borrow(ctx context.Context, wanted int) (bytes int, giveBack func(), _ error) {
	if err := acquire(ctx, c.borrowTurn); err != nil {
		return 0, nil, err
	}
	set := func(bytes int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.borrowed = bytes
		c.evict()
	}
	bytes = min(wanted, c.limit/2)
	set(bytes)
	return bytes, func() { set(0); <-c.borrowTurn }, nil
}

// Cache is the one that the log shares with other namespaces.
func (l *Log) Cache() *Cache { return l.cache }

// lend makes room for that many bytes, in place of what was lent before.
func (c *Cache) lend(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lent = bytes
	c.evict()
}

// chargeTails changes what the tails of key indexes hold, and returns how full their part is: 1 at its limit.
func (c *Cache) chargeTails(bytes int) (fullness float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tails += bytes
	c.evict()
	const share = 4
	return float64(share*c.tails) / float64(max(c.limit, 1))
}

func (c *Cache) evict() {
	for c.bytes > c.room() {
		c.remove(c.queue.Front().Value.(*cachedChunk))
	}
}

type cachedChunk struct {
	*event.Chunk
	partition *Partition
	bytes     int
	place     *list.Element
}

func (p *Partition) findCached(offset int64) (int, bool) {
	i := sort.Search(len(p.cached), func(i int) bool { return p.cached[i].End() > offset })
	return i, i < len(p.cached) && p.cached[i].First() <= offset
}

// get also returns what addRead needs.
func (c *Cache) get(p *Partition, offset int64) (_ *event.Chunk, rewrites uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i, found := p.findCached(offset); found {
		return p.cached[i].Chunk, p.rewrites
	}
	return nil, p.rewrites
}

func (c *Cache) add(p *Partition, chunk *event.Chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.insert(p, chunk)
}

// addRead is add for a chunk from the store, which a rewrite may have replaced since it was read.
func (c *Cache) addRead(p *Partition, chunk *event.Chunk, rewrites uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if rewrites == p.rewrites {
		c.insert(p, chunk)
	}
}

// invalidate is called once the store has new chunks in a span.
func (c *Cache) invalidate(p *Partition, span topic.Span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.rewrites++
	first, _ := p.findCached(span.First)
	end := first
	for ; end < len(p.cached) && p.cached[end].First() < span.End; end++ {
		c.queue.Remove(p.cached[end].place)
		c.bytes -= p.cached[end].bytes
	}
	p.cached = slices.Delete(p.cached, first, end)
}

func (c *Cache) insert(p *Partition, chunk *event.Chunk) {
	added := &cachedChunk{Chunk: chunk, partition: p}
	chunk.OnGrowth(func() { c.measureAgain(added) })
	added.bytes = chunk.Footprint()
	// A joined chunk can be read a moment before those that it replaces are invalidated.
	i, _ := p.findCached(chunk.First())
	overlaps := i < len(p.cached) && p.cached[i].First() < chunk.End()
	// One that cannot stay must not push all the others out first.
	if overlaps || added.bytes > c.room() {
		return
	}
	p.cached, added.place = slices.Insert(p.cached, i, added), c.queue.PushBack(added)
	c.bytes += added.bytes
	c.evict()
}

// measureAgain charges for the headers that a reader has unpacked. Compressed, millions take a few kilobytes.
func (c *Cache) measureAgain(chunk *cachedChunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := chunk.partition
	if i, _ := p.findCached(chunk.First()); i < len(p.cached) && p.cached[i] == chunk {
		bytes := chunk.Footprint()
		c.bytes, chunk.bytes = c.bytes+bytes-chunk.bytes, bytes
		c.evict()
	}
}

// forget lets go of a partition that is gone, which its chunks would otherwise keep in memory.
func (c *Cache) forget(p *Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(p.cached) > 0 {
		c.remove(p.cached[0])
	}
}

func (c *Cache) remove(chunk *cachedChunk) {
	c.queue.Remove(chunk.place)
	c.bytes -= chunk.bytes
	p := chunk.partition
	if i, _ := p.findCached(chunk.First()); i == 0 {
		p.cached[0], p.cached = nil, p.cached[1:]
	} else {
		p.cached = slices.Delete(p.cached, i, i+1)
	}
}
