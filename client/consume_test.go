package client_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/core/ledger"
)

var quietly = client.OnError(func(error) {})

func TestAHandlersResultDecidesTheRecord(t *testing.T) {
	r := newRig(t)
	results := map[string]error{
		"fine": nil, "repeat": fmt.Errorf("seen: %w", client.ErrDuplicate), "plain": errors.New("no stock"),
		"slow": fmt.Errorf("call: %w", context.DeadlineExceeded), "bad": client.Fail(client.InvalidPayload, errors.New("no address")),
		"busy": client.FailFor(time.Hour, client.RateLimited, nil),
	}
	r.publish("fine", "repeat", "plain", "slow", "bad", "busy", "panic", "left")
	var reported atomic.Value
	check(r.Consume(t.Context(), "warehouse", func(_ context.Context, d *client.Delivery) error {
		if d.Type == "panic" {
			panic("oh no")
		}
		return results[d.Type]
	}, client.MaxDeliveries(7), client.Concurrency(3), client.OnError(func(err error) { reported.Store(err.Error()) })))

	var lines []string
	for _, record := range must(r.Records(t.Context(), "warehouse", client.Filter{}, "", 0)).Deliveries {
		line := fmt.Sprint(record.Type, " ", record.State)
		for _, a := range record.Attempts {
			line += fmt.Sprint(" ", a.Outcome, "/", a.Class, "/", a.Excerpt)
		}
		if lines = append(lines, line); record.Type == "busy" && record.NextAttemptAt.Sub(r.clock.Now()) < time.Hour {
			t.Errorf("busy is retried at %v", record.NextAttemptAt)
		}
	}
	equal(t, "records", strings.Join(lines, "\n"), `fine delivered delivered//
repeat delivered duplicate//
plain pending failed/rejected/no stock
slow pending failed/timeout/call: context deadline exceeded
bad dead_lettered failed/invalid_payload/no address
busy pending failed/rate_limited/rate_limited
panic pending failed/rejected/panic: oh no
left pending`)
	equal(t, "the panic's stack is reported", strings.Contains(fmt.Sprint(reported.Load()), "consume_test.go"), true)
}

func TestConsumeKeepsKeyOrderAndRidesOutFailures(t *testing.T) {
	r := newRig(t)
	const keys, each = 20, 15
	var events []client.Event
	for i := range keys * each {
		events = append(events, client.Event{Key: strconv.Itoa(i % keys), Body: []byte(strconv.Itoa(i / keys))})
	}
	must(r.PublishBatch(t.Context(), "shipments", events))
	var requests atomic.Int64
	r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if requests.Add(1)%7 == 1 {
			panic(http.ErrAbortHandler)
		}
		server.ServeHTTP(w, req)
	})
	var next [keys]atomic.Int64
	check(r.Consume(t.Context(), "warehouse", func(_ context.Context, d *client.Delivery) error {
		equal(t, "next of key "+d.Key, string(d.Body), fmt.Sprint(next[must(strconv.Atoi(d.Key))].Add(1)-1))
		return nil
	}, client.Concurrency(8), client.MaxDeliveries(keys*each), quietly))
	equal(t, "delivered", r.stats().Delivered, keys*each)
}

func TestLeasesAreExtendedForRunningAndWaitingDeliveries(t *testing.T) {
	r := newRig(t)
	r.publish("running", "waiting")
	const lease = 60 * time.Millisecond
	outlived := make(chan struct{})
	var mu sync.Mutex
	extensions := 0
	r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if path.Base(req.URL.Path) == "extend" {
			mu.Lock()
			defer mu.Unlock()
			if extensions++; extensions == 5 {
				defer close(outlived)
			} else if extensions < 5 {
				r.clock.Advance(lease / 2)
				check(r.ns.Tick(t.Context()))
			}
		}
		server.ServeHTTP(w, req)
	})
	check(r.Consume(t.Context(), "warehouse", func(context.Context, *client.Delivery) error {
		<-outlived
		equal(t, "failed attempts", r.stats().Failures[ledger.WorkerLost], 0)
		return nil
	}, client.Lease(lease), client.MaxDeliveries(2)))
	equal(t, "delivered", r.stats().Delivered, 2)
}

func TestStoppingFinishesWhatRunsAndGivesBackTheRest(t *testing.T) {
	r := newRig(t)
	r.publish("a", "b", "c")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	check(r.Consume(ctx, "warehouse", func(handling context.Context, _ *client.Delivery) error {
		stop()
		for r.stats().InFlight > 1 {
			runtime.Gosched()
		}
		return handling.Err()
	}))
	equal(t, "delivered", r.stats().Delivered, 1)
	rest := must(r.Receive(t.Context(), "warehouse", client.ReceiveOptions{Max: 10}))
	equal(t, "given back", fmt.Sprint(len(rest), rest[0].Attempt), "2 1")
}

func TestAHandlerThatOutstaysItsGraceIsCancelled(t *testing.T) {
	r := newRig(t)
	r.publish("a")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	check(r.Consume(ctx, "warehouse", func(handling context.Context, _ *client.Delivery) error {
		stop()
		<-handling.Done()
		return handling.Err()
	}, client.Grace(time.Millisecond)))
	equal(t, "in backoff", r.stats().InBackoff, 1)
}

func TestConsumeEndsOnALastingRefusal(t *testing.T) {
	err := newRig(t).Consume(t.Context(), "nobody", nil)
	equal(t, "not found", client.IsNotFound(err), true)
}
