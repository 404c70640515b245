package broker_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/store"
)

// erasureOf selects what the key has now.
func (f *fixture) erasureOf(key string, topics ...string) *log.Erasure {
	f.Helper()
	mark, err := f.ns.Logs.Mark()
	f.ok(err)
	return &log.Erasure{Key: []byte(key), Topics: topics, Before: mark}
}

func (f *fixture) erase(e *log.Erasure) (discarded int64) {
	f.Helper()
	f.ok(f.ns.Erase(f.Context(), e, func(count int64) documents.Document {
		discarded += count
		return documents.Document{Kind: "tally", Name: "tally"}
	}))
	return discarded
}

// rowsWith restarts the namespace, checks it, and returns the kind of each row that holds the text.
func (f *fixture) rowsWith(text string) (kinds string) {
	f.Helper()
	f.reopenAfter(func(s store.Store) {
		_, err := broker.Check(f.Context(), s)
		f.ok(err)
		f.ok(store.Walk(f.Context(), s, func(rows []store.Row) error {
			for _, row := range rows {
				if bytes.Contains(row.Value, []byte(text)) || bytes.Contains(row.Key, []byte(text)) {
					kinds += string(row.Key[:1])
				}
			}
			return nil
		}))
	})
	return kinds
}

func (f *fixture) wantNoRowWith(text string) {
	f.Helper()
	equal(f, "the kinds of row with "+text, f.rowsWith(text), "")
}

func TestErasureTakesOneKeyOutOfChunksThatOthersPin(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	placed := f.publish("a-private", "b1", "a-private", "c1")
	leased := f.expect("s", "a-private", "b1", "c1")
	erasure := f.erasureOf("a")
	f.publish("a-later")

	count, err := f.ns.Logs.CountErasure(f.Context(), erasure)
	f.ok(err)
	equal(f, "the count", count, 2)
	equal(f, "the discarded", f.erase(erasure), 2)
	f.settle("s", ledger.Outcome{Action: ledger.Nack, Excerpt: "private"}, ledger.Stale, leased[0])
	f.ack("s", leased[1:]...)
	f.ack("s", f.expect("s", "a-later")...)
	equal(f, "the state", f.record("s", placed[2].ID).State, ledger.Discarded)
	logged := f.logged(log.Query{})
	equal(f, "the events left", len(logged), 3)
	equal(f, "the neighbours' ids", [2]event.ID{logged[0].ID, logged[1].ID}, [2]event.ID{placed[1].ID, placed[3].ID})
	f.wantNoRowWith("private")

	f.ok(f.ns.Subscriptions.Replay(f.Context(), "s", delivery.Replay{From: catalog.Earliest}))
	equal(f, "the replay", fmt.Sprint(bodies(f.drain("s"))), "[b1 c1 a-later]")
}

func TestErasureReachesWhatTheLogNoLongerRetains(t *testing.T) {
	for name, leave := range map[string]func(*fixture){
		"retention": func(f *fixture) { f.advance(400 * 24 * time.Hour) },
		"truncation": func(f *fixture) {
			_, err := f.ns.Logs.Truncate(f.Context(), "t", 0, 1)
			f.ok(err)
		},
		"deletion": func(f *fixture) { f.ok(f.ns.Logs.DeleteTopic(f.Context(), "t", false, nil)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, broker.Options{})
			f.subscribe("s", nil)
			f.publish("a-private", "b1")
			f.ack("s", f.receive("s", 1)...)
			leave(f)
			f.advance(0)
			equal(f, "the rows before", f.rowsWith("private"), "c")
			f.erase(f.erasureOf("a"))
			f.wantNoRowWith("private")
			f.expect("s", "b1")
		})
	}
}

func TestErasureTakesTheStartOfAChunkThatNothingKeeps(t *testing.T) {
	f := start(t, broker.Options{})
	f.publish("a-private", "b1")
	_, err := f.ns.Logs.Truncate(f.Context(), "t", 0, 1)
	f.ok(err)
	f.erase(f.erasureOf("a"))
	f.wantNoRowWith("private")
	equal(f, "the events left", len(f.logged(log.Query{})), 1)
}

