package cluster_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/workload"
)

// longLease outlasts a test, so whatever changes hands did not wait for a lease to end.
const longLease = "cluster: {lease: 10m}\n"

func TestEveryDoorWorksOnANodeThatOwnsNothing(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 2, newStoreURL(t), longLease)
	owner := nodes.awaitAgreement(t)["default"]
	other := nodes.without(owner)
	load := startLoad(t, other[0])

	admin := clientOf(t, other[0], client.Options{})
	for page, want := range map[string]string{"/topics": workload.OrdersTopic, "/nodes": owner.HTTP} {
		answer, err := admin.Open(t.Context(), http.MethodGet, page, nil, nil)
		must(t, err)
		html, _ := io.ReadAll(answer.Body)
		_ = answer.Body.Close()
		if !strings.Contains(string(html), want) {
			t.Errorf("%s does not show %q:\n%s", page, want, html)
		}
	}
	for _, action := range []string{"pause", "resume"} {
		form := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
		_, err := admin.Open(t.Context(), http.MethodPost, "/"+action, form, strings.NewReader("name="+workload.HTTPQueue)) //nolint:bodyclose // A redirect is an error, with no body.
		if client.StatusOf(err) != http.StatusSeeOther {
			t.Fatalf("the page's %s: %v", action, err)
		}
		if s, err := admin.Subscription(t.Context(), workload.HTTPQueue); err != nil || s.Stats.Paused != (action == "pause") {
			t.Fatalf("after the page's %s: %+v, %v", action, s.Stats, err)
		}
	}
	if _, err := clientOf(t, other[0], client.Options{Secret: "wrong"}).Topics(t.Context()); client.StatusOf(err) != http.StatusUnauthorized {
		t.Errorf("with a wrong secret: %v", err)
	}

	// There and back, which also reopens a namespace on a node that has closed it.
	for _, to := range []*harness.Waybill{other[0], owner} {
		mustRun(t, other[0], "cluster", "move", "default", to.HTTP)
		if got := nodes.awaitAgreement(t)["default"]; got != to {
			t.Fatalf("the namespace is on %s, not %s", got.HTTP, to.HTTP)
		}
		load.AwaitConfirms(3)
	}
	must(t, owner.Stop())
	load.AwaitConfirms(3)
	load.Verify()
}

// curl asks first, with Expect, for any body over a megabyte.
func TestOwnerAnswersAClientThatAsksBeforeItSendsABody(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 2, newStoreURL(t), longLease)
	asking := &http.Client{Transport: &http.Transport{ExpectContinueTimeout: patience}}
	c := clientOf(t, nodes.without(nodes.awaitAgreement(t)["default"])[0], client.Options{HTTPClient: asking})
	_, err := c.PutTopic(t.Context(), client.Topic{Name: "t"})
	must(t, err)
	publish := func(body []byte) error {
		answer, err := c.Open(t.Context(), http.MethodPost, "/v1/topics/t/events", http.Header{"Expect": {"100-continue"}}, bytes.NewReader(body))
		if err != nil {
			return err
		}
		return answer.Body.Close()
	}
	huge := make([]byte, 40<<20)
	must(t, publish(huge[:2<<20]))
	for range 20 {
		if err := publish(huge); client.StatusOf(err) != http.StatusRequestEntityTooLarge {
			t.Fatalf("got %v", err)
		}
	}
}

