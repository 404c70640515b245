package outbox

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"waybill/interop/harness"
)

func TestTheShipmentsExample(t *testing.T) {
	t.Parallel()
	s, root, program := newScene(t), must(harness.RepoRoot()), filepath.Join(t.TempDir(), "shipments")
	if output, err := exec.Command("go", "build", "-C", root, "-buildvcs=false", "-o", program, "./examples/shipments").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	example := func(flags ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, program, append(flags, "--server", s.waybill.URL(), "--database", s.url)...)
		cmd.Stderr = t.Output()
		return cmd
	}

	output := string(must(example().Output()))
	readme := string(must(os.ReadFile(filepath.Join(root, "examples", "shipments", "README.md"))))
	totals, _, _ := strings.Cut(output, "example.billing")
	if strings.Count(totals, "\n") != 4 || !strings.Contains(readme, totals) {
		t.Errorf("the README does not show this output:\n%s", output)
	}

	// While this is held the warehouse cannot finish, so the kill comes in the middle.
	const orders = 20 + 100
	obstacle := s.begin("INSERT INTO parcels VALUES (60, '{}')")
	again := example("--orders", "100")
	check(again.Start())
	await(t, "the warehouse to get there", func() bool { return s.count(waitingForALock) > 0 })
	check(s.waybill.Restart(ctx))
	check(obstacle.Rollback())
	equal(t, "how it ended", again.Wait(), nil)

	for _, rows := range []string{
		"orders", "parcels", "parcels WHERE steps = '{placed,packed,shipped}'",
		"charges", "orders WHERE (id, cents) IN (SELECT order_id, cents FROM charges)",
	} {
		equal(t, rows, s.count(rows), orders)
	}
}
