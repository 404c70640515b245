package pebble

import (
	"context"
	"sync"
	"time"

	"waybill/internal/base/wait"
)

const (
	reclaimInterval = 15 * time.Second
	// reclaimRestFactor keeps reclaiming to a small share of the time, however large the store.
	reclaimRestFactor = 50
	// hurriedInterval is the least rest while space is wanted. Reclaiming may then take half the time.
	hurriedInterval = time.Second
	// blobRewriteAge spares a blob file whose other rows are about to be deleted too.
	blobRewriteAge = 5 * time.Second
)

func (db *DB) startReclaiming(memTableBytes int64) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	// What the last run deleted may not have been reclaimed.
	db.hasDeleted.Store(true)
	db.isCollectionDue.Store(true)
	var running sync.WaitGroup
	running.Go(func() { db.keepCompacting(ctx, memTableBytes) })
	running.Go(func() { db.keepCollecting(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// keepCompacting gives the engine's disk back after deletes. The engine compacts only when pushed
// by writes, so a server that drains a backlog and goes quiet would keep the backlog's files.
func (db *DB) keepCompacting(ctx context.Context, memTableBytes int64) {
	var restedAt time.Time
	var blobsAged <-chan time.Time
	for rest := reclaimInterval; ; {
		var isDue bool
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest):
			isDue, rest = db.writtenBytes.Swap(0) <= 4*memTableBytes, reclaimInterval
			db.isHurried.Store(false)
		case <-db.spaceWanted:
			isDue = time.Now().After(restedAt)
		case <-blobsAged:
			db.nudge()
		}
		if !isDue || !db.hasDeleted.Swap(false) {
			continue
		}
		began := time.Now()
		if err := db.Reclaim(ctx); err != nil && ctx.Err() == nil {
			db.health.Errorf("reclaim disk space: %v", err)
		}
		took := time.Since(began)
		rest, restedAt = max(reclaimInterval, reclaimRestFactor*took), time.Now().Add(max(hurriedInterval, took))
		blobsAged = time.After(blobRewriteAge + time.Second)
	}
}

// nudge has the engine notice the blob files that have grown old enough to be rewritten. It looks
// only when it has other work.
func (db *DB) nudge() {
	if db.enter() == nil {
		defer db.gate.RUnlock()
		_ = db.health.guard(db.engine.Flush) // A failure is the store's, and has been reported.
	}
}

// garbageRatio is the share of deleted values above which blob and bulk files are rewritten.
func (db *DB) garbageRatio() float64 {
	if db.isHurried.Load() {
		return 0.05
	}
	return 0.3
}

// WantSpace has what was deleted reclaimed sooner and more thoroughly. It is for calling again
// and again while the disk is short, and does not block.
func (db *DB) WantSpace() {
	if !db.isHurried.Swap(true) {
		// What was too little to rewrite may now be enough.
		db.hasDeleted.Store(true)
		db.isCollectionDue.Store(true)
	}
	wait.Wake(db.spaceWanted)
}

// Reclaim compacts now, so that the engine's files which hold only deleted rows are removed.
// The database does this by itself when it is quiet.
func (db *DB) Reclaim(ctx context.Context) error {
	if err := db.enter(); err != nil {
		return err
	}
	defer db.gate.RUnlock()
	return db.health.guard(func() error {
		// Names are UTF-8, in which no byte is 0xff.
		return nameCorruption(db.engine.Compact(ctx, []byte{0}, []byte{0xff}, true))
	})
}
