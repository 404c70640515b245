package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/route"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
)

func TestAppendTimeHoldsForEveryDoorsEvents(t *testing.T) {
	const longAgo = 1_000_000
	r := newRig(t, Config{})
	_, err := r.ns.Subscriptions.Put(t.Context(), "billing", func(s *catalog.Subscription, _ bool) error {
		s.Bindings = []route.Binding{{Topic: "orders"}}
		return nil
	})
	r.check(err)
	c := r.dial()
	writeBothWays := func() {
		_, err := r.ns.Publish(t.Context(), broker.Publication{Topic: "orders", HasPartition: true, Events: []event.Event{{ProducedAt: longAgo}, {ProducedAt: longAgo + 1}}})
		r.check(err)
		old := wire.Batch(func(b *kmsg.RecordBatch) { b.FirstTimestamp, b.MaxTimestamp = longAgo, longAgo }, "a", "b")
		r.wantCode("produce", c.Produced(wire.Produce("orders", 0, old)).ErrorCode, "NONE")
	}
	writeBothWays()
	altered, err := kadm.NewClient(r.client()).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: timestampType, Value: new(logAppendTime)}}, "orders")
	r.check(err)
	r.check(altered[0].Err)
	writeBothWays()

	deliveries, err := r.ns.Workers.Receive(t.Context(), "billing", delivery.ReceiveOptions{Max: 10})
	if r.check(err); len(deliveries) != 8 {
		t.Fatalf("got %d deliveries", len(deliveries))
	}
	for i, record := range r.poll(r.client(kgo.ConsumeTopics("orders")), 8) {
		ev, got := deliveries[i].Event, record.Timestamp.UnixMilli()
		replaced := i >= 4
		if got != ev.KafkaTimestamp() || (got == ev.Time) != replaced || (record.Attrs.TimestampType() == 1) != replaced {
			t.Errorf("record %d has time %d of type %d; its event has %d, and was stored at %d", i, got, record.Attrs.TimestampType(), ev.ProducedAt, ev.Time)
		}
	}
}

func TestAProducerCannotClaimAnAppendTime(t *testing.T) {
	r := newRig(t, Config{})
	_, err := kadm.NewClient(r.client()).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: timestampBeforeMaxMs, Value: new("60000")}}, "orders")
	r.check(err)
	claiming := func(recordsAt int64) *kmsg.ProduceRequest {
		return wire.Produce("orders", 0, wire.Batch(func(b *kmsg.RecordBatch) { b.Attributes, b.FirstTimestamp = 1<<3, recordsAt }, "a"))
	}
	c := r.dial()
	r.wantCode("old records", c.Produced(claiming(1000)).ErrorCode, "INVALID_TIMESTAMP")
	answer := c.Produced(claiming(noTimestamp))
	stored := wire.Batches(c.Fetched(wire.Fetch("orders", 0, 0)).RecordBatches)
	if answer.LogAppendTime != noTimestamp || len(stored) != 1 || stored[0].Attributes != 0 {
		t.Errorf("records with no time were answered with %+v, and stored as %+v", answer, stored)
	}
}
