package broker_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"testing"
	"time"
	"unsafe"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

func TestASparseReceiveDoesNotKeepItsChunks(t *testing.T) {
	brokertest.NeedsFullSize(t)
	f := start(t, broker.Options{})
	f.subscribe("rare", func(s *catalog.Subscription) { s.Bindings[0].Pattern = "rare" })
	const chunks = 160
	large := make([]byte, 256<<10)
	var sent [][]byte
	for range chunks {
		body := []byte("wanted")
		sent = append(sent, body)
		f.send(event.Event{Type: "rare", Body: body}, event.Event{Body: large})
	}
	got := f.receive("rare", chunks)
	equal(f, "deliveries", len(got), chunks)
	shares := func(i int) bool { return unsafe.SliceData(got[i].Event.Body) == unsafe.SliceData(sent[i]) }
	equal(f, "the first shares its chunk's memory", shares(0), true)
	equal(f, "the last shares its chunk's memory", shares(chunks-1), false)
	equal(f, "the last body", string(got[chunks-1].Event.Body), "wanted")
}

func TestHeadersCountAgainstAReceive(t *testing.T) {
	brokertest.NeedsFullSize(t)
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	const events = 40
	headers := []event.Header{{Name: "h", Value: bytes.Repeat([]byte("x"), event.MaxMetadataBytes-1)}}
	for range events {
		f.send(event.Event{Headers: headers})
	}
	first := f.receive("s", events)
	equal(f, "deliveries in the first receive", len(first), 32)
	rest := f.receive("s", events)
	equal(f, "deliveries in the second", len(rest), events-32)
	equal(f, "their attempt", rest[0].Receipt.Attempt, 1)
}

func TestAKeyFreedByOverflowIsHandedOut(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) {
		s.HoldOnDeadLetter, s.Limit = false, &catalog.LengthLimit{Count: 2, Bytes: -1, Overflow: catalog.DropOldest}
	})
	f.publish("k1", "k2")
	f.nack("s", ledger.Timeout, f.expect("s", "k1")...)
	consumer, err := f.ns.Workers.Attach("s", delivery.ConsumerOptions{})
	f.ok(err)
	f.advance(0)
	f.publish("k3")
	equal(f, "in flight", f.stats("s").InFlight, 1)
	got, err := consumer.Next(t.Context())
	f.ok(err)
	equal(f, "the delivery", string(got[0].Event.Body), "k2")
}

func TestAPublishAfterAReplayFilledTheLastPage(t *testing.T) {
	f := start(t, broker.Options{Window: 1024})
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings[0].Pattern = "first" })
	f.send(event.Event{Type: "first", Body: []byte("straggler")})
	f.expect("s", "straggler")
	f.send(numbered(0, 512, 0)...)
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings[0].Pattern = "" })
	f.ok(f.ns.Subscriptions.Replay(t.Context(), "s", delivery.Replay{From: time.UnixMilli(1)}))
	for i, d := range f.receive("s", 512) {
		if i%100 != 0 {
			f.ack("s", d)
		}
	}
	f.publish("new")
	f.ack("s", f.expect("s", "new")...)
}

func TestADeadLetterDoesNotCircleThroughACollectingTopic(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("dead", nil)
	f.topic("log", func(t *catalog.Topic) { t.Collect, t.Bindings = true, []route.Binding{{Topic: "dead"}, {Topic: "t"}} })
	f.subscribe("s", func(s *catalog.Subscription) {
		s.Bindings, s.TTL, s.HasTTL = []route.Binding{{Topic: "log"}}, time.Second, true
		s.Forward = &catalog.Forward{Topic: "dead"}
	})
	f.publish("a1")
	f.advance(2 * time.Second)
	stats := f.stats("s")
	equal(f, "forwarded", stats.Forwarded, 1)
	equal(f, "pending", stats.Pending, 0)
	equal(f, "deaths that stayed", ledger.Sum(&stats.Kept)+stats.Dropped, 0)
}

func TestAStalledLogDelaysNoCommit(t *testing.T) {
	unread, log := io.Pipe()
	f := start(t, broker.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
	defer unread.Close()
	f.subscribe("s", nil)
	f.publish("a1", "b1")
	for _, d := range f.expect("s", "a1", "b1") {
		f.nack("s", ledger.Timeout, d)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := f.ns.Publish(ctx, broker.Publication{Topic: "t", Events: numbered(0, 1, 0)})
	f.ok(err)
}

func TestAnAttemptCutOffByTheServerIsNoReasonToDie(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Retry.MaxAge, s.Lease = time.Minute, time.Hour })
	f.publish("a1")
	got := f.expect("s", "a1")
	f.advance(2 * time.Minute)
	f.settle("s", ledger.Outcome{Action: ledger.Nack, Class: ledger.WorkerLost, Uncharged: true}, ledger.Accepted, got...)
	equal(f, "pending", f.stats("s").Pending, 1)
}

func TestARecordShowsTheKeyThatItIsFilteredBy(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.OrderBy = event.FieldType })
	id := f.send(event.Event{Key: []byte("key"), Type: "type"})[0].ID
	count, err := f.ns.Records.Discard(t.Context(), "s", delivery.Filter{Key: f.record("s", id).Key}, true)
	f.ok(err)
	equal(f, "records under the key shown", count, 1)
}
