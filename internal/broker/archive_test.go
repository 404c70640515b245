package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/archive/claim"
	"waybill/internal/store/archive/faulty"
	"waybill/internal/store/tier"
)

// archived is a fixture with objects of 256 KiB, whose topic keeps its events for a week and locally for an hour.
type archived struct {
	*fixture
	s3        *archivetest.Server
	shortfall atomic.Int64
	// restorePoint is in Unix milliseconds, or zero if there is none.
	restorePoint atomic.Int64
}

func startArchived(t *testing.T) *archived {
	t.Parallel()
	f := newArchived(t, archivetest.Start(t), "one")
	f.open()
	f.topic("t", func(t *catalog.Topic) { t.LocalRetention = new(time.Hour) })
	return f
}

func newArchived(t *testing.T, s3 *archivetest.Server, id string) *archived {
	f := &archived{fixture: &fixture{T: t, clock: brokertest.NewClock(), disk: brokertest.NewCrashableDisk(t)}, s3: s3}
	a := tier.New(s3.Open(), 640<<10)
	a.StoreID, a.Now, a.Shortfall = id, f.clock.Now, f.shortfall.Load
	a.OldestRestorePoint = func() time.Time {
		if at := f.restorePoint.Load(); at != 0 {
			return time.UnixMilli(at)
		}
		return f.clock.Now().Add(time.Second)
	}
	f.opts = broker.Options{Now: f.clock.Now, Archive: a, CacheBytes: 256 << 10, StretchEvents: 16}
	return f
}

const archivedEvents = 1000

func archivedBody(n int) []byte { return fmt.Appendf(nil, "<event %d>%1000s", n, "") }

// fill publishes a megabyte, with a key for each event.
func (f *archived) fill() (placed []broker.Placement) {
	for first := 0; first < archivedEvents; first += 20 {
		events := numbered(first, 20, archivedEvents)
		for i := range events {
			events[i].Body = archivedBody(first + i)
		}
		placed = append(placed, f.send(events...)...)
	}
	f.advance(0)
	return placed
}

func (f *archived) fillAndMove() []broker.Placement {
	placed := f.fill()
	f.advance(3 * time.Hour)
	f.wantLocal(rows.Chunk, 0, 4<<10)
	return placed
}

// wantLocal restarts the namespace, which also empties the caches.
func (f *archived) wantLocal(kind rows.Kind, least, most int) {
	f.Helper()
	total := 0
	f.reopenAfter(func(s store.Store) {
		for _, row := range f.rowsOf(s, kind) {
			total += len(row.Value)
		}
	})
	if total < least || total > most {
		f.Fatalf("the store has %d bytes in %c rows, want %d to %d", total, kind, least, most)
	}
}

// objects leaves out the tokens.
func (f *archived) objects(prefix string) map[string][]byte {
	all := f.s3.Objects()
	maps.DeleteFunc(all, func(name string, _ []byte) bool {
		return !strings.HasPrefix(name, prefix) || strings.HasSuffix(name, claim.TokenName)
	})
	return all
}

func (f *archived) inArchive(text string) bool {
	for _, content := range f.objects("") {
		if bytes.Contains(content, []byte(text)) {
			return true
		}
	}
	return false
}

func (f *archived) wantWholeLog() {
	f.Helper()
	logged := f.logged(log.Query{})
	equal(f.fixture, "the events", len(logged), archivedEvents)
	for i, e := range logged {
		equal(f.fixture, "a body", string(e.Body), string(archivedBody(i)))
	}
}

// oneStore is a database whose only snapshot is a store that nothing is writing to.
type oneStore struct {
	store.Database
	s store.Store
}

func (db oneStore) Snapshot(context.Context, string) (store.Store, error) { return db.s, nil }

func (f *archived) check() (report broker.CheckReport) {
	f.Helper()
	f.reopenAfter(func(s store.Store) {
		snapshot, err := f.opts.Archive.Snapshots(oneStore{s: s}).Snapshot(f.Context(), "default")
		f.ok(err)
		defer snapshot.Close()
		report, err = broker.Check(f.Context(), snapshot)
		f.ok(err)
	})
	return report
}

