package kafka

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/route"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
)

func TestARecordReachesSubscriptionsByItsType(t *testing.T) {
	r := newRig(t, Config{})
	_, err := r.ns.Subscriptions.Put(t.Context(), "billing", func(s *catalog.Subscription, _ bool) error {
		s.Bindings = []route.Binding{{Topic: "orders", Pattern: "order.paid"}}
		return nil
	})
	r.check(err)
	typed := func(kind string) *kgo.Record {
		return &kgo.Record{Key: []byte("k"), Value: []byte(strings.Repeat(kind, 50)), Headers: []kgo.RecordHeader{{Key: "ce_type", Value: []byte(kind)}}}
	}
	r.check(r.client().ProduceSync(t.Context(), typed("order.placed"), typed("order.paid")).FirstErr())

	got, err := r.ns.Workers.Receive(t.Context(), "billing", delivery.ReceiveOptions{Max: 10, KeyRuns: true})
	r.check(err)
	if len(got) != 1 || string(got[0].Event.Key) != "k" || string(got[0].Event.Body) != strings.Repeat("order.paid", 50) {
		t.Fatalf("got %+v", got)
	}
}

// The door decodes batch after batch into one slice, and the engine must keep nothing of it.
func TestRecordsKeepTheirContentInACopyAndInASubscription(t *testing.T) {
	r := newRig(t, Config{})
	_, err := r.ns.Topics.Put(t.Context(), "copy", func(t *catalog.Topic, _ bool) error {
		t.Collect, t.Bindings = true, []route.Binding{{Topic: "orders"}}
		return nil
	})
	r.check(err)
	_, err = r.ns.Subscriptions.Put(t.Context(), "billing", func(s *catalog.Subscription, _ bool) error {
		s.Bindings = []route.Binding{{Topic: "orders"}, {Topic: "copy"}}
		return nil
	})
	r.check(err)
	c := r.dial()
	produceRecord(c, event.Event{Type: "paid", Body: []byte("1")})
	produceBatch(c, zstdBatch(event.Event{Body: []byte("2")}))

	deliveries, err := r.ns.Workers.Receive(t.Context(), "billing", delivery.ReceiveOptions{Max: 10})
	r.check(err)
	got := ""
	for _, d := range deliveries {
		got += fmt.Sprintf("%s%s%d ", d.Event.Body, d.Event.Type, len(d.Event.Headers))
	}
	if want := "1paid1 1paid1 20 20 "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOtherDoorsEventsAreRecordsInTheJavaClientsPartition(t *testing.T) {
	r := newRig(t, Config{})
	events := make([]event.Event, 100)
	for i := range events {
		events[i] = event.Event{Key: fmt.Append(nil, "customer-", i), Type: "placed", Body: []byte("body")}
	}
	_, err := r.ns.Publish(t.Context(), broker.Publication{Topic: "orders", Events: events})
	r.check(err)

	java := kgo.StickyKeyPartitioner(nil).ForTopic("orders")
	for _, record := range r.poll(r.client(kgo.ConsumeTopics("orders")), len(events)) {
		if int(record.Partition) != java.Partition(record, 4) || string(record.Value) != "body" || fmt.Sprintf("%s", record.Headers) != "[{ce_type placed}]" {
			t.Fatalf("got %+v", record)
		}
	}
}

func TestAFetchTakesWhatFitsOfOtherDoorsEvents(t *testing.T) {
	r := newRig(t, Config{})
	events := make([]event.Event, 10)
	for i := range events {
		events[i].Body = make([]byte, 1000)
	}
	_, err := r.ns.Publish(t.Context(), broker.Publication{Topic: "orders", HasPartition: true, Events: events})
	r.check(err)
	c := r.dial()
	c.Produced(wire.Produce("orders", 0, wire.Batch(nil, "after")))

	for limit, want := range map[int32]string{1: "4+1 ", 3500: "4+3 ", 1 << 20: "4+6 10+1 "} {
		req := wire.Fetch("orders", 0, 4)
		req.Topics[0].Partitions[0].PartitionMaxBytes = limit
		got := ""
		for _, b := range wire.Batches(c.Fetched(req).RecordBatches) {
			got += fmt.Sprint(b.FirstOffset, "+", b.NumRecords, " ")
		}
		if got != want {
			t.Errorf("within %d bytes: got %q, want %q", limit, got, want)
		}
	}
}

func TestEveryVersionOfFetchIsEncodedAsKmsgWould(t *testing.T) {
	r := newRig(t, Config{})
	c, small, large := r.dial(), wire.Batch(nil, "x"), wire.Batch(nil, strings.Repeat("y", 2*minLoanBytes))
	var want []byte
	for offset, batch := range [][]byte{small, large, large, small} {
		c.Produced(wire.Produce("orders", 0, batch))
		event.KafkaBatch(batch).Place(int64(offset), r.ns.Logs.Epoch())
		want = append(want, batch...)
	}
	for version := apis[kmsg.Fetch].min; version <= apis[kmsg.Fetch].max; version++ {
		req := wire.Fetch("orders", 0, 0)
		req.Version, req.Topics[0].TopicID = version, metadataOf(c, "orders").Topics[0].TopicID
		req.Topics = append(req.Topics, wire.Fetch("absent", 0, 0).Topics...)
		c.Send(req)
		body, resp := c.ReceiveFrame()[4:], kmsg.FetchResponse{Version: version}
		if resp.IsFlexible() {
			body = body[1:]
		}
		r.check(resp.ReadFrom(body))
		found, absent := resp.Topics[0].Partitions[0], resp.Topics[1].Partitions[0]
		if !bytes.Equal(resp.AppendTo(nil), body) || !bytes.Equal(found.RecordBatches, want) || found.LastStableOffset != 4 || absent.ErrorCode == 0 {
			t.Errorf("version %d: got %x", version, body[:100])
		}
	}
}

func TestPipelinedProducesShareCommitsAndAreAnsweredInOrder(t *testing.T) {
	r := newRig(t, Config{})
	c, req := r.dial(), wire.Produce("orders", 0, wire.Batch(nil, "x"))
	const count = 200
	before := r.ns.Stats().Commits
	var burst []byte
	for range count {
		burst = append(burst, wire.Frame(req, 0)...)
	}
	c.SendBytes(append(burst, wire.Frame(wire.Fetch("orders", 0, count), 0)...))
	for i := range int64(count) {
		resp := req.ResponseKind().(*kmsg.ProduceResponse)
		r.check(resp.ReadFrom(c.ReceiveFrame()[5:]))
		if got := resp.Topics[0].Partitions[0].BaseOffset; got != i {
			t.Fatalf("answer %d has offset %d", i, got)
		}
	}
	fetched := kmsg.FetchResponse{Version: 12}
	r.check(fetched.ReadFrom(c.ReceiveFrame()[5:]))
	r.wantCode("a fetch sees the produces before it", fetched.Topics[0].Partitions[0].ErrorCode, "NONE")
	if commits := r.ns.Stats().Commits - before; commits >= count {
		t.Errorf("%d produces took %d commits", count, commits)
	}
}

func TestAShortDiskRefusesProducesRetryablyAndServesFetches(t *testing.T) {
	var short atomic.Bool
	r := newRig(t, Config{Directory: brokertest.NewRegistry(t, broker.Options{DiskShort: short.Load})})
	c, req := r.dial(), wire.Produce("orders", 0, wire.Batch(nil, "x"))
	c.Produced(req)
	short.Store(true)
	r.wantCode("produce", c.Produced(req).ErrorCode, "KAFKA_STORAGE_ERROR")
	if got := wire.Batches(c.Fetched(wire.Fetch("orders", 0, 0)).RecordBatches); len(got) != 1 {
		t.Errorf("fetched %+v", got)
	}
}

func TestALongPollEndsWhenItsTopicGoesOrTheDoorCloses(t *testing.T) {
	r := newRig(t, Config{})
	poll := func(topic string) (*wire.Conn, *kmsg.FetchRequest) {
		c, req := r.dial(), wire.Fetch(topic, 0, 0)
		req.MinBytes, req.MaxWaitMillis = 1, 1<<30
		// Sent as one, the fetch has been read by the time the first answer is back.
		c.SendBytes(append(wire.Frame(askFor(topic), 0), wire.Frame(req, 0)...))
		c.ReceiveFrame()
		return c, req
	}
	code := func(c *wire.Conn, req *kmsg.FetchRequest) int16 {
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		r.check(resp.ReadFrom(c.ReceiveFrame()[5:]))
		return resp.Topics[0].Partitions[0].ErrorCode
	}

	c, req := poll("doomed")
	r.check(r.ns.Logs.DeleteTopic(t.Context(), "doomed", false, nil))
	r.wantCode("deleted", code(c, req), "UNKNOWN_TOPIC_OR_PARTITION")

	c, req = poll("orders")
	r.check(r.door.Shutdown(t.Context()))
	r.wantCode("closing", code(c, req), "NONE")
	if !c.HungUp() {
		t.Error("the connection stayed open")
	}
}

func TestSettingsShapeMetadata(t *testing.T) {
	r := newRig(t, Config{Advertise: "kafka.example.com:19092", DefaultPartitions: 3})
	resp := metadataOf(r.dial(), "fresh")
	if b := resp.Brokers[0]; b.Host != "kafka.example.com" || b.Port != 19092 || len(resp.Topics[0].Partitions) != 3 {
		t.Errorf("got %+v", resp)
	}

	r = newRig(t, Config{Advertise: "[::1]", NoAutoCreate: true})
	resp = metadataOf(r.dial(), "fresh")
	r.wantCode("without auto-creation", resp.Topics[0].ErrorCode, "UNKNOWN_TOPIC_OR_PARTITION")
	if b := resp.Brokers[0]; b.Host != "::1" || !strings.HasSuffix(r.address, fmt.Sprint(":", b.Port)) {
		t.Errorf("got %+v", b)
	}
}

func TestCheckAdvertise(t *testing.T) {
	for address, good := range map[string]bool{
		"": true, "host": true, "host:1": true, "::1": true, "[::1]:9092": true,
		"host:0": false, "host:port": false, "host:70000": false, "0.0.0.0": false, "PLAINTEXT://host:9092": false, "a,b": false,
	} {
		if err := CheckAdvertise(address); (err == nil) != good {
			t.Errorf("%q: %v", address, err)
		}
	}
}
