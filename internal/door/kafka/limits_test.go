package kafka

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker/brokertest"
	"waybill/internal/core/group"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
)

const hungUp = "the end of the connection"

func plainBatch(events ...event.Event) []byte {
	pointers := make([]*event.Event, len(events))
	for i := range events {
		events[i].ProducedAt, pointers[i] = 1, &events[i]
	}
	return event.AppendKafka(nil, pointers, 0)
}

func recordsOf(events ...event.Event) []byte { return plainBatch(events...)[batchOverheadBytes:] }

var zstdEncoder, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))

func zstdBatch(events ...event.Event) []byte {
	return wire.Batch(func(b *kmsg.RecordBatch) {
		b.Attributes, b.Records = int16(event.KafkaZstd), zstdEncoder.EncodeAll(recordsOf(events...), nil)
		b.NumRecords, b.LastOffsetDelta = int32(len(events)), int32(len(events)-1)
	}, "x")
}

// bodies returns events with that many bytes in all.
func bodies(total int) (events []event.Event) {
	for body := range slices.Chunk(make([]byte, total), event.MaxBodyBytes) {
		events = append(events, event.Event{Body: body})
	}
	return events
}

func produceBatch(c *wire.Conn, batch []byte) string {
	return wire.Code(c.Produced(wire.Produce("orders", 0, batch)).ErrorCode)
}

func produceRecord(c *wire.Conn, e event.Event) string { return produceBatch(c, plainBatch(e)) }

// sendFrame does not mind if the door hangs up while the frame is on its way.
func sendFrame(c *wire.Conn, frame []byte) string {
	if _, err := c.Write(frame); err != nil || c.HungUp() {
		return hungUp
	}
	return "NONE"
}

// sendPadded fills a request up to size with a tagged field that means nothing.
func sendPadded(c *wire.Conn, req kmsg.Request, tags *kmsg.Tags, size, limit int) string {
	if size > limit {
		return sendFrame(c, declaring(uint32(size), kmsg.Key(req.Key())))
	}
	padding := make([]byte, size)
	tags.Set(99, padding[:size-1024])
	tags.Set(99, padding[:size-1024+size+4-len(wire.Frame(req, 1))])
	frame := wire.Frame(req, 1)
	if len(frame)-4 != size {
		return fmt.Sprint("a request of ", len(frame)-4, " bytes")
	}
	return sendFrame(c, frame)
}

func joinEdited(c *wire.Conn, edit func(*kmsg.JoinGroupRequest)) string {
	req := wire.Join("billing", "", "orders")
	edit(req)
	return strings.Replace(wire.Code(wire.Do[*kmsg.JoinGroupResponse](c, req).ErrorCode), "MEMBER_ID_REQUIRED", "NONE", 1)
}

