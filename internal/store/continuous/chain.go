package continuous

import (
	"context"
	"hash/crc32"
	"os"
	"slices"
	"sync"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
)

const (
	segmentsInMemory = 8
	// spillFactor is how many times the memory's bound may wait on disk.
	spillFactor = 32
	// maxUploads bounds the segments that are sent at once, and so those that a crash can leave beyond a missing one.
	maxUploads = 4
	// A buffer that outgrows smallBufferBytes goes straight to a segment's size, and is then reused.
	smallBufferBytes = 128 << 10
)

// chain is an unbroken run of commits, and the queue of those that are not yet in the archive. The Shipper's
// mutex guards what follows the channels.
type chain struct {
	dir, id                string
	maxBytes, segmentBytes int
	life                   context.Context
	end                    context.CancelCauseFunc
	buffers                sync.Pool

	shippable, spillable, cutWanted chan struct{}

	// segments are in order. Only the last may be open.
	segments               []*segment
	nextNumber             int64
	memoryBytes, diskBytes int
	clock                  time.Time
	// newest is the latest snapshot, and addedBytes counts the commits since it began.
	newest     manifest
	addedBytes int64
}

// segment is some whole commits. They are in body, or in file once spilled.
type segment struct {
	number      int64
	first, last time.Time
	// name is empty while it is open.
	name string
	// memoryBytes is what it counts for in the chain's.
	memoryBytes int
	// isTaken gives the rest to the one goroutine that is sending or spilling it.
	isTaken     bool
	body        []byte
	hasChecksum bool
	file        *os.File
	fileBytes   int
}

func newChain(ctx context.Context, dir string, maxBytes int) *chain {
	life, end := context.WithCancelCause(ctx)
	return &chain{
		dir: dir, id: claim.RandomName(), maxBytes: maxBytes, segmentBytes: maxBytes / segmentsInMemory, life: life, end: end,
		shippable: make(chan struct{}, 1), spillable: make(chan struct{}, 1), cutWanted: make(chan struct{}, 1),
	}
}

func (c *chain) hasSnapshot() bool { return c.newest.ID != "" }

// now never goes back, so that the commits up to any time are the start of the chain.
func (c *chain) now() time.Time {
	if now := time.Now().Round(0); now.After(c.clock) {
		c.clock = now
	}
	return c.clock
}

func (c *chain) open() *segment {
	if n := len(c.segments); n > 0 && c.segments[n-1].name == "" {
		return c.segments[n-1]
	}
	return nil
}

// isFull leaves out the largest segment that one commit has stretched. A commit may be larger than the whole bound,
// and those that follow it must have room while it is being sent.
func (c *chain) isFull() bool {
	return c.memoryBytes >= c.maxBytes && !slices.ContainsFunc(c.segments, func(s *segment) bool {
		return s.memoryBytes > c.segmentBytes && c.memoryBytes-s.memoryBytes < c.maxBytes
	})
}

// add reports whether there was room.
func (c *chain) add(namespace string, batch *store.Batch) bool {
	if c.isFull() {
		return false
	}
	size, now := commitBytes(namespace, batch)+crc32.Size, c.now()
	if open := c.open(); open != nil && len(open.body)+size > c.segmentBytes {
		c.seal()
	}
	open := c.open()
	if open == nil {
		open = &segment{number: c.nextNumber, first: now}
		c.segments, c.nextNumber = append(c.segments, open), c.nextNumber+1
		wait.Wake(c.shippable)
	}
	c.setBody(open, appendCommit(c.grow(open.body, size), now, namespace, batch))
	open.last = now
	c.addedBytes += int64(size)
	if len(open.body) >= c.segmentBytes {
		c.seal()
	}
	if c.memoryBytes > c.maxBytes/2 {
		wait.Wake(c.spillable)
	}
	return true
}

func (c *chain) grow(body []byte, by int) []byte {
	switch size := len(body) + by; {
	case size <= cap(body):
		return body
	case size <= min(smallBufferBytes, c.segmentBytes/2) || size > c.segmentBytes:
		return slices.Grow(body, by)
	}
	if reused, ok := c.buffers.Get().(*[]byte); ok {
		return append(*reused, body...)
	}
	return append(make([]byte, 0, c.segmentBytes), body...)
}

func (c *chain) setBody(s *segment, body []byte) {
	c.memoryBytes += cap(body) - s.memoryBytes
	s.body, s.memoryBytes = body, cap(body)
}

// freeMemory drops a segment's body.
func (c *chain) freeMemory(s *segment) {
	if cap(s.body) == c.segmentBytes {
		c.buffers.Put(new(s.body[:0]))
	}
	c.setBody(s, nil)
}

// seal closes the open segment, if there is one, and returns the number of the next.
func (c *chain) seal() int64 {
	if open := c.open(); open != nil {
		open.name = segmentName(chainDir(c.dir, c.id), open.number, open.last)
		wait.Wake(c.shippable)
	}
	return c.nextNumber
}

func (c *chain) hasShipped(before int64) bool {
	return len(c.segments) == 0 || c.segments[0].number >= before
}

// takeToShip takes closed segments from the front, up to half of the memory, and makes room for those that were spilled.
func (c *chain) takeToShip() (taken []*segment) {
	total := 0
	for _, s := range c.segments[:min(len(c.segments), maxUploads)] {
		if total += max(s.memoryBytes, s.fileBytes); s.name == "" || s.isTaken || len(taken) > 0 && total > c.maxBytes/2 {
			break
		}
		if s.file != nil {
			c.setBody(s, c.grow(nil, s.fileBytes)[:s.fileBytes])
		}
		s.isTaken, taken = true, append(taken, s)
	}
	return taken
}

func (c *chain) shipped(taken []*segment) {
	for _, s := range taken {
		c.freeMemory(s)
		c.diskBytes -= s.fileBytes
	}
	c.segments = slices.Delete(c.segments, 0, len(taken))
}

// takeToSpill takes the segment that will be needed last, if memory is more than half full.
func (c *chain) takeToSpill() *segment {
	for _, s := range slices.Backward(c.segments) {
		if c.memoryBytes > c.maxBytes/2 && s.name != "" && !s.isTaken && s.file == nil {
			s.isTaken = true
			return s
		}
	}
	return nil
}

// release is for a chain that nothing uses any more.
func (c *chain) release() {
	for _, s := range c.segments {
		s.closeFile()
	}
}

func (s *segment) content() []byte {
	if !s.hasChecksum {
		s.body, s.hasChecksum = withChecksum(s.name, s.body), true
	}
	return s.body
}

func (s *segment) closeFile() {
	if s.file != nil {
		_ = s.file.Close() // It has no name, so nothing in it outlives this.
	}
}
