package broker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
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
	"waybill/internal/core/keyindex"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/store"
)

// indexAge is past the time at which any tail is indexed.
const indexAge = 3 * time.Minute

func (f *fixture) found(s log.Search) (ids []event.ID) {
	f.Helper()
	return brokertest.FindAll(f.T, f.ns, s)
}

func (f *fixture) wantFound(s log.Search, want ...broker.Placement) {
	f.Helper()
	var ids []event.ID
	for _, p := range want {
		ids = append(ids, p.ID)
	}
	if got := f.found(s); !slices.Equal(got, ids) {
		f.Fatalf("%s%s has %v, want %v", s.Key, s.DedupKey, got, ids)
	}
}

func byKey(key string) log.Search { return log.Search{Key: []byte(key)} }

func (f *fixture) wantIndexed(key string) {
	f.Helper()
	_, err := f.ns.Logs.Find(f.Context(), log.Search{Key: []byte(key), MaxReads: 3})
	f.ok(err)
}

// reopenAfter closes the namespace while work has its store.
func (f *fixture) reopenAfter(work func(store.Store)) {
	f.Helper()
	f.offline(work)
	f.open()
}

func (f *fixture) indexBytes() (bytes int64) {
	f.Helper()
	f.reopenAfter(func(s store.Store) {
		report, err := broker.Check(f.Context(), s)
		f.ok(err)
		bytes = report.KeyIndexBytes
	})
	return bytes
}

func TestSearchesAgreeWithTheLog(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			brokertest.RunKeySearches(t, brokertest.NewCrashableDisk(t), seed, 60)
		})
	}
}

func TestKeysWhoseHashesBeginAlikeAreToldApart(t *testing.T) {
	f := start(t, broker.Options{})
	var one, other string
	for seen, i := map[keyindex.Prefix]string{}, 0; one == ""; i++ {
		other = fmt.Sprint("k", i)
		prefix := keyindex.PrefixOf(event.HashKey([]byte(other)))
		one, seen[prefix] = seen[prefix], other
	}
	sent := f.send(event.Event{Key: []byte(one)}, event.Event{Key: []byte(other), DedupKey: one})
	f.advance(indexAge)
	f.wantFound(byKey(one), sent[0])
	f.wantFound(byKey(other), sent[1])
	f.wantFound(log.Search{DedupKey: one}, sent[1])
}

func TestADedupKeyIsFoundPastItsWindowAndThatOfABatchWithinIt(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Partitions, t.Retention.DedupWindow = 3, time.Hour })
	first := f.send(event.Event{DedupKey: "d"})[0]
	batch, err := f.ns.Publish(f.Context(), broker.Publication{Topic: "t", DedupKey: "d", Events: numbered(0, 3, 3)})
	f.ok(err)
	f.wantFound(log.Search{DedupKey: "d"}, batch[2], batch[1], batch[0], first)
	f.advance(2 * time.Hour)
	f.wantFound(log.Search{DedupKey: "d"}, f.send(event.Event{DedupKey: "d"})[0], first)
}

func TestASearchShowsOnlyWhatHasCommitted(t *testing.T) {
	f := start(t, broker.Options{StretchEvents: 1})
	p := f.transactor("p")
	aborted := p.write("a1")[0]
	p.end(false)
	open, plain := p.write("a2")[0], f.publish("a3")[0]
	f.advance(0)
	f.wantFound(byKey("a"), plain)
	f.wantFound(log.Search{Key: []byte("a"), Uncommitted: true}, plain, open, aborted)
	p.end(true)
	f.crash()
	f.wantFound(byKey("a"), plain, open)
	f.wantFound(log.Search{Key: event.MarkerRecord(true).Key, Uncommitted: true})
}

func TestALostOrDamagedIndexIsBuiltAgainAndAnswersAreRightMeanwhile(t *testing.T) {
	spoil := func(kind rows.Kind) func(*fixture, store.Store, *store.Batch) {
		return func(f *fixture, s store.Store, batch *store.Batch) {
			for _, row := range f.rowsOf(s, kind) {
				batch.Set(row.Key, row.Value[1:])
			}
		}
	}
	for name, harm := range map[string]func(*fixture, store.Store, *store.Batch){
		"never built": func(_ *fixture, _ store.Store, batch *store.Batch) {
			batch.DeleteRange(rows.Stretches.All(), rows.IndexBlock.All().End())
		},
		"directory": spoil(rows.Stretches), "blocks": spoil(rows.IndexBlock),
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, broker.Options{StretchEvents: 500})
			sent := f.send(numbered(0, 6000, 5000)...)
			f.advance(indexAge)
			f.wantIndexed("k7")
			f.reopenAfter(func(s store.Store) {
				var batch store.Batch
				harm(f, s, &batch)
				f.ok(s.Commit(f.Context(), &batch))
				_, err := broker.Check(f.Context(), s)
				equal(f, "check finding damage", errors.Is(err, errs.ErrDamaged), name != "never built")
			})
			f.wantFound(byKey("k7"), sent[5007], sent[7])
			// With no time at all, each page still gets further.
			f.wantFound(log.Search{Key: []byte("k7"), Deadline: time.Unix(1, 0)}, sent[5007], sent[7])
			f.advance(0)
			f.wantIndexed("k7")
			f.wantFound(byKey("k7"), sent[5007], sent[7])
			equal(f, "having an index", f.indexBytes() > 0, true)
		})
	}
}

