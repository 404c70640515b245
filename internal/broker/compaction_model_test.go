package broker_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
	"waybill/internal/event"
	"waybill/internal/store"
)

// tinyKeyMemory holds three keys, so that compaction takes many passes, which end in mid-chunk.
func tinyKeyMemory() broker.Options {
	cache := log.NewCache(1 << 20)
	return broker.Options{Cache: cache, CompactionMemory: log.NewCompactionMemory(1, cache)}
}

// history is every event that a topic of one partition was given, by offset.
type history struct {
	*fixture
	random *rand.Rand
	events []*event.Event
}

func (h *history) publishSome() {
	events := make([]event.Event, 1+h.random.IntN(6))
	for i := range events {
		// The later letters are rare, so that they stay behind in old chunks.
		events[i].Key = []byte{'a' + byte(h.random.IntN(1+h.random.IntN(12)))}
		if h.random.IntN(4) > 0 {
			events[i].Body = fmt.Appendf(nil, "%s%d", events[i].Key, len(h.events)+i)
		}
	}
	pub := broker.Publication{Topic: "t", Events: events}
	if h.random.IntN(2) == 0 {
		pub = asKafkaBatch(events)
	}
	placements, err := h.ns.Publish(h.Context(), pub)
	h.ok(err)
	for i, p := range placements {
		h.events = append(h.events, &event.Event{ID: p.ID, Key: events[i].Key, Body: events[i].Body})
	}
}

// stateOf is the latest event of each key that is not deleted, in order.
func stateOf(events []*event.Event) string {
	latest := map[string]*event.Event{}
	for _, e := range events {
		if latest[string(e.Key)] = e; e.Tombstone() {
			delete(latest, string(e.Key))
		}
	}
	return showLog(slices.SortedFunc(maps.Values(latest), func(a, b *event.Event) int { return int(a.ID.Offset - b.ID.Offset) }))
}

// verify holds some reader's events to what was published from start on.
func (h *history) verify(reader string, events []*event.Event, start int64) {
	h.Helper()
	for _, e := range events {
		if was := h.events[e.ID.Offset]; e.ID != was.ID || showChange(e) != showChange(was) {
			h.Fatalf("%s has %s as %v, which was %s as %v", reader, showChange(e), e.ID, showChange(was), was.ID)
		}
	}
	equal(h.fixture, "the state in "+reader, stateOf(events), stateOf(h.events[start:]))
}

func (h *history) fetched() (all []*event.Event) {
	for offset := h.bounds().Start; offset < int64(len(h.events)); {
		batches, _, err := h.ns.Logs.Read(h.Context(), "t", 0, offset, 200)
		h.ok(err)
		for _, batch := range batches {
			events, err := batch.EventsFrom(offset)
			h.ok(err)
			all, offset = append(all, events...), batch.End()
		}
	}
	return all
}

func (h *history) joinLate() {
	h.subscribe("late", func(s *catalog.Subscription) { s.Start = catalog.Earliest })
	var events []*event.Event
	for _, d := range h.drain("late") {
		events = append(events, d.Event)
	}
	h.verify("a late subscription", events, h.bounds().Start)
	_, err := h.ns.Subscriptions.Delete(h.Context(), "late", delivery.DeleteGuard{})
	h.ok(err)
}

