package broker_test

import (
	"errors"
	"sync"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/store"
)

func TestDeletingATopicCountsTheEventsThatAreStillSyncing(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("brief", func(t *catalog.Topic) { t.Retention.Age = 0 })
	f.publish("a1", "b1")
	disk, synced := f.watched(), make(chan struct{})
	release := sync.OnceFunc(func() { close(synced) })
	defer release()
	disk.watch(func(*store.Batch) error { <-synced; return nil })
	_, stored, err := f.ns.Begin(f.Context(), broker.Step{Publications: []broker.Publication{
		{Topic: "t", Events: numbered(0, 1, 0)}, {Topic: "brief", Events: numbered(0, 1, 0)},
	}})
	f.ok(err)

	refusal := errors.New("too many")
	for name, want := range map[string]int64{"t": 3, "brief": 0} {
		var counted int64
		f.fails(f.ns.Logs.DeleteTopic(f.Context(), name, false, func(events int64) error { counted = events; return refusal }), refusal)
		equal(f, "the count of "+name, counted, want)
	}
	release()
	f.ok(stored.Wait(f.Context()))
	bounds, err := f.ns.Logs.Partitions("t")
	f.ok(err)
	equal(f, "what the topic has after the refusal", bounds[0].Events(), 3)
}
