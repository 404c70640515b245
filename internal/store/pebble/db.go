// Package pebble keeps every namespace of one server in a directory, on the Pebble storage engine.
package pebble

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
)

// DefaultMemTableBytes is the default of Options.MemTableBytes.
const DefaultMemTableBytes = 16 << 20

const (
	minMemTableBytes = 64 << 10
	blockCacheBytes  = 8 << 20
	// queuedMemTables is how many full memtables may wait for a flush before commits stall.
	queuedMemTables = 3
	// minBlobBytes is the smallest value that the engine keeps apart from its key.
	minBlobBytes = 512
)

// Options tune a database. The zero value gives the defaults.
type Options struct {
	// FS is the real disk if nil.
	FS vfs.FS
	// MemTableBytes is the size that the write buffer grows to under load (default 16 MiB).
	MemTableBytes int
	// MustExist refuses a directory that holds no store, in place of making one. The store is
	// then only to be read, so an older format is left as it is.
	MustExist bool
	// Logger gets background errors. Nil discards.
	Logger *slog.Logger
	// OnFatal is called once if the disk fails in a way that only a restart can recover from.
	// By then every call fails. It must not block.
	OnFatal func(error)

	// still keeps the engine from compacting and collecting, which would meet any damage.
	still bool
}

// DB is one data directory. All its methods may be called concurrently.
type DB struct {
	dir    string
	fs     vfs.FS
	marks  *watermarks
	lock   *pebble.Lock
	engine *pebble.DB
	bulk   *bulkFiles
	blobs  *blobGuard
	health *health

	// gate is held shared by every call into the engine, which panics if used after it closes.
	gate   sync.RWMutex
	closed bool
	// snapshots maps each open *pebble.Snapshot to the newest bulk file that it can refer to.
	// The engine cannot close while one is open.
	snapshots sync.Map

	writtenBytes    atomic.Int64
	hasDeleted      atomic.Bool
	isHurried       atomic.Bool
	isCollectionDue atomic.Bool
	spaceWanted     chan struct{}
	stopReclaim     func()

	// collecting admits one at a time of those who remove bulk files. It is taken within the gate.
	collecting sync.Mutex
	// scrubTurn admits one Scrub at a time, which sets the other two.
	scrubTurn                       chan struct{}
	toleratesNoGarbage, reusesNoLog atomic.Bool
}

var _ store.Database = (*DB)(nil)

// Open opens the directory, making it if need be. It gives ErrLocked if another process has it
// open, and store.ErrNewerFormat or store.ErrCorrupt for what it cannot read.
func Open(dir string, opts Options) (*DB, error) {
	opts.FS = cmp.Or(opts.FS, vfs.Default)
	opts.MemTableBytes = max(cmp.Or(opts.MemTableBytes, DefaultMemTableBytes), minMemTableBytes)
	lock, err := lockDirectory(opts.FS, dir, opts.MustExist)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	marks, err := inspect(opts.FS, dir)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", dir, err), lock.Close())
	}
	db := &DB{dir: dir, fs: opts.FS, marks: marks, lock: lock, health: newHealth(opts.Logger, opts.OnFatal)}
	marks.file = &failStopFile{marks.file, db.health}
	compactions := newScheduler()
	err = db.health.guard(func() (err error) {
		if db.bulk, err = openBulkFiles(failStop{opts.FS, db.health}, dir, opts.MemTableBytes); err != nil {
			return err
		}
		if db.engine, err = pebble.Open(dir, db.engineOptions(opts.MemTableBytes, compactions)); err != nil {
			return nameOpenFailure(err)
		}
		if err := errors.Join(db.requireBlobs(), db.skipUsedFileNumbers()); err != nil {
			return errors.Join(err, db.engine.Close())
		}
		return nil
	})
	if err != nil {
		if !db.health.wedged.Load() {
			_, _ = marks.file.Close(), lock.Close()
		}
		return nil, fmt.Errorf("open %s: %w", dir, nameCorruption(err))
	}
	if db.stopReclaim = func() {}; opts.still {
		return db, nil
	}
	compactions.start()
	db.spaceWanted, db.scrubTurn = make(chan struct{}, 1), make(chan struct{}, 1)
	db.stopReclaim = db.startReclaiming(int64(opts.MemTableBytes))
	return db, nil
}

