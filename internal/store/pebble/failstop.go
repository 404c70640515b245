package pebble

import (
	"errors"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// shortagePatience outlasts a neighbour's temporary file. Past it, the space may be held by the
	// engine's own unfinished work, which only a restart frees.
	shortagePatience = 30 * time.Second
	shortagePoll     = 100 * time.Millisecond
)

// failStop is a file system on which a failed create, write or sync ends the store, and never returns.
// The engine would retry some, trusting a page cache that may have dropped the data, and it
// panics on others. A write that is short of disk or of file descriptors has lost nothing, so
// it first waits for them.
type failStop struct {
	vfs.FS
	health *health
}

func (d failStop) Unwrap() vfs.FS { return d.FS }

func (d failStop) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.open(func() (vfs.File, error) { return d.FS.Create(path, category) })
}

func (d failStop) ReuseForWrite(oldPath, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	reused, err := d.FS.ReuseForWrite(oldPath, path, category)
	file := &failStopFile{reused, d.health}
	return file, file.stopOn(err)
}

func (d failStop) OpenDir(path string) (vfs.File, error) {
	return d.open(func() (vfs.File, error) { return d.FS.OpenDir(path) })
}

func (d failStop) open(try func() (vfs.File, error)) (vfs.File, error) {
	file := &failStopFile{health: d.health}
	file.insist(func() (err error) {
		file.File, err = try()
		return err
	})
	return file, nil
}

type failStopFile struct {
	vfs.File
	health *health
}

func (f *failStopFile) Write(p []byte) (written int, _ error) {
	f.insist(func() error {
		n, err := f.File.Write(p[written:])
		written += n
		return err
	})
	return written, nil
}

func (f *failStopFile) WriteAt(p []byte, offset int64) (int, error) {
	f.insist(func() error {
		_, err := f.File.WriteAt(p, offset)
		return err
	})
	return len(p), nil
}

// insist returns once try has worked.
func (f *failStopFile) insist(try func() error) {
	for waited := time.Duration(0); ; waited += shortagePoll {
		switch err := try(); {
		case err == nil:
			return
		case !isShortage(err) || waited >= shortagePatience:
			f.health.halt(err)
		case waited == 0:
			f.health.Errorf("trying again for up to %s: %v", shortagePatience, err)
		}
		time.Sleep(shortagePoll)
	}
}

func isShortage(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EMFILE)
}

func (f *failStopFile) Sync() error     { return f.stopOn(f.File.Sync()) }
func (f *failStopFile) SyncData() error { return f.stopOn(f.File.SyncData()) }

func (f *failStopFile) SyncTo(length int64) (bool, error) {
	full, err := f.File.SyncTo(length)
	return full, f.stopOn(err)
}

func (f *failStopFile) stopOn(err error) error {
	if err != nil {
		f.health.halt(err)
	}
	return nil
}
