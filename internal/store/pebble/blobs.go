package pebble

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/blob"
	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
)

const (
	blobSuffix = ".blob"
	// damageFile names a blob file that could not be read. While that file exists, none is rewritten.
	damageFile = "WAYBILL_DAMAGED"
)

// blobGuard is a file system that finds damage in blob files before the engine does. Pebble 2.1
// panics when it finds a blob file's footer bad, though it takes an error in other words well. It
// also panics, on a goroutine of its own, after any failed read of a file that it is rewriting.
type blobGuard struct {
	vfs.FS
	dir    string
	health *health

	hasDamage atomic.Bool
	// rewriting is the name of the file being rewritten. The engine does one at a time.
	rewriting atomic.Value
}

func newBlobGuard(disk vfs.FS, dir string, h *health) *blobGuard {
	g := &blobGuard{FS: disk, dir: dir, health: h}
	if name, err := readFile(disk, disk.PathJoin(dir, damageFile), 64); err == nil {
		if _, err := disk.Stat(disk.PathJoin(dir, string(name))); err == nil {
			g.hasDamage.Store(true)
			h.Errorf("%s was found damaged, so disk space comes back more slowly; if it is sound again, remove %s", name, damageFile)
		}
	}
	return g
}

func (g *blobGuard) Unwrap() vfs.FS { return g.FS }

func (g *blobGuard) listenTo(events *pebble.EventListener) {
	events.BlobFileRewriteBegin = func(info pebble.BlobFileRewriteInfo) { g.rewriting.Store(info.Input.DiskFileNum.String() + blobSuffix) }
	events.BlobFileRewriteEnd = func(pebble.BlobFileRewriteInfo) { g.rewriting.Store("") }
}

// damaged leaves the cause out of the chain, where the engine would recognise it. If a rewrite
// is the first to meet the damage the store must stop, but only this once.
func (g *blobGuard) damaged(path, cause string) error {
	err := fmt.Errorf("%w: %s: %s", store.ErrCorrupt, path, cause)
	if !g.hasDamage.Swap(true) {
		g.health.Errorf("%v", errors.Join(err, writeFile(g.FS, g.dir, damageFile, []byte(g.PathBase(path)))))
	}
	return g.failed(path, err)
}

// failed is for every error of a read, none of which a rewrite may see.
func (g *blobGuard) failed(path string, err error) error {
	if g.rewriting.Load() == g.PathBase(path) {
		g.health.halt(err)
	}
	return err
}

func (g *blobGuard) Open(path string, opts ...vfs.OpenOption) (vfs.File, error) {
	file, err := g.FS.Open(path, opts...)
	if !strings.HasSuffix(path, blobSuffix) {
		return file, err
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, g.damaged(path, "it is missing")
	} else if err != nil {
		return nil, err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err == nil {
		_, err = blob.NewFileReader(context.Background(), readable, blob.FileReaderOptions{})
	}
	if err == nil {
		return &guardedBlob{File: file, guard: g, path: path, size: readable.Size()}, nil
	}
	if _ = file.Close(); pebble.IsCorruptionError(err) {
		err = g.damaged(path, err.Error())
	}
	return nil, err
}

// guardedBlob relies on each read being the footer, or one block with its trailer.
type guardedBlob struct {
	vfs.File
	guard *blobGuard
	path  string
	size  int64
}

func (f *guardedBlob) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if n < len(p) && errors.Is(err, io.EOF) {
		return 0, f.guard.damaged(f.path, "it has been cut short")
	} else if n < len(p) {
		return 0, f.guard.failed(f.path, err) // The next read may work, so this is no damage.
	}
	if offset+int64(n) == f.size {
		return n, err
	}
	// The engine's own check goes on to search a bad block for a flipped bit, which takes it seconds.
	if sumAt := n - crc32.Size; sumAt < 0 || engineChecksum(p[:sumAt]) != binary.LittleEndian.Uint32(p[sumAt:]) {
		return 0, f.guard.damaged(f.path, fmt.Sprintf("the %d bytes at %d fail their checksum", n, offset))
	}
	return n, nil
}

// requireBlobs does for blob files what the engine does at start for tables. It would panic at
// the first read from one that was missing then.
func (db *DB) requireBlobs() error {
	for {
		// An iterator keeps the version that it was made on, and its files, from being freed.
		version := db.engine.DebugCurrentVersion()
		holder, err := db.engine.NewIter(nil)
		if err != nil {
			return err
		}
		if version != db.engine.DebugCurrentVersion() {
			_ = holder.Close() // It has read nothing.
			continue
		}
		defer holder.Close()
		for file := range version.BlobFiles.All() {
			name := file.Physical.FileNum.String() + blobSuffix
			if _, err := db.fs.Stat(db.fs.PathJoin(db.dir, name)); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%w: %s is missing", store.ErrCorrupt, name)
			}
		}
		return nil
	}
}
