package broker_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/rows"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/store"
)

func TestAReplayKeepsToTodaysOrderBy(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.send(
		event.Event{Key: []byte("a"), Type: "x", Body: []byte("x1")},
		event.Event{Key: []byte("b"), Type: "x", Body: []byte("x2")},
		event.Event{Key: []byte("b"), Type: "y", Body: []byte("y1")},
	)
	f.drain("s")
	f.subscribe("s", func(s *catalog.Subscription) { s.OrderBy = event.FieldType })
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "s", delivery.Replay{From: catalog.Earliest}))
	f.ack("s", f.expect("s", "x1", "y1")...)
	f.expect("s", "x2")
}

// unreadableLog is a disk whose chunks cannot be read while failing is set.
type unreadableLog struct {
	brokertest.Disk
	failing atomic.Bool
}

type unreadableLogStore struct {
	store.Store
	disk *unreadableLog
}

func (d *unreadableLog) Open(ctx context.Context) (store.Store, error) {
	s, err := d.Disk.Open(ctx)
	return unreadableLogStore{s, d}, err
}

func (s unreadableLogStore) Scan(ctx context.Context, keys store.Range) ([]store.Row, error) {
	if s.disk.failing.Load() && rows.Kind(keys.From[0]) == rows.Chunk {
		return nil, errors.New("the read timed out")
	}
	return s.Store.Scan(ctx, keys)
}

func (f *fixture) failReadsOfTheLog() (heal func()) {
	disk := &unreadableLog{Disk: f.disk}
	f.disk = disk
	f.crash()
	disk.failing.Store(true)
	return func() { disk.failing.Store(false) }
}

func TestAReplayThatHasBegunIsNotReportedAsRefused(t *testing.T) {
	f := start(t, broker.Options{})
	f.publish("a1", "b1")
	f.subscribe("replayed", nil)
	heal := f.failReadsOfTheLog()
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "replayed", delivery.Replay{From: catalog.Earliest}))
	f.subscribe("late", func(s *catalog.Subscription) { s.Start = catalog.Earliest })
	equal(f, "catching up", f.stats("replayed").CatchingUp && f.stats("late").CatchingUp, true)
	heal()
	equal(f, "the replayed events", len(f.drain("replayed")), 2)
	equal(f, "the events of the late start", len(f.drain("late")), 2)
}

func TestDeletingATopicUnderAReplaySendsNothingToItsAlternate(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("unmatched", nil)
	f.topic("t", func(t *catalog.Topic) { t.Alternate = "unmatched" })
	f.subscribe("all", nil)
	f.subscribe("rest", func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "unmatched"}} })
	f.publish("a1")
	heal := f.failReadsOfTheLog()
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "rest", delivery.Replay{From: catalog.Earliest}))
	f.ok(f.ns.Logs.DeleteTopic(f.Context(), "t", false, nil))
	heal()
	equal(f, "the events that another binding had matched", len(f.drain("rest")), 0)
}
