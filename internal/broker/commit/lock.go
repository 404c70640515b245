package commit

import (
	"sync"
	"time"
)

// Lock is a namespace's one lock, with the little that outlives a reload. It guards the state of
// every part. A part's own mutexes are taken before it, but for the chunk cache's, which comes after.
type Lock struct {
	mu      sync.Mutex
	clock   clock
	stats   Stats
	changed chan struct{}
	// loaded is set once a pipeline has started.
	loaded bool
	// takenAt is when the holder took the lock, as the time since born. Measuring from there reads
	// only the steady clock, where time.Now would read the wall clock too.
	born    time.Time
	takenAt time.Duration
}

// Stats counts since start-up.
type Stats struct {
	Commits, CommitBytes, Reloads int64
	CommitLatency                 Histogram
	Holds                         Holds
}

// NewLock takes the wall clock.
func NewLock(wall func() time.Time) *Lock {
	return &Lock{clock: clock{wall: wall}, changed: make(chan struct{}), born: time.Now()}
}

// Lock takes the lock.
func (l *Lock) Lock() {
	l.mu.Lock()
	l.takenAt = time.Since(l.born)
}

// Unlock releases it.
func (l *Lock) Unlock() {
	l.stats.Holds.observe(time.Since(l.born) - l.takenAt)
	l.mu.Unlock()
}

// Now is the namespace's clock, which never runs backwards.
func (l *Lock) Now() time.Time {
	l.Lock()
	defer l.Unlock()
	return time.UnixMilli(l.clock.now())
}

// Stats returns the namespace's own counters.
func (l *Lock) Stats() Stats {
	l.Lock()
	defer l.Unlock()
	return l.stats
}

// Changed is closed when a commit with Announce set is durable, and when a pipeline starts or stops.
func (l *Lock) Changed() <-chan struct{} {
	l.Lock()
	defer l.Unlock()
	return l.changed
}

func (l *Lock) announce() {
	close(l.changed)
	l.changed = make(chan struct{})
}
