package pebble

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
)

const maxOptionsBytes = 1 << 20

// inspect looks for the damage that the engine would pass over or fail to name, and returns the
// file system to open it on. It comes first because opening deletes whatever looks unused.
func inspect(disk vfs.FS, dir string) (*watermarks, error) {
	marks, err := readWatermarks(disk, dir)
	if err != nil {
		return nil, err
	}
	found, err := pebble.Peek(dir, disk)
	if err != nil {
		return nil, nameOpenFailure(err)
	}
	if err := checkMarkers(disk, dir, found, marks); err != nil {
		return nil, err
	}
	if err := checkOptions(disk, dir, found.OptionsFilename); err != nil {
		return nil, err
	}
	manifest := disk.PathBase(found.ManifestFilename)
	if err := marks.verify(manifest); err != nil {
		return nil, err
	}
	return marks, marks.begin(manifest)
}

// checkMarkers refuses a used directory without the empty files that say which manifest and
// format are current. The engine would make a new store over it.
func checkMarkers(disk vfs.FS, dir string, found *pebble.DBDesc, marks *watermarks) error {
	names, err := disk.List(dir)
	if err != nil {
		return err
	}
	// A crash during the first start can leave a manifest and an empty log with no marker.
	used := slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, ".sst") }) ||
		slices.ContainsFunc(marks.marks, func(m watermark) bool { return isLog(m.name) })
	switch {
	case used && !found.Exists:
		return fmt.Errorf("%w: the file marker.manifest.* is missing", store.ErrCorrupt)
	case used && found.FormatMajorVersion == pebble.FormatDefault:
		return fmt.Errorf("%w: the file marker.format-version.* is missing", store.ErrCorrupt)
	}
	return nil
}

func checkOptions(disk vfs.FS, dir, path string) error {
	if path == "" {
		return nil
	}
	text, err := readFile(disk, path, maxOptionsBytes)
	if err != nil {
		return err
	}
	if err := pebble.DefaultOptions().CheckCompatibility(dir, string(text)); err != nil {
		return fmt.Errorf("%w: %s is damaged; it holds no data, and may be removed: %w", store.ErrCorrupt, disk.PathBase(path), err)
	}
	return nil
}

// nameOpenFailure takes the engine's refusal for damage unless the operating system caused it.
// The engine marks only some, and not a table that is missing or of the wrong size.
func nameOpenFailure(err error) error {
	_, fromSystem := errors.AsType[syscall.Errno](err)
	if errors.Is(err, store.ErrCorrupt) || (fromSystem && !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	return fmt.Errorf("%w: %w", store.ErrCorrupt, err)
}
