package outbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"waybill/interop/harness"
)

func TestTheShop(t *testing.T) {
	t.Parallel()
	shop := filepath.Join(must(harness.RepoRoot()), "examples", "shop")
	ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
	defer cancel()
	env := append(os.Environ(),
		"WAYBILL_BIN="+must(harness.Binary()), "SHOP_BUILD="+t.TempDir(), "SHOP_SERVER=", "SHOP_DATABASE=",
		fmt.Sprint("SHOP_SERVER_PORT=", harness.FreePort()), fmt.Sprint("SHOP_WAREHOUSE_PORT=", harness.FreePort()),
		fmt.Sprint("SHOP_DATABASE_PORT=", harness.FreePort()),
		"PIP_NO_INDEX=1", "PIP_FIND_LINKS="+must(harness.Tool("sdk", "wheels"))+" "+must(harness.Tool("shop", "wheels")),
		"npm_config_offline=true", "npm_config_update_notifier=false", "npm_config_cache="+must(harness.Tool("sdk", "npm-cache")))
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, filepath.Join(shop, "run.sh"), args...)
		cmd.Env, cmd.Stderr, cmd.WaitDelay = env, t.Output(), patience
		// The script stops what it started.
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		return cmd
	}

	output, err := command().Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Logf("%s", output)
	totals, retries, _ := strings.Cut(string(output), "shop.warehouse")
	if strings.Count(totals, "\n") != 5 || !strings.Contains(string(must(os.ReadFile(filepath.Join(shop, "README.md")))), totals) {
		t.Error("the README does not show these totals")
	}
	if strings.Count(retries, "retries") != 4 || strings.Contains(retries, ": 0 retries") {
		t.Error("not every subscriber met its fault")
	}

	// While this is held the warehouse cannot finish, so the kill comes in the middle.
	const orders = 100
	db := newDatabase(t)
	waybill, c := startWaybill(t)
	db.run("CREATE TABLE parcels (order_id bigint PRIMARY KEY, steps text[] NOT NULL)")
	obstacle := must(db.BeginTx(ctx, nil))
	must(obstacle.ExecContext(ctx, "INSERT INTO parcels VALUES (40, '{}')"))
	env = append(env, "SHOP_SERVER="+waybill.URL(), "SHOP_DATABASE="+db.url)
	again := command("--orders", fmt.Sprint(orders))
	check(again.Start())
	t.Cleanup(func() { _ = again.Wait() })
	await(t, "the warehouse to get there", func() bool { return db.count(waitingForALock) > 0 })
	check(waybill.Restart(ctx))
	check(obstacle.Rollback())
	equal(t, "how it ended", again.Wait(), nil)

	for _, rows := range []string{
		"orders", "parcels", "parcels WHERE steps = '{placed,packed,shipped}'",
		"charges", "orders WHERE (id, cents) IN (SELECT order_id, cents FROM charges)",
		"points", "orders WHERE (id, cents / 100) IN (SELECT order_id, points FROM points)",
	} {
		equal(t, rows, db.count(rows), orders)
	}
	equal(t, "receipts", must(c.Topic(ctx, "shop.mail")).Stats.Events, orders)
}
