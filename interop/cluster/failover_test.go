package cluster_test

import (
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"waybill/client"
	"waybill/interop/harness"
)

// TestFailover runs with the default lease. With -v it reports, for each failure and each door,
// the time until publishes were being confirmed again.
func TestFailover(t *testing.T) {
	t.Parallel()
	primary := ownPostgres(t)
	standby := standbyOf(t, primary)
	var nodes fleet
	var links []*link
	for range 3 {
		link := newLink(t, primary.Addr)
		url := fmt.Sprintf("postgres://postgres@%s,%s/postgres?sslmode=disable", link.addr, standby.Addr)
		nodes, links = append(nodes, startNode(t, url, "")), append(links, link)
	}
	nodes.awaitAgreement(t)
	load := startLoad(t, nodes)
	load.awaitProgress(t)

	for _, failure := range []struct {
		name          string
		cause, repair func(owner *harness.Waybill)
	}{
		{
			"the owner is killed",
			func(owner *harness.Waybill) { owner.Kill() },
			func(owner *harness.Waybill) { must(t, owner.Restart(t.Context())) },
		},
		{
			"the owner is frozen",
			func(owner *harness.Waybill) { owner.Signal(syscall.SIGSTOP) },
			func(owner *harness.Waybill) { owner.Signal(syscall.SIGCONT) },
		},
		{
			"the owner's link is cut, and a commit's answer lost",
			func(owner *harness.Waybill) { <-links[slices.Index(nodes, owner)].cutAt(bodyPrefix, true) },
			func(owner *harness.Waybill) {
				awaitRefusals(t, owner)
				links[slices.Index(nodes, owner)].restore()
			},
		},
		{
			"the owner gets SIGTERM",
			func(owner *harness.Waybill) { owner.Signal(syscall.SIGTERM) },
			func(owner *harness.Waybill) {
				must(t, owner.Wait())
				must(t, owner.Restart(t.Context()))
			},
		},
		{
			"PostgreSQL crashes and is back",
			func(*harness.Waybill) {
				primary.Crash()
				awaitRefusals(t, nodes...)
				must(t, primary.Start(t.Context()))
			},
			func(*harness.Waybill) {},
		},
		{
			"the primary is lost and its standby promoted",
			func(*harness.Waybill) {
				primary.Crash()
				must(t, standby.Promote(t.Context()))
			},
			func(*harness.Waybill) {},
		},
	} {
		owner := nodes.awaitAgreement(t)["default"]
		failure.cause(owner)
		t.Logf("%s: %s", failure.name, load.awaitProgress(t))
		failure.repair(owner)
		load.awaitProgress(t)
		load.awaitRead(t)
	}

	confirmed := load.confirmedNow()
	load.awaitRead(t)
	load.stop()
	load.auditLog(t, clientOf(t, nodes[0], client.Options{}), confirmed)
	t.Logf("confirmed: %v", confirmed)
	mustRun(t, nodes[0], "check")
}

// awaitRefusals waits until each node says that it is not ready, and answers a publish with 503.
func awaitRefusals(t *testing.T, nodes ...*harness.Waybill) {
	t.Helper()
	for _, node := range nodes {
		c := clientOf(t, node, client.Options{RetryFor: -1})
		eventually(t, "the node is not ready", func() bool {
			return client.StatusOf(c.Do(t.Context(), http.MethodGet, "/readyz", nil, nil)) == http.StatusServiceUnavailable
		})
		eventually(t, "the node refuses publishes", func() bool {
			_, err := c.Publish(t.Context(), loadTopic, client.Event{Key: "probe", Body: []byte(bodyOf("probe", 1))})
			return client.StatusOf(err) == http.StatusServiceUnavailable
		})
	}
}
