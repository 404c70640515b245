package pebble

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/event/pack"
	"waybill/internal/store"
)

const (
	watermarkFile = "WAYBILL_SYNCED"
	// The file is one sector, which a disk writes whole or not at all, and maxWatermarks fit in it.
	watermarkBytes = 512
	maxWatermarks  = 15
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// watermark says how much of a file has been synced, and the checksum of that much.
type watermark struct {
	name   string
	length int64
	crc    uint32
}

// watermarks is the engine's file system, keeping a watermark for each write-ahead log and
// manifest. The engine takes a bad or short end of those for a write that a crash tore, and goes
// on without it; for a manifest it then deletes the tables that the lost part named. Only a note
// kept elsewhere can tell that from damage to what was confirmed.
//
// The note never promises more than is durable, so it needs no sync of its own when it rises. It is
// exact after the process dies, and after a power loss as old as the kernel's last writeback.
type watermarks struct {
	vfs.FS
	dir string

	mu    sync.Mutex
	file  vfs.File
	marks []watermark // oldest first
}

func isLog(name string) bool { return strings.HasSuffix(name, ".log") }

func isManifest(name string) bool { return strings.HasPrefix(name, "MANIFEST-") }

// readWatermarks changes nothing. A directory may have none: removing the file is how an operator accepts a loss.
func readWatermarks(disk vfs.FS, dir string) (*watermarks, error) {
	w := &watermarks{FS: disk, dir: dir}
	sector, err := readFile(disk, disk.PathJoin(dir, watermarkFile), watermarkBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return w, nil
	} else if err != nil {
		return nil, err
	}
	r := pack.NewCheckedReader(pack.NewReader(sector).Bytes())
	for r.More() {
		w.marks = append(w.marks, watermark{r.Text(), r.Int(), uint32(r.Uint())})
	}
	if r.Err() != nil {
		return nil, fmt.Errorf("%w: %s is damaged; it holds no data, and may be removed", store.ErrCorrupt, watermarkFile)
	}
	return w, nil
}

// verify holds the logs, and the manifest in use, to their watermarks.
func (w *watermarks) verify(manifest string) error {
	for _, mark := range w.marks {
		if isManifest(mark.name) && mark.name != manifest {
			continue
		}
		fault, err := w.faultOf(mark)
		if err != nil {
			return err
		}
		if fault != "" {
			return fmt.Errorf("%w: %s %s, so confirmed commits may be lost: restore a backup, or copy the directory and remove %s to go on without them",
				store.ErrCorrupt, mark.name, fault, watermarkFile)
		}
	}
	return nil
}

func (w *watermarks) faultOf(mark watermark) (string, error) {
	file, err := w.Open(w.PathJoin(w.dir, mark.name))
	if errors.Is(err, fs.ErrNotExist) {
		return "is missing", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	sum := crc32.New(castagnoli)
	switch length, err := io.Copy(sum, io.LimitReader(file, mark.length)); {
	case err != nil:
		return "", err
	case length < mark.length:
		return fmt.Sprintf("has %d bytes of the %d that were synced", length, mark.length), nil
	case sum.Sum32() != mark.crc:
		return "has changed since it was synced", nil
	}
	return "", nil
}

// begin opens the file for writing, making it if need be, and drops the marks of other manifests.
func (w *watermarks) begin(manifest string) (err error) {
	path := w.PathJoin(w.dir, watermarkFile)
	if _, err = w.Stat(path); errors.Is(err, fs.ErrNotExist) {
		err = writeFile(w.FS, w.dir, watermarkFile, w.encode())
	}
	if err == nil {
		w.file, err = w.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	}
	if err != nil {
		return err
	}
	// The last run may have ended between forgetting a file and syncing that. This one would then remove the
	// file, and a power loss bring back its mark. After a failed sync, only a new write is sure to reach the disk.
	w.marks = slices.DeleteFunc(w.marks, func(m watermark) bool { return isManifest(m.name) && m.name != manifest })
	if _, err = w.file.WriteAt(w.encode(), 0); err == nil {
		err = w.file.SyncData()
	}
	if err != nil {
		return errors.Join(err, w.file.Close())
	}
	return nil
}

func (w *watermarks) encode() []byte {
	row := make([]byte, 0, watermarkBytes)
	for _, mark := range w.marks {
		row = pack.Uint(pack.Int(pack.String(row, mark.name), mark.length), mark.crc)
	}
	return pack.Bytes(make([]byte, 0, watermarkBytes), pack.AppendChecksum(row, 0))[:watermarkBytes]
}

func (w *watermarks) raise(mark watermark) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.marks, func(m watermark) bool { return m.name == mark.name }); i >= 0 {
		w.marks[i] = mark
	} else if w.marks = append(w.marks, mark); len(w.marks) > maxWatermarks {
		// The oldest log goes unchecked; a manifest is as old, but always in use.
		oldest := max(0, slices.IndexFunc(w.marks, func(m watermark) bool { return isLog(m.name) }))
		w.marks = slices.Delete(w.marks, oldest, oldest+1)
	}
	_, err := w.file.WriteAt(w.encode(), 0)
	return err
}

