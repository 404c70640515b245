package pebble

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
)

// Wreck is a damaged directory, opened to be read. Opening rewrites a directory, so the engine is given
// a scratch one, with links to the files that it never changes and copies of the rest.
type Wreck struct {
	*DB
	// Lost describes what is lost of no one namespace.
	Lost []string
	// original keeps a server out. It is nil where the directory cannot be written.
	original *pebble.Lock
}

// OpenWreck takes an empty directory as scratch, which the caller removes after Close.
func OpenWreck(dir, scratch string) (_ *Wreck, err error) {
	w := &Wreck{}
	if _, err := readFormat(vfs.Default, dir); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("open %s: %w", dir, ErrNoStore)
	}
	w.original, err = lockDirectory(vfs.Default, dir, true)
	if _, cannotWrite := errors.AsType[*fs.PathError](err); err != nil && !cannotWrite {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	if err = mirror(dir, scratch); err == nil {
		err = w.cutLogs(scratch)
	}
	if err == nil {
		w.DB, err = Open(scratch, Options{MustExist: true, still: true})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s cannot be salvaged: %w", dir, err), w.unlock())
	}
	return w, nil
}

func (w *Wreck) unlock() error {
	if w.original == nil {
		return nil
	}
	return w.original.Close()
}

// Close lets a server use the directory again.
func (w *Wreck) Close() error { return errors.Join(w.DB.Close(), w.unlock()) }

// mirror leaves out the options, which hold no data, and the lock, which closing a copy of would release.
func mirror(dir, scratch string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	files, err := os.ReadDir(dir)
	for i := 0; i < len(files) && err == nil; i++ {
		name := files[i].Name()
		from, to := filepath.Join(dir, name), filepath.Join(scratch, name)
		switch {
		case files[i].IsDir(), name == "LOCK", strings.HasPrefix(name, "OPTIONS-"):
		case slices.Contains([]string{tableSuffix, blobSuffix, bulkSuffix}, filepath.Ext(name)):
			err = os.Symlink(from, to)
		default:
			err = vfs.Copy(vfs.Default, from, to)
		}
	}
	return err
}

