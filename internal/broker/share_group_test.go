package broker_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

func (f *fixture) makeShareGroup(name string) {
	_, err := f.ns.Subscriptions.Put(f.Context(), name, func(s *catalog.Subscription, _ bool) error { *s = catalog.NewShareGroup(name); return nil })
	f.ok(err)
}

func (f *fixture) fillPartition(topic string, partition int32, events []event.Event) ledger.Partition {
	placed, err := f.ns.Publish(f.Context(), broker.Publication{Topic: topic, Partition: partition, HasPartition: true, Events: events})
	f.ok(err)
	return ledger.PartitionOf(placed[0].ID)
}

func (f *fixture) receiveFrom(name string, only ledger.Partition, limit int) []delivery.Delivery {
	got, err := f.ns.Workers.Receive(f.Context(), name, delivery.ReceiveOptions{
		Max: limit, Volatile: true, Timed: true, Scope: &ledger.Scope{Has: func(p ledger.Partition) bool { return p == only }},
	})
	f.ok(err)
	return got
}

func TestAScopeReachesItsPartitionBehindOthersThatAreParked(t *testing.T) {
	f := start(t, broker.Options{Window: 300})
	f.topic("jobs", func(t *catalog.Topic) { t.Partitions = 3 })
	f.makeShareGroup("g")
	f.ok(f.ns.Subscriptions.Seek(t.Context(), "g", "jobs", nil))
	var wanted ledger.Partition
	for round := range 3 {
		f.fillPartition("jobs", 0, numbered(0, 1000, 1))
		f.fillPartition("jobs", 1, numbered(0, 1000, 1))
		wanted = f.fillPartition("jobs", 2, numbered(200*round, 200, 1))
	}
	f.crash()
	var offsets []int64
	for got := f.receiveFrom("g", wanted, 100); len(got) > 0; got = f.receiveFrom("g", wanted, 100) {
		for _, d := range got {
			offsets = append(offsets, d.Event.ID.Offset)
		}
		f.ack("g", got...)
	}
	equal(f, "records, in order", len(offsets) == 600 && slices.IsSorted(offsets), true)
	equal(f, "attempts", f.stats("g").Attempts, 600)
}

func TestATimedLeaseEndsByItsDeadlineOrFreelyWithTheProcess(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("jobs", func(*catalog.Topic) {})
	f.makeShareGroup("g")
	f.ok(f.ns.Subscriptions.Seek(t.Context(), "g", "jobs", nil))
	at := f.fillPartition("jobs", 0, numbered(0, 1, 1))
	equal(f, "failures at first", f.receiveFrom("g", at, 1)[0].Failures, 0)
	f.crash()
	equal(f, "after a crash", f.receiveFrom("g", at, 1)[0].Failures, 0)
	f.advance(30 * time.Second)
	equal(f, "after the deadline", f.receiveFrom("g", at, 1)[0].Failures, 1)
}

func TestASeekOutlastsACrashAndAnotherSeek(t *testing.T) {
	const deep = 100_000 // more than a seek walks before it returns
	f := start(t, broker.Options{})
	f.topic("deep", func(*catalog.Topic) {})
	f.topic("small", func(*catalog.Topic) {})
	var first ledger.Partition
	for range 10 {
		first = f.fillPartition("deep", 0, make([]event.Event, deep/10))
	}
	second := f.fillPartition("small", 0, []event.Event{{Body: []byte("a")}, {Body: []byte("b")}, {Body: []byte("c")}})
	f.makeShareGroup("g")
	f.ok(f.ns.Subscriptions.Seek(t.Context(), "g", "deep", map[int32]int64{0: 7}))
	f.ok(f.ns.Subscriptions.Seek(t.Context(), "g", "small", map[int32]int64{0: 1}))
	f.crash()
	f.advance(0)
	backlog, err := f.ns.Subscriptions.Backlog(t.Context(), "g")
	f.ok(err)
	equal(f, "the deep topic", [2]int64{backlog.Positions[first].Start, backlog.Positions[first].Pending}, [2]int64{7, deep - 7})
	equal(f, "the small one", strings.Join(bodies(f.receiveFrom("g", second, 10)), " "), "b c")
}