func TestNamespacesSpreadAndStayWherePinned(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	nodes := startFleet(t, 1, url, longLease)
	for i := range 5 {
		_, err := clientOf(t, nodes[0], client.Options{Namespace: fmt.Sprint("team", i)}).PutTopic(t.Context(), client.Topic{Name: "t"})
		must(t, err)
	}
	nodes = append(nodes, startNode(t, url, longLease), startNode(t, url, longLease))
	eventually(t, "each node has two namespaces", func() bool {
		counts := map[*harness.Waybill]int{}
		for _, owner := range nodes.awaitAgreement(t) {
			counts[owner]++
		}
		return counts[nodes[0]] == 2 && counts[nodes[1]] == 2
	})
	// A namespace's very first request works on any node, wherever the namespace is put.
	for i, node := range nodes {
		_, err := clientOf(t, node, client.Options{Namespace: fmt.Sprint("late", i)}).PutTopic(t.Context(), client.Topic{Name: "t"})
		must(t, err)
	}

	home := nodes[2]
	if table := mustRun(t, nodes[0], "cluster", "move", "team0", home.HTTP); strings.Count(table, home.HTTP) < 4 {
		t.Fatalf("the table does not show the node, its door, its namespace and the pin:\n%s", table)
	}
	must(t, home.Stop())
	nodes.without(home).awaitAgreement(t)
	must(t, home.Restart(t.Context()))
	eventually(t, "the pinned namespace is back", func() bool { return nodes.awaitAgreement(t)["team0"] == home })
	// After a crash, a node does not wait out its own old lease.
	must(t, home.Restart(t.Context()))
	eventually(t, "the pinned namespace is served", func() bool {
		_, err := clientOf(t, nodes[0], client.Options{Namespace: "team0"}).Topic(t.Context(), "t")
		return err == nil
	})
	mustRun(t, nodes[1], "cluster", "unpin", "team0")

	wantRefusal(t, nodes[0], `node "nowhere" not found`, "cluster", "move", "team0", "nowhere")
	wantRefusal(t, nodes[0], `namespace "nothing" not found`, "cluster", "move", "nothing", home.HTTP)
	wantRefusal(t, nodes[0], "already named", "serve", "--node-name", home.HTTP, "--http", harness.FreeAddr(), "--amqp", "off", "--kafka", "off", "--sqs", "off")
	app := clientOf(t, nodes[0], client.Options{Secret: appSecret})
	if cluster, err := app.Cluster(t.Context()); err != nil || len(cluster.Namespaces) != 1 {
		t.Errorf("a user of one namespace sees %+v, %v", cluster.Namespaces, err)
	}
	if _, err := app.MoveNamespace(t.Context(), "default", home.HTTP); client.StatusOf(err) != http.StatusForbidden {
		t.Errorf("a move by the admin of one namespace: %v", err)
	}
}

func TestPushesComeFromTheOwnerAlone(t *testing.T) {
	t.Parallel()
	var pushes atomic.Int64
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { pushes.Add(1) }))
	defer receiver.Close()
	nodes := startFleet(t, 2, newStoreURL(t), longLease)
	c := clientOf(t, nodes[1], client.Options{})
	_, err := c.PutSubscription(t.Context(), client.Subscription{Name: "hook", Push: &client.Push{URL: receiver.URL}})
	must(t, err)
	for sent := range int64(3) {
		mustRun(t, nodes[0], "cluster", "move", "default", nodes[sent%2].HTTP)
		_, err := c.Enqueue(t.Context(), "hook", client.Event{})
		must(t, err)
		eventually(t, "the push is recorded", func() bool {
			s, err := c.Subscription(t.Context(), "hook")
			return err == nil && s.Stats.Delivered == sent+1
		})
	}
	if pushes.Load() != 3 {
		t.Fatalf("3 events made %d pushes", pushes.Load())
	}
}