func TestErasureTakesTheStartOfAChunkThatAReplayHasPinnedAgain(t *testing.T) {
	f := start(t, broker.Options{StretchEvents: 1})
	f.publish("a-private", "b1", "c1")
	_, err := f.ns.Logs.Truncate(f.Context(), "t", 0, 1)
	f.ok(err)
	f.advance(indexAge)
	f.subscribe("s", nil)
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "s", delivery.Replay{From: catalog.Earliest}))
	f.advance(400 * 24 * time.Hour)
	f.erase(f.erasureOf("a"))
	f.wantNoRowWith("private")
}

func TestErasureTakesHistoriesThatOutlivedTheirEvents(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	events := []event.Event{{Key: []byte("a"), Body: []byte("a1")}, {Key: []byte("b"), Body: []byte("b1")}}
	placed, err := f.ns.Publish(f.Context(), broker.Publication{Subscription: "s", Events: events})
	f.ok(err)
	for i, d := range f.expect("s", "a1", "b1") {
		f.settle("s", ledger.Outcome{Action: ledger.Nack, Class: ledger.InvalidPayload, Excerpt: []string{"private", "public"}[i]}, ledger.Accepted, d)
	}
	f.correct(placed[0].ID, "private, corrected")
	f.correct(placed[1].ID, "public, corrected")
	f.drain("s")
	equal(f, "the rows before", f.rowsWith("private"), "Ba")

	f.erase(f.erasureOf("a", "t"))
	equal(f, "the rows after an erasure from another topic", f.rowsWith("private"), "Ba")
	f.erase(f.erasureOf("a"))
	f.wantNoRowWith("private")
	equal(f, "the other key's rows", f.rowsWith("public"), "Ba")
}

func TestErasureGoesThroughManyRecordsWithManyAttempts(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
	_, err := f.ns.Publish(f.Context(), broker.Publication{Subscription: "s", Events: numbered(0, 300, 2)})
	f.ok(err)
	for range 3 {
		leased := f.receive("s", 300)
		equal(f, "the deliveries", len(leased), 300)
		for _, key := range []string{"k0", "k1"} {
			its := slices.DeleteFunc(slices.Clone(leased), func(d delivery.Delivery) bool { return string(d.Event.Key) != key })
			f.settle("s", ledger.Outcome{Action: ledger.Nack, Class: ledger.Rejected, Excerpt: "about " + key}, ledger.Accepted, its...)
		}
		f.advance(10 * time.Minute)
	}
	f.drain("s")
	f.erase(f.erasureOf("k0"))
	f.wantNoRowWith("about k0")
	equal(f, "the other key's attempts", len(f.rowsWith("about k1")), 3*150)
}

func TestErasureTakesACopyThatWasForwardedAfterTheRequest(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("morgue", func(s *catalog.Subscription) { s.Bindings = nil })
	f.subscribe("s", func(s *catalog.Subscription) { s.Forward = &catalog.Forward{Subscription: "morgue"} })
	f.publish("a-private", "b1")
	erasure := f.erasureOf("a")
	f.nack("s", ledger.InvalidPayload, f.expect("s", "a-private", "b1")...)
	f.advance(0)
	equal(f, "the discarded", f.erase(erasure), 1)
	f.wantNoRowWith("private")
	f.expect("morgue", "b1")
}

func TestErasureTakesEventsOfOpenAndAbortedTransactions(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	p := f.transactor("p")
	p.write("a-private", "b-aborted")
	p.end(false)
	p.write("a-private", "b1")
	p.write("a-private")
	equal(f, "the discarded", f.erase(f.erasureOf("a")), 0)
	f.wantNoRowWith("private")
	f.expect("s")
	p.end(true)
	equal(f, "the deliveries", fmt.Sprint(bodies(f.drain("s"))), "[b1]")
	f.wantNoRowWith("private")
}

