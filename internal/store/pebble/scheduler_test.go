package pebble_test

import (
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store/pebble"
)

// heldCompactions is a disk on which a compaction stops at its first file, until the test ends.
type heldCompactions struct {
	vfs.FS
	began   chan struct{}
	begin   func()
	release <-chan struct{}
}

func holdCompactions(t *testing.T, disk vfs.FS) heldCompactions {
	began := make(chan struct{})
	return heldCompactions{disk, began, sync.OnceFunc(func() { close(began) }), t.Context().Done()}
}

func (h heldCompactions) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == "pebble-compaction" {
		h.begin()
		<-h.release
	}
	return h.FS.Create(name, category)
}

func TestAStartDoesNotWaitForACompaction(t *testing.T) {
	mem := vfs.NewCrashableMem()
	before := holdCompactions(t, mem)
	_, s := open(t, "data", pebble.Options{FS: before, MemTableBytes: 64 << 10})
	for i := range 2000 {
		must(t, put(t, s, i%7, 400))
	}
	<-before.began

	after := holdCompactions(t, mem.CrashClone(vfs.CrashCloneCfg{}))
	_, s = open(t, "data", pebble.Options{FS: after, MemTableBytes: 64 << 10})
	<-after.began
	if values, err := s.Get(t.Context(), key(3)); err != nil || len(values[0]) != 400 {
		t.Fatalf("read %q, %v beside the compaction", values, err)
	}
}
