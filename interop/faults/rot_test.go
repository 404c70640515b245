package faults_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"waybill/interop/harness"
	"waybill/interop/workload"
)

// The tests of internal/store/pebble damage every file in many ways. This holds the whole program
// to the same rule, for a few: it names the file, or else has lost nothing.
func TestDamagedFilesAreNamed(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{Settings: "write_buffer: 256KiB\n"}) // so that the larger bodies go to bulk files
	l := workload.New(t, workload.Config{Seed: 1, Doors: workload.DoorsOf(w)})
	l.StartProducers()
	l.AwaitConfirms(20)
	must(t, w.Restart(t.Context()))
	l.AwaitConfirms(5)
	l.StopProducing()
	w.Kill()
	sound := w.DataDir + ".sound"
	must(t, os.Rename(w.DataDir, sound))
	restore := func() {
		must(t, os.RemoveAll(w.DataDir))
		must(t, os.CopyFS(w.DataDir, os.DirFS(sound)))
	}
	check := func() (string, error) {
		cmd, err := w.Command(t.Context(), "check")
		must(t, err)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	restore()
	soundReport, err := check()
	must(t, err)

	random := rand.New(rand.NewPCG(*firstSeed, 0))
	for _, pattern := range []string{"*.log", "*.sst", "*.blob", "*.bulk", "MANIFEST-*", "OPTIONS-*", "WAYBILL_SYNCED", "WAYBILL_FORMAT"} {
		for _, harm := range []string{"truncated", "flipped"} {
			restore()
			path, content := newestOf(t, filepath.Join(w.DataDir, pattern))
			if at := random.IntN(len(content)); harm == "truncated" {
				content = content[:at]
			} else {
				content[at] ^= 1 << random.IntN(8)
			}
			must(t, os.WriteFile(path, content, 0o600))
			name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
			report, err := check()
			t.Logf("%s %s: %.200s", filepath.Base(path), harm, report)
			if named := err != nil && strings.Contains(report, name) && !strings.Contains(report, "panic"); !named && report != soundReport {
				t.Errorf("%s %s: waybill check says %v:\n%s", filepath.Base(path), harm, err, report)
			}
			if err != nil && (pattern == "*.log" || pattern == "MANIFEST-*") {
				if err := w.Restart(t.Context()); !strings.Contains(fmt.Sprint(err), name) {
					t.Errorf("%s %s: waybill serve says %v", filepath.Base(path), harm, err)
				}
				w.Kill()
			}
		}
	}

	restore()
	must(t, w.Restart(t.Context()))
	l.StartConsumers()
	l.Verify()
}

// newestOf leaves out the zeros at a file's end, which are room that was never written. A kill may leave nothing else.
func newestOf(t *testing.T, pattern string) (path string, written []byte) {
	paths, err := filepath.Glob(pattern)
	for _, path := range slices.Backward(paths) {
		content, err := os.ReadFile(path)
		must(t, err)
		if written = bytes.TrimRight(content, "\x00"); len(written) > 0 {
			return path, written
		}
	}
	t.Fatalf("no %s: %v", pattern, err)
	return "", nil
}
