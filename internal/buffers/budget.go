// Package buffers bounds the memory that requests, replies, pushes and sources take together.
//
// Work that the server does by itself, such as decoding a request or building a reply, holds a Share,
// and waits its turn for one. Bytes that wait for a peer are in a Spool, which never waits: it moves
// them to a temporary file instead. So nobody queues behind a slow peer. And since a share gives up
// what it has before it waits for more, no two wait for each other.
package buffers

import (
	"cmp"
	"container/list"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
)

// Allowance is what one connection, or one attempt to push, may hold without counting it. It is
// about what the kernel keeps for a socket.
const Allowance = 128 << 10

// The most that a share takes from the small lane, and from the medium one.
const (
	smallBytes  = 256 << 10
	mediumBytes = 4 << 20
)

// Each lane has its own bytes and its own queue, so that small work never waits behind large.
const (
	small = iota
	medium
	large
	// A push keeps its bodies until the endpoint answers, which must hold up no door.
	pushes
	// overflow has no bytes, so it admits one share at a time.
	overflow
	laneCount
)

// Config describes a budget. The zero value gives the defaults.
type Config struct {
	Bytes int
	// Dir is where spools make their files: by default, the system's temporary directory.
	Dir string
	// DiskShort, while true, keeps spools from writing there. It must be cheap.
	DiskShort func() bool
	Logger    *slog.Logger
}

// DefaultBytes is the default of Config.Bytes.
const DefaultBytes = 96 << 20

// Budget is the memory for buffers of one process. It may be used concurrently.
type Budget struct {
	config Config

	mu    sync.Mutex
	lanes [laneCount]lane

	// spooled is the memory that spools hold, which they keep within spoolCapacity while they can use the disk.
	// pinned is the part of it that cannot be given back until a peer moves.
	spooled, onDisk, pinned atomic.Int64
	spoolCapacity           int64
	// spilling admits one write to a spool's file at a time. A crowd of them would starve the commits.
	spilling sync.Mutex
}

type lane struct {
	capacity, used int
	// waiting holds each *waiter in order of arrival.
	waiting list.List
}

type waiter struct {
	bytes    int
	admitted chan struct{}
}

// New returns a budget that nothing has drawn on.
func New(config Config) *Budget {
	config.Bytes = cmp.Or(config.Bytes, DefaultBytes)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	b := &Budget{config: config, spoolCapacity: int64(config.Bytes / 3)}
	for i, part := range [...]int{small: 24, medium: 6, large: 3, pushes: 8} {
		b.lanes[i].capacity = config.Bytes / part
	}
	return b
}

// Use is the state of a budget at one moment.
type Use struct {
	Bytes, DiskBytes int64
	Waiting          int
}

// Use counts what shares and spools hold, and the shares that wait.
func (b *Budget) Use() Use {
	use := Use{Bytes: b.spooled.Load(), DiskBytes: b.onDisk.Load()}
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.lanes {
		use.Bytes += int64(b.lanes[i].used)
		use.Waiting += b.lanes[i].waiting.Len()
	}
	return use
}

// fits lets what is larger than the whole lane run alone in it.
func (l *lane) fits(bytes int) bool { return l.used == 0 || l.used+bytes <= l.capacity }

// free gives bytes back, and admits those whose turn it is.
func (l *lane) free(bytes int) {
	l.used -= bytes
	for next := l.waiting.Front(); next != nil && l.fits(next.Value.(*waiter).bytes); next = l.waiting.Front() {
		w := l.waiting.Remove(next).(*waiter)
		l.used += w.bytes
		close(w.admitted)
	}
}

func laneFor(bytes int) int {
	switch {
	case bytes <= smallBytes:
		return small
	case bytes <= mediumBytes:
		return medium
	}
	return large
}

// Share is what one piece of work holds of a budget. It belongs to one goroutine at a time, which
// must not wait for a peer while it holds any. The zero Share has no budget, and never waits.
type Share struct {
	budget *Budget
	held   [laneCount]int
}

// Share returns one that holds nothing yet.
func (b *Budget) Share() Share { return Share{budget: b} }

// Reserve gives up what the share holds, and waits until it can have that many bytes. It fails only
// if it has to wait and ctx ends, and then holds nothing.
func (s *Share) Reserve(ctx context.Context, bytes int) error {
	if s.Release(); s.TryAdd(bytes) {
		return nil
	}
	return s.await(ctx, laneFor(bytes), bytes)
}

// TryAdd takes more bytes if they are free and it is nobody else's turn. A lane of larger work
// lends what it does not need.
func (s *Share) TryAdd(bytes int) bool {
	if s.budget == nil || bytes <= 0 {
		return true
	}
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	for i := laneFor(bytes); i <= large; i++ {
		if l := &s.budget.lanes[i]; l.waiting.Len() == 0 && l.used+bytes <= l.capacity {
			l.used += bytes
			s.held[i] += bytes
			return true
		}
	}
	return false
}

// ReserveForPush is Reserve for bodies that will be held until an endpoint has answered.
func (s *Share) ReserveForPush(ctx context.Context, bytes int) error {
	s.Release()
	return s.await(ctx, pushes, bytes)
}

// Overflow is for work that finds, halfway, that it needs more than it reserved. It keeps its share,
// and runs do once no other is overflowing. do must not wait for the budget.
func (b *Budget) Overflow(ctx context.Context, bytes int, do func() error) error {
	extra := b.Share()
	defer extra.Release()
	if err := extra.await(ctx, overflow, bytes); err != nil {
		return err
	}
	return do()
}

func (s *Share) await(ctx context.Context, index, bytes int) error {
	b := s.budget
	if b == nil {
		return nil
	}
	l, w := &b.lanes[index], &waiter{bytes, make(chan struct{})}
	b.mu.Lock()
	place := l.waiting.PushBack(w)
	l.free(0)
	b.mu.Unlock()
	select {
	case <-w.admitted:
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-w.admitted:
		s.held[index] += bytes
		return nil
	default:
		l.waiting.Remove(place)
		l.free(0)
		return context.Cause(ctx)
	}
}

// Holds reports whether the share has any bytes.
func (s *Share) Holds() bool { return s.held != [laneCount]int{} }

// Split moves up to that many bytes to a share of their own.
func (s *Share) Split(bytes int) Share {
	part := Share{budget: s.budget}
	for i := range s.held {
		part.held[i] = min(s.held[i], bytes)
		s.held[i] -= part.held[i]
		bytes -= part.held[i]
	}
	return part
}

// Release gives everything back. The share may be used again.
func (s *Share) Release() {
	if !s.Holds() {
		return
	}
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	for i, bytes := range s.held {
		s.budget.lanes[i].free(bytes)
	}
	clear(s.held[:])
}

// ReleaseAfter is Release for a publish that is in a commit, which ends when done is closed. Only
// large work is counted until then: a commit's own limit bounds the rest.
func (s *Share) ReleaseAfter(done <-chan struct{}) {
	if bytes := s.held[large]; bytes > mediumBytes {
		later := s.budget.Share()
		later.held[large], s.held[large] = bytes, 0
		go func() {
			<-done
			later.Release()
		}()
	}
	s.Release()
}
