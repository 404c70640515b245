package pebble_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"waybill/internal/store"
	"waybill/internal/store/pebble"
)

// outlive runs a test in which the store halts, and so leaves goroutines in the bubble.
func outlive(t *testing.T, test func(*testing.T)) {
	finished := false
	defer func() {
		if cause := recover(); !finished {
			t.Fatalf("the test did not finish: %v", cause)
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		test(t)
		finished = true
	})
}

func TestFullDiskIsWaitedOutForAWhile(t *testing.T) {
	testFullDisk(t, ".log", 10)
	testFullDisk(t, ".bulk", 1<<20)
}

func testFullDisk(t *testing.T, suffix string, size int) {
	outlive(t, func(t *testing.T) {
		var full atomic.Bool
		disk := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if (op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpFileWriteAt) && strings.HasSuffix(op.Path, suffix) && full.Load() {
				return syscall.ENOSPC
			}
			return nil
		}))
		_, s := open(t, "data", pebble.Options{FS: disk})
		full.Store(true)
		time.AfterFunc(10*time.Second, func() { full.Store(false) })
		must(t, put(t, s, 0, size))
		if full.Swap(true) {
			t.Fatal("a commit ended while the disk was full")
		}
		if err := put(t, s, 1, size); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestFailureToMakeAFileIsAnErrorAndNoPanic(t *testing.T) {
	for suffix, size := range map[string]int{".log": blobSize, ".sst": blobSize, ".blob": blobSize, ".bulk": bulkSize} {
		var broken atomic.Bool
		disk := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, suffix) && broken.Load() {
				return syscall.EIO
			}
			return nil
		}))
		_, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		broken.Store(true)
		var err error
		for i := 0; i < 1000 && err == nil; i++ {
			err = put(t, s, i, size)
		}
		if !errors.Is(err, syscall.EIO) {
			t.Errorf("%s: got %v", suffix, err)
		}
	}
}

func TestDamageInABlobFileThatIsRewrittenStopsTheStoreOnce(t *testing.T) {
	outlive(t, func(t *testing.T) {
		var disk vfs.FS = vfs.NewMem()
		db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: 4 << 20})
		var deletes store.Batch
		for i := range 40 {
			must(t, put(t, s, i, 10_000))
			if i%10 != 0 {
				deletes.Delete(key(i))
			}
		}
		must(t, db.Close())
		files := imageOf(t, disk)
		for name, content := range files {
			if strings.HasSuffix(name, ".blob") {
				content[0] ^= 1
			}
		}
		disk = files.disk(t)
		fatal := make(chan error, 1)
		opts := pebble.Options{FS: disk, MemTableBytes: 4 << 20, OnFatal: func(err error) { fatal <- err }}
		_, s = open(t, "data", opts)
		time.Sleep(5 * time.Minute)
		must(t, s.Commit(t.Context(), &deletes))
		time.Sleep(5 * time.Minute)
		if len(fatal) == 0 || !errors.Is(<-fatal, store.ErrCorrupt) {
			t.Fatal("no rewrite met the damage")
		}

		opts.FS = imageOf(t, disk).disk(t)
		_, s = open(t, "data", opts)
		time.Sleep(5 * time.Minute)
		must(t, s.Commit(t.Context(), &deletes))
		time.Sleep(5 * time.Minute)
		_, err := s.Get(t.Context(), key(30))
		must(t, err)
		if _, err := s.Get(t.Context(), key(0)); !errors.Is(err, store.ErrCorrupt) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestPowerLossAtEachStepOfRecovery(t *testing.T) {
	mem := vfs.NewCrashableMem()
	_, s := open(t, "data", pebble.Options{FS: mem, MemTableBytes: 1 << 18})
	for i := range 4 {
		must(t, put(t, s, i, rowSize(i)))
	}
	var mu sync.Mutex
	var left []vfs.FS
	random := rand.New(rand.NewPCG(1, 1))
	mem = mem.CrashClone(vfs.CrashCloneCfg{})
	open(t, "data", pebble.Options{MemTableBytes: 1 << 18, FS: errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		for i := 0; i < 8 && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData); i++ {
			left = append(left, mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: random}))
		}
		return nil
	}))})
	mu.Lock()
	defer mu.Unlock()
	for _, disk := range left {
		if count, _, err := readAll(t, disk); count != 4 || err != nil {
			t.Fatalf("%d rows, %v", count, err)
		}
	}
}

// The engine removes old logs in the background, where it would only report an error.
func TestAFailedSyncOfTheWatermarksEndsTheStore(t *testing.T) {
	mem := vfs.NewCrashableMem()
	_, s := open(t, "data", pebble.Options{FS: mem})
	must(t, put(t, s, 0, blobSize))
	for _, left := range []vfs.FS{mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))}), vfs.NewMem()} {
		var hasNewLog atomic.Bool
		disk := errorfs.Wrap(left, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".log") {
				hasNewLog.Store(true)
			} else if op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, "WAYBILL_SYNCED") && hasNewLog.CompareAndSwap(true, false) {
				return syscall.EIO
			}
			return nil
		}))
		fatal := make(chan error, 1)
		db, err := pebble.Open("data", pebble.Options{FS: disk, OnFatal: func(err error) { fatal <- err }})
		if err == nil {
			err = db.Close()
		}
		if !errors.Is(err, syscall.EIO) || len(fatal) == 0 {
			t.Errorf("got %v, and %d fatal errors", err, len(fatal))
		}
	}
}
