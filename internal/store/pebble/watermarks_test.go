package pebble_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/event/pack"
	"waybill/internal/store/pebble"
)

func TestALogThatACrashedRunHadBegunToForgetIsNotMissedAfterAPowerLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := vfs.NewCrashableMem()
		_, s := open(t, "data", pebble.Options{FS: first})
		must(t, put(t, s, 0, 7))
		note, err := first.OpenReadWrite("data/WAYBILL_SYNCED", vfs.WriteCategoryUnspecified)
		must(t, err)
		must(t, errors.Join(note.Sync(), note.Close()))

		second := first.CrashClone(vfs.CrashCloneCfg{})
		note, err = second.OpenReadWrite("data/WAYBILL_SYNCED", vfs.WriteCategoryUnspecified)
		must(t, err)
		noMarks := pack.Bytes(nil, pack.AppendChecksum([]byte{}, 0))
		_, err = note.WriteAt(noMarks, 0)
		must(t, errors.Join(err, note.Close()))
		open(t, "data", pebble.Options{FS: second})
		synctest.Wait()
		dir, err := second.OpenDir("data")
		must(t, err)
		must(t, errors.Join(dir.Sync(), dir.Close()))

		_, s = open(t, "data", pebble.Options{FS: second.CrashClone(vfs.CrashCloneCfg{})})
		wantRow(t, s, 0, 7)
	})
}
