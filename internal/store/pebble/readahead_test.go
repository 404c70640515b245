package pebble

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// coldFile is a file of which only what was asked for is in the page cache.
type coldFile struct {
	vfs.File
	end, cachedFrom, cachedTo int64
	requests                  int
}

func (f *coldFile) Write(p []byte) (int, error) {
	f.end += int64(len(p))
	return len(p), nil
}

func (f *coldFile) Prefetch(offset, length int64) error {
	if offset != f.cachedTo {
		f.cachedFrom = offset
	}
	f.cachedTo = offset + length
	f.requests++
	return nil
}

func TestReusedLogIsReadBeforeItIsWrittenOver(t *testing.T) {
	for _, size := range []int{100, 5000, 32 << 10, 1 << 20} {
		file := &coldFile{}
		log := &reusedLog{File: file}
		for file.end < 4<<20 {
			if n, err := log.Write(make([]byte, size)); n != size || err != nil {
				t.Fatalf("wrote %d of %d: %v", n, size, err)
			}
			if file.cachedFrom > file.end || file.cachedTo < file.end+readAheadBytes/2 {
				t.Fatalf("writes of %d: at %d, only %d to %d was asked for", size, file.end, file.cachedFrom, file.cachedTo)
			}
		}
		if most := int(file.end/readAheadBytes) + 2; file.requests > most {
			t.Errorf("writes of %d: %d requests, want at most %d", size, file.requests, most)
		}
	}
}
