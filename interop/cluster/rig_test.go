package cluster_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/peers"
	"waybill/interop/workload"
)

const (
	// callTimeout is how long the load's clients wait on a node that says nothing.
	callTimeout = 2 * time.Second
	// connectTimeout is how long a node waits on a host of the database that says nothing.
	connectTimeout = time.Second
	// easyPace is the load's, but for a burst before each fault.
	easyPace = 250 * time.Millisecond
)

// The faults end processes and never the machine, so a sync to disk would change nothing but how long they take.
// A standby has no replication slot, so the primary keeps the log that it may yet need.
var rigPostgresSettings = []string{
	"fsync=off", "wal_keep_size=256MB", "wal_init_zero=off", "shared_buffers=16MB", "wal_retrieve_retry_interval=100ms",
}

// rig is three nodes behind a load balancer, on a primary with a synchronous standby, under the crash soak's load.
type rig struct {
	*workload.Load
	t      *testing.T
	random *rand.Rand
	lease  time.Duration

	nodes    fleet
	balancer balancer
	probes   map[*harness.Waybill]*client.Client
	// Each node's URL lists two hosts, which it reaches by a link each. primary says which takes writes.
	hosts   [2]*peers.Postgres
	links   map[*harness.Waybill][2]*link
	primary int
	// servers also holds the hosts that have been replaced.
	servers []*peers.Postgres
	// journal is what happened when, for the evidence.
	journal []string
}

// newRig sets the Doors, IsDown, CallTimeout and Tamper of the load's configuration, and starts the load.
func newRig(t *testing.T, lease time.Duration, config workload.Config) *rig {
	r := &rig{
		t: t, random: rand.New(rand.NewPCG(config.Seed, 0)), lease: lease,
		probes: map[*harness.Waybill]*client.Client{}, links: map[*harness.Waybill][2]*link{},
	}
	t.Cleanup(func() {
		for _, server := range r.servers {
			must(t, server.Close())
		}
	})
	r.hosts[0] = r.adopt(peers.StartSmallPostgres(t.Context(), rigPostgresSettings...))
	r.hosts[1] = r.adopt(r.hosts[0].StartStandby(t.Context()))
	for range 3 {
		links := [2]*link{newLink(t, r.hosts[0].Addr), newLink(t, r.hosts[1].Addr)}
		node := harness.StartForTest(t, harness.Options{
			Store:    fmt.Sprintf("postgres://postgres@%s,%s/postgres?sslmode=disable&connect_timeout=%.0f", links[0].addr, links[1].addr, connectTimeout.Seconds()),
			Settings: fmt.Sprintf("cluster: {lease: %s}\nwindow: %d\nkafka: {consumer_heartbeat_interval: 100ms}\n", lease, workload.BacklogEvents/4),
		})
		r.nodes, r.links[node], r.probes[node] = append(r.nodes, node), links, clientOf(t, node, client.Options{RetryFor: -1})
	}
	t.Cleanup(func() { r.keepEvidence(config.Seed) })
	r.balancer.use(r.nodes)
	_, err := clientOf(t, r.owner(), client.Options{}).PutTopic(t.Context(), client.Topic{Name: probeTopic})
	must(t, err)

	config.Doors, config.CallTimeout, config.Tamper.HTTP = r.balancer.doors, callTimeout, wantRetryable(t) //nolint:bodyclose // It only looks at answers that the load closes.
	config.IsDown = r.balancer.isDown
	r.Load = workload.New(t, config)
	r.Start()
	return r
}

func (r *rig) adopt(server *peers.Postgres, err error) *peers.Postgres {
	r.t.Helper()
	must(r.t, err)
	r.servers = append(r.servers, server)
	return server
}

// wantRetryable holds the nodes to their word that trouble in the cluster gives errors that a client may retry.
func wantRetryable(t *testing.T) func(*http.Request, http.RoundTripper) (*http.Response, error) {
	return func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		answer, err := next.RoundTrip(request)
		if err == nil && answer.StatusCode >= http.StatusInternalServerError && !client.IsRetryable(&client.Error{Status: answer.StatusCode}) {
			t.Errorf("%s %s was answered with %s", request.Method, request.URL.Path, answer.Status)
		}
		return answer, err
	}
}

func (r *rig) note(format string, args ...any) {
	r.journal = append(r.journal, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// owner waits until all three nodes are up and agree.
func (r *rig) owner() *harness.Waybill {
	r.t.Helper()
	return r.nodes.awaitAgreement(r.t)["default"]
}

// ownerSeenBy is empty while the namespace has no owner, or the node cannot say.
func (r *rig) ownerSeenBy(ctx context.Context, node *harness.Waybill) string {
	cluster, _ := r.probes[node].Cluster(ctx)
	if i := slices.IndexFunc(cluster.Namespaces, func(o client.Ownership) bool { return o.Namespace == "default" }); i >= 0 {
		return cluster.Namespaces[i].Owner
	}
	return ""
}

func (r *rig) restart(nodes ...*harness.Waybill) {
	r.t.Helper()
	for _, node := range nodes {
		must(r.t, node.Restart(r.t.Context()))
	}
}

// promote needs the primary to have ended.
func (r *rig) promote() {
	r.primary = 1 - r.primary
	must(r.t, r.hosts[r.primary].Promote(r.t.Context()))
}

// replaceStandby gives a promoted server a standby of its own, at the old primary's place in the nodes' URL.
func (r *rig) replaceStandby() {
	vacant := 1 - r.primary
	r.hosts[vacant] = r.adopt(r.hosts[r.primary].StartStandby(r.t.Context()))
	for _, links := range r.links {
		links[vacant].leadTo(r.hosts[vacant].Addr)
		links[vacant].restore()
	}
}

// verify checks the history, and then the stored rows.
func (r *rig) verify() {
	r.t.Helper()
	r.owner()
	r.SetPace(workload.Pace)
	r.AwaitConfirms(2)
	began := time.Now()
	r.Verify()
	r.Counts.Time(time.Since(began).Seconds(), "drained and checked")
	mustRun(r.t, r.nodes[0], "check")
}

// balancer gives each new connection to the next of the nodes that it uses.
type balancer struct {
	mu    sync.Mutex
	nodes fleet
	turn  int
}

func (b *balancer) use(nodes fleet) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.nodes = nodes
}

func (b *balancer) doors() workload.Doors {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.turn++
	return workload.DoorsOf(b.nodes[b.turn%len(b.nodes)])()
}

func (b *balancer) isDown(kafkaAddress string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !slices.ContainsFunc(b.nodes, func(node *harness.Waybill) bool { return node.Kafka == kafkaAddress })
}

// takeOut is the balancer's health check noticing a node: it gets no new connections, and loses those it has.
func (r *rig) takeOut(gone fleet) {
	r.balancer.use(r.nodes.without(gone...))
	for _, node := range gone {
		r.Network.CutTo(node.HTTP, node.AMQP, node.Kafka, node.SQS)
	}
}
