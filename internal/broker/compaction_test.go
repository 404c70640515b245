package broker_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
)

// startCompacted has "t" compacted, and kept for ever.
func startCompacted(t *testing.T, opts broker.Options) *fixture {
	f := start(t, opts)
	f.topic("t", compacted)
	return f
}

func compacted(t *catalog.Topic) { t.Compact, t.Retention.Age = true, catalog.Forever }

// changes makes events of such as "a1", whose first letter is the key, and "a-", which deletes it.
func changes(all string) (events []event.Event) {
	for change := range strings.FieldsSeq(all) {
		e := event.Event{Key: []byte(change[:1]), Body: []byte(change)}
		if change[1:] == "-" {
			e.Body = nil
		}
		events = append(events, e)
	}
	return events
}

func showChange(e *event.Event) string {
	if e.Tombstone() {
		return string(e.Key) + "-"
	}
	return string(e.Body)
}

// change makes a chunk of each argument.
func (f *fixture) change(chunks ...string) (placements []broker.Placement) {
	f.Helper()
	for _, chunk := range chunks {
		placements = append(placements, f.send(changes(chunk)...)...)
	}
	return placements
}

func asKafkaBatch(events []event.Event) broker.Publication {
	var pointers []*event.Event
	for i := range events {
		pointers = append(pointers, &events[i])
	}
	return broker.Publication{Topic: "t", HasPartition: true, Events: events, Kafka: event.AppendKafka(nil, pointers, 0)}
}

// logged pages through the log of "t".
func (f *fixture) logged(q log.Query) (all []*event.Event) {
	f.Helper()
	for {
		page, err := f.ns.Logs.Events(f.Context(), "t", q)
		f.ok(err)
		if all, q.Cursor = append(all, page.Events...), page.Next; !page.More {
			return all
		}
	}
}

func showLog(events []*event.Event) string {
	var all []string
	for _, e := range events {
		all = append(all, fmt.Sprint(e.ID.Offset, ":", showChange(e)))
	}
	return strings.Join(all, " ")
}

func (f *fixture) expectLog(want string) {
	f.Helper()
	events := f.logged(log.Query{Limit: 2})
	equal(f, "the log", showLog(events), want)
	equal(f, "its count", f.bounds().Events(), int64(len(events)))
}

func TestCompactionKeepsTheLatestOfEachKeyWhereItWas(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	placed := f.change("a1 b1 c1", "a2")
	batch, err := f.ns.Publish(f.Context(), asKafkaBatch(changes("b2 d1 b3 a3")))
	f.ok(err)
	f.change("a4")
	f.advance(9 * time.Second)
	f.expectLog("0:a1 1:b1 2:c1 3:a2 4:b2 5:d1 6:b3 7:a3 8:a4")
	f.advance(time.Second)
	for range 2 {
		f.expectLog("2:c1 5:d1 6:b3 8:a4")
		equal(f, "events stored", f.storedEvents(), 4)
		for _, id := range []event.ID{placed[2].ID, batch[2].ID} {
			ev, _, err := f.ns.Logs.Event(f.Context(), id)
			f.ok(err)
			equal(f, "the id", ev.ID, id)
		}
		for _, id := range []event.ID{placed[0].ID, placed[3].ID, batch[3].ID} {
			_, _, err = f.ns.Logs.Event(f.Context(), id)
			f.fails(err, errs.ErrNotFound)
		}
		equal(f, "the last three", showLog(f.logged(log.Query{Last: 3})), "5:d1 6:b3 8:a4")
		equal(f, "from a gap", showLog(f.logged(log.Query{Offset: 7})), "8:a4")
		f.crash()
	}
	equal(f, "the next offset", f.change("e1")[0].ID.Offset, 9)
}

func TestATombstoneStaysForItsRetentionFromWhenItsKeyWent(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Compaction.TombstoneRetention = new(time.Hour) })
	f.change("a1 b1", "a-")
	f.advance(5 * time.Hour)
	f.expectLog("1:b1 2:a-")
	// Later passes rewrite its chunk, and must not start its time again.
	f.send(event.Event{Key: []byte("b"), Body: []byte{}}, event.Event{Key: []byte("c")})
	f.advance(time.Hour - time.Millisecond)
	f.expectLog("2:a- 3: 4:c-")
	f.crash()
	f.advance(time.Millisecond)
	f.expectLog("3: 4:c-")
	f.advance(time.Hour)
	f.expectLog("3:")
	equal(f, "the end", f.bounds().End, 5)
}

