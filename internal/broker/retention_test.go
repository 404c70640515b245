package broker_test

import (
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
)

func (f *fixture) bounds() log.Bounds {
	f.Helper()
	all, err := f.ns.Logs.Partitions("t")
	f.ok(err)
	return all[0]
}

// stored checks the whole store and says what is in it.
func (f *fixture) stored() (report broker.CheckReport, rows int) {
	f.Helper()
	f.advance(0)
	s, err := f.disk.Open(f.Context())
	f.ok(err)
	defer s.Close()
	report, err = broker.Check(f.Context(), s)
	f.ok(err)
	f.ok(store.Walk(f.Context(), s, func(page []store.Row) error { rows += len(page); return nil }))
	return report, rows
}

func (f *fixture) storedEvents() int64 {
	f.Helper()
	report, _ := f.stored()
	return report.Events
}

func TestRetentionPassesAnUnreadEventAndKeepsOnlyIt(t *testing.T) {
	f := start(t, broker.Options{CacheBytes: 1})
	f.topic("t", func(t *catalog.Topic) { t.Retention.Age = time.Hour })
	f.subscribe("s", nil)
	f.publish("unread")
	f.nack("s", ledger.InvalidPayload, f.expect("s", "unread")...)
	f.publish("a1")
	f.publish("b1")
	f.drain("s")
	f.advance(time.Hour - time.Millisecond)
	equal(f, "start", f.bounds().Start, 0)
	f.advance(time.Millisecond)
	equal(f, "start", f.bounds().Start, 3)
	equal(f, "events stored", f.storedEvents(), 1)
	_, _, err := f.ns.Logs.Read(f.Context(), "t", 0, 0, 1)
	f.fails(err, errs.ErrOffsetOutOfRange)

	f.crash()
	_, err = f.ns.Records.Redrive(f.Context(), "s", delivery.Filter{}, false)
	f.ok(err)
	f.ack("s", f.expect("s", "unread")...)
	equal(f, "events stored", f.storedEvents(), 0)
}

func TestRetentionByBytes(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Retention = catalog.Retention{Age: catalog.Forever, Bytes: 3500} })
	for range 10 {
		f.send(event.Event{Body: make([]byte, 1000)})
	}
	f.advance(10_000 * time.Hour)
	equal(f, "start", f.bounds().Start, 7)
	equal(f, "events stored", f.storedEvents(), 3)
}

func TestRecordOutlivesABodyDeletedOnAck(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Retention.Age = 0 })
	f.subscribe("s", nil)
	id := f.send(event.Event{Version: "v2", Body: []byte("x")})[0].ID
	f.drain("s")
	_, _, err := f.ns.Logs.Event(f.Context(), id)
	f.fails(err, errs.ErrNotFound)
	f.advance(23 * time.Hour)
	records, err := f.ns.Records.Trace(f.Context(), id)
	f.ok(err)
	equal(f, "state", records[0].State, ledger.Delivered)
	equal(f, "version", records[0].Version, "v2")
	f.advance(time.Hour)
	_, err = f.ns.Records.Trace(f.Context(), id)
	f.fails(err, errs.ErrNotFound)
}

func TestDeepBacklogOfSinglePublishesSharesPins(t *testing.T) {
	brokertest.NeedsFullSize(t)
	f := start(t, broker.Options{CacheBytes: 1})
	f.topic("t", func(t *catalog.Topic) { t.Retention.Age = 0 })
	f.subscribe("s", nil)
	for i := range 1500 {
		f.send(numbered(i, 1, 100)...)
	}
	f.crash()
	f.inKeyOrder(f.drain("s"), 1500)
	equal(f, "events stored", f.storedEvents(), 0)
}

func TestDeletingLeavesNoRowsButUnsettledEvents(t *testing.T) {
	f := start(t, broker.Options{Window: 10})
	f.subscribe("keeps", nil)
	f.subscribe("goes", nil)
	f.send(numbered(0, 1000, 100)...)
	f.send(event.Event{DedupKey: "once", Body: []byte("1000")})
	f.nack("goes", ledger.InvalidPayload, f.receive("goes", 5)...)
	_, err := f.ns.Subscriptions.Delete(f.Context(), "goes", delivery.DeleteGuard{IfEmpty: true})
	f.fails(err, errs.ErrNotEmpty)
	_, err = f.ns.Subscriptions.Delete(f.Context(), "goes", delivery.DeleteGuard{})
	f.ok(err)
	f.fails(f.ns.Logs.DeleteTopic(f.Context(), "t", true, nil), errs.ErrInUse)
	f.ok(f.ns.Logs.DeleteTopic(f.Context(), "t", false, nil))
	f.crash()
	f.inKeyOrder(f.drain("keeps"), 1001)
	_, err = f.ns.Subscriptions.Delete(f.Context(), "keeps", delivery.DeleteGuard{})
	f.ok(err)
	f.advance(0)
	f.advance(25 * time.Hour)
	_, rows := f.stored()
	equal(f, "rows beside the namespace's counters", rows-1, 0)
}

func TestLookUpsByTimeAndTruncate(t *testing.T) {
	f := start(t, broker.Options{CacheBytes: 1})
	began := f.clock.Now()
	for _, producedAt := range []int64{900, 200, 300, 800, 100} {
		f.send(event.Event{ProducedAt: producedAt}, event.Event{ProducedAt: producedAt + 1})
		f.advance(time.Second)
	}
	offset, err := f.ns.Logs.OffsetAt(f.Context(), "t", 0, began.Add(1500*time.Millisecond))
	f.ok(err)
	equal(f, "offset by server time", offset, 4)
	newStart, err := f.ns.Logs.Truncate(f.Context(), "t", 0, 3)
	f.ok(err)
	equal(f, "start", newStart, 3)
	f.advance(0)
	ev, err := f.ns.Logs.FirstProducedAt(f.Context(), "t", 0, 301)
	f.ok(err)
	equal(f, "offset by producer's time", ev.ID.Offset, 5)
	ev, err = f.ns.Logs.LatestProduced(f.Context(), "t", 0)
	f.ok(err)
	equal(f, "offset of the highest time", ev.ID.Offset, 7)
}

func TestEventsPagesAcrossPartitionsInOrderOfPublishing(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Partitions = 3 })
	placed := f.send(numbered(0, 25, 5)...)
	var got []*event.Event
	for page := (log.Page{More: true}); page.More; got = append(got, page.Events...) {
		var err error
		page, err = f.ns.Logs.Events(f.Context(), "t", log.Query{Cursor: page.Next, Limit: 7})
		f.ok(err)
	}
	equal(f, "events", len(got), 25)
	for i, ev := range got {
		equal(f, "id", ev.ID, placed[i].ID)
	}
	page, err := f.ns.Logs.Events(f.Context(), "t", log.Query{Key: []byte("k2")})
	f.ok(err)
	equal(f, "events of one key", len(page.Events), 5)
	_, err = f.ns.Logs.Events(f.Context(), "t", log.Query{Cursor: "!"})
	f.fails(err, errs.ErrInvalid)
}
