package pebble_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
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

// With a memtable of smallMemTable, a commit of blobSize stays in the engine, and one of bulkSize
// goes to a bulk file, which holds six.
const (
	smallMemTable = 1 << 18
	blobSize      = 3000
	bulkSize      = 100_000
)

func bulkFiles(t *testing.T, disk vfs.FS) []string {
	names, err := disk.List("data")
	must(t, err)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".bulk") })
}

// fillSparsely leaves a bulk file in which only row 0 is live.
func fillSparsely(t *testing.T, s store.Store) {
	for i := range 6 {
		must(t, put(t, s, i, bulkSize))
	}
	must(t, s.Commit(t.Context(), &store.Batch{RangeDeletes: []store.RangeDelete{{From: key(1), To: key(6)}}}))
}

func wantRow(t *testing.T, s store.Store, i, size int) {
	t.Helper()
	values, err := s.Get(t.Context(), key(i))
	must(t, err)
	if !bytes.Equal(values[0], bytes.Repeat([]byte{'v'}, size)) {
		t.Fatalf("row %d has %d bytes, and should have %d", i, len(values[0]), size)
	}
}

func TestAValueThatLooksLikeAReferenceIsKeptAsItIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		values := [][]byte{
			[]byte("\xffwaybill"), []byte("\xffwaybill\x00"), []byte("\xffwaybill\x01\x00\x02\x00"), append([]byte("\xffwaybill\x01"), make([]byte, bulkSize)...),
		}
		for i, value := range values {
			must(t, s.Commit(t.Context(), &store.Batch{Writes: []store.Write{{Key: key(10 + i), Value: value}}}))
		}
		fillSparsely(t, s)
		for range 2 {
			rows, err := s.Scan(t.Context(), store.Range{From: key(10), MaxRows: 9})
			must(t, err)
			if !slices.EqualFunc(rows, values, func(row store.Row, value []byte) bool { return bytes.Equal(row.Value, value) }) {
				t.Fatalf("got %.40q", rows)
			}
			if names, err := db.Namespaces(); err != nil || !slices.Equal(names, []string{"n"}) {
				t.Fatalf("the namespaces are %q, %v", names, err)
			}
			time.Sleep(time.Minute)
		}
		if left := bulkFiles(t, disk); len(left) > 0 {
			t.Fatalf("%v should have been emptied", left)
		}
	})
}

func TestASnapshotKeepsOnlyTheBulkFilesBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		for i := range 6 {
			must(t, put(t, s, i, bulkSize))
		}
		snapshot, err := db.Snapshot(t.Context(), "n")
		must(t, err)
		fillSparsely(t, s)
		time.Sleep(time.Minute)
		if left := bulkFiles(t, disk); !slices.Equal(left, []string{"000001.bulk"}) {
			t.Fatalf("%v are left", left)
		}
		wantRow(t, snapshot, 5, bulkSize)
		must(t, snapshot.Close())
		time.Sleep(time.Minute)
		if left := bulkFiles(t, disk); len(left) > 0 {
			t.Fatalf("%v are left", left)
		}
		wantRow(t, s, 0, bulkSize)
	})
}

func isBulk(op errorfs.Op, kind errorfs.OpKind) bool {
	return op.Kind == kind && strings.HasSuffix(op.Path, ".bulk")
}

// watched calls see before each operation.
func watched(disk vfs.FS, see func(errorfs.Op)) vfs.FS {
	return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		see(op)
		return nil
	}))
}

func TestARowWrittenDuringItsMoveKeepsTheNewValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s store.Store
		written := make(chan error, 1)
		disk := watched(vfs.NewMem(), func(op errorfs.Op) {
			if isBulk(op, errorfs.OpFileReadAt) {
				written <- put(t, s, 0, 7)
			}
		})
		_, s = open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		fillSparsely(t, s)
		must(t, <-written)
		time.Sleep(time.Minute)
		wantRow(t, s, 0, 7)
	})
}

func TestPowerLossAtEachStepOfABulkFilesLife(t *testing.T) {
	var left []vfs.FS
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var isConfirmed bool
		mem, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 1))
		crash := func(errorfs.Op) {
			mu.Lock()
			defer mu.Unlock()
			for _, percent := range []int{0, 50} {
				if isConfirmed {
					left = append(left, mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: random}))
				}
			}
		}
		db, s := open(t, "data", pebble.Options{FS: watched(mem, crash), MemTableBytes: smallMemTable})
		must(t, put(t, s, 0, bulkSize))
		mu.Lock()
		isConfirmed = true
		mu.Unlock()
		fillSparsely(t, s)
		time.Sleep(10 * time.Second)
		must(t, db.Close())
		if files := bulkFiles(t, mem); len(files) > 0 {
			t.Fatalf("%v should have been emptied", files)
		}
	})
	for _, disk := range left {
		db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		wantRow(t, s, 0, bulkSize)
		must(t, errors.Join(store.Walk(t.Context(), s, func([]store.Row) error { return nil }), db.Close()))
	}
}

