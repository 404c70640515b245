package runbook_test

import (
	"regexp"
	"strings"
	"testing"

	"waybill/interop/harness"
)

func TestTheReadmesFirstSteps(t *testing.T) {
	server := harness.StartForTest(t, harness.Options{})
	commands := commandsBetween(t, "README.md", "In a second terminal:", "\n## ")
	printed, err := shellFor(t, server)(strings.Join(commands, "\n"))
	if want := `(?s)left the depot.*warehouse.*delivered`; err != nil || !regexp.MustCompile(want).Match(printed) {
		t.Fatalf("want %s, got %v:\n%s", want, err, printed)
	}
}
