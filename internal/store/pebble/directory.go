package pebble

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
)

var (
	// ErrLocked means the directory is open elsewhere.
	ErrLocked = errors.New("the data directory is in use by another waybill process")
	// ErrNoStore means Options.MustExist was set and the directory holds no store.
	ErrNoStore = errors.New("the directory holds no Waybill data")
)

// formatFile holds store.FormatVersion. It is a file and not a row because opening the engine
// rewrites the directory, which must not happen to a store that is too new.
const formatFile = "WAYBILL_FORMAT"

// lockDirectory checks the directory's format and locks it. Unless it is only to be read, it is
// then durably marked with the present format, so that no older program meets a newer row.
func lockDirectory(disk vfs.FS, dir string, onlyRead bool) (*pebble.Lock, error) {
	_, err := readFormat(disk, dir)
	isNew := errors.Is(err, fs.ErrNotExist)
	switch {
	case isNew && onlyRead:
		return nil, ErrNoStore
	case isNew:
		err = makeDirectory(disk, dir)
	}
	if err != nil {
		return nil, err
	}
	lock, err := pebble.LockDirectory(dir, disk)
	if err != nil {
		// Failing to create the lock file is a PathError; failing to lock it is not.
		if _, cannotCreate := errors.AsType[*fs.PathError](err); cannotCreate {
			return nil, err
		}
		return nil, fmt.Errorf("%w (%w)", ErrLocked, err)
	}
	if !onlyRead {
		if err := markFormat(disk, dir); err != nil {
			return nil, errors.Join(err, lock.Close())
		}
	}
	return lock, nil
}

// markFormat needs the directory's lock.
func markFormat(disk vfs.FS, dir string) error {
	version, err := readFormat(disk, dir)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case version == store.FormatVersion:
		// A process that was killed may have renamed the mark into place and not synced it.
		return syncDirectory(disk, dir)
	}
	return writeFile(disk, dir, formatFile, fmt.Appendln(nil, store.FormatVersion))
}

// Format is the version that the directory is marked with, which holds for every namespace.
func (db *DB) Format(context.Context, string) (int, error) { return readFormat(db.fs, db.dir) }

func readFormat(disk vfs.FS, dir string) (int, error) {
	text, err := readFile(disk, disk.PathJoin(dir, formatFile), 32)
	if err != nil {
		return 0, err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || version < 1 {
		return 0, fmt.Errorf("%w: %s holds %q, not a version number", store.ErrCorrupt, formatFile, text)
	}
	if version > store.FormatVersion {
		return 0, fmt.Errorf("%w: %s says that its format is %d, and this program reads up to %d", store.ErrNewerFormat, formatFile, version, store.FormatVersion)
	}
	return version, nil
}

func readFile(disk vfs.FS, path string, maxBytes int64) ([]byte, error) {
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxBytes))
}

// writeFile is atomic and durable.
func writeFile(disk vfs.FS, dir, name string, content []byte) error {
	path := disk.PathJoin(dir, name)
	file, err := disk.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := disk.Rename(path+".new", path); err != nil {
		return err
	}
	return syncDirectory(disk, dir)
}

// makeDirectory syncs the parent of each directory it makes, or a power loss could undo it.
func makeDirectory(disk vfs.FS, dir string) error {
	parent := disk.PathDir(dir)
	if _, err := disk.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDirectory(disk, parent); err != nil {
		return err
	}
	if err := disk.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return syncDirectory(disk, parent)
}

func syncDirectory(disk vfs.FS, dir string) error {
	file, err := disk.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
