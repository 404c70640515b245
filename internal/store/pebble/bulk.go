package pebble

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"waybill/internal/event/pack"
	"waybill/internal/store"
)

const (
	bulkSuffix = ".bulk"
	// referenceMark starts a stored value that stands for another. Next comes a reference, or a
	// zero and then a value that happened to start with the mark itself.
	referenceMark = "\xffwaybill"
)

// bulkFiles holds the large values of large commits. The engine would write each twice, to its log
// and to a blob file. Here it is written once and synced, and the engine then commits a reference
// to it; a large commit saves more by that than the second sync costs.
type bulkFiles struct {
	fs  vfs.FS
	dir string
	// A commit's values of minValue bytes or more come here if they add up to minCommit.
	minValue, minCommit int
	fileBytes           int64

	// commits is held shared by each commit, so that a move can check a row and write it as one step.
	// reads is, from the making of an iterator until its references have been followed.
	commits, reads sync.RWMutex
	// newest is the highest file number in use. Files count from 1.
	newest atomic.Uint64

	// appending guards the newest file, which is nil once it is closed.
	appending sync.Mutex
	file      vfs.File
	length    int64

	// pending counts, by file, the appends whose back-references are not in the engine yet. It has its own
	// lock, because an append holds appending while it waits for the space that a collection would free.
	counting sync.Mutex
	pending  map[uint64]int
}

// reference is where a value lies in a bulk file.
type reference struct {
	file           uint64
	offset, length int64
	crc            uint32
}

// bulkRow is a key whose value was put in a bulk file.
type bulkRow struct {
	key []byte
	reference
}

// openBulkFiles shrinks its sizes with the memtable, so that a small store behaves as a large one
// does. A file of an earlier run is never appended to, as its end may be torn.
func openBulkFiles(disk vfs.FS, dir string, memTableBytes int) (*bulkFiles, error) {
	scale := min(memTableBytes, DefaultMemTableBytes)
	b := &bulkFiles{
		fs: disk, dir: dir, pending: map[uint64]int{},
		minValue: max(scale/1024, minBlobBytes), minCommit: scale / 64, fileBytes: 2 * int64(scale),
	}
	files, err := b.list()
	if len(files) > 0 {
		b.newest.Store(slices.Max(files))
	}
	return b, err
}

func (b *bulkFiles) path(file uint64) string {
	return b.fs.PathJoin(b.dir, fmt.Sprintf("%06d%s", file, bulkSuffix))
}

func (b *bulkFiles) list() (files []uint64, _ error) {
	names, err := b.fs.List(b.dir)
	for _, name := range names {
		digits, isBulk := strings.CutSuffix(name, bulkSuffix)
		if file, err := strconv.ParseUint(digits, 10, 64); isBulk && err == nil {
			files = append(files, file)
		}
	}
	return files, err
}

func (b *bulkFiles) isLarge(w *store.Write) bool { return !w.Delete && len(w.Value) >= b.minValue }

// takes returns how many of the writes' bytes belong in a bulk file.
func (b *bulkFiles) takes(writes []store.Write) (total int) {
	for i := range writes {
		if b.isLarge(&writes[i]) {
			total += len(writes[i].Value)
		}
	}
	if total < b.minCommit {
		return 0
	}
	return total
}

// append makes the large values durable, and returns their references in order. The caller must
// call committed once their back-references are in the engine. It may never return if the disk fails.
func (b *bulkFiles) append(writes []store.Write) (references []reference, _ error) {
	b.appending.Lock()
	defer b.appending.Unlock()
	if b.file == nil {
		if err := b.begin(); err != nil {
			return nil, err
		}
	}
	b.counting.Lock()
	b.pending[b.newest.Load()]++
	b.counting.Unlock()
	// The disk syncs one part while the next is copied, if both are large enough to earn another sync.
	var early errgroup.Group
	early.SetLimit(1)
	syncedTo, end := b.length, b.length+int64(b.takes(writes))
	for i := range writes {
		if w := &writes[i]; b.isLarge(w) {
			if min(b.length-syncedTo, end-b.length) >= 2*int64(b.minCommit) && early.TryGo(b.file.SyncData) {
				syncedTo = b.length
			}
			// Not Write, which vfs allows to change the bytes that it is given.
			if _, err := b.file.WriteAt(w.Value, b.length); err != nil {
				return nil, errors.Join(err, early.Wait())
			}
			references = append(references, reference{b.newest.Load(), b.length, int64(len(w.Value)), crc32.Checksum(w.Value, castagnoli)})
			b.length += int64(len(w.Value))
		}
	}
	err := errors.Join(b.file.SyncData(), early.Wait())
	if b.length >= b.fileBytes {
		b.closeNewest()
	}
	return references, err
}

