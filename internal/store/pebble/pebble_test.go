package pebble_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"waybill/internal/store"
	"waybill/internal/store/pebble"
	"waybill/internal/store/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, opts pebble.Options) (*pebble.DB, store.Store) {
	t.Helper()
	db, err := pebble.Open(dir, opts)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	s, err := db.Opener("n")(t.Context())
	must(t, err)
	return db, s
}

func key(i int) []byte { return fmt.Appendf(nil, "%06d", i) }

func put(t *testing.T, s store.Store, i, size int) error {
	return s.Commit(t.Context(), &store.Batch{Writes: []store.Write{{Key: key(i), Value: bytes.Repeat([]byte{'v'}, size)}}})
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) func() (store.Database, error) {
		disk := vfs.NewMem()
		return func() (store.Database, error) {
			return pebble.Open("data", pebble.Options{FS: disk, MemTableBytes: 1 << 20})
		}
	})
}

func TestCommitsSurvivePowerLoss(t *testing.T) {
	disk := vfs.NewCrashableMem()
	for i := range 5 {
		_, s := open(t, "var/lib/data", pebble.Options{FS: disk, MemTableBytes: 1 << 20})
		must(t, put(t, s, i, 300_000*i))
		rows, err := s.Scan(t.Context(), store.Range{MaxRows: 9})
		if err != nil || len(rows) != i+1 {
			t.Fatalf("after %d power losses: %d rows, %v", i, len(rows), err)
		}
		disk = disk.CrashClone(vfs.CrashCloneCfg{})
	}
}

func TestFailedSyncIsNeverSuccess(t *testing.T) {
	for suffix, size := range map[string]int{".log": bulkSize, "MANIFEST": blobSize, ".sst": blobSize, ".blob": blobSize, ".bulk": bulkSize} {
		t.Run(suffix, func(t *testing.T) {
			var broken atomic.Bool
			fatal := make(chan error, 1)
			mem := vfs.NewCrashableMem()
			disk := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
				isSync := op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
				if isSync && strings.Contains(op.Path, suffix) && broken.CompareAndSwap(true, false) {
					return errorfs.ErrInjected
				}
				return nil
			}))
			db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable, OnFatal: func(err error) { fatal <- err }})
			must(t, put(t, s, 0, 10))
			broken.Store(true)
			confirmed := 1
			for put(t, s, confirmed, size) == nil {
				if confirmed++; confirmed > 1000 {
					t.Fatal("commits go on succeeding")
				}
			}
			_, readErr := s.Get(t.Context(), key(0))
			_, openErr := db.Opener("n")(t.Context())
			if put(t, s, 0, 1) == nil || readErr == nil || openErr == nil {
				t.Fatalf("the store still works: read %v, open %v", readErr, openErr)
			}
			_ = db.Close()
			// Calls fail first, so the report may still be on its way.
			if err := <-fatal; !strings.Contains(err.Error(), "must be restarted") {
				t.Fatalf("OnFatal was told %v", err)
			}
			_, s = open(t, "data", pebble.Options{FS: mem.CrashClone(vfs.CrashCloneCfg{})})
			rows, err := s.Scan(t.Context(), store.Range{MaxRows: 2000})
			if err != nil || len(rows) < confirmed {
				t.Fatalf("%d of %d confirmed rows are left: %v", len(rows), confirmed, err)
			}
		})
	}
}

func TestLockedDirectory(t *testing.T) {
	dir := t.TempDir()
	db, _ := open(t, dir, pebble.Options{})
	if _, err := pebble.Open(dir, pebble.Options{}); !errors.Is(err, pebble.ErrLocked) {
		t.Fatalf("got %v", err)
	}
	if free, total, err := db.DiskSpace(); err != nil || free == 0 || free > total {
		t.Fatalf("disk space: %d of %d, %v", free, total, err)
	}
}

func TestRefusedDirectoryIsUntouched(t *testing.T) {
	dir := t.TempDir()
	if _, err := pebble.Open(dir, pebble.Options{MustExist: true}); !errors.Is(err, pebble.ErrNoStore) {
		t.Fatalf("got %v", err)
	}
	must(t, os.WriteFile(filepath.Join(dir, "WAYBILL_FORMAT"), fmt.Appendln(nil, store.FormatVersion+1), 0o600))
	if _, err := pebble.Open(dir, pebble.Options{}); !errors.Is(err, store.ErrNewerFormat) {
		t.Fatalf("got %v", err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Fatalf("the directory now holds %v", entries)
	}
}

func TestCorruptionIsNamed(t *testing.T) {
	for _, pattern := range []string{"*.blob", "*.log"} {
		t.Run(pattern, func(t *testing.T) {
			live, dir := t.TempDir(), t.TempDir()
			db, _ := open(t, live, pebble.Options{})
			must(t, db.Close()) // a store's very first log has the oldest format
			db, s := open(t, live, pebble.Options{})
			for i := range 8 {
				must(t, put(t, s, i, 20_000))
			}
			if pattern == "*.blob" {
				must(t, db.Close())
			}
			must(t, os.CopyFS(dir, os.DirFS(live)))
			files, _ := filepath.Glob(filepath.Join(dir, pattern))
			damaged := files[len(files)-1]
			content, err := os.ReadFile(damaged)
			must(t, err)
			content[1000] ^= 1
			must(t, os.WriteFile(damaged, content, 0o600))

			if db, err = pebble.Open(dir, pebble.Options{}); err == nil {
				defer db.Close()
				s, _ = db.Opener("n")(t.Context())
				_, err = s.Get(t.Context(), key(0))
			}
			if !errors.Is(err, store.ErrCorrupt) {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestDiskComesBack(t *testing.T) {
	for files, size := range map[string]int{"blob": 10_000, "bulk": 100_000} {
		t.Run(files+" files when quiet", func(t *testing.T) { testDiskComesBack(t, size, false, 5*time.Minute) })
		t.Run(files+" files when wanted", func(t *testing.T) { testDiskComesBack(t, size, true, 10*time.Second) })
	}
}

func testDiskComesBack(t *testing.T, size int, hurried bool, wait time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: 1 << 20})
		var deletes store.Batch
		for i := range 20_000_000 / size {
			must(t, put(t, s, i, size))
			if i%20 != 0 { // the survivors keep a part of many files
				deletes.Delete(key(i))
			}
		}
		synctest.Wait() // The files are too young to be rewritten when their rows go.
		full := tableBytes(t, disk)
		must(t, s.Commit(t.Context(), &deletes))
		if time.Sleep(time.Millisecond); hurried {
			db.WantSpace()
		}
		time.Sleep(wait)
		if left := tableBytes(t, disk); full < 19_000_000 || left > full/5 {
			t.Fatalf("%d of %d bytes are left", left, full)
		}
	})
}

func tableBytes(t *testing.T, disk vfs.FS) (total int64) {
	names, err := disk.List("data")
	must(t, err)
	for _, name := range names {
		info, err := disk.Stat(disk.PathJoin("data", name))
		if !errors.Is(err, fs.ErrNotExist) && !strings.HasSuffix(name, ".log") {
			must(t, err)
			total += info.Size()
		}
	}
	return total
}
