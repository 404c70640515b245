package broker_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/store"
)

const (
	smallWindow = 1000
	deep        = 12 * smallWindow
)

// startDeep makes subscription "s", with a backlog many times its window.
func startDeep(t *testing.T, keys int, settings func(*catalog.Subscription), edit func(*event.Event)) *fixture {
	f := start(t, broker.Options{Window: smallWindow})
	f.subscribe("s", settings)
	for first := 0; first < deep; first += 2000 {
		events := numbered(first, 2000, keys)
		for i := 0; i < len(events) && edit != nil; i++ {
			edit(&events[i])
		}
		f.send(events...)
	}
	f.staysInWindow("s")
	return f
}

func (f *fixture) staysInWindow(subscription string) {
	f.Helper()
	f.advance(0)
	if n := f.stats(subscription).InMemory; n > smallWindow+256 {
		f.Fatalf("%d records are in memory", n)
	}
}

// passes requires a new event of a free key to go out at once, also just after a crash.
func (f *fixture) passes(priority uint8) {
	f.Helper()
	for _, body := range []string{"new", "newer"} {
		f.send(event.Event{Key: []byte("free"), Body: []byte(body), Priority: priority})
		got := f.receive("s", 1)
		equal(f, "the delivery", fmt.Sprint(bodies(got)), "["+body+"]")
		f.ack("s", got...)
		f.crash()
	}
	f.staysInWindow("s")
}

// countRows closes the namespace, checks its store, and opens it again.
func (f *fixture) countRows(kinds ...rows.Kind) (n int) {
	f.Helper()
	f.advance(0)
	f.ok(f.ns.Close())
	s, err := f.disk.Open(f.Context())
	f.ok(err)
	_, err = broker.Check(f.Context(), s)
	f.ok(err)
	for _, kind := range kinds {
		found, err := s.Scan(f.Context(), store.Range{From: kind.All(), To: kind.All().End(), MaxRows: 1 << 20})
		f.ok(err)
		n += len(found)
	}
	f.ok(s.Close())
	f.open()
	return n
}

var parkingRows = []rows.Kind{rows.LaneEntry, rows.LaneHead, rows.KeyIndex, rows.Postings}

func TestDueEventPassesDelayedOnes(t *testing.T) {
	f := startDeep(t, deep/2, nil, func(ev *event.Event) { ev.Delay = time.Hour })
	f.passes(0)
	equal(f, "delayed", f.stats("s").Delayed, deep)
	// The last key's first record is parked, and holds its key from there.
	behind := f.send(event.Event{Key: fmt.Append(nil, "k", deep/2-1), Body: fmt.Append(nil, deep)})
	f.expect("s")
	equal(f, "its wait", f.record("s", behind[0].ID).WaitingOn, ledger.OnKey)
	f.advance(time.Hour)
	equal(f, "delayed once due", f.stats("s").Delayed, 0)
	f.inKeyOrder(f.drain("s"), deep+1)
	equal(f, "rows left from parking", f.countRows(parkingRows...), 0)
}

func TestFreeKeyPassesADeepBlockedOne(t *testing.T) {
	f := startDeep(t, 1, nil, nil)
	f.nack("s", ledger.InvalidPayload, f.expect("s", "0")...)
	f.passes(0)
	_, err := f.ns.Records.Redrive(f.Context(), "s", delivery.Filter{}, false)
	f.ok(err)
	var all []delivery.Delivery
	for len(all) < deep {
		run, err := f.ns.Workers.Receive(f.Context(), "s", delivery.ReceiveOptions{Max: 1500, KeyRuns: true})
		f.ok(err)
		if len(run) == 0 {
			t.Fatalf("the key is stuck after %d", len(all))
		}
		f.ack("s", run...)
		all = append(all, run...)
		f.crash()
	}
	f.inKeyOrder(all, deep)
}

func TestFreeKeyPassesManyBlockedOnes(t *testing.T) {
	const keys = deep / 2
	f := startDeep(t, keys, nil, nil)
	for dead := 0; dead < keys; {
		got := f.receive("s", 500)
		if dead += len(got); len(got) == 0 {
			t.Fatalf("only %d keys went out", dead)
		}
		f.nack("s", ledger.InvalidPayload, got...)
	}
	f.passes(0)
	discarded, err := f.ns.Records.Discard(f.Context(), "s", delivery.Filter{States: []ledger.State{ledger.DeadLettered}}, false)
	f.ok(err)
	equal(f, "discarded", discarded, keys)
	f.crash()
	f.inKeyOrder(f.drain("s"), keys)
}