// cutLogs ends the first damaged log before its damage, and removes the later ones, which build on what is lost.
func (w *Wreck) cutLogs(dir string) error {
	marks, err := readWatermarks(vfs.Default, dir)
	if errors.Is(err, store.ErrCorrupt) {
		return os.Remove(filepath.Join(dir, watermarkFile))
	} else if err != nil {
		return err
	}
	cut := ""
	for _, mark := range marks.marks {
		if fault, err := marks.faultOf(mark); err != nil {
			return err
		} else if fault != "" && isLog(mark.name) && (cut == "" || isBefore(mark.name, cut)) {
			cut = mark.name
		}
	}
	if cut == "" {
		return nil
	}
	logs, err := filepath.Glob(filepath.Join(dir, "*.log"))
	for _, path := range logs {
		if isBefore(cut, filepath.Base(path)) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	content, readErr := os.ReadFile(filepath.Join(dir, cut))
	if !errors.Is(readErr, fs.ErrNotExist) {
		err = errors.Join(err, readErr)
	}
	sound := soundLogBytes(content)
	w.Lost = append(w.Lost, fmt.Sprintf("The log %s is damaged at byte %d. Every commit from there on is lost, in every namespace.", cut, sound))
	if err = errors.Join(err, os.WriteFile(filepath.Join(dir, cut), content[:sound], 0o600)); err != nil {
		return err
	}
	// The manifest stays held to its mark: without the end of it, the engine would pass over whole tables.
	marks.marks = slices.DeleteFunc(marks.marks, func(m watermark) bool { return isLog(m.name) })
	found, err := pebble.Peek(dir, vfs.Default)
	if err == nil {
		err = marks.verify(filepath.Base(found.ManifestFilename))
	}
	return errors.Join(err, os.Remove(filepath.Join(dir, watermarkFile)))
}

func isBefore(log, other string) bool {
	return len(log) < len(other) || len(log) == len(other) && log < other
}

// soundLogBytes is the length of the fragments at the start of a log that pass their checksums. Each
// starts with a checksum, a length and a kind, and none crosses the end of a block.
func soundLogBytes(log []byte) (sound int) {
	const blockBytes, kindAt, firstLongKind = 32 << 10, 6, 9
	headerBytes := 11 // A store's first log has this form, and later ones a longer.
	if len(log) > kindAt && log[kindAt] >= firstLongKind {
		headerBytes = 19
	}
	for at := 0; at+headerBytes <= len(log); {
		if left := blockBytes - at%blockBytes; left < headerBytes {
			at += left
			continue
		}
		end := at + headerBytes + int(binary.LittleEndian.Uint16(log[at+4:]))
		if end > len(log) || engineChecksum(log[at+kindAt:end]) != binary.LittleEndian.Uint32(log[at:]) {
			break
		}
		at, sound = end, end
	}
	return sound
}

// engineChecksum is the masked CRC-32C of the engine's files.
func engineChecksum(content []byte) uint32 {
	sum := crc32.Checksum(content, castagnoli)
	return (sum>>15 | sum<<17) + 0xa282ead8
}

// Namespaces lists those that can be found, and notes where one may be hidden.
func (w *Wreck) Namespaces(ctx context.Context) (names []string, _ error) {
	whole := &namespaceStore{db: w.DB, reader: w.engine}
	errFound := errors.New("found a namespace")
	for from := []byte{backrefPrefix + 1}; ; {
		found := func(key []byte) error {
			name, _, _ := bytes.Cut(key, []byte{namespaceEnd})
			names, from = append(names, string(name)), append(bytes.Clone(name), namespaceEnd+1)
			return errFound
		}
		err := store.WalkPast(ctx, whole, store.Range{From: from, To: []byte{0xff, 0xff}, MaxRows: 1},
			func(row store.Row) error { return found(row.Key) },
			func(hole store.Hole) error {
				if hole.OneRow {
					return found(hole.From)
				}
				const note = "A namespace is lost if all its rows were in a block that cannot be read, and so are the users that were made at run time."
				if !slices.Contains(w.Lost, note) {
					w.Lost = append(w.Lost, note)
				}
				if keys := w.keysIn(ctx, hole.From, hole.To, 1); len(keys) > 0 {
					return found(keys[0])
				}
				return nil
			})
		if !errors.Is(err, errFound) {
			return names, err
		}
	}
}

// KeysIn returns, in order, the keys that any table has in a hole. A scan needs every table, but a Get
// passes over those whose filters lack its key.
func (w *Wreck) KeysIn(ctx context.Context, namespace string, hole store.Hole) [][]byte {
	prefix := append([]byte(namespace), namespaceEnd)
	keys := w.keysIn(ctx, slices.Concat(prefix, hole.From), slices.Concat(prefix, hole.To), -1)
	for i := range keys {
		keys[i] = keys[i][len(prefix):]
	}
	return keys
}

// keysIn takes up to limit from each table, or all if that is negative. It passes over what it cannot read.
func (w *Wreck) keysIn(ctx context.Context, from, to []byte, limit int) (keys [][]byte) {
	names, _ := w.fs.List(w.dir)
	for _, name := range names {
		if strings.HasSuffix(name, tableSuffix) {
			found, _ := tableKeys(ctx, filepath.Join(w.dir, name), from, to, limit)
			keys = append(keys, found...)
		}
	}
	slices.SortFunc(keys, bytes.Compare)
	return slices.CompactFunc(keys, bytes.Equal)
}

func tableKeys(ctx context.Context, path string, from, to []byte, limit int) (keys [][]byte, _ error) {
	file, err := vfs.Default.Open(path)
	if err != nil {
		return nil, err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	table, err := sstable.NewReader(ctx, readable, pebble.DefaultOptions().MakeReaderOptions())
	if err != nil {
		return nil, errors.Join(err, readable.Close())
	}
	defer table.Close()
	iter, err := table.NewIter(sstable.NoTransforms, from, to, sstable.DebugHandlesBlobContext)
	if err != nil {
		return nil, err
	}
	for row := iter.SeekGE(from, 0); row != nil && len(keys) != limit; row = iter.Next() {
		keys = append(keys, bytes.Clone(row.K.UserKey))
	}
	return keys, iter.Close()
}
