package pebble

import "github.com/cockroachdb/pebble/v2/vfs"

// readAheadBytes is within what Linux reads for one request by default.
const readAheadBytes = 128 << 10

// readAhead keeps disk reads out of commits. The engine writes over its old logs, and to change part
// of a block that has left the page cache, the kernel reads that block while the write waits.
type readAhead struct{ vfs.FS }

func (d readAhead) Unwrap() vfs.FS { return d.FS }

func (d readAhead) ReuseForWrite(oldPath, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.ReuseForWrite(oldPath, path, category)
	if err != nil {
		return nil, err
	}
	return &reusedLog{File: file}, nil
}

// reusedLog is written from its start on, by one goroutine at a time.
type reusedLog struct {
	vfs.File
	written, requested int64
}

func (f *reusedLog) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.written += int64(n)
	if f.requested-f.written < readAheadBytes/2 {
		from := max(f.requested, f.written)
		// Without the hint the next write is only slower.
		_ = f.Prefetch(from, readAheadBytes)
		f.requested = from + readAheadBytes
	}
	return n, err
}
