package cluster_test

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"waybill/client"
	"waybill/interop/harness"
)

func scrape(t *testing.T, c *client.Client) string {
	t.Helper()
	response, err := c.Open(t.Context(), http.MethodGet, "/metrics", nil, nil)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return string(text)
}

func TestStoreUpOutlastsEveryNamespace(t *testing.T) {
	t.Parallel()
	server := ownPostgres(t)
	node := startNode(t, server.URL("postgres"), "cluster: {lease: 2s}\n")
	c := clientOf(t, node, client.Options{})
	await := func(up string, namespaces int) {
		t.Helper()
		eventually(t, "waybill_store_up is "+up, func() bool {
			text := scrape(t, c)
			return strings.Contains(text, "\nwaybill_store_up "+up+"\n") && strings.Count(text, "\nwaybill_namespace_up{") == namespaces
		})
	}
	await("1", 1)
	server.Crash()
	await("0", 0)
	must(t, server.Start(t.Context()))
	await("1", 1)

	// A namespace that cannot open has no series of its own either.
	node.Options.Settings = fmt.Sprintf("cluster: {namespace_stores: {big: %q}}\n", server.URL("missing"))
	must(t, node.Restart(t.Context()))
	await("0", 1)
}

func TestClusterSettingsWithoutAStoreGetAWarning(t *testing.T) {
	const warning = "no effect without --store"
	alone := harness.StartForTest(t, harness.Options{})
	if strings.Contains(alone.Log(), warning) {
		t.Fatal(alone.Log())
	}
	alone.Options.Settings = "cluster: {listen: '127.0.0.1:0'}\n"
	must(t, alone.Restart(t.Context()))
	if !strings.Contains(alone.Log(), warning) {
		t.Fatal(alone.Log())
	}
}

func TestReadsAndHandoversLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	nodes, admin := startFleet(t, 2, url, longLease), connect(t, url)
	clients := []*client.Client{clientOf(t, nodes[0], client.Options{}), clientOf(t, nodes[1], client.Options{})}
	goroutines := func() (total int) {
		for _, c := range clients {
			n, err := strconv.Atoi(regexp.MustCompile(`\ngo_goroutines (\d+)`).FindStringSubmatch(scrape(t, c))[1])
			must(t, err)
			total += n
		}
		return total
	}
	const rounds = 20
	var before int
	for i := range 2 + rounds {
		if i == 2 {
			before = goroutines()
		}
		reader := clientOf(t, nodes[i%2], client.Options{Namespace: fmt.Sprint("unknown", i)})
		if _, err := reader.Topic(t.Context(), "t"); client.StatusOf(err) != http.StatusNotFound {
			t.Fatalf("a read of an unknown namespace: %v", err)
		}
		reader.Close()
		mustRun(t, nodes[0], "cluster", "move", "default", nodes[i%2].HTTP)
		eventually(t, "only the new owner has series", func() bool {
			return strings.Contains(scrape(t, clients[i%2]), `namespace="default"`) && !strings.Contains(scrape(t, clients[1-i%2]), `namespace="`)
		})
		// Through the other node, so that it makes a route. Deleting starts a purger.
		_, err := clients[1-i%2].PutSubscription(t.Context(), client.Subscription{Name: "s"})
		must(t, err)
		must(t, clients[1-i%2].DeleteSubscription(t.Context(), "s"))
	}
	eventually(t, "the goroutines have ended", func() bool { return goroutines() < before+rounds/2 })
	for table, want := range map[string]int64{"waybill_owners": 1, "waybill_namespaces": 1, "waybill_nodes": 2} {
		if n := queryNumber(t, admin, "SELECT count(*) FROM "+table); n != want {
			t.Errorf("%s has %d rows", table, n)
		}
	}
}
