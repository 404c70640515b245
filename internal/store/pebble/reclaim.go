package pebble

import (
	"context"
	"time"
)

const (
	reclaimInterval = 15 * time.Second
	// reclaimRestFactor keeps reclaiming to a small share of the time, however large the store.
	reclaimRestFactor = 50
)

// startReclaiming gives the disk back after deletes. The engine compacts only when pushed by
// writes, so a server that drains a backlog and goes quiet would keep the backlog's files.
func (db *DB) startReclaiming(memTableBytes int64) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for rest := reclaimInterval; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(rest):
			}
			rest = reclaimInterval
			if busy := db.writtenBytes.Swap(0) > 4*memTableBytes; busy || !db.hasDeleted.Swap(false) {
				continue
			}
			began := time.Now()
			if err := db.Reclaim(ctx); err != nil && ctx.Err() == nil {
				db.health.Errorf("reclaim disk space: %v", err)
			}
			rest = max(rest, reclaimRestFactor*time.Since(began))
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// Reclaim compacts now, so that the files which hold only deleted rows are removed.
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