func TestAnUnsettledEventStaysAndSoDoesItsTombstone(t *testing.T) {
	f := startCompacted(t, broker.Options{CacheBytes: 1})
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
	f.change("a1")
	f.nack("s", ledger.InvalidPayload, f.expect("s", "a1")...)
	f.change("b1", "a2", "a- b-", "c1")
	f.drain("s")
	f.advance(time.Minute)
	f.expectLog("0:a1 3:a- 4:b- 5:c1")
	f.advance(48 * time.Hour)
	f.expectLog("0:a1 3:a- 5:c1")

	f.crash()
	_, err := f.ns.Records.Redrive(f.Context(), "s", delivery.Filter{}, false)
	f.ok(err)
	f.ack("s", f.expect("s", "a1")...)
	f.advance(0)
	f.expectLog("3:a- 5:c1")
	f.advance(24 * time.Hour)
	f.expectLog("5:c1")
}

func TestALateSubscriptionGetsTheStateAndThenTheChanges(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	f.change("a1 b1", "c1", "a2", "c-")
	f.advance(time.Minute)
	f.advance(24 * time.Hour)
	f.subscribe("late", func(s *catalog.Subscription) { s.Start = catalog.Earliest })
	f.change("b2")
	// What it has yet to settle is superseded meanwhile.
	f.advance(time.Minute)
	equal(f, "deliveries", fmt.Sprint(bodies(f.drain("late"))), "[b1 a2 b2]")
	f.expectLog("3:a2 5:b2")

	count, err := f.ns.Subscriptions.CountReplay(f.Context(), "late", delivery.Replay{From: catalog.Earliest})
	f.ok(err)
	equal(f, "a replay's count", count, 2)
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "late", delivery.Replay{From: catalog.Earliest}))
	equal(f, "the replay", fmt.Sprint(bodies(f.drain("late"))), "[a2 b2]")
}

func TestTheLagsAndTheRatioSayWhenToCompact(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) {
		t.Compaction = catalog.Compaction{MinLag: new(time.Hour), MaxLag: new(10 * time.Hour), DirtyRatio: new(0.5)}
	})
	f.change("a1 a2 b1 c1 d1")
	f.advance(30 * time.Minute)
	f.change("b2")
	f.advance(29 * time.Minute)
	f.expectLog("0:a1 1:a2 2:b1 3:c1 4:d1 5:b2")
	f.advance(time.Minute)
	f.expectLog("1:a2 2:b1 3:c1 4:d1 5:b2")
	f.advance(9 * time.Hour)
	f.expectLog("1:a2 2:b1 3:c1 4:d1 5:b2")
	f.advance(30 * time.Minute)
	f.expectLog("1:a2 3:c1 4:d1 5:b2")
}

func TestRetentionAndTruncationApplyToACompactedLog(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Retention.Age = 10 * time.Hour })
	f.change("o1 h1")
	// A key that is written all the time must not keep an old one alive by sharing its chunk.
	for range 5 {
		f.advance(2 * time.Hour)
		f.change("h2")
	}
	f.change("a1 b1 a2 c1 b2")
	f.advance(time.Minute)
	f.expectLog("6:h2 9:a2 10:c1 11:b2")
	_, err := f.ns.Logs.Truncate(f.Context(), "t", 0, 10)
	f.ok(err)
	f.expectLog("10:c1 11:b2")
	f.change("c2")
	f.advance(time.Minute)
	f.expectLog("11:b2 12:c2")
	equal(f, "events stored", f.storedEvents(), 2)
	f.advance(10 * time.Hour)
	equal(f, "the bounds", f.bounds(), log.Bounds{Start: 13, End: 13, Stable: 13})
}

func TestRetentionByBytesCountsWhatIsLeft(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	kilobyte := strings.Repeat("x", 1000)
	f.change("a"+kilobyte, "b"+kilobyte, "b"+kilobyte, "b"+kilobyte, "b"+kilobyte)
	f.advance(time.Minute)
	f.topic("t", func(t *catalog.Topic) { t.Retention.Bytes = 3500 })
	f.change("c" + kilobyte)
	f.advance(0)
	equal(f, "events", f.bounds().Events(), 3)
}