func TestAnArchivedLogIsReadAsIfItWereLocal(t *testing.T) {
	f := startArchived(t)
	f.subscribe("s", nil)
	placed := f.fill()
	equal(f.fixture, "being copied early", f.inArchive("<event 0>"), true)
	f.wantLocal(rows.Chunk, 1_000_000, 2_000_000)
	f.advance(3 * time.Hour)
	f.wantLocal(rows.Chunk, 0, 4<<10)
	ofIndex := func(name string) bool { return strings.HasPrefix(path.Base(name), fmt.Sprintf("%x", rows.IndexBlock)) }
	equal(f.fixture, "archiving the key index", slices.ContainsFunc(slices.Collect(maps.Keys(f.objects(""))), ofIndex), true)

	f.wantWholeLog()
	f.wantFound(byKey("k7"), placed[7])
	equal(f.fixture, "the backlog", len(f.drain("s")), archivedEvents)
	f.crash()
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "s", delivery.Replay{From: catalog.Earliest}))
	equal(f.fixture, "the replay", len(f.drain("s")), archivedEvents)
	equal(f.fixture, "the events checked", f.check().Events, archivedEvents)

	f.ok(f.ns.Close())
	if _, err := broker.Open(f.Context(), "default", f.disk.Open, broker.Options{}); !errors.Is(err, tier.ErrNoArchive) {
		t.Errorf("opening it without the archive gives %v", err)
	}
}

func TestRetentionDeletesObjectsOnceNoRestorePointNeedsThem(t *testing.T) {
	f := startArchived(t)
	f.fillAndMove()
	f.restorePoint.Store(f.clock.Now().UnixMilli())
	f.advance(8 * 24 * time.Hour)
	f.advance(time.Hour)
	equal(f.fixture, "being kept for a restore", f.inArchive("<event 0>"), true)
	f.restorePoint.Store(0)
	f.advance(time.Hour)
	equal(f.fixture, "the objects left", len(f.objects("")), 0)
}

func TestAShortDiskMovesABacklogAheadOfItsTime(t *testing.T) {
	f := startArchived(t)
	f.topic("t", func(t *catalog.Topic) { t.Retention.Age = 0 })
	f.subscribe("s", nil)
	f.fill()
	equal(f.fixture, "the objects of a young queue", len(f.objects("")), 0)
	f.shortfall.Store(300 << 10)
	f.advance(0)
	f.wantLocal(rows.Chunk, 400<<10, 700<<10)
	equal(f.fixture, "the backlog", len(f.drain("s")), archivedEvents)
}

func TestCompactionAndErasureReachTheArchive(t *testing.T) {
	f := startArchived(t)
	f.fillAndMove()
	f.erase(f.erasureOf("k900"))
	f.ok(f.ns.Scrub(f.Context()))
	equal(f.fixture, "having the erased event", f.inArchive("<event 900>"), false)

	f.topic("t", compacted)
	f.send(numbered(0, 800, archivedEvents)...)
	for range 3 {
		f.advance(3 * time.Hour)
	}
	equal(f.fixture, "having a superseded event", f.inArchive("<event 5>"), false)
	equal(f.fixture, "having a neighbour", f.inArchive("<event 901>"), true)
	f.wantLocal(rows.Chunk, 0, 4<<10)
	equal(f.fixture, "the events checked", f.check().Events, archivedEvents-1)
}

func TestAFailingArchiveTakesNothingAndGivesNothingWrong(t *testing.T) {
	for _, fault := range []faulty.Fault{faulty.Down, faulty.Throttling, faulty.CutReplies, faulty.WrongBytes} {
		t.Run(string(fault), func(t *testing.T) {
			f := startArchived(t)
			f.topic("t", func(t *catalog.Topic) { t.Retention.Bytes = 1 << 30 }) // so that nothing is copied early
			f.fill()
			f.s3.Choose(func(r *http.Request) faulty.Fault {
				if strings.HasSuffix(r.URL.Path, claim.TokenName) {
					return faulty.None
				}
				return fault
			})
			f.clock.Advance(3 * time.Hour)
			equal(f.fixture, "failing", f.ns.Tick(t.Context()) != nil, true)
			status, _ := f.ns.Logs.Archive()
			equal(f.fixture, "saying so", status.Failure != nil, true)
			f.wantLocal(rows.Chunk, 1_000_000, 2_000_000)

			f.s3.Set(faulty.None)
			f.advance(0)
			f.wantLocal(rows.Chunk, 0, 4<<10)
			f.s3.Set(fault)
			if _, _, err := f.ns.Logs.Read(t.Context(), "t", 0, 0, 1); !errors.Is(err, errs.ErrUnavailable) {
				t.Errorf("a read gives %v", err)
			}
			f.s3.Set(faulty.None)
			equal(f.fixture, "the events checked", f.check().Events, archivedEvents)
		})
	}
}

func TestAConsumerKeepsItsOrderThroughAnOutageOfTheArchive(t *testing.T) {
	f := startArchived(t)
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
	f.fillAndMove()
	f.s3.Set(faulty.Down)
	c := f.attach("s", delivery.ConsumerOptions{})
	defer c.Detach()
	var once sync.Once
	// It is leased behind the archived events, and could be read at once.
	c.BeforeRead = func(context.Context, int, int) error { once.Do(func() { f.publish("late") }); return nil }
	got, err := c.Next(t.Context())
	f.s3.Set(faulty.None)
	for ; err == nil && len(got) == 0; got, err = c.Next(t.Context()) {
	}
	f.ok(err)
	equal(f.fixture, "the first delivery", string(got[0].Event.Body), string(archivedBody(0)))
}