// forget is durable when it returns, or a power loss could leave the mark of a file that is rightly gone.
func (w *watermarks) forget(matches func(name string) bool) (err error) {
	w.mu.Lock()
	before := len(w.marks)
	w.marks = slices.DeleteFunc(w.marks, func(m watermark) bool { return matches(m.name) })
	changed := len(w.marks) < before
	if changed {
		_, err = w.file.WriteAt(w.encode(), 0)
	}
	w.mu.Unlock()
	if !changed || err != nil {
		return err
	}
	return w.file.SyncData()
}

func (w *watermarks) forgetPath(path string) error {
	return w.forget(func(name string) bool { return name == w.PathBase(path) })
}

func (w *watermarks) Remove(path string) error {
	if err := w.forgetPath(path); err != nil {
		return err
	}
	return w.FS.Remove(path)
}

func (w *watermarks) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := w.FS.Create(path, category)
	if err == nil && isManifest(w.PathBase(path)) {
		// The engine syncs this name together with the marker that points to it, and a power loss
		// in between could keep only the marker.
		if err = syncDirectory(w.FS, w.dir); err != nil {
			_ = file.Close()
		}
	}
	return w.watch(path, file, err)
}

func (w *watermarks) ReuseForWrite(oldPath, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := w.forgetPath(oldPath); err != nil {
		return nil, err
	}
	file, err := w.FS.ReuseForWrite(oldPath, path, category)
	return w.watch(path, file, err)
}

func (w *watermarks) Unwrap() vfs.FS { return w.FS }

func (w *watermarks) watch(path string, file vfs.File, err error) (vfs.File, error) {
	if name := w.PathBase(path); err == nil && (isLog(name) || isManifest(name)) {
		return &watchedFile{File: file, marks: w, written: watermark{name: name}}, nil
	}
	return file, err
}

// watchedFile is only ever appended to, and by one goroutine at a time. The engine syncs a log's
// directory before it writes to the log.
type watchedFile struct {
	vfs.File
	marks   *watermarks
	written watermark
}

func (f *watchedFile) Write(p []byte) (int, error) {
	// Pebble's test builds scramble p as they write it.
	crc := crc32.Update(f.written.crc, castagnoli, p)
	n, err := f.File.Write(p)
	if n < len(p) {
		crc = crc32.Update(f.written.crc, castagnoli, p[:n])
	}
	f.written.length, f.written.crc = f.written.length+int64(n), crc
	return n, err
}

func (f *watchedFile) Sync() error     { return f.synced(f.File.Sync()) }
func (f *watchedFile) SyncData() error { return f.synced(f.File.SyncData()) }

func (f *watchedFile) synced(err error) error {
	if err != nil || f.written.length == 0 {
		return err
	}
	return f.marks.raise(f.written)
}
