package pebble_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
	"waybill/internal/store/pebble"
)

const scrubMarker = "personal"

func filesWithMarker(t *testing.T, disk vfs.FS) []string {
	files := imageOf(t, disk)
	maps.DeleteFunc(files, func(_ string, content []byte) bool { return !bytes.Contains(content, []byte(scrubMarker)) })
	return slices.Sorted(maps.Keys(files))
}

func TestAScrubLeavesNoFileWithADeletedValue(t *testing.T) {
	removals := map[string]store.Batch{
		"deleted":  {Writes: []store.Write{{Key: key(150), Delete: true}}},
		"replaced": {Writes: []store.Write{{Key: key(150), Value: []byte("other")}}},
		"in range": {RangeDeletes: []store.RangeDelete{{From: key(20), To: key(290)}}},
	}
	for how, removal := range removals {
		for _, size := range []int{100, blobSize, bulkSize} {
			for _, history := range []string{"in the log", "compacted", "under a snapshot"} {
				t.Run(fmt.Sprint(how, ", ", size, " bytes, ", history), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { testScrub(t, &removal, size, history) })
				})
			}
		}
	}
}

func testScrub(t *testing.T, removal *store.Batch, size int, history string) {
	disk := vfs.NewMem()
	db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: smallMemTable})
	// Among so many neighbours the value is too little garbage for the store to reclaim by itself.
	sizeOf := func(i int) int {
		if i < 145 || i > 155 {
			return min(size, 600)
		}
		return size
	}
	for i := range 300 {
		if i != 150 {
			must(t, put(t, s, i, sizeOf(i)))
		} else {
			must(t, s.Commit(t.Context(), &store.Batch{Writes: []store.Write{{Key: key(i), Value: bytes.Repeat([]byte(scrubMarker), size/len(scrubMarker))}}}))
		}
	}
	if history == "compacted" {
		must(t, db.Reclaim(t.Context()))
	}
	snapshot, err := db.Snapshot(t.Context(), "n")
	must(t, err)
	if history != "under a snapshot" {
		must(t, snapshot.Close())
	}
	must(t, s.Commit(t.Context(), removal))
	if history == "under a snapshot" {
		must(t, db.Reclaim(t.Context()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.Scrub(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("beside a snapshot that can read the value, the scrub gave %v", err)
		}
	}
	synctest.Wait()
	if len(filesWithMarker(t, disk)) == 0 {
		t.Fatal("no file had the value before the scrub")
	}
	must(t, snapshot.Close())

	ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second) // That is before the store's own round.
	defer cancel()
	must(t, s.Scrub(ctx))
	synctest.Wait()
	if left := filesWithMarker(t, disk); len(left) > 0 {
		t.Fatalf("%v still hold the value", left)
	}
	for i := range 300 {
		if i < 20 || i >= 290 || i != 150 && len(removal.RangeDeletes) == 0 {
			wantRow(t, s, i, sizeOf(i))
		}
	}
}