func TestNamespaceMovesToADatabaseOfItsOwn(t *testing.T) {
	t.Parallel()
	mainURL, ownURL, file := newStoreURL(t), newStoreURL(t), t.TempDir()+"/big.waybill"
	node := startNode(t, mainURL, "")
	big := clientOf(t, node, client.Options{Namespace: "big"})
	_, err := big.PutTopic(t.Context(), client.Topic{Name: "before"})
	must(t, err)
	mustRun(t, node, "backup", "--namespace", "big", file)
	mustRun(t, node, "restore", "--store", ownURL, file)

	node.Options.Settings += fmt.Sprintf("cluster:\n  namespace_stores:\n    big: %q\n", ownURL)
	must(t, node.Restart(t.Context()))
	if _, err := big.Topics(t.Context()); client.StatusOf(err) != http.StatusServiceUnavailable || !strings.Contains(node.Log(), "cluster rehome") {
		t.Fatalf("before the move was confirmed: %v\n%s", err, node.Log())
	}
	mustRun(t, node, "cluster", "rehome", "big")
	eventually(t, "the namespace is served", func() bool {
		_, err := big.Topic(t.Context(), "before")
		return err == nil
	})
	_, err = big.PutTopic(t.Context(), client.Topic{Name: "only-in-its-own"})
	must(t, err)
	const query = `SELECT count(*) FROM waybill_rows WHERE position('only-in-its-own' IN key || value) > 0`
	if queryNumber(t, connect(t, mainURL), query) != 0 || queryNumber(t, connect(t, ownURL), query) == 0 {
		t.Fatal("the new topic is not in the namespace's own database alone")
	}

	// Without the settings, these would find the stale rows in the main database, or none at all.
	_, err = connect(t, mainURL).Exec(t.Context(), `DELETE FROM waybill_rows WHERE namespace = (SELECT id FROM waybill_namespaces WHERE name = 'big')`)
	must(t, err)
	wantRefusal(t, node, "last served from another database", "backup", "--force", "--store", mainURL, file)
	wantRefusal(t, node, "last served from another database", "check")
	for _, flags := range [][]string{nil, {"--config", node.Dir + "/settings.yaml"}} {
		if listed := mustRun(t, node, append([]string{"backup", "--force", file}, flags...)...); !strings.Contains(listed, "big") {
			t.Errorf("with %q the backup holds:\n%s", flags, listed)
		}
	}
}

// A publish with a dedup key reads before it writes, so no failed commit tells the owner.
func TestOwnerRecoversFromALateEpochOfItsPredecessor(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	c := clientOf(t, startNode(t, url, longLease), client.Options{})
	_, err := c.PutTopic(t.Context(), client.Topic{Name: "t"})
	must(t, err)
	_, err = openDB(t, url).Opener("default")(t.Context())
	must(t, err)
	_, err = c.Publish(t.Context(), "t", client.Event{DedupKey: "once"})
	must(t, err)
}

func TestClientsAreNotToldTheDatabasesWords(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	node := startNode(t, url, longLease)
	c := clientOf(t, node, client.Options{RetryFor: -1})
	_, err := c.PutTopic(t.Context(), client.Topic{Name: "t"})
	must(t, err)
	_, err = connect(t, url).Exec(t.Context(), `ALTER TABLE waybill_rows ADD CONSTRAINT internal_detail CHECK (position('refused' IN value) = 0)`)
	must(t, err)
	_, err = c.Publish(t.Context(), "t", client.Event{Body: []byte("refused")})
	if client.StatusOf(err) != http.StatusServiceUnavailable || strings.Contains(err.Error(), "internal_detail") {
		t.Fatalf("got %v", err)
	}
	must(t, node.AwaitLog(t.Context(), "internal_detail"))
}

func TestKafkaMetadataListsEachNodeAsItAdvertisesItself(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	nodes := fleet{startNode(t, url, longLease)}
	mapped := newLink(t, nodes[0].Kafka).addr
	nodes = append(nodes, startNode(t, url, longLease+fmt.Sprintf("kafka: {advertise: %q}\n", mapped)))
	nodes.awaitAgreement(t)
	brokers, err := kafkaAdmin(t, nodes[1]).ListBrokers(t.Context())
	must(t, err)
	var listed []string
	for _, b := range brokers {
		listed = append(listed, fmt.Sprint(b.Host, ":", b.Port))
	}
	if want := []string{nodes[0].Kafka, mapped}; !slices.Equal(listed, want) {
		t.Fatalf("the brokers are %q, not %q", listed, want)
	}
}
