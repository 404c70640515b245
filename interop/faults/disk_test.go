package faults_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// ending is how a life of the victim ends.
type ending string

const (
	killed     ending = "kill -9"
	powerLost  ending = "power loss"
	syncFailed ending = "failed sync"
)

// lastGasp is how long the process outlives its disk. An answer that does not wait for its sync
// needs a moment to reach the client.
const lastGasp = 3 * time.Millisecond

// When a process ends by itself, the data directory is left with what the page cache showed, and
// two directories beside it with what had reached the disk.
const (
	// syncedSuffix has the synced names, with their synced bytes.
	syncedSuffix = ".synced"
	// contentsSuffix has every name, with its synced bytes.
	contentsSuffix = ".contents"
)

// faultyDisk counts the operations that change files, and strikes at the one that it is told to.
// For a kill it is the real disk. Otherwise it is a copy in memory that knows what was synced,
// and that is written back as the life ends.
type faultyDisk struct {
	vfs.FS
	plan plan
	// dir is relative, so that it is also the real directory to the one file that the server keeps without this file system.
	dir    string
	memory *vfs.MemFS

	countdown atomic.Int64
	// awaited, if set, must be under way for an operation to count.
	awaited              atomic.Pointer[activity]
	failsSync, hasFailed atomic.Bool
	// power is held shared by each operation. Once it is taken whole, nothing more reaches the disk.
	power sync.RWMutex
}

func newFaultyDisk(p plan) (*faultyDisk, error) {
	d := &faultyDisk{FS: vfs.Default, plan: p, dir: filepath.Base(p.Data)}
	if p.Ending != killed {
		d.memory = vfs.NewCrashableMem()
		d.FS = d.memory
		if err := d.load(); err != nil {
			return nil, err
		}
	}
	return d, os.RemoveAll(p.Data + syncedSuffix)
}

func (d *faultyDisk) load() error {
	synced := d.plan.Data + syncedSuffix
	if _, err := os.Stat(synced); errors.Is(err, fs.ErrNotExist) {
		synced = d.plan.Data
	}
	if _, err := vfs.Clone(vfs.Default, d.memory, synced, d.dir, vfs.CloneSync); err != nil {
		return err
	}
	root, err := d.memory.OpenDir("")
	if err != nil {
		return err
	}
	if err := errors.Join(root.Sync(), root.Close()); err != nil || synced == d.plan.Data {
		return err
	}
	return d.loadUnsynced()
}

// loadUnsynced lays the page cache over the disk. Recovery then sees writes that a power loss can still take.
func (d *faultyDisk) loadUnsynced() error {
	onDisk, err := d.memory.List(d.dir)
	for _, name := range onDisk {
		if _, statErr := os.Stat(filepath.Join(d.plan.Data, name)); statErr != nil {
			err = errors.Join(err, d.memory.Remove(d.PathJoin(d.dir, name)))
		}
	}
	return errors.Join(err, d.overwrite(d.plan.Data+contentsSuffix, vfs.File.Sync), d.overwrite(d.plan.Data, vfs.File.Close))
}

func (d *faultyDisk) overwrite(from string, finish func(vfs.File) error) error {
	entries, err := os.ReadDir(from)
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return isBackupNote(e.Name()) }) {
		content, err := os.ReadFile(filepath.Join(from, entry.Name()))
		if err != nil {
			return err
		}
		file, err := d.memory.OpenReadWrite(d.PathJoin(d.dir, entry.Name()), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(content, 0)
		if err := errors.Join(err, finish(file)); err != nil {
			return err
		}
	}
	return err
}

