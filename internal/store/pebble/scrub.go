package pebble

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/base/wait"
	"waybill/internal/store"
)

const (
	tableSuffix = ".sst"
	scrubPoll   = 25 * time.Millisecond
	// nudgeInterval is longer, because each nudge ends a memtable.
	nudgeInterval = 500 * time.Millisecond
)

func (s *namespaceStore) Scrub(ctx context.Context) error {
	if s.snapshot != nil {
		return store.ErrReadOnly
	}
	return s.db.Scrub(ctx)
}

// Scrub covers every namespace, since they share their files. Each step waits only for what existed
// when it began, so later writes cannot keep it from ending. No gate is held while it waits.
//
// The manifest names only keys, so it needs no step.
func (db *DB) Scrub(ctx context.Context) error {
	select {
	case db.scrubTurn <- struct{}{}:
		defer func() { <-db.scrubTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for _, step := range []func(context.Context) error{db.outlastSnapshots, db.scrubBulkFiles, db.scrubTables, db.scrubBlobFiles, db.scrubLogs} {
		if err := step(ctx); err != nil {
			return nameCorruption(err)
		}
	}
	// A power loss must not bring back a file that was removed.
	return syncDirectory(db.fs, db.dir)
}

// entered makes one call to the engine.
func (db *DB) entered(call func() error) error {
	if err := db.enter(); err != nil {
		return err
	}
	defer db.gate.RUnlock()
	return call()
}

// poll asks, within the gate, until done says so or fails.
func (db *DB) poll(ctx context.Context, done func() (bool, error)) error {
	for {
		var isDone bool
		if err := db.entered(func() (err error) { isDone, err = done(); return err }); isDone || err != nil {
			return err
		}
		if !wait.Sleep(ctx, scrubPoll) {
			return ctx.Err()
		}
	}
}

// outlastSnapshots waits for those that may still see a deleted value, which the engine keeps for them.
func (db *DB) outlastSnapshots(ctx context.Context) error {
	var open []any
	for snapshot := range db.snapshots.Range {
		open = append(open, snapshot)
	}
	return db.poll(ctx, func() (bool, error) {
		return !slices.ContainsFunc(open, func(snapshot any) bool { _, still := db.snapshots.Load(snapshot); return still }), nil
	})
}

func (db *DB) scrubBulkFiles(ctx context.Context) error {
	files, err := db.bulk.list()
	for i := 0; i < len(files) && err == nil; i++ {
		err = db.poll(ctx, func() (bool, error) { return db.drainUnlessAllLive(files[i]) })
	}
	return err
}

// drainBytes is how much of a bulk file a scrub moves between rests. A whole file at once would fill
// the memtables, and so stall commits.
const drainBytes = 512 << 10

// drainUnlessAllLive takes one step towards removing a file. It reports whether the file was gone already, or has no dead byte.
func (db *DB) drainUnlessAllLive(file uint64) (isClean bool, _ error) {
	db.collecting.Lock()
	defer db.collecting.Unlock()
	// The size is taken second, so that an append in between cannot hide a dead value.
	_, live, err := db.survey(file)
	if err != nil {
		return false, err
	}
	info, err := db.fs.Stat(db.bulk.path(file))
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	var liveBytes int64
	moved := 0
	for _, row := range live {
		if liveBytes < drainBytes {
			moved++
		}
		liveBytes += row.length
	}
	switch {
	case liveBytes == info.Size():
		return true, nil
	case db.isSnapshotOn(file) || !db.bulk.retire(file):
		return false, nil
	case moved < len(live):
		err = db.moveIn(live[:moved])
	default:
		err = db.remove(file)
	}
	if errors.Is(err, store.ErrCorrupt) {
		return db.emptyDamaged(file)
	}
	return false, err
}

// scrubTables brings each delete down to the value that it deletes. That leaves the tables which were
// written under a snapshot, and so hold both. The engine rewrites one only if a newer key falls in it.
func (db *DB) scrubTables(ctx context.Context) error {
	var suspects []pebble.SSTableInfo
	for first := true; ; first = false {
		if err := db.Reclaim(ctx); err != nil {
			return err
		}
		err := db.entered(func() error {
			levels, err := db.engine.SSTables(pebble.WithProperties())
			suspects = slices.DeleteFunc(slices.Concat(levels...), func(t pebble.SSTableInfo) bool {
				known := slices.ContainsFunc(suspects, func(old pebble.SSTableInfo) bool { return old.FileNum == t.FileNum })
				return t.Properties.SnapshotPinnedKeys == 0 || !first && !known
			})
			for i := 0; i < len(suspects) && err == nil; i++ {
				err = db.writeAgain(suspects[i].Smallest.UserKey)
			}
			return err
		})
		if err != nil || len(suspects) == 0 {
			return err
		}
	}
}

// writeAgain stores what a key has already, or deletes one that is absent.
func (db *DB) writeAgain(key []byte) error {
	db.collecting.Lock()
	defer db.collecting.Unlock()
	db.bulk.commits.Lock()
	defer db.bulk.commits.Unlock()
	return db.health.guard(func() error {
		stored, closer, err := db.engine.Get(key)
		if errors.Is(err, pebble.ErrNotFound) {
			return db.engine.Delete(key, pebble.NoSync)
		} else if err != nil {
			return err
		}
		defer closer.Close()
		return db.engine.Set(key, stored, pebble.NoSync)
	})
}

// scrubBlobFiles has the engine rewrite each one that has a dead value, and waits until those are
// removed, along with the tables that are out of use.
func (db *DB) scrubBlobFiles(ctx context.Context) error {
	db.toleratesNoGarbage.Store(true)
	defer db.toleratesNoGarbage.Store(false)
	suspects, err := db.fs.List(db.dir)
	if err != nil {
		return err
	}
	suspects = slices.DeleteFunc(suspects, func(name string) bool {
		return !strings.HasSuffix(name, blobSuffix) && !strings.HasSuffix(name, tableSuffix)
	})
	var nudgedAt time.Time
	return db.poll(ctx, func() (bool, error) {
		clean, err := db.filesWithoutGarbage()
		if suspects = slices.DeleteFunc(suspects, func(name string) bool { return clean[name] || db.isGone(name) }); len(suspects) == 0 || err != nil {
			return true, err
		}
		if db.blobs.hasDamage.Load() {
			return false, fmt.Errorf("%w: no blob file is rewritten while the one that %s names is there", store.ErrCorrupt, damageFile)
		}
		if time.Since(nudgedAt) < nudgeInterval {
			return false, nil
		}
		nudgedAt = time.Now()
		return false, db.health.guard(db.engine.Flush)
	})
}

func (db *DB) isGone(name string) bool {
	_, err := db.fs.Stat(db.fs.PathJoin(db.dir, name))
	return errors.Is(err, fs.ErrNotExist)
}

// filesWithoutGarbage names the tables in use, and the blob files of which they refer to every value.
func (db *DB) filesWithoutGarbage() (map[string]bool, error) {
	// An iterator keeps the version that it was made on from being freed.
	version := db.engine.DebugCurrentVersion()
	holder, err := db.engine.NewIter(nil)
	if err != nil {
		return nil, err
	}
	defer holder.Close()
	clean := map[string]bool{}
	if version != db.engine.DebugCurrentVersion() {
		return clean, nil // The next look will tell.
	}
	referred := map[uint64]uint64{}
	for i := range version.Levels {
		for table := range version.Levels[i].All() {
			clean[table.TableBacking.DiskFileNum.String()+tableSuffix] = true
			for _, r := range table.BlobReferences {
				referred[uint64(r.FileID)] += r.ValueSize
			}
		}
	}
	for file := range version.BlobFiles.All() {
		clean[file.Physical.FileNum.String()+blobSuffix] = referred[uint64(file.FileID)] == file.Physical.ValueSize
	}
	return clean, nil
}

// scrubLogs has the engine take up each log that it has kept for reuse. Every flush begins a log.
func (db *DB) scrubLogs(ctx context.Context) error {
	db.reusesNoLog.Store(true)
	defer db.reusesNoLog.Store(false)
	var old []string
	listed := false
	return db.poll(ctx, func() (bool, error) {
		// The first flush also waits out a reuse that had begun.
		err := db.health.guard(db.engine.Flush)
		if err == nil && !listed {
			old, err = db.fs.List(db.dir)
			listed = true
		}
		old = slices.DeleteFunc(old, func(name string) bool { return !isLog(name) || db.isGone(name) })
		return len(old) == 0, err
	})
}

// freshLogs is a file system that can replace an old log in place of reusing it, which would leave
// whatever the new log does not write over.
type freshLogs struct {
	vfs.FS
	wanted *atomic.Bool
}

func (d freshLogs) Unwrap() vfs.FS { return d.FS }

func (d freshLogs) ReuseForWrite(oldPath, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if d.wanted.Load() {
		if err := d.Remove(oldPath); err != nil {
			return nil, err
		}
		return d.Create(path, category)
	}
	return d.FS.ReuseForWrite(oldPath, path, category)
}