// The numbers are those of docs/kafka.md. Each is tried as it stands, one over and far over.
var limits = map[string]struct {
	limit, farOver int
	refusal        string
	try            func(c *wire.Conn, n int) string
}{
	"bytes in a value": {16 << 20, 60 << 20, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		return produceBatch(c, zstdBatch(event.Event{Body: make([]byte, n)}))
	}},
	"bytes in a key": {64 << 10, 4 << 20, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		return produceRecord(c, event.Event{Key: make([]byte, n)})
	}},
	"headers in a record": {4096, 100_000, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		return produceRecord(c, event.Event{Headers: make([]event.Header, n)})
	}},
	"bytes of headers": {1 << 20, 8 << 20, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		return produceRecord(c, event.Event{Headers: []event.Header{{Name: "h", Value: make([]byte, n-1)}}})
	}},
	"bytes in a type": {1024, 1 << 19, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		return produceRecord(c, event.Event{Type: strings.Repeat("t", n)})
	}},
	"bytes in a content type": {1024, 1 << 19, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		return produceRecord(c, event.Event{ContentType: strings.Repeat("t", n)})
	}},
	"bytes in a version": {1024, 1 << 19, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		return produceRecord(c, event.Event{Version: strings.Repeat("v", n)})
	}},
	"records in a batch": {262_144, math.MaxInt32, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		return produceBatch(c, wire.Batch(func(b *kmsg.RecordBatch) {
			b.NumRecords, b.LastOffsetDelta, b.Records = int32(n), int32(n-1), nil
			for i := range min(n, 300_000) {
				record := append(binary.AppendVarint([]byte{0, 0}, int64(i)), 0, 0, 0)
				b.Records = append(binary.AppendVarint(b.Records, int64(len(record))), record...)
			}
		}, "x"))
	}},
	"headers in a batch": {1 << 20, 1 << 22, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		headers := make([]event.Header, event.MaxHeaders)
		events := slices.Repeat([]event.Event{{Headers: headers}}, n/len(headers))
		return produceBatch(c, plainBatch(append(events, event.Event{Headers: headers[:n%len(headers)]})...))
	}},
	"bytes in a decompressed batch": {64 << 20, 128 << 20, "MESSAGE_TOO_LARGE", func(c *wire.Conn, n int) string {
		const framingOfFourRecords = 4 * 13
		return produceBatch(c, zstdBatch(bodies(n-framingOfFourRecords)...))
	}},
	"partitions in a produce": {32_768, 1 << 19, hungUp, func(c *wire.Conn, n int) string {
		req := wire.Produce("orders", 0, nil)
		req.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, n)
		return sendFrame(c, wire.Frame(req, 1))
	}},
	"bytes in a produce": {64 << 20, math.MaxInt32, hungUp, func(c *wire.Conn, n int) string {
		req := wire.Produce("orders", 0, wire.Batch(nil, "x"))
		return sendPadded(c, req, &req.UnknownTags, n, 64<<20)
	}},
	"bytes in another request": {2 << 20, math.MaxInt32, hungUp, func(c *wire.Conn, n int) string {
		req := askFor("orders")
		return sendPadded(c, req, &req.UnknownTags, n, 2<<20)
	}},
	"partitions in a topic": {1024, math.MaxInt32, "INVALID_PARTITIONS", func(c *wire.Conn, n int) string {
		req := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: fmt.Sprint(n), NumPartitions: int32(n), ReplicationFactor: 1}}}
		return wire.Code(wire.Do[*kmsg.CreateTopicsResponse](c, req).Topics[0].ErrorCode)
	}},
	"bytes in a group's name": {255, math.MaxInt16, "INVALID_GROUP_ID", func(c *wire.Conn, n int) string {
		return joinEdited(c, func(req *kmsg.JoinGroupRequest) { req.Group = strings.Repeat("g", n) })
	}},
	"milliseconds in a session": {30 * 60_000, math.MaxInt32, "INVALID_SESSION_TIMEOUT", func(c *wire.Conn, n int) string {
		return joinEdited(c, func(req *kmsg.JoinGroupRequest) { req.SessionTimeoutMillis = int32(n) })
	}},
	"milliseconds that a session is short of a minute": {59_000, math.MaxInt32, "INVALID_SESSION_TIMEOUT", func(c *wire.Conn, n int) string {
		return joinEdited(c, func(req *kmsg.JoinGroupRequest) { req.SessionTimeoutMillis = int32(60_000 - n) })
	}},
	"bytes in an offset's metadata": {4096, math.MaxInt16, "OFFSET_METADATA_TOO_LARGE", func(c *wire.Conn, n int) string {
		req := wire.Commit("audit", "orders", 0, 0)
		req.Topics[0].Partitions[0].Metadata = new(strings.Repeat("m", n))
		return c.Committed(req)
	}},
	"partitions in a commit": {32_768, 100_000, "INVALID_COMMIT_OFFSET_SIZE", func(c *wire.Conn, n int) string {
		req := wire.Commit("audit", "orders", 0, 0)
		req.Topics[0].Partitions = slices.Repeat(req.Topics[0].Partitions, n)
		return wire.Code(wire.Do[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions[n-1].ErrorCode)
	}},
}

func TestEachLimitTakesWhatReachesItAndRefusesMore(t *testing.T) {
	brokertest.NeedsFullSize(t)
	r := newRig(t, Config{Users: testUsers(t)})
	for name, l := range limits {
		for n, want := range map[int]string{l.limit: "NONE", l.limit + 1: l.refusal, l.farOver: l.refusal} {
			if got := l.try(r.dialAs("ad=min"), n); got != want {
				t.Errorf("%d %s: got %s, want %s", n, name, got, want)
			}
		}
	}
}

