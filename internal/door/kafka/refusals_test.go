package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"maps"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
)

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func declaring(size uint32, key kmsg.Key) []byte {
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(nil, size), uint16(key))
}

func TestNonsenseEndsOnlyItsOwnConnectionAndCostsLittle(t *testing.T) {
	r := newRig(t, Config{})
	crowded := wire.Produce("orders", 0, nil)
	crowded.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, maxProducePartitions+1)
	cutShort := wire.Frame(askFor("orders"), 1)
	binary.BigEndian.PutUint32(cutShort, 20)
	for name, sent := range map[string][]byte{
		"HTTP":                []byte("GET / HTTP/1.1\r\n\r\n"),
		"negative length":     declaring(1<<32-1, kmsg.Produce),
		"no length":           declaring(0, kmsg.Produce),
		"large produce":       declaring(maxProduceBytes+1, kmsg.Produce),
		"large metadata":      declaring(maxRequestBytes+1, kmsg.Metadata),
		"too many partitions": wire.Frame(crowded, 1),
		"cut short":           cutShort,
		"unsupported request": wire.Frame(&kmsg.VoteRequest{}, 1),
		"unsupported version": wire.Frame(&kmsg.FetchRequest{Version: 3}, 1),
	} {
		c := r.dial()
		if allocated := allocatedBy(func() {
			if c.SendBytes(sent); !c.HungUp() {
				t.Errorf("%s was answered", name)
			}
		}); allocated > 8<<20 {
			t.Errorf("%s cost %d bytes", name, allocated)
		}
	}

	liar := r.dial()
	if allocated := allocatedBy(func() {
		liar.SendBytes(declaring(maxProduceBytes, kmsg.Produce))
		r.check(liar.Conn.(*net.TCPConn).CloseWrite())
		liar.HungUp()
	}); allocated > 8<<20 {
		t.Errorf("a length with nothing behind it cost %d bytes", allocated)
	}
	r.wantCode("afterwards", metadataOf(r.dial(), "orders").Topics[0].ErrorCode, "NONE")
}

func TestARequestFullOfBombsIsRefusedAfterAFew(t *testing.T) {
	brokertest.NeedsFullSize(t)
	r := newRig(t, Config{})
	gibibyte := bytes.Repeat(zstdEncoder.EncodeAll(make([]byte, 16<<20), nil), 64)
	req := wire.Produce("orders", 0, wire.Batch(func(b *kmsg.RecordBatch) { b.Attributes, b.Records = int16(event.KafkaZstd), gibibyte }, "x"))
	req.Topics[0].Partitions = slices.Repeat(req.Topics[0].Partitions, 50)

	unpacked := 0
	for _, p := range wire.Do[*kmsg.ProduceResponse](r.dial(), req).Topics[0].Partitions {
		r.wantCode("bomb", p.ErrorCode, "MESSAGE_TOO_LARGE")
		if strings.Contains(*p.ErrorMessage, "a batch decompresses") {
			unpacked++
		}
	}
	if unpacked == 0 || unpacked > 5 {
		t.Errorf("%d of them were decompressed", unpacked)
	}
}

func TestMissingFeaturesAreRefusedByName(t *testing.T) {
	r := newRig(t, Config{})
	admin := kadm.NewClient(r.client())
	for name, value := range map[string]string{"remote.storage.enable": "true"} {
		created, _ := admin.CreateTopic(t.Context(), 1, 1, map[string]*string{name: &value}, "special")
		if created.Err == nil || !strings.Contains(created.ErrMessage, "does not support tiered storage") {
			t.Errorf("%s: got %+v", name, created)
		}
	}
}

func TestTuningKnobsAreTakenAndRetentionIsTheTopics(t *testing.T) {
	r := newRig(t, Config{})
	_, err := kadm.NewClient(r.client()).CreateTopic(t.Context(), 2, 3, map[string]*string{
		"min.insync.replicas": new("2"), "segment.bytes": new("1048576"), "retention.ms": new(longestInt), "retention.bytes": new(" 4096 "),
	}, "tuned")
	r.check(err)
	topic, err := r.ns.Topics.Get("tuned")
	if r.check(err); topic.Retention.Age != catalog.Forever || topic.Retention.Bytes != 4096 {
		t.Errorf("got %+v", topic)
	}
}

// FuzzRequest sends a request to a door on the real engine, which must answer or hang up, and live.
func FuzzRequest(f *testing.F) {
	for _, key := range slices.Sorted(maps.Keys(apis)) {
		for _, version := range []int16{apis[key].min, apis[key].max} {
			req := key.Request()
			req.SetVersion(version)
			f.Add(wire.Frame(req, 1)[4:])
		}
	}
	for _, req := range []kmsg.Request{
		wire.Produce("orders", 0, wire.Batch(wire.From(1, 0, 0), "x")), wire.Fetch("orders", 0, 0), askFor("orders"),
		wire.Join("billing", "", "orders"), wire.Commit("billing", "orders", 0, 0),
		&kmsg.JoinGroupRequest{Group: "billing", SessionTimeoutMillis: 1000, ProtocolType: "t", Protocols: []kmsg.JoinGroupRequestProtocol{{}}},
		&kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{
			{Topic: "t", NumPartitions: 1, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: retentionMs, Value: new("1")}}},
		}},
	} {
		f.Add(wire.Frame(req, 1)[4:])
	}
	r := newRig(f, Config{})
	socket := r.dial()
	f.Fuzz(func(t *testing.T, frame []byte) {
		c := newConn(r.door, socket)
		c.hangUp() // so that nothing waits
		next, err := c.start(frame)
		if err != nil {
			return
		}
		var out answers
		if _ = next(&out); len(out.own) > 0 && !bytes.Equal(out.own[4:8], frame[4:8]) {
			t.Fatalf("the answer has another correlation id: %x", out.own)
		}
		if _, err := r.ns.Groups.List(context.Background()); err != nil {
			t.Fatal(err)
		}
	})
}

func TestAReservedTopicIsRefusedAsKafkasInternalOnesAre(t *testing.T) {
	r := newRig(t, Config{Directory: brokertest.NewRegistry(t, broker.Options{ReservedTopics: []string{"orders"}})})
	r.wantCode("a produce", r.dial().Produced(wire.Produce("orders", 0, wire.Batch(nil, "forged"))).ErrorCode, "INVALID_TOPIC_EXCEPTION")
}
