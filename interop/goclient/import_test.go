// Package goclient tests the Go client as a program outside this repository gets it.
package goclient

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"waybill/interop/harness"
)

func TestAnotherModuleImportsTheClientAsTheManualSays(t *testing.T) {
	root, err := harness.RepoRoot()
	if err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile(filepath.Join(root, "docs", "client.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Importing it\n")
	section, _, _ = strings.Cut(section, "\n## ")

	// The commands run in the page's order, and its program is saved where it stands.
	var script, want string
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(section, -1) {
		switch language, text := block[1], block[2]; language {
		case "sh":
			script += text
		case "go":
			script += "cat >main.go <<'END'\n" + text + "END\n"
		default:
			want = text
		}
	}
	if script == "" || want == "" {
		t.Fatal("docs/client.md has no section on importing, with commands and their output")
	}
	// What was vendored must be enough, without the checkout.
	script += "rm ../waybill\ngo list -deps . >/dev/null\n"

	dir := t.TempDir()
	if err := os.Symlink(root, filepath.Join(dir, "waybill")); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-euc", script)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	cmd.Env = append(os.Environ(), "GOPROXY=off", "GOSUMDB=off", "GOWORK=off", "GOTOOLCHAIN=local",
		"WAYBILL_SERVER="+harness.StartForTest(t, harness.Options{}).URL(), "WAYBILL_SECRET=")
	if got, err := cmd.Output(); err != nil || string(got) != want {
		t.Errorf("the commands printed %q (%v), and the page shows %q", got, err, want)
	}
}
