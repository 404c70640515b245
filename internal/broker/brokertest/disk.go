package brokertest

import (
	"context"
	"sync"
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

// CrashableDisk is Pebble on a file system in memory that forgets what was not synced.
type CrashableDisk struct {
	t  testing.TB
	mu sync.Mutex
	fs *vfs.MemFS
	db store.Database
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
		d.db = OpenDB(d.t, d.fs)
	}
	return d.db.Opener("default")(ctx)
}

// PowerLoss implements Disk.
func (d *CrashableDisk) PowerLoss() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fs = d.fs.CrashClone(vfs.CrashCloneCfg{})
	if d.db != nil {
		_ = d.db.Close()
	}
	d.db = nil
}