func TestSearchesByTimePassOverGaps(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	began := f.clock.Now()
	for i, e := range changes("a1 b1 c1 b2") {
		e.ProducedAt = []int64{100, 900, 300, 200}[i]
		f.send(e)
		f.advance(time.Second)
	}
	f.advance(time.Minute)
	offset, err := f.ns.Logs.OffsetAt(f.Context(), "t", 0, began.Add(time.Second))
	f.ok(err)
	equal(f, "the offset at the time of a removed event", offset, 2)
	latest, err := f.ns.Logs.LatestProduced(f.Context(), "t", 0)
	f.ok(err)
	equal(f, "the latest produced", showChange(latest), "c1")
}

func TestACompactedTopicRefusesEventsWithNoKeyAndKeepsThoseItHad(t *testing.T) {
	f := start(t, broker.Options{})
	f.send(event.Event{Body: []byte("x")}, event.Event{Body: []byte("y")})
	f.topic("t", compacted)
	for _, key := range [][]byte{nil, {}} {
		_, err := f.ns.Publish(f.Context(), broker.Publication{Topic: "t", Events: append(changes("a0"), event.Event{Key: key})})
		f.fails(err, errs.ErrNoKey)
	}
	f.change("a1 a2")
	f.advance(time.Minute)
	f.expectLog("0:x 1:y 3:a2")
}

// storedBytes adds up the rows of the store.
func (f *fixture) storedBytes() (total int) {
	s, err := f.disk.Open(f.Context())
	f.ok(err)
	defer s.Close()
	f.ok(store.Walk(f.Context(), s, func(page []store.Row) error {
		for _, row := range page {
			total += len(row.Key) + len(row.Value)
		}
		return nil
	}))
	return total
}

func TestWhatIsStoredFollowsTheKeysAndNotTheChanges(t *testing.T) {
	const keys, chunks, each = 10, 300, 20
	f := startCompacted(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
	for i := range chunks {
		f.send(numbered(i*each, each, keys)...)
	}
	equal(f, "deliveries", len(f.drain("s")), chunks*each)
	before := f.storedBytes()
	// Compaction comes first. In one jump the background could review the pages before it, and not again for long.
	f.advance(time.Minute)
	equal(f, "events", f.bounds().Events(), keys)
	f.advance(25 * time.Hour)
	report, rows := f.stored()
	if after := f.storedBytes(); report.Events != keys || report.Records > 2*128 || rows > 20 || after > before/20 {
		t.Errorf("%d events, %d records and %d rows are left, in %d bytes of %d", report.Events, report.Records, rows, after, before)
	}
}

func TestMoreKeysThanFitInMemoryAreCompactedAllTheSame(t *testing.T) {
	const keys, rounds = 20_000, 3
	cache := log.NewCache(1 << 20)
	f := startCompacted(t, broker.Options{Cache: cache, CompactionMemory: log.NewCompactionMemory(256<<10, cache)})
	for round := range rounds {
		_, err := f.ns.Publish(f.Context(), asKafkaBatch(numbered(round*keys, keys, keys)))
		f.ok(err)
	}
	f.advance(time.Minute)
	events := f.logged(log.Query{Limit: log.MaxPage})
	equal(f, "events", len(events), keys)
	if slices.ContainsFunc(events, func(e *event.Event) bool {
		return e.ID.Offset < (rounds-1)*keys || !bytes.Equal(e.Body, fmt.Append(nil, e.ID.Offset))
	}) {
		t.Error("an event is not its key's latest")
	}
}

func TestCompactionSaysWhatItWaitsFor(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	expect := func(want log.CompactionState, dirty bool) {
		f.Helper()
		all, err := f.ns.Logs.Compactions()
		f.ok(err)
		equal(f, "the state", all[0].State, want)
		equal(f, "has dirty bytes", all[0].DirtyBytes > 0, dirty)
	}
	expect(log.CompactionDone, false)
	f.subscribe("slow", func(*catalog.Subscription) {})
	f.change("a1", "a2")
	expect(log.CompactionAwaitsChanges, true)
	f.advance(time.Minute)
	expect(log.CompactionAwaitsDelivery, false)
	f.drain("slow")
	f.advance(time.Minute)
	f.advance(time.Minute)
	expect(log.CompactionDone, false)
}