func TestPriorityCoversADeepBacklogAndKeepsKeyOrder(t *testing.T) {
	f := startDeep(t, deep, nil, nil)
	f.send(event.Event{Key: fmt.Append(nil, "k", deep/2), Body: fmt.Append(nil, deep), Priority: 9})
	f.passes(5)
	f.inKeyOrder(f.drain("s"), deep+1)
}

func TestParkedRecordsExpireAndAreForwarded(t *testing.T) {
	f := startDeep(t, 0, func(s *catalog.Subscription) { s.Forward = &catalog.Forward{Subscription: "dead"} },
		func(ev *event.Event) { ev.TTL, ev.HasTTL = time.Minute, ev.Body[len(ev.Body)-1] == '7' })
	f.subscribe("dead", func(s *catalog.Subscription) { s.Bindings = nil })
	f.advance(time.Minute)
	equal(f, "pending", f.stats("s").Pending, deep*9/10)
	equal(f, "forwarded", f.stats("dead").Pending, deep/10)
	f.staysInWindow("s")
}

func TestADeepSubscriptionForwardsAllThatHasExpiredBeforeItGoes(t *testing.T) {
	for _, idle := range []bool{false, true} {
		t.Run(fmt.Sprint("idle=", idle), func(t *testing.T) {
			f := startDeep(t, 0, func(s *catalog.Subscription) {
				if s.Forward = (&catalog.Forward{Subscription: "dead"}); idle {
					s.IdleExpiry = time.Hour
				}
			}, func(ev *event.Event) { ev.TTL, ev.HasTTL = time.Minute, true })
			f.subscribe("dead", func(s *catalog.Subscription) { s.Bindings = nil })
			if f.clock.Advance(2 * time.Hour); idle {
				f.advance(0)
			} else {
				_, err := f.ns.Subscriptions.Delete(t.Context(), "s", delivery.DeleteGuard{})
				f.ok(err)
			}
			equal(f, "forwarded", f.stats("dead").Pending, deep)
		})
	}
}

func TestLengthLimitDropsTheOldestOfADeepBacklog(t *testing.T) {
	f := startDeep(t, 0, nil, nil)
	f.subscribe("s", func(s *catalog.Subscription) {
		s.Limit = &catalog.LengthLimit{Count: 2, Bytes: -1, Overflow: catalog.DropOldest}
	})
	f.advance(0)
	f.expect("s", fmt.Sprint(deep-2), fmt.Sprint(deep-1))
}

func TestLooserOrderReachesParkedRecords(t *testing.T) {
	f := startDeep(t, 1, nil, nil)
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
	f.crash()
	for leased := 0; leased < deep; {
		got := f.receive("s", 5000)
		if leased += len(got); len(got) == 0 {
			t.Fatalf("only %d went out", leased)
		}
	}
}

func TestQuietGroupHasItsTurnFromDeepInAFlood(t *testing.T) {
	f := startDeep(t, 0, func(s *catalog.Subscription) { s.FairBy = event.FieldType }, func(ev *event.Event) {
		if ev.Type = "flood"; string(ev.Body) == "7000" {
			ev.Type = "quiet"
		}
	})
	f.crash()
	f.advance(0)
	equal(f, "the first three", fmt.Sprint(bodies(f.receive("s", 3))), "[0 7000 1]")
}

func TestKeyIndexShedsStalePostings(t *testing.T) {
	brokertest.NeedsFullSize(t)
	f := startDeep(t, deep, nil, func(ev *event.Event) { ev.Delay = time.Hour })
	const rounds, each = 24, 20_000
	for round := range rounds {
		events := numbered(deep+round*each, each, 1<<30)
		f.send(events...)
		// Looking this key up makes the index catch up.
		f.send(event.Event{Key: []byte("k11000"), Body: []byte("behind"), Priority: 1})
		f.ack("s", f.receive("s", 1)...)
		_, err := f.ns.Records.Discard(f.Context(), "s", delivery.Filter{NewerThan: time.Minute, OlderThan: -time.Minute}, false)
		f.ok(err)
	}
	if n := f.countRows(rows.Postings); n > 12*1024 {
		t.Fatalf("the index has %d rows after %d segments", n, rounds)
	}
	f.send(event.Event{Key: []byte("k11000"), Body: []byte("still behind")})
	f.passes(0)
}