func (db *DB) engineOptions(memTableBytes int, compactions *scheduler) *pebble.Options {
	blobs := newBlobGuard(db.marks, db.dir, db.health)
	db.blobs = blobs
	o := &pebble.Options{
		FS:            freshLogs{failStop{readAhead{blobs}, db.health}, &db.reusesNoLog},
		Lock:          db.lock,
		Logger:        db.health,
		EventListener: db.health.listener(),
		// The default is the oldest format, whose log cannot tell corruption from a torn tail.
		FormatMajorVersion:          pebble.FormatValueSeparation,
		MemTableSize:                uint64(memTableBytes),
		MemTableStopWritesThreshold: queuedMemTables,
		// Memtables are charged to the cache, so without room for them it would hold nothing.
		CacheSize:             int64(2*memTableBytes + blockCacheBytes),
		L0CompactionThreshold: 4,
		L0StopWritesThreshold: 100,
		LBaseMaxBytes:         512 << 20,
	}
	blobs.listenTo(o.EventListener)
	o.Experimental.CompactionScheduler = compactions
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // deeper levels inherit it
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	// Chunks and pages go to blob files, so that compactions move keys and not bodies.
	o.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		policy := pebble.ValueSeparationPolicy{
			Enabled:               true,
			MinimumSize:           minBlobBytes,
			MaxBlobReferenceDepth: 100,
			RewriteMinimumAge:     blobRewriteAge,
			TargetGarbageRatio:    db.garbageRatio(),
		}
		if blobs.hasDamage.Load() {
			policy.TargetGarbageRatio = 1
		} else if db.toleratesNoGarbage.Load() {
			policy.TargetGarbageRatio = 0
		}
		return policy
	}
	return o
}

// enter admits a call to the engine. After a nil result the caller must release db.gate.
func (db *DB) enter() error {
	db.gate.RLock()
	err := db.health.err()
	if db.closed {
		err = store.ErrClosed
	}
	if err != nil {
		db.gate.RUnlock()
	}
	return err
}

// Opener returns the opener of one namespace's store.
func (db *DB) Opener(namespace string) store.Opener {
	return func(context.Context) (store.Store, error) { return db.open(namespace, false) }
}

// Snapshot implements store.Database.
func (db *DB) Snapshot(_ context.Context, namespace string) (store.Store, error) {
	return db.open(namespace, true)
}

func (db *DB) open(namespace string, asSnapshot bool) (store.Store, error) {
	if err := db.enter(); err != nil {
		return nil, err
	}
	defer db.gate.RUnlock()
	if namespace == "" || strings.IndexByte(namespace, namespaceEnd) >= 0 {
		return nil, fmt.Errorf("%q cannot name a namespace", namespace)
	}
	s := &namespaceStore{db: db, prefix: append([]byte(namespace), namespaceEnd), reader: db.engine}
	if asSnapshot {
		db.bulk.reads.RLock()
		defer db.bulk.reads.RUnlock()
		s.snapshot = db.engine.NewSnapshot()
		s.reader = s.snapshot
		db.snapshots.Store(s.snapshot, db.bulk.newest.Load())
	}
	return s, nil
}

// Namespaces lists those that hold at least one row, by name.
func (db *DB) Namespaces() ([]string, error) {
	if err := db.enter(); err != nil {
		return nil, err
	}
	defer db.gate.RUnlock()
	iter, err := db.engine.NewIter(&pebble.IterOptions{LowerBound: []byte{backrefPrefix + 1}})
	if err != nil {
		return nil, nameCorruption(err)
	}
	var names []string
	for ok := iter.First(); ok; {
		name, _, _ := bytes.Cut(iter.Key(), []byte{namespaceEnd})
		names = append(names, string(name))
		ok = iter.SeekGE(append(bytes.Clone(name), namespaceEnd+1))
	}
	return names, nameCorruption(iter.Close())
}

// DiskSpace reports the bytes this process may still write, and the size of the file system.
func (db *DB) DiskSpace() (free, total uint64, err error) {
	usage, err := db.fs.GetDiskUsage(db.dir)
	return usage.AvailBytes, usage.TotalBytes, err
}

// Close waits for the calls in flight; later ones give store.ErrClosed.
func (db *DB) Close() error {
	db.stopReclaim()
	db.gate.Lock()
	defer db.gate.Unlock()
	if db.closed {
		return nil
	}
	db.closed = true
	// An empty log makes the next start quick. If the flush fails, the log has it all anyway.
	flushed := db.health.err() == nil && db.health.guard(db.engine.Flush) == nil
	if db.health.wedged.Load() {
		// Closing would wait for locks that are never released. The directory stays locked,
		// since the engine's goroutines may still write to it.
		return db.health.err()
	}
	for snapshot := range db.snapshots.Range {
		db.releaseSnapshot(snapshot.(*pebble.Snapshot))
	}
	db.bulk.closeNewest()
	// Closing syncs too, and waits for the removal of old files.
	err := db.health.guard(func() error {
		if err := db.engine.Close(); err != nil || !flushed {
			return err
		}
		return db.marks.forget(isLog)
	})
	if db.health.wedged.Load() {
		return db.health.err()
	}
	return errors.Join(err, db.marks.file.Close(), db.lock.Close())
}

func (db *DB) releaseSnapshot(snapshot *pebble.Snapshot) {
	if _, open := db.snapshots.LoadAndDelete(snapshot); open {
		_ = snapshot.Close() // it has no error to give
	}
}
