package metrics

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/observe/alert"
)

func scrapeOf(e *Exporter, ns *broker.Namespace) string {
	w := httptest.NewRecorder()
	e.Serve(w, httptest.NewRequest(http.MethodGet, "/metrics", nil), []*broker.Namespace{ns})
	return w.Body.String()
}

func wantLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func subscribe(ctx context.Context, ns *broker.Namespace, name string, edit func(*catalog.Subscription)) error {
	_, err := ns.Subscriptions.Put(ctx, name, func(s *catalog.Subscription, _ bool) error { edit(s); return nil })
	return err
}

func TestSeriesFollowTheRecords(t *testing.T) {
	ctx, clock := t.Context(), brokertest.NewClock()
	ns := brokertest.Open(t, broker.Options{Now: clock.Now})
	const name = `ware"house`
	must(t, subscribe(ctx, ns, name, func(s *catalog.Subscription) { s.Objective, s.OrderBy = time.Minute, "header:customer" }))
	_, err := ns.Publish(ctx, broker.Publication{Subscription: name, Events: make([]event.Event, 4)})
	must(t, err)
	clock.Advance(2 * time.Second)
	deliveries, err := ns.Workers.Receive(ctx, name, delivery.ReceiveOptions{Max: 3})
	must(t, err)
	for i, outcome := range []ledger.Outcome{
		{Action: ledger.Ack, Duplicate: true}, {Action: ledger.Nack, Class: ledger.Timeout}, {Action: ledger.Nack, Class: ledger.InvalidPayload},
	} {
		_, err = ns.Workers.Settle(ctx, name, outcome, deliveries[i].Receipt)
		must(t, err)
	}
	clock.Advance(88 * time.Second)
	must(t, alert.NewWatcher(ns, alert.Config{}).Look(ctx))

	e := &Exporter{Disk: func() (alert.Disk, error) { return alert.Disk{FreeBytes: 7}, nil }}
	lag := NewGauge("lag", "A source's own.", "group")
	e.Sources = append(e.Sources, func(_ context.Context, _ *broker.Namespace, out Samples) error {
		out.Add(lag, 5, "\xff")
		return errors.New("half done")
	})
	const of = `namespace="default",subscription="ware\"house"`
	wantLines(t, scrapeOf(e, ns),
		`waybill_oldest_pending_age_seconds{`+of+`} 90`,
		`waybill_objective_seconds{`+of+`} 60`,
		`waybill_pending{`+of+`} 2`,
		`waybill_records_in_memory{`+of+`} 4`,
		`waybill_dead_letters{`+of+`} 1`,
		`waybill_attempts_total{`+of+`} 3`,
		`waybill_unkeyed_events_total{`+of+`} 4`,
		`waybill_duplicates_total{`+of+`} 1`,
		`waybill_failures_total{class="timeout",`+of+`} 1`,
		`waybill_failed_records{class="invalid_payload",namespace="default",state="dead_lettered",subscription="ware\"house"} 1`,
		`waybill_deliveries_total{namespace="default",state="delivered",subscription="ware\"house"} 1`,
		`waybill_delivery_latency_seconds_bucket{`+of+`,le="1"} 0`,
		`waybill_delivery_latency_seconds_bucket{`+of+`,le="5"} 1`,
		`waybill_alerts_firing{kind="oldest_pending_age",namespace="default",severity="critical"} 1`,
		`waybill_disk_free_bytes 7`,
		"waybill_lag{group=\"\uFFFD\",namespace=\"default\"} 5",
		`waybill_metrics_sources_failing{namespace="default"} 1`,
	)
}

func TestALongHoldOfTheLockIsExported(t *testing.T) {
	// The namespace reads its clock under the lock, so a slow clock makes a long hold.
	var slow atomic.Bool
	ns := brokertest.Open(t, broker.Options{Now: func() time.Time {
		if slow.Swap(false) {
			time.Sleep(110 * time.Millisecond)
		}
		return time.Now()
	}})
	slow.Store(true)
	ns.Now()

	text := scrapeOf(new(Exporter), ns)
	value := func(series string) (v float64) {
		_, rest, _ := strings.Cut(text, "\nwaybill_lock_hold_"+series+" ")
		_, err := fmt.Sscan(rest, &v)
		must(t, err)
		return v
	}
	holds, longest := value(`seconds_count{namespace="default"}`), value(`max_seconds{namespace="default"}`)
	for _, bound := range []string{"0.001", "0.005", "0.1"} {
		if short := value(`seconds_bucket{namespace="default",le="` + bound + `"}`); short == 0 || short >= holds {
			t.Errorf("%v of %v holds were within %s s", short, holds, bound)
		}
	}
	if longest < 0.11 {
		t.Errorf("the longest hold was %v s", longest)
	}
}

func TestSeriesAreBounded(t *testing.T) {
	ctx := t.Context()
	ns := brokertest.Open(t, broker.Options{})
	var creating errgroup.Group
	for i := range MaxSubscriptions + 5 {
		creating.Go(func() error { return subscribe(ctx, ns, fmt.Sprint("plain-", i), func(*catalog.Subscription) {}) })
	}
	must(t, creating.Wait())
	must(t, subscribe(ctx, ns, "watched", func(s *catalog.Subscription) { s.Objective = time.Minute }))
	must(t, subscribe(ctx, ns, "amq.gen-1", func(s *catalog.Subscription) { s.Transient = true }))
	// It has no objective and no dead letter, and its name comes last, but every attempt fails.
	must(t, subscribe(ctx, ns, "refused", func(*catalog.Subscription) {}))
	_, err := ns.Publish(ctx, broker.Publication{Subscription: "refused", Events: make([]event.Event, 3)})
	must(t, err)
	got, err := ns.Workers.Receive(ctx, "refused", delivery.ReceiveOptions{Max: 3})
	must(t, err)
	for _, d := range got {
		_, err = ns.Workers.Settle(ctx, "refused", ledger.Outcome{Action: ledger.Nack, Class: ledger.Auth}, d.Receipt)
		must(t, err)
	}

	text := scrapeOf(new(Exporter), ns)
	wantLines(t, text, `waybill_pending{namespace="default",subscription="watched"} 0`, `waybill_pending{namespace="default",subscription="refused"} 3`,
		`waybill_subscriptions_without_series{namespace="default"} 8`)
	if n := strings.Count(text, "\nwaybill_pending{"); n != MaxSubscriptions || strings.Contains(text, "amq.gen") {
		t.Errorf("%d subscriptions have series", n)
	}
}