// cutShort fails the commit that follows the first to write blocks of the index.
type cutShort struct {
	store.Store
	commits *atomic.Int32
}

func (s cutShort) Commit(ctx context.Context, batch *store.Batch) error {
	hasBlocks := slices.ContainsFunc(batch.Writes, func(w store.Write) bool { return w.Key[0] == byte(rows.IndexBlock) })
	if hasBlocks && s.commits.Add(1) >= 2 {
		return errors.New("the disk has gone")
	}
	return s.Store.Commit(ctx, batch)
}

func TestAStretchThatWasCutShortLeavesNothingBehind(t *testing.T) {
	brokertest.NeedsFullSize(t)
	f := start(t, broker.Options{StretchEvents: 1 << 20})
	disk, commits := f.disk, &atomic.Int32{}
	f.disk = brokertest.Reopening(func(ctx context.Context) (store.Store, error) {
		s, err := disk.Open(ctx)
		return cutShort{s, commits}, err
	})
	f.crash()
	sent := f.send(numbered(0, 100_000, 100_000)...)
	f.clock.Advance(indexAge)
	equal(f, "failing", f.ns.Tick(f.Context()) != nil, true)
	f.disk = disk
	f.reopenAfter(func(s store.Store) { equal(f, "having strays", len(f.rowsOf(s, rows.IndexBlock)) > 0, true) })
	f.advance(0)
	f.wantIndexed("k7")
	f.wantFound(byKey("k7"), sent[7])
	equal(f, "taking under 9 bytes an event", f.indexBytes() < 9*100_000, true)
}

func TestTheIndexLeavesWithItsEvents(t *testing.T) {
	f := start(t, broker.Options{StretchEvents: 1000})
	f.topic("t", func(t *catalog.Topic) { t.Retention.Age = time.Hour })
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings[0].Pattern = "kept" })
	pinned := f.send(event.Event{Key: []byte("k7"), Type: "kept"})[0]
	sent := f.send(numbered(0, 2500, 2500)...)
	f.advance(indexAge)
	whole := f.indexBytes()
	f.wantFound(byKey("k7"), sent[7], pinned)

	f.advance(time.Hour)
	f.wantFound(byKey("k7"), pinned)
	if left := f.indexBytes(); left == 0 || left > whole/100 {
		t.Fatalf("%d bytes of %d are left for one pinned event", left, whole)
	}
	f.drain("s")
	f.wantFound(byKey("k7"))
	equal(f, "the index of an empty log", f.indexBytes(), 0)

	f.send(numbered(0, 2500, 2500)...)
	f.advance(indexAge)
	f.ok(f.ns.Logs.DeleteTopic(f.Context(), "t", false, nil))
	f.advance(time.Second)
	f.advance(time.Second)
	f.wantFound(byKey("k7"))
	f.reopenAfter(func(s store.Store) {
		equal(f, "rows of a deleted topic's index", len(f.rowsOf(s, rows.Stretches))+len(f.rowsOf(s, rows.IndexBlock)), 0)
	})
}

func TestTheIndexShrinksWithCompaction(t *testing.T) {
	f := start(t, broker.Options{StretchEvents: 1000})
	var last []broker.Placement
	for range 10 {
		last = f.send(numbered(0, 500, 500)...)
		f.advance(indexAge)
	}
	whole := f.indexBytes()
	f.topic("t", compacted)
	f.advance(time.Hour)
	f.wantFound(byKey("k7"), last[7])
	if left := f.indexBytes(); left > whole/3 {
		t.Fatalf("%d bytes of %d are left for a tenth of the events", left, whole)
	}
}

func TestAQueueThatKeepsUpWritesNoIndex(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Retention.Age = 0 })
	f.subscribe("s", nil)
	f.send(numbered(0, 100, 100)...)
	f.drain("s")
	f.advance(indexAge)
	equal(f, "the index", f.indexBytes(), 0)
}

// countedPages counts the pages of records that scans return.
type countedPages struct {
	store.Store
	pages *atomic.Int64
}