func TestAReplayThatWaitsForTheArchiveHoldsUpNoOtherChore(t *testing.T) {
	f := startArchived(t)
	f.fillAndMove()
	f.subscribe("old", nil)
	f.subscribe("morgue", func(s *catalog.Subscription) { s.Bindings = nil })
	f.subscribe("live", func(s *catalog.Subscription) {
		s.Bindings, s.Forward = nil, &catalog.Forward{Subscription: "morgue"}
	})
	asked, answer := make(chan struct{}, 100), make(chan struct{})
	f.s3.Choose(func(r *http.Request) faulty.Fault {
		if r.Header.Get("Range") != "" {
			asked <- struct{}{}
			<-answer
		}
		return faulty.None
	})
	f.ok(f.ns.Subscriptions.Replay(t.Context(), "old", delivery.Replay{From: catalog.Earliest}))
	<-asked

	_, err := f.ns.Publish(t.Context(), broker.Publication{Subscription: "live", Events: []event.Event{{Body: []byte("x")}}})
	f.ok(err)
	f.nack("live", ledger.InvalidPayload, f.expect("live", "x")...)
	// Forwarding is a chore. Behind the replay's, it would wait for the five seconds that a read may take.
	forwarded, err := f.ns.Workers.Receive(t.Context(), "morgue", delivery.ReceiveOptions{Wait: 4 * time.Second})
	f.s3.Set(faulty.None)
	close(answer)
	f.ok(err)
	equal(f.fixture, "the forwarded", len(forwarded), 1)
	equal(f.fixture, "the replay", len(f.drain("old")), archivedEvents)
}

// copyAs returns a server that has not started yet, on a copy of the store.
func (f *archived) copyAs(id string) *archived {
	other := newArchived(f.T, f.s3, id)
	f.reopenAfter(func(from store.Store) {
		to, err := other.disk.Open(f.Context())
		f.ok(err)
		f.ok(store.Walk(f.Context(), from, func(found []store.Row) error {
			var batch store.Batch
			for _, row := range found {
				batch.Set(row.Key, row.Value)
			}
			return to.Commit(f.Context(), &batch)
		}))
		f.ok(to.Close())
	})
	return other
}

func TestACopyOfAStoreTakesItsOwnObjectsAndHarmsNone(t *testing.T) {
	for name, id := range map[string]string{"restored": "two", "cloned": "one"} {
		t.Run(name, func(t *testing.T) {
			f := startArchived(t)
			f.fillAndMove()
			other := f.copyAs(id)
			f.advance(0)
			before := f.objects("")
			other.clock.Advance(3 * time.Hour)
			other.open()
			other.advance(0)
			other.advance(time.Hour)
			after := f.objects("")
			for name := range before {
				equal(f.fixture, "having "+name, after[name] != nil, true)
			}

			f.ok(f.ns.Logs.DeleteTopic(t.Context(), "t", false, nil))
			for range 3 {
				f.advance(time.Hour)
			}
			equal(f.fixture, "the objects left", len(f.objects("")), len(after)-len(before))
			other.crash()
			other.wantWholeLog()
		})
	}
}

func TestACopyThatIsMissingOrCutShortIsNotEvicted(t *testing.T) {
	for _, harm := range []string{"missing", "cut short"} {
		t.Run(harm, func(t *testing.T) {
			f := startArchived(t)
			f.fill()
			for name, content := range f.objects("") {
				if f.ok(f.s3.Direct.Delete(t.Context(), name)); harm == "cut short" {
					f.ok(f.s3.Direct.Put(t.Context(), name, content[:len(content)/2]))
				}
			}
			f.advance(3 * time.Hour)
			f.advance(3 * time.Hour)
			f.wantLocal(rows.Chunk, 0, 4<<10)
			f.wantWholeLog()
		})
	}
}

func TestADamagedChunkIsFetchedFromItsCopy(t *testing.T) {
	f := startArchived(t)
	f.fill()
	f.reopenAfter(func(s store.Store) {
		row := f.rowsOf(s, rows.Chunk)[3]
		row.Value[100]++
		var batch store.Batch
		batch.Set(row.Key, row.Value)
		f.ok(s.Commit(t.Context(), &batch))
	})
	f.wantWholeLog()
	f.advance(0)
	equal(f.fixture, "the events in the store itself", f.checked().Events, archivedEvents)
}