func TestCompactionNeverChangesTheState(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			opts := []broker.Options{tinyKeyMemory(), {CacheBytes: 1}, {}}[seed%3]
			h := &history{fixture: startCompacted(t, opts), random: rand.New(rand.NewPCG(seed, 0))}
			h.topic("t", func(t *catalog.Topic) { t.Compaction.TombstoneRetention = new(time.Minute) })
			h.subscribe("s", func(s *catalog.Subscription) { s.Ordered, s.Lease = false, catalog.MaxLease })
			var unsettled []delivery.Delivery
			delivered := 0
			settle := func(keep int) {
				fresh := h.receive("s", 1000)
				for _, d := range fresh {
					equal(h.fixture, "a delivery", showChange(d.Event), showChange(h.events[d.Event.ID.Offset]))
				}
				delivered, unsettled = delivered+len(fresh), append(unsettled, fresh...)
				h.random.Shuffle(len(unsettled), func(i, j int) { unsettled[i], unsettled[j] = unsettled[j], unsettled[i] })
				keep = min(keep, len(unsettled))
				h.ack("s", unsettled[keep:]...)
				unsettled = unsettled[:keep]
			}
			for range 120 {
				switch n := h.random.IntN(40); {
				case n < 18:
					h.publishSome()
				case n < 27:
					settle(h.random.IntN(4))
				case n < 36:
					h.advance(time.Duration(h.random.IntN(50)) * time.Second)
					_, _ = h.stored()
					equal(h.fixture, "the count", h.bounds().Events(), int64(len(h.fetched())))
				case n < 37:
					h.crash()
				case n < 39:
					h.joinLate()
				default:
					_, err := h.ns.Logs.Truncate(h.Context(), "t", 0, h.random.Int64N(int64(len(h.events))+1))
					h.ok(err)
				}
				h.verify("the log", h.logged(log.Query{Limit: 5}), h.bounds().Start)
				h.verify("a fetch", h.fetched(), h.bounds().Start)
				for _, d := range unsettled {
					_, _, err := h.ns.Logs.Event(h.Context(), d.Event.ID)
					h.ok(err)
				}
			}
			settle(0)
			equal(h.fixture, "deliveries", delivered, len(h.events))
			h.advance(time.Minute)
			h.advance(time.Minute)
			h.expectLog(stateOf(h.events[h.bounds().Start:]))
		})
	}
}

// fusedDisk fails one commit, after a number of them.
type fusedDisk struct {
	brokertest.Disk
	commitsLeft atomic.Int64
}

type fusedStore struct {
	store.Store
	disk *fusedDisk
}

func (d *fusedDisk) Open(ctx context.Context) (store.Store, error) {
	s, err := d.Disk.Open(ctx)
	return fusedStore{s, d}, err
}

func (s fusedStore) Commit(ctx context.Context, batch *store.Batch) error {
	if s.disk.commitsLeft.Add(-1) == 0 {
		return errors.New("the fuse has blown")
	}
	return s.Store.Commit(ctx, batch)
}

func TestACrashAtAnyCommitOfACompactionLosesNothing(t *testing.T) {
	h := &history{fixture: startCompacted(t, tinyKeyMemory()), random: rand.New(rand.NewPCG(1, 1))}
	for range 25 {
		h.publishSome()
	}
	disk := &fusedDisk{Disk: h.disk}
	h.disk = disk
	h.topic("t", func(t *catalog.Topic) { t.Compaction.TombstoneRetention = new(time.Duration(0)) })
	h.clock.Advance(time.Minute)
	crashes := 0
	for ; ; crashes++ {
		disk.commitsLeft.Store(-1)
		h.crash()
		h.verify("the log", h.fetched(), 0)
		disk.commitsLeft.Store(int64(2 + crashes%3))
		if h.ns.Tick(h.Context()) == nil {
			break
		}
	}
	disk.commitsLeft.Store(-1)
	h.crash()
	h.expectLog(stateOf(h.events))
	if _, _ = h.stored(); crashes == 0 {
		t.Error("no commit of the compaction failed")
	}
}

func TestReadersAndReplaysRunBesideCompaction(t *testing.T) {
	const keys, rounds = 8, 150
	f := startCompacted(t, broker.Options{})
	f.subscribe("s", nil)
	f.send(numbered(0, keys, keys)...)
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	keep := func(read func() error) {
		readers.Go(func() {
			for ctx.Err() == nil {
				if err := read(); err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
	}
	keep(func() error {
		page, err := f.ns.Logs.Events(ctx, "t", log.Query{Limit: log.MaxPage})
		for i := 1; i < len(page.Events) && err == nil; i++ {
			if e := page.Events[i]; e.ID.Offset <= page.Events[i-1].ID.Offset || string(e.Body) != fmt.Sprint(e.ID.Offset) {
				return fmt.Errorf("a reader saw %s", showLog(page.Events))
			}
		}
		return err
	})
	for round := 1; round <= rounds; round++ {
		f.send(numbered(round*keys, keys, keys)...)
		f.clock.Advance(4 * time.Second)
		var compacting sync.WaitGroup
		compacting.Go(func() {
			if err := f.ns.Tick(ctx); err != nil {
				t.Error(err)
			}
		})
		if round%3 == 0 {
			f.ok(f.ns.Subscriptions.Replay(ctx, "s", delivery.Replay{From: catalog.Earliest}))
		}
		f.drain("s")
		compacting.Wait()
	}
	stop()
	f.advance(time.Minute)
	equal(f, "events stored", f.storedEvents(), keys)
}
