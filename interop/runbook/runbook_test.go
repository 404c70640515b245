// Package runbook_test takes the commands of a procedure from docs/runbook.md or the README, and runs them in a
// shell against the built program.
package runbook_test

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"waybill/client"
	"waybill/interop/harness"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// commandsBetween returns the lines of the sh blocks in one part of a page.
func commandsBetween(t *testing.T, path, from, to string) (commands []string) {
	page, err := os.ReadFile("../../" + path)
	check(t, err)
	_, section, _ := strings.Cut(string(page), from)
	section, _, _ = strings.Cut(section, to)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(section, -1) {
		commands = append(commands, strings.Split(block[1], "\n")...)
	}
	return commands
}

// shellFor returns what runs scripts in one directory, where waybill is the built program and talks to the server.
func shellFor(t *testing.T, server *harness.Waybill) func(script string) ([]byte, error) {
	binary, err := harness.Binary()
	check(t, err)
	dir := t.TempDir()
	check(t, os.Symlink(binary, filepath.Join(dir, "waybill")))
	return func(script string) ([]byte, error) {
		shell := exec.CommandContext(t.Context(), "sh", "-ec", script)
		shell.Dir, shell.Env = dir, []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "WAYBILL_SERVER=" + server.URL()}
		return shell.CombinedOutput()
	}
}

// warehouse is a receiver that refuses what is not JSON, and version 2 until it is upgraded.
type warehouse struct {
	t        *testing.T
	api      *client.Client
	upgraded bool
}

// work answers all that is ready, and returns the bodies that it took.
func (w *warehouse) work() (taken []string) {
	for {
		got, err := w.api.Receive(w.t.Context(), "warehouse", client.ReceiveOptions{})
		if check(w.t, err); len(got) == 0 {
			return taken
		}
		verb, answer := "ack", map[string]any{"receipts": []string{got[0].Receipt}}
		if !json.Valid(got[0].Body) || got[0].Version == "2" && !w.upgraded {
			verb, answer["class"] = "nack", client.InvalidPayload
		} else {
			taken = append(taken, string(got[0].Body))
		}
		check(w.t, w.api.Do(w.t.Context(), http.MethodPost, "/v1/subscriptions/warehouse/"+verb, answer, nil))
	}
}

func TestTheProcedureForAMalformedPayload(t *testing.T) {
	server := harness.StartForTest(t, harness.Options{})
	api, err := client.New(server.URL(), client.Options{})
	check(t, err)
	defer api.Close()
	check(t, api.Do(t.Context(), http.MethodPut, "/v1/topics/shipments", map[string]any{}, nil))
	_, err = api.PutSubscription(t.Context(), client.Subscription{Name: "warehouse", Bindings: []client.Binding{{Topic: "shipments"}}})
	check(t, err)
	for _, e := range []client.Event{
		{Key: "SHP-1", Type: "shipment.packed", Version: "1", Body: []byte(`{"weight": 2,5}`)},
		{Key: "SHP-1", Type: "shipment.sent", Version: "1", Body: []byte(`"behind"`)},
		{Key: "SHP-2", Type: "shipment.packed", Version: "2", Body: []byte(`"new"`)},
		{Key: "SHP-3", Type: "shipment.test", Version: "1", Body: []byte(`junk`)},
		{Key: "SHP-4", Type: "shipment.packed", Version: "1", Body: []byte(`"fine"`)},
	} {
		_, err := api.Publish(t.Context(), "shipments", e)
		check(t, err)
	}
	receiver := &warehouse{t: t, api: api}
	receiver.work()

	// A step has a part of its command, what that must print, and what the receiver must then get.
	steps := []struct{ command, prints, delivers string }{
		{"status", `(?m)^SHP-1 +1 `, ""},
		{"dead list", `(?s)SHP-1.*SHP-2.*SHP-3`, ""},
		{"EVENT=", `^$`, ""},
		{"dead show", `\| \{"weight": 2,5\}`, ""},
		{"dead list", `^EVENT.*\n.*SHP-1 .*\n.*SHP-2 .*\n$`, ""},
		{"delivered list", `^EVENT.*\n.*SHP-4 .*\n$`, ""},
		{"dead export", `Wrote 3 dead letters`, ""},
		{"--raw", `^$`, ""},
		{"sed", `^$`, ""},
		{"--body-file", `Redrove 1 dead letter with a corrected body of 15 bytes`, `{"weight": 2.5} "behind"`},
		{"trace", `(?s)2,5.*warehouse: delivered.*body corrected after attempt 1`, ""},
		{"--dry-run", `Would redrive 1 dead letter`, ""},
		{"dead redrive", `Redrove 1 dead letter`, `"new"`},
		{"dead discard", `Discarded 1 dead letter`, ""},
		{"replay", `Replaying up to 1 event`, `"fine"`},
		{"replay", `Would replay up to 0 events`, ""},
		{"dead list", `^None.\n$`, ""},
		{"actions", `(?s)replay.*discard.*redrive.*corrected body`, ""},
	}
	commands := commandsBetween(t, "docs/runbook.md", "\n## A malformed payload\n", "\n## ")
	if len(commands) != len(steps) {
		t.Fatalf("the page has %d commands, and this test %d steps", len(commands), len(steps))
	}
	shell := shellFor(t, server)
	for i, command := range commands {
		step := steps[i]
		if !strings.Contains(command, step.command) {
			t.Fatalf("command %d is %q, and its step is about %q", i+1, command, step.command)
		}
		// The file carries the page's one variable from shell to shell.
		printed, err := shell("touch event\nEVENT=$(cat event)\n" + command + "\necho \"$EVENT\" > event")
		if err != nil || !regexp.MustCompile(step.prints).Match(printed) {
			t.Fatalf("%s\nwant %s, got %v:\n%s", command, step.prints, err, printed)
		}
		receiver.upgraded = receiver.upgraded || slices.Contains(strings.Fields(command), "--dry-run")
		if got := strings.Join(receiver.work(), " "); got != step.delivers {
			t.Fatalf("%s\ndelivered %s, want %s", command, got, step.delivers)
		}
	}
}
