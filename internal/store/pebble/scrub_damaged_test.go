package pebble_test

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
	"waybill/internal/store/pebble"
)

func TestADamagedValueDoesNotHoldUpAScrubAndStaysDamaged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		_, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
		must(t, put(t, s, 0, bulkSize))
		must(t, s.Commit(t.Context(), &store.Batch{Writes: []store.Write{{Key: key(1), Value: bytes.Repeat([]byte(scrubMarker), bulkSize/len(scrubMarker))}}}))
		must(t, put(t, s, 2, bulkSize))
		file, err := disk.OpenReadWrite("data/000001.bulk", vfs.WriteCategoryUnspecified)
		must(t, err)
		_, err = file.WriteAt([]byte("spoiled"), 0)
		must(t, errors.Join(err, file.Close()))

		must(t, s.Commit(t.Context(), &store.Batch{Writes: []store.Write{{Key: key(1), Delete: true}}}))
		must(t, s.Scrub(t.Context()))
		must(t, s.Scrub(t.Context()))
		if left := filesWithMarker(t, disk); len(left) > 0 {
			t.Errorf("%v still hold the value", left)
		}
		wantRow(t, s, 2, bulkSize)
		if _, err := s.Get(t.Context(), key(0)); !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("the damaged value gives %v", err)
		}
	})
}
