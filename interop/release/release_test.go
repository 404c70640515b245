// Package release holds the present program to two promises: what was written against a release
// keeps working, and what a release stored opens whole.
package release

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"waybill/interop/harness"
)

var buildRelease = sync.OnceValues(func() (harness.Release, error) { return harness.BuildRelease(harness.ReleasedCommit) })

func released(t *testing.T) harness.Release {
	t.Helper()
	release, err := buildRelease()
	must(t, err)
	return release
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAMissingHistoryIsExplained(t *testing.T) {
	t.Setenv("WAYBILL_TOOLS", t.TempDir())
	if _, err := harness.BuildRelease("0000000"); err == nil || !strings.Contains(err.Error(), "whole history") {
		t.Errorf("got %v", err)
	}
}

func TestTheReleasedCommandLineWorksThePresentServer(t *testing.T) {
	t.Parallel()
	old := released(t)
	w := harness.StartForTest(t, harness.Options{})
	w.Options.Program = old.Program
	topology, err := filepath.Abs("testdata/topology.yaml")
	must(t, err)

	for _, step := range []struct {
		command string
		last    string
		want    string
	}{
		{"topic create shipments --retention 30d", "", ``},
		{"topic update shipments --retention 20d", "", ``},
		{"topic show shipments --json", "", `"retention":"20d"`},
		{"sub create warehouse --topic shipments --retry-initial 1h", "", ``},
		{"sub create warehouse --topic shipments --retry-initial 1h", "", ``},
		{"sub update warehouse --max-attempts 7", "", ``},
		{"sub show warehouse --json", "", `"max_attempts":7`},
		{"apply -f", topology, `billing`},
		{"apply -f", topology, `unchanged`},
		{"sub list", "", `(?s)billing.*warehouse`},
		{"publish shipments broken --key A --dedup-key once", "", `^e`},
		{"publish shipments broken --key A --dedup-key once --json", "", `"duplicate":true`},
		{"publish shipments behind --key A", "", `^e`},
		{"publish shipments denied --key B -H lang=en", "", `^e`},
		{"tail shipments --from earliest --no-follow --raw", "", `^broken\nbehind\ndenied\n$`},
		{"consume warehouse --count 2 --exec", "grep -q broken && { echo bad address >&2; exit 65; }; exit 77", ``},
		{"status", "", `(?m)^warehouse .* auth `},
		{"status warehouse", "", `waiting on +backoff 1, key 1\n`},
		{"pending list warehouse --class auth", "", `(?m)^e\S+ +B +- +1 +backoff +auth`},
		{"dead list warehouse", "", `invalid_payload`},
		{"dead export warehouse", "", `"key":"A"`},
		{"pause warehouse", "", `paused`},
		{"resume warehouse", "", `^warehouse`},
		{"dead redrive warehouse --all --dry-run", "", `^Would redrive 1 dead letter`},
		{"dead redrive warehouse --all", "", `^Redrove 1 dead letter`},
		{"consume warehouse --count 1 --exec", "exit 65", ``},
		{"dead discard warehouse --all --yes", "", `^Discarded 1 dead letter`},
		{"consume warehouse --count 1 --raw", "", `^behind\n$`},
		{"pending discard warehouse --key B --yes --json", "", `"count":1`},
		{"replay warehouse --from earliest --yes", "", ``},
		{"consume warehouse --count 3 --json", "", `(?s)("generation":1.*){3}`},
		{"actions warehouse", "", `(?s)replay.*discard.*redrive.*resume.*pause`},
		{"group list --json", "", `\[\]`},
		{"source list --json", "", `\[\]`},
		{"sub delete warehouse --yes", "", ``},
		{"topic delete shipments --yes", "", ``},
	} {
		args := strings.Fields(step.command)
		if step.last != "" {
			args = append(args, step.last)
		}
		if printed, err := w.Run(t.Context(), args...); err != nil || !regexp.MustCompile(step.want).MatchString(printed) {
			t.Errorf("%q: %v\nit printed:\n%s\nwant %s", args, err, printed, step.want)
		}
	}

	// The release verifies a backup as it copies it, and is documented to refuse a newer format.
	if _, err := w.Run(t.Context(), "backup", filepath.Join(t.TempDir(), "backup")); err == nil || !strings.Contains(err.Error(), "newer version") {
		t.Errorf("a backup gave %v", err)
	}
}

func TestAProgramWrittenForTheReleasedClientWorks(t *testing.T) {
	t.Parallel()
	source, err := filepath.Abs("testdata/program.go")
	must(t, err)
	present, err := harness.RepoRoot()
	must(t, err)
	const want = `repeat is a duplicate: true
log: [a b c d]
first: a attempt 1 lang en, idempotency key as documented: true
extend and release: [ok] [ok]
handled: [a b d]
dead letter: c invalid_payload
redriven: 1
again: c
ack: [ok]
missing topic: true
`
	for name, module := range map[string]string{"as it was built": released(t).Dir, "built again": present} {
		t.Run(name, func(t *testing.T) {
			program := filepath.Join(t.TempDir(), "program")
			must(t, harness.Build(module, source, program))
			w := harness.StartForTest(t, harness.Options{})
			if printed, err := exec.CommandContext(t.Context(), program, w.URL()).CombinedOutput(); err != nil || string(printed) != want {
				t.Errorf("%v\nit printed:\n%s", err, printed)
			}
		})
	}
}