func (b *bulkFiles) begin() error {
	file, err := b.fs.Create(b.path(b.newest.Add(1)), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err := syncDirectory(b.fs, b.dir); err != nil {
		return errors.Join(err, file.Close())
	}
	b.file, b.length = file, 0
	return nil
}

func (b *bulkFiles) committed(file uint64) {
	b.counting.Lock()
	defer b.counting.Unlock()
	if b.pending[file]--; b.pending[file] == 0 {
		delete(b.pending, file)
	}
}

func (b *bulkFiles) isGrowing(file uint64) bool {
	b.counting.Lock()
	defer b.counting.Unlock()
	return b.pending[file] > 0
}

// retire ends the appends to a file, and reports whether every value in it has its back-reference. It never
// waits for a commit.
func (b *bulkFiles) retire(file uint64) bool {
	if file == b.newest.Load() {
		if !b.appending.TryLock() {
			return false
		}
		defer b.appending.Unlock()
		b.closeNewest()
	}
	return !b.isGrowing(file)
}

// closeNewest needs appending, unless no commit can run.
func (b *bulkFiles) closeNewest() {
	if b.file != nil {
		_ = b.file.Close() // All that matters in it has been synced.
		b.file = nil
	}
}

func (b *bulkFiles) read(r reference) ([]byte, error) {
	path := b.path(r.file)
	file, err := b.fs.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s is missing", store.ErrCorrupt, path)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := r.checkWithin(file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	value := make([]byte, r.length)
	switch n, err := file.ReadAt(value, r.offset); {
	case n < len(value) && errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%w: %s has been cut short", store.ErrCorrupt, path)
	case n < len(value):
		return nil, err
	case crc32.Checksum(value, castagnoli) != r.crc:
		return nil, fmt.Errorf("%w: %s: the %d bytes at %d fail their checksum", store.ErrCorrupt, path, r.length, r.offset)
	}
	return value, nil
}

// checkWithin keeps a damaged reference from costing much memory. A read finds out about a short one more cheaply.
func (r reference) checkWithin(file vfs.File) error {
	const shortBytes = 4 << 20
	size := int64(math.MaxInt64)
	if r.length > shortBytes {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		size = info.Size()
	}
	if r.offset < 0 || r.length < 0 || r.length > size-r.offset {
		return fmt.Errorf("%w: the file has been cut short, or never had %d bytes at %d", store.ErrCorrupt, r.length, r.offset)
	}
	return nil
}

// resolve returns the value that a stored one stands for. It is the caller's, and never nil.
func (b *bulkFiles) resolve(stored []byte) ([]byte, error) {
	r, value := parseStored(stored)
	if r.file != 0 {
		return b.read(r)
	}
	return append([]byte{}, value...), nil
}

func (r reference) stored() []byte {
	return pack.Uint(pack.Int(pack.Int(pack.Uint([]byte(referenceMark), r.file), r.offset), r.length), r.crc)
}

func isMarked(value []byte) bool { return bytes.HasPrefix(value, []byte(referenceMark)) }

// storedWhole is the form of a value that the engine itself holds.
func storedWhole(value []byte) []byte {
	if isMarked(value) {
		return append([]byte(referenceMark+"\x00"), value...)
	}
	return value
}

// parseStored gives a reference, or a zero one and the value. The engine has checked the bytes.
func parseStored(stored []byte) (reference, []byte) {
	if !isMarked(stored) {
		return reference{}, stored
	}
	rest := stored[len(referenceMark):]
	if value, isWhole := bytes.CutPrefix(rest, []byte{0}); isWhole {
		return reference{}, value
	}
	r := pack.NewReader(rest)
	return reference{r.Uint(), r.Int(), r.Int(), uint32(r.Uint())}, nil
}