func TestADamagedValueKeepsItsBulkFileAndHarmsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var disk vfs.FS = vfs.NewMem()
		db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		must(t, put(t, s, 9, bulkSize))
		fillSparsely(t, s)
		must(t, db.Close())
		files := imageOf(t, disk)
		files["000001.bulk"][0] ^= 1
		_, s = open(t, "data", pebble.Options{FS: files.disk(t), MemTableBytes: smallMemTable})
		time.Sleep(time.Minute)
		wantRow(t, s, 0, bulkSize)
		if _, err := s.Get(t.Context(), key(9)); !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), "fail their checksum") {
			t.Fatalf("got %v", err)
		}
	})
}

func TestRowsStayInABulkFileThatASnapshotKeeps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int64
		db, s := open(t, "data", pebble.Options{MemTableBytes: smallMemTable, FS: watched(vfs.NewMem(), func(op errorfs.Op) {
			if isBulk(op, errorfs.OpFileReadAt) {
				reads.Add(1)
			}
		})})
		fillSparsely(t, s)
		_, err := db.Snapshot(t.Context(), "n")
		must(t, err)
		time.Sleep(time.Minute)
		if reads.Load() > 0 {
			t.Fatal("a row was moved, and is now on the disk twice")
		}
	})
}

func TestADeadBulkFileMakesRoomForACommitThatWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var isFull atomic.Bool
		disk := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isBulk(op, errorfs.OpRemove) {
				isFull.Store(false)
			} else if isBulk(op, errorfs.OpFileWriteAt) && isFull.Load() {
				return syscall.ENOSPC
			}
			return nil
		}))
		_, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		fillSparsely(t, s)
		must(t, put(t, s, 0, 7))
		isFull.Store(true)
		must(t, put(t, s, 1, bulkSize))
		time.Sleep(time.Minute)
		wantRow(t, s, 1, bulkSize)
	})
}

func TestABulkFileOutlastsACommitThatIsSlowToReferToIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := open(t, "data", pebble.Options{MemTableBytes: smallMemTable, FS: watched(vfs.NewMem(), func(op errorfs.Op) {
			if isBulk(op, errorfs.OpFileSyncData) {
				time.Sleep(time.Minute)
			}
		})})
		must(t, put(t, s, 0, bulkSize))
		wantRow(t, s, 0, bulkSize)
	})
}

func TestPassingFailuresDelayABulkFileAndItsRemoval(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpOpenDir, errorfs.OpOpen, errorfs.OpRemove} {
		synctest.Test(t, func(t *testing.T) {
			var failures atomic.Int64
			mem := vfs.NewMem()
			_, s := open(t, "data", pebble.Options{MemTableBytes: smallMemTable, FS: errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == kind && (kind == errorfs.OpOpenDir || isBulk(op, kind)) && failures.Add(-1) >= 0 {
					return syscall.EMFILE
				}
				return nil
			}))})
			failures.Store(3)
			fillSparsely(t, s)
			time.Sleep(time.Minute)
			if left := bulkFiles(t, mem); len(left) > 0 || failures.Load() > 0 {
				t.Fatalf("%v: %v and %d failures are left", kind, left, failures.Load())
			}
			wantRow(t, s, 0, bulkSize)
		})
	}
}

func TestAMissingBulkFileKeepsItsNumberAndAnUnreferencedOneIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var disk vfs.FS = vfs.NewMem()
		db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		for i := range 7 {
			must(t, put(t, s, i, bulkSize))
		}
		must(t, db.Close())
		files := imageOf(t, disk)
		delete(files, "000002.bulk")
		disk = files.disk(t)
		db, s = open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		must(t, put(t, s, 7, bulkSize))
		if _, err := s.Get(t.Context(), key(6)); !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), "000002.bulk is missing") {
			t.Fatalf("got %v", err)
		}

		must(t, db.Close())
		files = imageOf(t, disk)
		files["000004.bulk"] = []byte("the append of a commit that a crash cut off")
		disk = files.disk(t)
		open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		time.Sleep(time.Minute)
		if left := bulkFiles(t, disk); !slices.Equal(left, []string{"000001.bulk", "000003.bulk"}) {
			t.Fatalf("%v are left", left)
		}
	})
}
