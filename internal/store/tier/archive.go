// Package tier moves the values of old rows to object storage, and reads them back as if they had stayed.
// It wraps a store, in which each moved row keeps its key and a small stub. docs/archive.md describes the whole.
package tier

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/store/archive/claim"
)

var (
	// ErrNoArchive means that a store has rows in an archive, and none was given.
	ErrNoArchive = errors.New("part of its log is in an archive: name that with --archive")
	// ErrUnreadable means that a value could not be fetched just now. It never says that the store is damaged.
	ErrUnreadable = errors.New("the archive cannot be read")
	// ErrNotLocal is what a read gives under LocalOnly, in place of waiting.
	ErrNotLocal = errors.New("the row is in the archive")
)

type localOnly struct{}

// LocalOnly is for work that others queue behind, and that must therefore not wait for the archive.
func LocalOnly(ctx context.Context) context.Context { return context.WithValue(ctx, localOnly{}, true) }

// Bucket is what a tier needs of an archive.Bucket.
type Bucket interface {
	claim.Bucket
	ReadAt(ctx context.Context, name string, offset int64, into []byte, intact func([]byte) bool) error
	ReadParts(ctx context.Context, name string, offset int64, parts [][]byte, accept func(part int) bool) error
	Delete(ctx context.Context, name string) error
	ReadOnly() bool
	String() string
}

// Archive is what all the namespaces of a process share. Its fields are set before the first of them opens.
type Archive struct {
	// StoreID names the store's directory in the bucket. A copy of the store must have another.
	StoreID string
	// Shortfall, if set, is how many bytes should leave the disk ahead of their time. Freed is told when some have.
	Shortfall func() int64
	Freed     func()
	// OldestRestorePoint, if set, keeps each object that was still in use at that time. The zero time keeps all.
	OldestRestorePoint func() time.Time
	// SnapshotsElsewhere, if set, reports whether another process has a snapshot of the store open.
	SnapshotsElsewhere func() bool
	Now                func() time.Time
	Logger             *slog.Logger

	bucket                  Bucket
	objectBytes, pieceBytes int
	cache                   cache
	// uploading admits one upload at a time, which bounds their memory. Its second object borrows from the cache.
	uploading chan struct{}
	buffers   sync.Pool
	// snapshots counts those that are open, for which objects are kept. readers numbers the stores and snapshots.
	snapshots, readers atomic.Int64

	mu sync.Mutex
	// freedBytes have left the disk since freedSince, though it may not show that yet.
	freedBytes int64
	freedSince time.Time
}

// DefaultMemoryBytes has room for an object of the largest size and for the pieces that are read ahead.
const DefaultMemoryBytes = 40 << 20

// New allocates nothing until there is something to move or to read.
func New(bucket Bucket, memoryBytes int) *Archive {
	objectBytes := min(memoryBytes*2/5, 16<<20)
	cacheBytes := memoryBytes - objectBytes
	pieceBytes := min(cacheBytes/8, 1<<20)
	return &Archive{
		Now: time.Now, Logger: slog.New(slog.DiscardHandler), bucket: bucket, uploading: make(chan struct{}, 1),
		objectBytes: objectBytes, pieceBytes: pieceBytes,
		cache: cache{limit: cacheBytes, bufferBytes: pieceBytes, pieces: map[pieceKey]*piece{}, changed: make(chan struct{})},
	}
}

// MemoryBytes is how much the archive holds now.
func (a *Archive) MemoryBytes() int {
	a.cache.mu.Lock()
	defer a.cache.mu.Unlock()
	return a.cache.bytes + len(a.uploading)*a.objectBytes
}

// reclaimTime is about how long a store takes to give back the disk of the rows that it has lost.
const reclaimTime = 5 * time.Second

// diskTight counts what has just left as gone, or one shortage would evict everything before the disk showed any gain.
func (a *Archive) diskTight() bool {
	if a.Shortfall == nil {
		return false
	}
	shortfall := a.Shortfall()
	a.mu.Lock()
	defer a.mu.Unlock()
	if now := a.Now(); now.Sub(a.freedSince) > reclaimTime {
		a.freedBytes, a.freedSince = 0, now
	}
	return shortfall > a.freedBytes
}

func (a *Archive) noteFreed(bytes int64) {
	a.mu.Lock()
	a.freedBytes += bytes
	a.mu.Unlock()
	if a.Freed != nil {
		a.Freed()
	}
}

// restorable reports whether a restore point may refer to what was in use until that time.
func (a *Archive) restorable(until int64) bool {
	return a.OldestRestorePoint != nil && a.OldestRestorePoint().UnixMilli() <= until
}

// inTurn runs work once turn has room for it.
func inTurn(ctx context.Context, turn chan struct{}, work func() error) error {
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}