func (s countedPages) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	found, err := s.Store.Scan(ctx, r)
	if len(r.From) > 0 && r.From[0] == byte(rows.Page) {
		s.pages.Add(int64(len(found)))
	}
	return found, err
}

func (f *fixture) listed(filter delivery.Filter, limit int) (all []delivery.Record) {
	f.Helper()
	for cursor := uint64(0); ; {
		page, next, err := f.ns.Records.List(f.Context(), "s", filter, cursor, limit)
		f.ok(err)
		if all, cursor = append(all, page...), next; next == 0 {
			return all
		}
	}
}

func TestAKeyFilterReadsOnlyThePagesOfItsKey(t *testing.T) {
	f := start(t, broker.Options{})
	disk, pages := f.disk, &atomic.Int64{}
	f.disk = brokertest.Reopening(func(ctx context.Context) (store.Store, error) {
		s, err := disk.Open(ctx)
		return countedPages{s, pages}, err
	})
	f.crash()
	f.subscribe("s", nil)
	f.send(numbered(0, 20_000, 10_000)...)
	f.advance(indexAge)
	pages.Store(0)
	equal(f, "records", len(f.listed(delivery.Filter{Key: []byte("k7777")}, 0)), 2)
	if read := pages.Load(); read > 40 {
		t.Fatalf("it read %d pages", read)
	}
	count, err := f.ns.Records.Discard(f.Context(), "s", delivery.Filter{Key: []byte("k7777")}, false)
	f.ok(err)
	equal(f, "discarded", count, 2)
	equal(f, "pending", f.stats("s").Pending, 19_998)
}

// The model notes which key each record was made under, as topics, bindings and order_by change.
func TestKeyFiltersMatchAWalkOverAllRecords(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, random := start(t, broker.Options{StretchEvents: 100, Window: 600}), rand.New(rand.NewPCG(seed, 1))
			topics := []string{"t", "brief", "compacted"}
			define := func() {
				f.topic("brief", func(t *catalog.Topic) { t.Partitions, t.Retention.Age = 2, 10*time.Minute })
				f.topic("compacted", compacted)
			}
			define()
			f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
			keyOf, orderBy := map[event.ID]string{}, event.FieldKey
			key := func() string { return fmt.Sprint("k", random.IntN(60)) }
			for step := range 32 {
				topic := topics[random.IntN(len(topics))]
				if settings, _ := f.ns.Subscriptions.Settings("s"); settings.OrderBy != orderBy {
					_, err := f.ns.Records.Discard(f.Context(), "s", delivery.Filter{}, false)
					f.ok(err)
				}
				f.subscribe("s", func(s *catalog.Subscription) { s.Bindings, s.OrderBy = []route.Binding{{Topic: topic}}, orderBy })
				events := make([]event.Event, 60)
				for i := range events {
					events[i] = event.Event{Key: []byte(key()), Type: key(), Body: []byte("x")}
				}
				_, err := f.ns.Publish(f.Context(), broker.Publication{Topic: topic, Events: events})
				f.ok(err)
				for i := range events {
					keyOf[events[i].ID] = string(orderBy.Of(&events[i]))
				}
				switch orderBy = event.FieldKey; random.IntN(12) {
				case 0:
					orderBy = event.FieldType
				case 1:
					f.crash()
				case 2:
					f.ok(f.ns.Logs.DeleteTopic(f.Context(), "brief", false, nil))
					define()
				case 3, 4, 5:
					f.ack("s", f.receive("s", 150)...)
				case 6:
					f.nack("s", ledger.InvalidPayload, f.receive("s", 50)...)
				default:
					f.advance(time.Duration(random.IntN(6)) * time.Minute)
				}
				if step%4 == 3 {
					f.compareKeyFilter(keyOf, key(), 1+random.IntN(20))
				}
			}
		})
	}
}

func (f *fixture) compareKeyFilter(keyOf map[event.ID]string, key string, limit int) {
	f.Helper()
	var unsettled int64
	for _, states := range [][]ledger.State{nil, {ledger.Delivered}, {ledger.Pending, ledger.DeadLettered}} {
		var got, want []event.ID
		for _, r := range f.listed(delivery.Filter{States: states}, 1000) {
			if keyOf[r.EventID] == key {
				want = append(want, r.EventID)
			}
		}
		for _, r := range f.listed(delivery.Filter{States: states, Key: []byte(key)}, limit) {
			got = append(got, r.EventID)
		}
		if unsettled = int64(len(want)); !slices.Equal(got, want) {
			f.Fatalf("in states %v, %s has %v, want %v", states, key, got, want)
		}
	}
	for _, dryRun := range []bool{true, false} {
		count, err := f.ns.Records.Discard(f.Context(), "s", delivery.Filter{Key: []byte(key)}, dryRun)
		f.ok(err)
		equal(f, "the count to discard", count, unsettled)
	}
}
