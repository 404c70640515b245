package pebble

import (
	"bytes"
	"errors"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/base/fuzztest"
	"waybill/internal/event/pack"
	"waybill/internal/store"
)

// FuzzStored reads its input as a stored value, which may refer to a bulk file, and as the file of watermarks.
func FuzzStored(f *testing.F) {
	const bulk = "a large value"
	f.Add(reference{1, 2, 5, crc32.Checksum([]byte("large"), castagnoli)}.stored())
	f.Add(reference{file: 1, length: -1}.stored())
	f.Add(reference{file: 1, length: 1 << 30}.stored())
	f.Add(reference{file: 1, offset: -1, length: 1}.stored())
	f.Add(reference{file: 1, offset: 1<<63 - 1, length: 1}.stored())
	f.Add([]byte(referenceMark + "\xff"))
	f.Add(pack.Uint(pack.Int(pack.String(nil, "000002.log"), int64(40)), uint32(7)))
	f.Fuzz(func(t *testing.T, input []byte) {
		disk := vfs.NewMem()
		files := &bulkFiles{fs: disk}
		for name, content := range map[string][]byte{files.path(1): []byte(bulk), watermarkFile: pack.Bytes(nil, pack.AppendChecksum(slices.Clip(input), 0))} {
			file, err := disk.Create(name, vfs.WriteCategoryUnspecified)
			if err == nil {
				_, err = file.Write(content)
			}
			if err != nil || file.Close() != nil {
				t.Fatal(err)
			}
		}
		if value, err := files.resolve(storedWhole(input)); err != nil || !bytes.Equal(value, input) {
			t.Fatalf("%q came back as %q, %v", input, value, err)
		}
		fuzztest.InProportion(t, len(input), func() {
			_, valueErr := files.resolve(input)
			_, marksErr := readWatermarks(disk, "")
			for _, err := range []error{valueErr, marksErr} {
				if err != nil && !errors.Is(err, store.ErrCorrupt) {
					t.Errorf("damage was not called so: %v", err)
				}
			}
		})
	})
}