func TestDeletingADeepSubscriptionLeavesNoRows(t *testing.T) {
	f := startDeep(t, deep/3, nil, nil)
	f.passes(1)
	_, err := f.ns.Subscriptions.Delete(f.Context(), "s", delivery.DeleteGuard{})
	f.ok(err)
	equal(f, "rows", f.countRows(append(parkingRows, rows.Page, rows.OpenMarker, rows.Header)...), 0)
}

func TestNamespacesShareOnePool(t *testing.T) {
	const poolBytes = 1 << 20
	pool := ledger.NewPool(poolBytes)
	registry := brokertest.NewRegistry(t, broker.Options{Pool: pool})
	var all []*fixture
	for _, name := range []string{"a", "b", "c"} {
		ns, err := registry.Namespace(t.Context(), name)
		f := &fixture{T: t, ns: ns, clock: brokertest.NewClock()}
		f.ok(err)
		f.topic("t", nil)
		for _, name := range []string{"s", "other"} {
			f.subscribe(name, func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "t"}} })
		}
		f.send(numbered(0, deep, 3000)...)
		all = append(all, f)
	}
	for deadline := time.Now().Add(time.Minute); pool.Over(); {
		for _, f := range all {
			if f.advance(0); time.Now().After(deadline) {
				t.Fatalf("the windows hold %d bytes of %d", pool.Bytes(), poolBytes)
			}
		}
	}
	for _, f := range all {
		f.inKeyOrder(f.drain("s"), deep)
	}
	all[0].ok(registry.Close())
	equal(all[0], "bytes held after closing", pool.Bytes(), 0)
}

func TestPriorityHoldsWhileOpenPagesLoad(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.send(numbered(0, 40_000, 0)...)
	f.send(event.Event{Body: []byte("urgent"), Priority: 1})
	f.crash()
	equal(f, "the first delivery", fmt.Sprint(bodies(f.receive("s", 1))), "[urgent]")
}

func TestScatteredLeasesDoNotKeepTheirPagesInMemory(t *testing.T) {
	f := startDeep(t, 0, nil, func(ev *event.Event) {
		if bytes.HasSuffix(ev.Body, []byte("00")) {
			ev.Priority = 1
		}
	})
	for range deep/100 - 1 {
		equal(f, "the priority", f.receive("s", 1)[0].Event.Priority, 1)
	}
	f.advance(0)
	if n := f.stats("s").InMemory; n > 3*smallWindow {
		t.Fatalf("%d records are in memory for %d leases", n, deep/100)
	}
}

func TestDamagedKeyIndexIsBuiltAgain(t *testing.T) {
	f := startDeep(t, deep, nil, func(ev *event.Event) { ev.Delay = time.Hour })
	f.passes(0)
	f.ok(f.ns.Close())
	s, err := f.disk.Open(f.Context())
	f.ok(err)
	found, err := s.Scan(f.Context(), store.Range{From: rows.Postings.All(), To: rows.Postings.All().End(), MaxRows: 1 << 20})
	f.ok(err)
	var damage store.Batch
	for _, row := range found {
		damage.Set(row.Key, row.Value[1:])
	}
	equal(f, "an index is stored", len(found) > 0, true)
	f.ok(errors.Join(s.Commit(f.Context(), &damage), s.Close()))
	f.open()
	f.send(event.Event{Key: []byte("k9000"), Body: []byte("behind")})
	f.passes(0)
	equal(f, "it is stored again", f.countRows(rows.Postings) > 0, true)
}

func TestNewEventOvertakesASearchThroughBlockedKeys(t *testing.T) {
	brokertest.NeedsFullSize(t)
	const keys = 60_000
	f := start(t, broker.Options{Window: 20_000})
	f.subscribe("s", nil)
	f.send(numbered(0, keys, keys)...)
	for dead := 0; dead < keys; {
		got := f.receive("s", delivery.MaxReceive)
		if dead += len(got); len(got) == 0 {
			t.Fatalf("only %d keys went out", dead)
		}
		f.nack("s", ledger.InvalidPayload, got...)
	}
	f.send(numbered(keys, keys, keys)...)
	f.send(event.Event{Key: []byte("free"), Body: []byte("new")})
	f.advance(0)
	commits := func() int64 { return f.ns.Stats().Commits }
	before := commits()
	f.expect("s", "new")
	overtaking := commits() - before
	f.expect("s")
	if rest := commits() - before - overtaking; rest < overtaking {
		t.Errorf("the new event came after %d commits of a search that took %d more", overtaking, rest)
	}
}
