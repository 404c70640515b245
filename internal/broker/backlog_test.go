package broker_test

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// inKeyOrder requires numbered events from 0 up to count, each once and each key's in order.
func (f *fixture) inKeyOrder(deliveries []delivery.Delivery, count int) {
	f.Helper()
	equal(f, "deliveries", len(deliveries), count)
	next := map[string]int{}
	for _, d := range deliveries {
		n, _ := strconv.Atoi(string(d.Event.Body))
		if n < next[string(d.Event.Key)] {
			f.Fatalf("%d came late or twice in key %s", n, d.Event.Key)
		}
		next[string(d.Event.Key)] = n + 1
	}
}

func TestFreeKeyPassesOneWith150000Waiting(t *testing.T) {
	brokertest.NeedsFullSize(t)
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.send(numbered(0, 150_001, 1)...)
	head := f.expect("s", "0")
	f.publish("free")
	f.expect("s", "free")
	f.ack("s", head...)
	f.expect("s", "1")
}

func TestBacklogSeveralTimesTheWindow(t *testing.T) {
	brokertest.NeedsFullSize(t)
	const window, count = 1000, 12_000
	f := start(t, broker.Options{Window: window, CacheBytes: 64 << 10})
	f.topic("t", func(t *catalog.Topic) { t.Partitions = 4 })
	f.subscribe("s", nil)
	for first := 0; first < count; first += 500 {
		f.send(numbered(first, 500, 300)...)
		f.advance(time.Second)
	}
	f.crash()
	f.advance(0)
	stats := f.stats("s")
	equal(f, "pending", stats.Pending, count)
	equal(f, "age", stats.OldestPendingAge, 24*time.Second)
	if stats.InMemory > window+256 {
		t.Fatalf("%d records are in memory", stats.InMemory)
	}
	backlog, err := f.ns.Subscriptions.Backlog(f.Context(), "s")
	f.ok(err)
	equal(f, "waits", backlog.ByWait, [ledger.NumWaits]int64{ledger.OnWorker: 300, ledger.OnKey: count - 300})
	f.inKeyOrder(f.drain("s"), count)
	equal(f, "in memory after the drain", f.stats("s").InMemory, 0)
}

func TestTheCacheCountsTheHeadersOfAKafkaBatchThatItHasUnpacked(t *testing.T) {
	const events, headers = 10, 1000
	cache := log.NewCache(16 << 20)
	f := start(t, broker.Options{Cache: cache})
	f.subscribe("s", nil)
	sent := numbered(0, events, 0)
	for i := range sent {
		sent[i].Headers = slices.Repeat([]event.Header{{Name: "h"}}, headers)
	}
	_, err := f.ns.Publish(t.Context(), asKafkaBatch(sent))
	f.ok(err)
	f.drain("s")
	equal(f, "whether it counts them", cache.Bytes() > events*headers*event.HeaderBytes, true)
}

func TestStragglersDoNotKeepTheirNeighboursInMemory(t *testing.T) {
	f := start(t, broker.Options{Window: 1000})
	f.subscribe("s", nil)
	events := numbered(0, 10_000, 0)
	for i := 0; i < len(events); i += 100 {
		events[i].Delay = time.Hour
	}
	f.send(events...)
	equal(f, "delivered first", len(f.drain("s")), 9_900)
	if n := f.stats("s").InMemory; n > 400 {
		t.Fatalf("%d records are in memory for 100 stragglers", n)
	}
	f.crash()
	f.advance(time.Hour)
	equal(f, "delivered later", len(f.drain("s")), 100)
}

func TestLateJoinerDuringLivePublishing(t *testing.T) {
	old, live := 80_000, 4_000
	if testing.Short() {
		old = 8_000
	}
	f := start(t, broker.Options{Window: 5000})
	f.topic("t", func(t *catalog.Topic) { t.Partitions = 3 })
	f.send(numbered(0, old, 2000)...)
	var publisher sync.WaitGroup
	publisher.Go(func() {
		for first := old; first < old+live; first += 20 {
			if _, err := f.ns.Publish(f.Context(), broker.Publication{Topic: "t", Events: numbered(first, 20, 2000)}); err != nil {
				t.Error(err)
			}
		}
	})
	f.subscribe("late", func(s *catalog.Subscription) { s.Start = catalog.Earliest })
	got := f.receive("late", 500)
	f.ack("late", got...)
	publisher.Wait()
	f.crash()
	f.inKeyOrder(append(got, f.drain("late")...), old+live)
}

func TestReplayUsesTodaysBindingsAndDoublesNothingPending(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings[0].Pattern = "old" })
	typed := func(body, typ string) event.Event {
		return event.Event{Key: []byte("k"), Type: typ, Body: []byte(body)}
	}
	f.send(typed("before", "old"))
	f.advance(time.Minute)
	from := f.clock.Now()
	f.send(typed("done", "old"), typed("unbound", "new"))
	done := f.drain("s")
	f.send(typed("pending", "old"))
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "t"}} })
	f.advance(time.Minute)

	count, err := f.ns.Subscriptions.CountReplay(f.Context(), "s", delivery.Replay{From: from})
	f.ok(err)
	equal(f, "count", count, 3)
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "s", delivery.Replay{From: from}))
	f.settle("s", ledger.Outcome{Action: ledger.Ack}, ledger.Stale, done[1]) // must not cancel the replay
	var got []string
	for _, d := range f.drain("s") {
		got = append(got, fmt.Sprint(string(d.Event.Body), " ", d.Receipt.Attempt, d.Generation))
	}
	equal(f, "body, attempt and generation", fmt.Sprint(got), "[done 2 1 unbound 1 1 pending 1 0]")
	equal(f, "attempts", len(f.record("s", done[1].Event.ID).Attempts), 2)
}

func TestPolicyChangesReachExistingRecords(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
	f.publish("a1", "a2", "a3")
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = true })
	f.nack("s", ledger.InvalidPayload, f.expect("s", "a1")...)
	f.expect("s")
	f.subscribe("s", func(s *catalog.Subscription) { s.HoldOnDeadLetter = false })
	f.expect("s", "a2")
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
	f.expect("s", "a3")
}
