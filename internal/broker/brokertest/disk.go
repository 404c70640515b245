package brokertest

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
)

// Disk is a store that can lose power.
type Disk interface {
	Open(ctx context.Context) (store.Store, error)
	// PowerLoss fixes what the next Open will find: all that is durable now, and nothing that a
	// store opened earlier writes afterwards.
	PowerLoss()
}

// Reopening is a Disk for a store whose power cannot be cut: a power loss only reopens it.
type Reopening store.Opener

// Open implements Disk.
func (open Reopening) Open(ctx context.Context) (store.Store, error) { return open(ctx) }

// PowerLoss implements Disk.
func (Reopening) PowerLoss() {}

// CrashableDisk is Pebble on a file system in memory that, at a power loss, forgets half of what
// was not synced.
type CrashableDisk struct {
	t  testing.TB
	mu sync.Mutex
	fs *vfs.MemFS
	db store.Database
	// lost is set when the power goes under db.
	lost *atomic.Bool
}

// NewCrashableDisk returns an empty one.
func NewCrashableDisk(t testing.TB) *CrashableDisk {
	return &CrashableDisk{t: t, fs: vfs.NewCrashableMem()}
}

// Open implements Disk.
func (d *CrashableDisk) Open(ctx context.Context) (store.Store, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.db == nil {
		d.db, d.lost = OpenDB(d.t, d.fs), &atomic.Bool{}
	}
	s, err := d.db.Opener("default")(ctx)
	return poweredStore{s, d.lost}, err
}

// PowerLoss implements Disk.
func (d *CrashableDisk) PowerLoss() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.db != nil {
		d.lost.Store(true)
		d.fs = d.fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(1, 1))})
		_ = d.db.Close()
		d.db = nil
	}
}

// poweredStore confirms no commit that ends after the power has gone, as a dead machine would not.
type poweredStore struct {
	store.Store
	lost *atomic.Bool
}

func (s poweredStore) Commit(ctx context.Context, batch *store.Batch) error {
	err := s.Store.Commit(ctx, batch)
	if s.lost.Load() {
		return errors.New("the power is off")
	}
	return err
}