// Each round erases a key of a parked backlog, beside a replay and the indexer.
func TestErasuresLeaveADeepBacklogWhole(t *testing.T) {
	const keys, count = 7, 4200
	f := start(t, broker.Options{Window: 256, StretchEvents: 256})
	f.topic("t", func(t *catalog.Topic) { t.Partitions = 2 })
	f.subscribe("deep", nil)
	f.subscribe("replayed", func(s *catalog.Subscription) { s.Ordered = false })
	random := rand.New(rand.NewPCG(1, 2))
	for first := 0; first < count; {
		n := min(1+random.IntN(300), count-first)
		f.send(numbered(first, n, keys)...)
		first += n
	}
	f.drain("replayed")

	erased := []string{"k1", "k4"}
	for _, key := range erased {
		f.ok(f.ns.Subscriptions.Replay(f.Context(), "replayed", delivery.Replay{From: catalog.Earliest}))
		if discarded := f.erase(f.erasureOf(key)); discarded < count/keys {
			t.Fatalf("%d records of %s were discarded", discarded, key)
		}
		f.advance(0)
		f.wantFound(byKey(key))
	}
	f.wantIndexed("k1") // Postings that had stayed would make it read the whole log.
	f.indexBytes()      // It checks every row.
	for _, subscription := range []string{"replayed", "deep"} {
		got, err := f.ns.Subscriptions.Stats(subscription)
		f.ok(err)
		equal(f, subscription+"'s backlog", got.Pending, int64(count/keys*(keys-len(erased))))
	}
	for _, d := range f.drain("replayed") {
		if slices.Contains(erased, string(d.Event.Key)) {
			t.Fatalf("event %s was delivered after its erasure", d.Event.Body)
		}
	}
}

func TestErasureAndCompactionShareATopic(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	f.publish("a-private", "b1", "c1")
	f.publish("b2", "a-private")
	f.erase(f.erasureOf("a"))
	f.wantNoRowWith("private")
	f.publish("c2")
	f.advance(30 * 24 * time.Hour)
	f.wantNoRowWith("private")
	var left []string
	for _, e := range f.logged(log.Query{}) {
		left = append(left, string(e.Body))
	}
	equal(f, "the log", fmt.Sprint(left), "[b2 c2]")
}

func TestErasureTakesCollectedCopiesAlsoOfALaterForward(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("dead", nil)
	f.topic("copies", func(t *catalog.Topic) { t.Collect, t.Bindings = true, []route.Binding{{Topic: "t"}, {Topic: "dead"}} })
	f.subscribe("reader", func(s *catalog.Subscription) { s.Bindings, s.Ordered = []route.Binding{{Topic: "copies"}}, false })
	f.subscribe("s", func(s *catalog.Subscription) { s.Forward = &catalog.Forward{Topic: "dead"} })
	f.publish("a-private", "b1")
	erasure := f.erasureOf("a")
	f.nack("s", ledger.InvalidPayload, f.expect("s", "a-private", "b1")...)
	f.advance(0)
	equal(f, "the discarded", f.erase(erasure), 2)
	f.wantNoRowWith("private")
	f.expect("reader", "b1", "b1")
}

func TestACompactionBesideAnErasureBringsNothingBack(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	for round := range 10 {
		for range 20 {
			f.publish("a-private", "b-old", fmt.Sprint("c", round))
		}
		f.publish("b-new")
		erasure, compacted := f.erasureOf("a"), make(chan error, 1)
		f.clock.Advance(time.Hour)
		go func() { compacted <- f.ns.Tick(f.Context()) }()
		f.erase(erasure)
		f.ok(<-compacted)
		f.wantNoRowWith("private")
	}
	f.publish("c-last")
	f.advance(30 * 24 * time.Hour)
	var left []string
	for _, e := range f.logged(log.Query{}) {
		left = append(left, string(e.Body))
	}
	equal(f, "the log", fmt.Sprint(left), "[b-new c-last]")
}
