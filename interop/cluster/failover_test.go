package cluster_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/cluster"
	"waybill/interop/harness"
	"waybill/interop/workload"
)

const (
	// statedMargin is from "What survives which failure" in docs/operations.md: service is back within
	// that long, after the lease if the owner was lost without a word.
	statedMargin = 4 * time.Second
	// clientsMargin is added for the load's clients, which must also time out on a silent node and connect to another.
	clientsMargin = 3 * callTimeout

	probeTopic = "probes"
	probePause = 40 * time.Millisecond
	burstPace  = workload.Pace
)

var retakes = flag.Int("retakes", 2, "how often a fault is struck again when service came back late")

// doors are the names of the load's publishers on each.
var doors = []string{"http", "amqp", "kafka", "sqs"}

// TestFailover runs with the default lease. With -v it reports how long each failure took to get over.
func TestFailover(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.DefaultLease, workload.Config{Seed: 1, Parts: []workload.Part{workload.Transactions}, FollowKafkaMetadata: true})
	for _, f := range []fault{ownerKilled, ownerFrozen, ownerCutOff, ownerStopped, databaseCrashed, primaryCrashed, primaryVanished} {
		served, everyDoor := r.suffer(f)
		t.Logf("%s: served after %.1f s, and through every door after %.1f s", f.name, served.Seconds(), everyDoor.Seconds())
	}
	r.verify()
}

// suffer holds the cluster to its stated time. A busy machine makes one failover late, and a slow
// cluster makes the next ones late too. It returns how long it was until a publish was confirmed, and until
// the load's publishers on all four doors had one confirmed.
func (r *rig) suffer(f fault) (served, everyDoor time.Duration) {
	r.t.Helper()
	for left := *retakes; ; left-- {
		var stated time.Duration
		served, everyDoor, stated = r.strikeAndRepair(f)
		late := max(served-stated, everyDoor-stated-clientsMargin)
		if late <= 0 {
			return served, everyDoor
		}
		complaint := fmt.Sprintf("%s: a publish was confirmed after %v, and the stated time is %v; the last door took %v, and may take %v",
			f.name, served, stated, everyDoor, stated+clientsMargin)
		if left <= 0 {
			r.t.Error(complaint)
			return served, everyDoor
		}
		r.t.Log(complaint)
		r.Counts.Add(1, "faults struck again after a late recovery")
	}
}

// strikeAndRepair strikes in a burst of work, and times the recovery.
func (r *rig) strikeAndRepair(f fault) (served, everyDoor, stated time.Duration) {
	r.t.Helper()
	owner := r.owner()
	r.Observe()
	r.SetPace(burstPace)
	time.Sleep(r.upTo(6 * burstPace))
	r.note("%s (the owner is %s)", f.name, owner.HTTP)
	o := r.strikeAndEase(f, owner)
	since, stated := cmp.Or(o.since, time.Now()), o.wait+statedMargin

	r.awaitService(o.gone)
	served = time.Since(since)
	r.note("a publish is confirmed")
	r.takeOut(o.gone)
	r.SetPace(easyPace) // which wakes those who rest
	r.AwaitConfirms(1, doors...)
	everyDoor = time.Since(since)
	r.note("every door confirms")
	r.Counts.Add(1, "faults")
	r.Counts.Time(served.Seconds(), "served after:", f.name)
	r.Counts.Time(everyDoor.Seconds(), "every door served, after any fault")

	if o.repair != nil {
		o.repair()
	}
	r.balancer.use(r.nodes)
	r.note("repaired")
	return served, everyDoor, stated
}

// strikeAndEase ends the burst as the strike lands, and not when it returns, which may be seconds later.
func (r *rig) strikeAndEase(f fault, owner *harness.Waybill) outage {
	time.AfterFunc(3*burstPace, func() { r.SetPace(easyPace) })
	return f.strike(r, owner)
}

// awaitService publishes through one of the nodes that are left. It gives up on no try, so a node that
// holds a request for too long fails the test too.
func (r *rig) awaitService(gone fleet) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	left := r.nodes.without(gone...)
	for node := left[r.random.IntN(len(left))]; ; time.Sleep(probePause) {
		_, err := r.probes[node].Publish(ctx, probeTopic, client.Event{Body: []byte("probe")})
		if err != nil && (ctx.Err() != nil || !client.IsRetryable(err)) {
			r.t.Fatalf("%s: a publish through %s: %v", r.journal[len(r.journal)-1], node.HTTP, err)
		}
		if err != nil {
			continue
		}
		// A node that is on its way out may still confirm.
		if owner := r.ownerSeenBy(ctx, node); len(gone) == 0 || slices.ContainsFunc(left, func(n *harness.Waybill) bool { return n.HTTP == owner }) {
			return
		}
	}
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
			_, err := c.Publish(t.Context(), probeTopic, client.Event{Body: []byte("probe")})
			return client.StatusOf(err) == http.StatusServiceUnavailable
		})
	}
}
