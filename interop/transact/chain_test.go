// Package transact_test runs chains of workers against the built server while both are killed.
package transact_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/harness"
)

const (
	kills = 20
	// Before each kill, every key gets perRound more orders.
	keys, perRound = 16, 5
	// runsPerLife is how many deliveries a worker handles before it dies.
	runsPerLife = 250
	patience    = 2 * time.Minute
)

// stage is one link of the chain. It takes the topic of its own name, and publishes to the next stage's.
type stage struct {
	name string
	// results gives the bodies that follow from one.
	results func(body string) []string
}

var chain = []stage{
	{"orders", func(order string) []string { return []string{order + " tea", order + " milk"} }},
	{"items", func(item string) []string { return []string{item + " priced"} }},
	{"prices", func(price string) []string { return []string{price + " billed"} }},
	{name: "bills"},
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw that %s", what)
		}
	}
}

// tally counts what the workers went through.
type tally struct{ runs, deaths, unanswered atomic.Int64 }

// life is a worker's way to the server. Once it has ended, nothing more gets out, as from a killed process.
type life struct {
	context.Context
	http.Transport
	*tally
}

func (l *life) RoundTrip(r *http.Request) (*http.Response, error) {
	if l.Err() != nil {
		return nil, l.Err()
	}
	response, err := l.Transport.RoundTrip(r)
	if err != nil && r.URL.Path == "/v1/transact" {
		l.unanswered.Add(1)
	}
	return response, err
}

// work runs one worker, which dies in the middle of a delivery.
func work(ctx context.Context, server string, from, to stage, counts *tally) error {
	ctx, die := context.WithCancel(ctx)
	defer die()
	c, err := client.New(server, client.Options{HTTPClient: &http.Client{Transport: &life{Context: ctx, tally: counts}}})
	if err != nil {
		return err
	}
	defer c.Close()
	var runs atomic.Int64
	err = c.Process(ctx, from.name, func(_ context.Context, d *client.Delivery, out *client.Output) error {
		// No two runs give the same event, so nothing but the receipt can tell that one is a repeat.
		run := map[string]string{"run": fmt.Sprint(counts.runs.Add(1))}
		for _, body := range from.results(string(d.Body)) {
			out.Publish(to.name, client.Event{Key: d.Key, Headers: run, Body: []byte(body)})
		}
		if runs.Add(1) == runsPerLife {
			counts.deaths.Add(1)
			die()
		}
		return nil
	}, client.Concurrency(4), client.OnError(func(error) {}))
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func TestChainOfWorkersGivesExactOrderedResultsThroughKills(t *testing.T) {
	w := harness.StartForTest(t, harness.Options{})
	c, err := client.New(w.URL(), client.Options{RetryFor: patience})
	must(t, err)
	defer c.Close()
	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()

	type object = map[string]any
	for _, s := range chain {
		must(t, c.Do(ctx, http.MethodPut, "/v1/topics/"+s.name, object{"partitions": 3}, nil))
	}
	var counts tally
	for i, s := range chain[:len(chain)-1] {
		must(t, c.Do(ctx, http.MethodPut, "/v1/subscriptions/"+s.name,
			object{"bindings": []object{{"topic": s.name}}, "lease": "300ms", "retry": object{"initial": "2ms", "max": "10ms"}}, nil))
		for range 2 {
			workers.Go(func() {
				for ctx.Err() == nil {
					if err := work(ctx, w.URL(), s, chain[i+1], &counts); err != nil {
						t.Errorf("a worker on %s gave up: %v", s.name, err)
						return
					}
				}
			})
		}
	}

	want, random := map[string][]string{}, rand.New(rand.NewPCG(1, 1))
	for round := range kills {
		var orders []client.Event
		for i := range keys * perRound {
			key := fmt.Sprint("customer-", i%keys)
			body := fmt.Sprint(key, " order ", round*perRound+i/keys)
			orders, want[key] = append(orders, client.Event{Key: key, Body: []byte(body)}), append(want[key], body)
		}
		// The kill comes while every stage has work.
		killAt := counts.runs.Load() + keys*perRound + random.Int64N(3*keys*perRound)
		_, err := c.PublishBatch(ctx, chain[0].name, orders)
		must(t, err)
		eventually(t, "the workers go on", func() bool { return counts.runs.Load() >= killAt })
		must(t, w.Restart(ctx))
	}
	eventually(t, "the chain drains", func() bool {
		status, err := c.Status(ctx)
		return err == nil && !slices.ContainsFunc(status.Subscriptions, func(s client.SubscriptionStatus) bool { return s.Pending+s.DeadLettered > 0 })
	})

	// The status shows what is decided, and the log only what is durable. Any commit closes that gap.
	_, err = c.Transact(ctx, client.Transaction{})
	must(t, err)

	deliveries := 0
	for _, s := range chain {
		got := readLog(t, c, s.name)
		if len(got) != keys {
			t.Errorf("%s has %d keys", s.name, len(got))
		}
		for key, bodies := range want {
			if !slices.Equal(got[key], bodies) {
				t.Fatalf("%s has for %s\n%q, want\n%q", s.name, key, got[key], bodies)
			}
			if want[key] = nil; s.results != nil {
				for _, body := range bodies {
					want[key], deliveries = append(want[key], s.results(body)...), deliveries+1
				}
			}
		}
	}
	t.Logf("%d deliveries took %d runs, through %d kills of the server, %d deaths of a worker and %d calls with no answer",
		deliveries, counts.runs.Load(), kills, counts.deaths.Load(), counts.unanswered.Load())
	if counts.runs.Load() <= int64(deliveries) {
		t.Error("no delivery was handled twice, so nothing was shown")
	}
}

// readLog returns each key's bodies, in order.
func readLog(t *testing.T, c *client.Client, topic string) map[string][]string {
	bodies := map[string][]string{}
	for query := (client.EventQuery{Limit: 1000}); ; {
		page, err := c.Events(t.Context(), topic, query)
		must(t, err)
		for _, e := range page.Events {
			bodies[e.Key] = append(bodies[e.Key], string(e.Body))
		}
		if query.Cursor = page.Next; !page.More {
			return bodies
		}
	}
}