func (d *faultyDisk) save(from vfs.FS, to string) error {
	old, _ := os.ReadDir(to) // It may not exist.
	for _, file := range old {
		if !isBackupNote(file.Name()) {
			if err := os.Remove(filepath.Join(to, file.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	names, err := from.List(d.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	err = errors.Join(err, os.MkdirAll(to, 0o700))
	for _, name := range slices.DeleteFunc(names, isBackupNote) {
		content, readErr := readAll(from, from.PathJoin(d.dir, name))
		err = errors.Join(err, readErr, os.WriteFile(filepath.Join(to, name), content, 0o600))
	}
	return err
}

// isBackupNote knows the file that continuous backup writes straight to the real disk, and syncs.
func isBackupNote(name string) bool { return strings.HasPrefix(name, "WAYBILL_BACKUP") }

func readAll(from vfs.FS, path string) ([]byte, error) {
	info, err := from.Stat(path)
	if err != nil || info.Size() == 0 {
		return nil, err
	}
	file, err := from.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := make([]byte, info.Size())
	_, err = file.ReadAt(content, 0)
	return content, err
}

// leave is for a process that ends by itself, with the machine still running.
func (d *faultyDisk) leave() error {
	if d.memory == nil {
		return nil
	}
	d.power.Lock()
	saveSynced := func(suffix string) error { return d.save(d.memory.CrashClone(vfs.CrashCloneCfg{}), d.plan.Data+suffix) }
	dir, err := d.memory.OpenDir(d.dir)
	if err != nil {
		return err
	}
	return errors.Join(d.save(d.memory, d.plan.Data), saveSynced(syncedSuffix), dir.Sync(), saveSynced(contentsSuffix))
}

func (d *faultyDisk) aim(o order) {
	if o.StrikeAfter == 0 {
		return
	}
	if o.During != "" {
		d.awaited.Store(&o.During)
	}
	if o.Within > 0 {
		time.AfterFunc(o.Within, func() { d.awaited.Store(nil) })
	}
	d.countdown.Store(o.StrikeAfter)
}

func (d *faultyDisk) strike(operation, path string) {
	fmt.Println(struckLine, operation, filepath.Base(path))
	if d.plan.Ending == syncFailed {
		d.failsSync.Store(true)
		return
	}
	d.power.Lock()
	reportActivities()
	time.Sleep(lastGasp)
	if d.plan.Ending == powerLost {
		random := rand.New(rand.NewPCG(d.plan.Seed, 0))
		left := d.memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: d.plan.SurvivingPercent, RNG: random})
		if err := d.save(left, d.plan.Data); err != nil {
			panic(err)
		}
	}
	die()
}

func operate[T any](d *faultyDisk, operation, path string, do func() (T, error)) (T, error) {
	if d.countdown.Load() > 0 && d.awaited.Load().isUnderWay() && d.countdown.Add(-1) == 0 {
		d.strike(operation, path)
	}
	d.power.RLock()
	defer d.power.RUnlock()
	return do()
}

func (d *faultyDisk) change(operation, path string, do func() error) error {
	_, err := operate(d, operation, path, func() (struct{}, error) { return struct{}{}, do() })
	return err
}

func (d *faultyDisk) open(operation, path string, do func() (vfs.File, error)) (vfs.File, error) {
	file, err := operate(d, operation, path, do)
	if err != nil {
		return nil, err
	}
	return faultyFile{file, d, path}, nil
}

func (d *faultyDisk) Create(path string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return d.open("create", path, func() (vfs.File, error) { return d.FS.Create(path, c) })
}

func (d *faultyDisk) ReuseForWrite(old, path string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return d.open("reuse", path, func() (vfs.File, error) { return d.FS.ReuseForWrite(old, path, c) })
}

func (d *faultyDisk) OpenReadWrite(path string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return d.open("open", path, func() (vfs.File, error) { return d.FS.OpenReadWrite(path, c, opts...) })
}

func (d *faultyDisk) OpenDir(path string) (vfs.File, error) {
	return d.open("open", path, func() (vfs.File, error) { return d.FS.OpenDir(path) })
}

func (d *faultyDisk) Rename(old, path string) error {
	return d.change("rename", path, func() error { return d.FS.Rename(old, path) })
}

func (d *faultyDisk) Remove(path string) error {
	err := d.change("remove", path, func() error { return d.FS.Remove(path) })
	if err == nil && filepath.Ext(path) == ".bulk" && isCalledBy(sweeping) {
		reach(bulkFileSwept)
	}
	return err
}

func (d *faultyDisk) Open(path string, opts ...vfs.OpenOption) (vfs.File, error) {
	if filepath.Ext(path) == ".bulk" && isCalledBy(sweeping) {
		reach(bulkValueMoved)
	}
	return d.FS.Open(path, opts...)
}

// Stat hides the inode of the file that identifies the store. A life in memory writes that back, which would make the store a copy.
func (d *faultyDisk) Stat(path string) (vfs.FileInfo, error) {
	info, err := d.FS.Stat(path)
	if err == nil && filepath.Base(path) == "WAYBILL_ID" {
		info = withoutInode{info}
	}
	return info, err
}

type withoutInode struct{ vfs.FileInfo }

func (withoutInode) Sys() any { return nil }

type faultyFile struct {
	vfs.File
	disk *faultyDisk
	path string
}

func (f faultyFile) Write(p []byte) (int, error) {
	return operate(f.disk, "write", f.path, func() (int, error) { return f.File.Write(p) })
}

func (f faultyFile) WriteAt(p []byte, at int64) (int, error) {
	return operate(f.disk, "write", f.path, func() (int, error) { return f.File.WriteAt(p, at) })
}

func (f faultyFile) Sync() error     { return f.sync(f.File.Sync) }
func (f faultyFile) SyncData() error { return f.sync(f.File.SyncData) }

func (f faultyFile) sync(do func() error) error {
	return f.disk.change("sync", f.path, func() error {
		// Only one fails. On Linux the next then succeeds, though the pages never reached the disk.
		if f.disk.failsSync.CompareAndSwap(true, false) {
			fmt.Println("victim: failed the sync of", filepath.Base(f.path))
			f.disk.hasFailed.Store(true)
			reportActivities()
			return &fs.PathError{Op: "sync", Path: f.path, Err: syscall.EIO}
		}
		if f.disk.plan.IgnoresSyncs {
			return nil
		}
		return do()
	})
}
