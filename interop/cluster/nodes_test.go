package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/workload"
)

const (
	adminSecret = "admin-secret-for-tests"
	appUser     = "app"
	appSecret   = "app-secret-for-tests"
	users       = "users:\n  - {name: " + appUser + ", secret: " + appSecret + ", roles: [admin]}\n"
)

// fleet is running servers. Each is named by its HTTP address, as nodes are by default.
type fleet []*harness.Waybill

func startNode(t *testing.T, storeURL, settings string) *harness.Waybill {
	t.Helper()
	return harness.StartForTest(t, harness.Options{
		Store: storeURL, Settings: users + settings,
		Env: []string{"WAYBILL_ADMIN_SECRET=" + adminSecret, "WAYBILL_SECRET=" + adminSecret},
	})
}

func startFleet(t *testing.T, size int, storeURL, settings string) (nodes fleet) {
	t.Helper()
	for range size {
		nodes = append(nodes, startNode(t, storeURL, settings))
	}
	nodes.awaitAgreement(t)
	return nodes
}

func clientOf(t *testing.T, node *harness.Waybill, opts client.Options) *client.Client {
	t.Helper()
	if opts.Secret == "" {
		opts.Secret = adminSecret
	}
	c, err := client.New(node.URL(), opts)
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

// awaitAgreement waits until every node lists just these nodes, and the same owner for each
// namespace. It returns the owners by namespace.
func (nodes fleet) awaitAgreement(t *testing.T) (owners map[string]*harness.Waybill) {
	t.Helper()
	var clients []*client.Client
	for _, node := range nodes {
		clients = append(clients, clientOf(t, node, client.Options{}))
	}
	eventually(t, "the nodes agree", func() bool {
		var first []client.Ownership
		for i, c := range clients {
			cluster, err := c.Cluster(t.Context())
			if i == 0 {
				first = cluster.Namespaces
			}
			if err != nil || len(cluster.Nodes) != len(nodes) || !slices.Equal(cluster.Namespaces, first) {
				return false
			}
		}
		owners = map[string]*harness.Waybill{}
		for _, o := range first {
			i := slices.IndexFunc(nodes, func(node *harness.Waybill) bool { return node.HTTP == o.Owner })
			if i < 0 {
				return false
			}
			owners[o.Namespace] = nodes[i]
		}
		return true
	})
	return owners
}

func (nodes fleet) without(gone ...*harness.Waybill) fleet {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *harness.Waybill) bool { return slices.Contains(gone, node) })
}

// startLoad starts the clients of the four doors on one node, as its user.
func startLoad(t *testing.T, node *harness.Waybill) *workload.Load {
	load := workload.New(t, workload.Config{Doors: workload.DoorsOf(node), User: appUser, Secret: appSecret, FollowKafkaMetadata: true})
	load.SetPace(4 * workload.Pace)
	load.Start()
	return load
}

// run runs the command line against a node, and returns all that it printed.
func run(t *testing.T, node *harness.Waybill, args ...string) (string, error) {
	t.Helper()
	cmd, err := node.Command(t.Context(), args...)
	must(t, err)
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("waybill %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func mustRun(t *testing.T, node *harness.Waybill, args ...string) string {
	t.Helper()
	output, err := run(t, node, args...)
	must(t, err)
	return output
}

func wantRefusal(t *testing.T, node *harness.Waybill, want string, args ...string) {
	t.Helper()
	if output, err := run(t, node, args...); err == nil || !strings.Contains(output, want) {
		t.Fatalf("waybill %q should fail with %q, and printed:\n%s", args, want, output)
	}
}
