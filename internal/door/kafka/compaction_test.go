package kafka

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
)

// compactedRig also has "state", a compacted topic of one partition, and a clock to move.
type compactedRig struct {
	*rig
	clock *brokertest.Clock
	admin *kadm.Client
}

func newCompactedRig(t *testing.T) *compactedRig {
	r := &compactedRig{clock: brokertest.NewClock()}
	r.rig = newRig(t, Config{Directory: brokertest.NewRegistry(t, broker.Options{Now: r.clock.Now})})
	r.admin = kadm.NewClient(r.client())
	_, err := r.admin.CreateTopic(t.Context(), 1, 1, map[string]*string{cleanupPolicy: new("compact"), retentionMs: new("1000")}, "state")
	r.check(err)
	return r
}

func (r *compactedRig) pass(d time.Duration) {
	r.clock.Advance(d)
	r.check(r.ns.Tick(r.Context()))
}

func (r *compactedRig) consume(count int, opts ...kgo.Opt) string {
	var all []string
	for _, record := range r.poll(r.client(append(opts, kgo.ConsumeTopics("state"))...), count) {
		all = append(all, fmt.Sprintf("%d:%s=%.2s", record.Offset, record.Key, record.Value))
	}
	return strings.Join(all, " ")
}

func TestARewrittenBatchKeepsItsPlaceProducerAndCodec(t *testing.T) {
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, codec := range codecs {
		r := newCompactedRig(t)
		producer := r.client(kgo.DefaultProduceTopic("state"), kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
		for _, batch := range []string{"a1 b1 a2 c1 d1", "d2"} {
			for change := range strings.FieldsSeq(batch) {
				producer.Produce(t.Context(), &kgo.Record{Key: []byte(change[:1]), Value: []byte(strings.Repeat(change, 200))}, nil)
			}
			r.check(producer.Flush(t.Context()))
		}
		fetch := func() []byte { return r.dial().Fetched(wire.Fetch("state", 0, 0)).RecordBatches }
		was := wire.Batches(fetch())[0]
		r.pass(time.Hour)
		now := wire.Batches(fetch())[0]
		if now.NumRecords != 3 || now.FirstOffset != 0 || now.LastOffsetDelta != 4 || now.Attributes != int16(i) ||
			now.ProducerID != was.ProducerID || now.ProducerEpoch != was.ProducerEpoch || now.FirstSequence != was.FirstSequence {
			t.Errorf("the batch was %+v, and is %+v", was, now)
		}
		if got := r.consume(4); got != "1:b=b1 2:a=a2 3:c=c1 5:d=d2" {
			t.Errorf("with codec %d a consumer got %s", i, got)
		}
	}
}

func TestAConsumerGetsPastGapsToTheEnd(t *testing.T) {
	r := newCompactedRig(t)
	publish := func(events ...event.Event) {
		_, err := r.ns.Publish(t.Context(), broker.Publication{Topic: "state", Events: events})
		r.check(err)
	}
	set := func(key, body string) event.Event { return event.Event{Key: []byte(key), Body: []byte(body)} }
	publish(set("a", "1"))
	publish(set("b", "1"), set("c", "1"), set("a", "2"), set("d", "1"))
	publish(event.Event{Key: []byte("c")}, event.Event{Key: []byte("d")})
	r.pass(time.Minute)
	r.pass(24 * time.Hour)
	for offset := range int64(7) {
		batches := wire.Batches(r.dial().Fetched(wire.Fetch("state", 0, offset)).RecordBatches)
		if last := batches[len(batches)-1]; last.FirstOffset+int64(last.LastOffsetDelta) != 6 || last.NumRecords != 0 {
			t.Errorf("a fetch from %d ends with %+v", offset, last)
		}
	}
	if got := r.consume(2); got != "1:b=1 3:a=2" {
		t.Errorf("a consumer got %s", got)
	}
	publish(set("e", "1"))
	if got := r.consume(1, kgo.ConsumeStartOffset(kgo.NewOffset().At(4))); got != "7:e=1" {
		t.Errorf("a consumer from inside a gap got %s", got)
	}
}

func TestRetentionWaitsWhileThePolicyLacksDelete(t *testing.T) {
	r := newCompactedRig(t)
	expect := func(policy, retention string, compact bool, age time.Duration) {
		t.Helper()
		topic, err := r.ns.Topics.Settings("state")
		r.check(err)
		gotPolicy, _ := configValue(&topic, cleanupPolicy)
		gotRetention, _ := configValue(&topic, retentionMs)
		if gotPolicy != policy || gotRetention != retention || topic.Compact != compact || topic.Retention.Age != age {
			t.Errorf("the policy is %s for %s ms, and the topic %+v", gotPolicy, gotRetention, topic)
		}
	}
	alter := func(op kadm.IncrementalOp, name, value string) {
		t.Helper()
		altered, err := r.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Op: op, Name: name, Value: &value}}, "state")
		r.check(err)
		r.check(altered[0].Err)
	}
	byAnotherDoor := func(compact bool, age time.Duration) {
		_, err := r.ns.Topics.Put(t.Context(), "state", func(t *catalog.Topic, _ bool) error {
			t.Compact, t.Retention.Age = compact, age
			return nil
		})
		r.check(err)
	}
	expect("compact", "1000", true, catalog.Forever)
	alter(kadm.AppendConfig, cleanupPolicy, "delete")
	expect("compact,delete", "1000", true, time.Second)
	alter(kadm.SetConfig, retentionMs, "-1")
	expect("compact,delete", "-1", true, catalog.Forever)
	byAnotherDoor(false, time.Minute)
	expect("delete", "60000", false, time.Minute)
	alter(kadm.SetConfig, cleanupPolicy, "compact")
	expect("compact", "60000", true, catalog.Forever)
	byAnotherDoor(true, time.Hour)
	expect("compact,delete", "3600000", true, time.Hour)
	alter(kadm.DeleteConfig, cleanupPolicy, "")
	expect("delete", "3600000", false, time.Hour)
}

func TestWhatMakesCompactionRemoveMoreIsAmongTheActions(t *testing.T) {
	r := newRig(t, Config{})
	for _, change := range [][2]string{{cleanupPolicy, "compact"}, {cleanupPolicy, "compact"}, {deleteRetentionMs, "5"}, {deleteRetentionMs, "6"}} {
		_, err := kadm.NewClient(r.client()).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: change[0], Value: &change[1]}}, "orders")
		r.check(err)
	}
	actions, _, err := audit.List(t.Context(), r.ns, audit.Query{})
	if r.check(err); len(actions) != 2 || actions[1].Detail != "AlterConfigs: cleanup.policy to compact" ||
		actions[0].Detail != "AlterConfigs: delete.retention.ms from 86400000 to 5" {
		t.Errorf("the actions are %+v", actions)
	}
}
