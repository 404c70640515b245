package alert

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/store"
)

const interval = 3 * time.Second

// rig is a namespace on a fake clock, with the subscription "warehouse" and its objective of a minute.
type rig struct {
	t         *testing.T
	ns        *broker.Namespace
	advance   func(time.Duration)
	diskShort atomic.Bool
	// logBreaksAt, unless it is zero, is the Unix time from which the log cannot be read.
	logBreaksAt atomic.Int64
	config      Config
	watcher     *Watcher
	// reload is a restart of the engine too.
	reload func()
}

func newRig(t *testing.T, config Config) *rig {
	clock := brokertest.NewClock()
	r := &rig{t: t, advance: func(d time.Duration) { clock.Advance(d) }, config: config}
	db := brokertest.OpenDB(t, vfs.NewMem())
	var registry *broker.Registry
	opener := func(namespace string) store.Opener {
		return func(ctx context.Context) (store.Store, error) {
			s, err := db.Opener(namespace)(ctx)
			return unreadableLog{s, func() bool { at := r.logBreaksAt.Load(); return at != 0 && clock.Now().Unix() >= at }}, err
		}
	}
	open := func() {
		registry = broker.NewRegistry(opener, broker.Options{Now: clock.Now, DiskShort: r.diskShort.Load}, nil)
		var err error
		r.ns, err = registry.Namespace(t.Context(), broker.DefaultNamespace)
		r.must(err)
	}
	open()
	t.Cleanup(func() { _ = registry.Close() })
	r.reload = func() { r.must(registry.Close()); open(); r.restart() }
	r.must(EnsureTopic(t.Context(), r.ns))
	_, err := r.ns.Topics.Put(t.Context(), "shipments", func(*catalog.Topic, bool) error { return nil })
	r.must(err)
	_, err = r.ns.Subscriptions.Put(t.Context(), "warehouse", func(s *catalog.Subscription, _ bool) error {
		s.Bindings, s.Objective = []route.Binding{{Topic: "shipments"}}, time.Minute
		return nil
	})
	r.must(err)
	r.restart()
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// restart forgets all that is not in the store.
func (r *rig) restart() {
	r.watcher = NewWatcher(r.ns, r.config)
	r.must(r.watcher.Look(r.t.Context()))
}

// pass moves the clock on, looking at each interval.
func (r *rig) pass(d time.Duration) {
	r.t.Helper()
	for ; d > 0; d -= interval {
		r.advance(interval)
		r.must(r.ns.Tick(r.t.Context()))
		r.must(r.watcher.Look(r.t.Context()))
	}
}

func (r *rig) publish(count int) {
	_, err := r.ns.Publish(r.t.Context(), broker.Publication{Topic: "shipments", Events: make([]event.Event, count)})
	r.must(err)
}

// handle gives everything that is due the same outcome.
func (r *rig) handle(outcome ledger.Outcome) {
	deliveries, err := r.ns.Workers.Receive(r.t.Context(), "warehouse", delivery.ReceiveOptions{Max: delivery.MaxReceive})
	r.must(err)
	var receipts []delivery.Receipt
	for _, d := range deliveries {
		receipts = append(receipts, d.Receipt)
	}
	_, err = r.ns.Workers.Settle(r.t.Context(), "warehouse", outcome, receipts...)
	r.must(err)
}

func nack(class ledger.Class) ledger.Outcome {
	return ledger.Outcome{Action: ledger.Nack, Class: class}
}

var ack = ledger.Outcome{Action: ledger.Ack}

func (r *rig) wantFiring(kinds ...string) []Alert {
	r.t.Helper()
	alerts, err := Firing(r.t.Context(), r.ns)
	r.must(err)
	if !slices.EqualFunc(alerts, kinds, func(a Alert, kind string) bool { return a.Kind == kind }) {
		r.t.Fatalf("firing %+v, want %v", alerts, kinds)
	}
	return alerts
}

func (r *rig) wantEvents(types ...string) []*event.Event {
	r.t.Helper()
	page, err := r.ns.Logs.Events(r.t.Context(), Topic, log.Query{Limit: 100})
	r.must(err)
	var got []string
	for _, e := range page.Events {
		got = append(got, e.Type)
	}
	if !slices.Equal(got, types) {
		r.t.Fatalf("the topic has %v, want %v", got, types)
	}
	return page.Events
}

func TestFreshEventsAndOneTimeoutFireNothing(t *testing.T) {
	r := newRig(t, Config{})
	r.publish(1)
	r.handle(nack(ledger.Timeout))
	r.pass(interval)
	r.handle(ack)
	r.publish(10_000)
	r.pass(30 * time.Second)
	r.handle(ack)
	r.pass(2 * time.Minute)
	r.wantFiring()
	r.wantEvents()
}

func TestAgeFiresOnceAcrossARestartAndResolves(t *testing.T) {
	r := newRig(t, Config{})
	publishedAt := r.ns.Now()
	r.publish(2)
	r.handle(nack(ledger.Auth))
	r.pass(time.Minute)
	r.wantFiring()

	r.pass(12 * time.Second)
	a := r.wantFiring(OldestPendingAge)[0]
	want := "warehouse: past its objective of 1m; 2 retrying after auth; 2 pending, the oldest for 1m12s."
	if a.Detail != want || a.Subscription != "warehouse" || a.Since.Sub(publishedAt).Round(time.Second) != time.Minute {
		t.Errorf("got %+v", a)
	}

	r.restart()
	r.pass(time.Minute)
	if again := r.wantFiring(OldestPendingAge)[0]; !again.Since.Equal(a.Since) {
		t.Errorf("it began at %v, and now at %v", a.Since, again.Since)
	}

	r.handle(ack)
	r.pass(interval)
	r.wantFiring(OldestPendingAge)
	r.pass(interval)
	r.wantFiring()
	events := r.wantEvents("alert.firing.critical.oldest_pending_age", "alert.resolved.critical.oldest_pending_age")
	var notice Notice
	r.must(json.Unmarshal(events[1].Body, &notice))
	if notice.Status != StatusResolved || notice.Subscription != "warehouse" || notice.ResolvedAt.IsZero() {
		t.Errorf("got %s", events[1].Body)
	}
}

func TestACrashAfterAnnouncingDoesNotAnnounceTwice(t *testing.T) {
	r := newRig(t, Config{})
	r.publish(1)
	r.pass(2 * time.Minute)
	for _, record := range r.watcher.records {
		record.Announced, record.unsaved = false, true
	}
	r.must(r.watcher.save(t.Context()))
	r.restart()
	r.wantEvents("alert.firing.critical.oldest_pending_age")
}

func TestDuplicatesAreQuieterThanTheRest(t *testing.T) {
	r := newRig(t, Config{Duplicates: 10})
	for _, count := range []int{9, 1} {
		r.wantFiring()
		r.publish(count)
		r.handle(ledger.Outcome{Action: ledger.Ack, Duplicate: true})
		r.pass(interval)
	}
	r.wantFiring(Duplicates)

	r.publish(1)
	r.ns.Subscriptions.SetBreaker("warehouse", true)
	r.pass(interval)
	r.wantFiring(Duplicates)
	r.handle(nack(ledger.Gone))
	r.pass(interval)
	if alerts := r.wantFiring(EndpointGone, BreakerOpen, Duplicates); alerts[2].Severity != Info {
		t.Errorf("got %+v", alerts[2])
	}

	_, err := r.ns.Subscriptions.Delete(t.Context(), "warehouse", delivery.DeleteGuard{})
	r.must(err)
	r.pass(2 * interval)
	r.wantFiring()
}

func TestLowDiskFiresBeforePublishesAreRefusedAndAfter(t *testing.T) {
	disk := Disk{FreeBytes: 50 << 30, TotalBytes: 100 << 30, ReserveBytes: 512 << 20}
	r := newRig(t, Config{Disk: func() (Disk, error) { return disk, nil }})
	r.wantFiring()
	disk.FreeBytes = 4 << 30
	r.pass(interval)
	r.wantEvents("alert.firing.critical.low_disk")

	disk.FreeBytes = 50 << 30
	r.pass(2 * interval)
	r.diskShort.Store(true)
	r.pass(interval)
	r.wantEvents("alert.firing.critical.low_disk", "alert.resolved.critical.low_disk", "alert.firing.critical.low_disk")
	if a := r.wantFiring(LowDisk)[0]; !strings.Contains(a.Detail, "being refused") {
		t.Errorf("got %q", a.Detail)
	}
}

func TestAnotherPackagesCheck(t *testing.T) {
	var failure error
	found := []Condition{{Alert: Alert{Kind: "group_overtaken", Subject: "billing"}, For: 5 * time.Second}}
	r := newRig(t, Config{Checks: []Check{func(context.Context, *broker.Namespace) ([]Condition, error) { return found, failure }}})
	r.pass(interval)
	r.wantFiring()
	r.pass(interval)
	r.wantFiring("group_overtaken")

	found, failure = nil, errors.New("cannot tell")
	r.advance(time.Hour)
	if err := r.watcher.Look(t.Context()); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	r.wantFiring("group_overtaken")
	failure = nil
	r.pass(interval)
	r.wantFiring()
}

func TestAChangeOfSeverityIsAnnounced(t *testing.T) {
	found := []Condition{{Alert: Alert{Kind: ArchiveFailing, Severity: Warning}}}
	r := newRig(t, Config{Checks: []Check{func(context.Context, *broker.Namespace) ([]Condition, error) { return found, nil }}})
	r.pass(interval)
	found[0].Severity = Critical
	r.pass(interval)
	r.restart()
	r.pass(interval)
	r.wantEvents("alert.firing.warning.archive_failing", "alert.resolved.warning.archive_failing", "alert.firing.critical.archive_failing")
}

func TestAlertmanagerHearsOfFiringAndResolving(t *testing.T) {
	posts := make(chan postableAlert, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var alerts []postableAlert
		if _, password, _ := r.BasicAuth(); json.NewDecoder(r.Body).Decode(&alerts) != nil || r.URL.Path != "/am/api/v2/alerts" || password != "p" {
			t.Errorf("got %s %v", r.URL, r.Header)
		}
		posts <- alerts[0]
	}))
	defer server.Close()
	r := newRig(t, Config{Alertmanagers: []string{strings.Replace(server.URL, "//", "//u:p@", 1) + "/am/"}})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.watcher.alertmanagers[0].run(ctx) })
	defer running.Wait()
	defer cancel()

	r.publish(1)
	r.pass(2 * time.Minute)
	firing := <-posts
	if firing.Labels["alertname"] != "waybill_oldest_pending_age" || firing.Labels["subscription"] != "warehouse" || !firing.EndsAt.After(time.Now()) {
		t.Errorf("got %+v", firing)
	}
	r.handle(ack)
	r.pass(2 * interval)
	if resolved := <-posts; resolved.EndsAt.Sub(r.ns.Now()).Abs() > time.Second {
		t.Errorf("got %+v", resolved)
	}
}
