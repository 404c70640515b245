package ledger

import (
	"math"
	"sync/atomic"
)

// recordBytes is about what a record takes in memory, with its place in a queue and its key's chain.
const recordBytes = 256

// Pool is memory that windows share, in any number of namespaces. A window may take what is free.
// When nothing is, those with more than an equal share park pages until they have no more than that.
// The nil Pool has no limit.
type Pool struct {
	// All three count records. A window that holds no more than a page is no user: it never has to give that up.
	capacity    int64
	used, users atomic.Int64
}

// NewPool returns a pool of that many bytes.
func NewPool(bytes int64) *Pool { return &Pool{capacity: bytes / recordBytes} }

// Over reports whether some window should be parking pages.
func (p *Pool) Over() bool { return p != nil && p.used.Load() > p.capacity }

// Bytes is how much the windows hold.
func (p *Pool) Bytes() int64 {
	if p == nil {
		return 0
	}
	return p.used.Load() * recordBytes
}

// share is how many records a window may hold that now holds that many.
func (p *Pool) share(holds int) int {
	if p == nil {
		return math.MaxInt32
	}
	return int(max(p.capacity/max(p.users.Load(), 1), int64(holds)+p.capacity-p.used.Load()))
}

// resize notes that a window has gone from holding one number of records to another.
func (p *Pool) resize(from, to int) {
	if p == nil || from == to {
		return
	}
	p.used.Add(int64(to - from))
	if from <= PageRecords && to > PageRecords {
		p.users.Add(1)
	} else if from > PageRecords && to <= PageRecords {
		p.users.Add(-1)
	}
}