func TestBeforeALoginOnlySmallRequestsAreRead(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	const limit = 16 << 10
	for size, want := range map[int]string{limit: "NONE", limit + 1: hungUp, math.MaxInt32: hungUp} {
		req := &kmsg.ApiVersionsRequest{Version: 3}
		if got := sendPadded(r.dial(), req, &req.UnknownTags, size, limit); got != want {
			t.Errorf("%d bytes: got %s, want %s", size, got, want)
		}
	}
	for _, size := range []uint32{limit + 1, maxRequestBytes, maxProduceBytes, math.MaxUint32} {
		for _, key := range []kmsg.Key{kmsg.Produce, kmsg.SASLAuthenticate} {
			// After the oldest handshake the frame is taken for a bare token.
			fresh, greeted := r.dial(), r.dial()
			wire.Do[*kmsg.SASLHandshakeResponse](greeted, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
			for _, c := range []*wire.Conn{fresh, greeted} {
				var got string
				if allocated := allocatedBy(func() { got = sendFrame(c, declaring(size, key)) }); got != hungUp || allocated > 1<<20 {
					t.Errorf("%s of %d bytes: got %s after allocating %d bytes", key.Name(), size, got, allocated)
				}
			}
		}
	}
}

// The codec makes room for as many elements as a count declares, if the bytes that follow could hold them.
func TestAFalseCountCostsABoundedMultipleOfItsRequest(t *testing.T) {
	const size, multiple = 4096, 100
	for key, api := range apis {
		for _, version := range []int16{api.min, api.max} {
			req := key.Request()
			req.SetVersion(version)
			empty := wire.Frame(req, 1)[4:]
			for at := 10; at < len(empty); at++ {
				for _, count := range []uint32{size / 16, size / 4, size / 2, math.MaxInt32} {
					declared := binary.BigEndian.AppendUint32(nil, count)
					if req.IsFlexible() {
						declared = binary.AppendUvarint(nil, uint64(count))
					}
					frame := slices.Concat(empty[:at], declared, make([]byte, size))
					if allocated := allocatedBy(func() { _, _, _ = parseRequest(frame) }); allocated > multiple*size {
						t.Errorf("%s %d with a count of %d at byte %d cost %d bytes", key.Name(), version, count, at, allocated)
					}
				}
			}
		}
	}
}

func TestARequestDecompressesToAboutFourFullBatches(t *testing.T) {
	r := newRig(t, Config{})
	req := wire.Produce("orders", 0, zstdBatch(bodies(event.MaxBodyBytes)...))
	req.Topics[0].Partitions = slices.Repeat(req.Topics[0].Partitions, 1000)
	for i, p := range wire.Do[*kmsg.ProduceResponse](r.dial(), req).Topics[0].Partitions {
		if fits := (i+1)*event.MaxBodyBytes <= 256<<20; fits != (p.ErrorCode == 0) {
			t.Fatalf("batch %d got %s", i, wire.Code(p.ErrorCode))
		}
	}
}

func TestAFetchStopsAtItsLimitUnlessOneBatchIsLarger(t *testing.T) {
	brokertest.NeedsFullSize(t)
	r := newRig(t, Config{})
	c := r.dial()
	for _, size := range []int{8<<20 - 100, 8<<20 - 100, 100, 16 << 20} {
		produceRecord(c, bodies(size)[0])
	}
	for offset, want := range map[int64]int{0: 2, 2: 1, 3: 1} {
		req := wire.Fetch("orders", 0, offset)
		req.Topics[0].Partitions[0].PartitionMaxBytes = math.MaxInt32
		if got := len(wire.Batches(c.Fetched(req).RecordBatches)); got != want {
			t.Errorf("from offset %d: got %d batches, want %d", offset, got, want)
		}
	}
}

func TestAGroupTakesMembersAndMetadataUpToItsLimits(t *testing.T) {
	brokertest.NeedsFullSize(t)
	r := newRig(t, Config{})
	c := r.dial()
	for i := range 2010 {
		if got := joinEdited(c, func(*kmsg.JoinGroupRequest) {}); (i < 2000) != (got == "NONE") || (i >= 2000) != (got == "GROUP_MAX_SIZE_REACHED") {
			t.Fatalf("member %d got %s", i, got)
		}
	}

	// Stored as text, these names take six times their size, which is more than a roster has room for.
	heavy := func(memberID string) *kmsg.JoinGroupRequest {
		req := wire.Join("heavy", memberID, slices.Repeat([]string{strings.Repeat("<", 250)}, 4000)...)
		p := &req.Protocols[0]
		req.Version, p.Metadata = 3, append(p.Metadata, make([]byte, 1<<20-len(p.Name)-len(p.Metadata))...)
		return req
	}
	leader := wire.Do[*kmsg.JoinGroupResponse](c, heavy(""))
	for range 3 {
		r.dial().Send(heavy(""))
	}
	r.until("all four have joined", func() bool {
		g, err := r.ns.Groups.Get(t.Context(), "heavy")
		return err == nil && len(g.Members) == 4
	})
	if got := joinEdited(c, func(req *kmsg.JoinGroupRequest) { req.Group = "heavy" }); got != "GROUP_MAX_SIZE_REACHED" {
		t.Errorf("a fifth got %s", got)
	}
	leader = wire.Do[*kmsg.JoinGroupResponse](c, heavy(leader.MemberID))
	sync := &kmsg.SyncGroupRequest{Group: "heavy", MemberID: leader.MemberID, Generation: leader.Generation}
	r.wantCode("sync", wire.Do[*kmsg.SyncGroupResponse](c, sync).ErrorCode, "NONE")
}

func TestANamespaceTakesGroupsUpToItsLimit(t *testing.T) {
	brokertest.NeedsFullSize(t)
	r := newRig(t, Config{})
	for i := range 100_000 - 1 {
		_, err := r.ns.Groups.BeginSetRoster(t.Context(), fmt.Sprint(i), group.Roster{State: group.Joining})
		r.check(err)
	}
	c := r.dial()
	for _, step := range [][2]string{{"last", "NONE"}, {"one more", "GROUP_MAX_SIZE_REACHED"}, {"last", "NONE"}} {
		if got := c.Committed(wire.Commit(step[0], "orders", 0, 0)); got != step[1] {
			t.Errorf("%s: got %s, want %s", step[0], got, step[1])
		}
	}
}
