package pebble

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"waybill/internal/store"
)

// The first opening stops at each of its steps in turn, as if it were killed there.
func TestAnOlderDirectoryIsMarkedDurablyBeforeItIsWritten(t *testing.T) {
	for steps, finished := 0, false; !finished; steps++ {
		disk := vfs.NewCrashableMem()
		wantFormat := func(when string, lowest, highest int) {
			t.Helper()
			if got, err := readFormat(disk.CrashClone(vfs.CrashCloneCfg{}), "/data"); err != nil || got < lowest || got > highest {
				t.Fatalf("stopped after %d steps, a power loss %s leaves format %d, %v", steps, when, got, err)
			}
		}
		open := func(disk vfs.FS, onlyRead bool) error {
			lock, err := lockDirectory(disk, "/data", onlyRead)
			if err != nil {
				return err
			}
			return lock.Close()
		}
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		must(makeDirectory(disk, "/data"))
		must(writeFile(disk, "/data", formatFile, []byte("1\n")))
		must(open(disk, true))
		wantFormat("after a read", 1, 1)

		left := steps
		finished = open(errorfs.Wrap(disk, errorfs.InjectorFunc(func(errorfs.Op) error {
			if left--; left < 0 {
				return errorfs.ErrInjected
			}
			return nil
		})), false) == nil
		wantFormat("at once", 1, store.FormatVersion)
		must(open(disk, false))
		wantFormat("after the next start", store.FormatVersion, store.FormatVersion)
	}
}
