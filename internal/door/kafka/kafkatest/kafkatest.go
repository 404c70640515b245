// Package kafkatest speaks the Kafka protocol request by request, for tests that must say exactly
// what is sent, right or wrong.
package kafkatest

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Patience is how long a test waits for what must happen, on a machine that may be very busy.
const Patience = 2 * time.Minute

// Conn is one connection. Trouble with it fails the test.
type Conn struct {
	net.Conn
	t              testing.TB
	sent, received int32
}

// Dial connects for the rest of the test.
func Dial(t testing.TB, address string) *Conn {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	return &Conn{Conn: socket, t: t}
}

// Read has its own Patience, however old the connection is.
func (c *Conn) Read(b []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(Patience))
	return c.Conn.Read(b)
}

// Write has its own Patience too.
func (c *Conn) Write(b []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(Patience))
	return c.Conn.Write(b)
}

// Frame encodes a request at the version set in it.
func Frame(req kmsg.Request, correlationID int32) []byte {
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, correlationID)
	if frame == nil {
		panic("a field of the request is too long for the protocol")
	}
	return frame
}

// SendBytes writes whatever it is given.
func (c *Conn) SendBytes(b []byte) {
	c.t.Helper()
	if _, err := c.Write(b); err != nil {
		c.t.Fatal(err)
	}
}

// Send writes a request and does not wait.
func (c *Conn) Send(req kmsg.Request) {
	c.t.Helper()
	c.sent++
	c.SendBytes(Frame(req, c.sent))
}

// ReceiveFrame reads one answer without looking into it.
func (c *Conn) ReceiveFrame() []byte {
	c.t.Helper()
	var size uint32
	err := binary.Read(c, binary.BigEndian, &size)
	frame := make([]byte, size)
	if err == nil {
		_, err = io.ReadFull(c, frame)
	}
	if err != nil {
		c.t.Fatalf("no answer: %v", err)
	}
	return frame
}

// HungUp waits for an answer or the end of the connection, and reports whether it was the end.
func (c *Conn) HungUp() bool {
	c.t.Helper()
	_, err := c.Read(make([]byte, 1))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatal("neither an answer nor the end came")
	}
	return err != nil
}

// Receive reads the answer to req, which was sent before.
func Receive[Resp kmsg.Response](c *Conn, req kmsg.Request) Resp {
	c.t.Helper()
	frame, resp := c.ReceiveFrame(), req.ResponseKind()
	id, body := int32(binary.BigEndian.Uint32(frame)), frame[4:]
	if id <= c.received || id > c.sent {
		c.t.Fatalf("answer %d came after %d, with %d requests sent", id, c.received, c.sent)
	}
	c.received = id
	if resp.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	if err := resp.ReadFrom(body); err != nil {
		c.t.Fatal(err)
	}
	return resp.(Resp)
}

// Do sends a request and reads its answer.
func Do[Resp kmsg.Response](c *Conn, req kmsg.Request) Resp {
	c.t.Helper()
	c.Send(req)
	return Receive[Resp](c, req)
}

// Code names an error code.
func Code(code int16) string {
	if code == 0 {
		return "NONE"
	}
	return kerr.TypedErrorForCode(code).Message
}

// Batch encodes a record batch with one record for each value. edit, if set, may change it before
// its length and checksum are worked out.
func Batch(edit func(*kmsg.RecordBatch), values ...string) []byte {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		Magic: 2, NumRecords: int32(len(values)), LastOffsetDelta: int32(len(values) - 1),
		FirstTimestamp: now, MaxTimestamp: now, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	for i, v := range values {
		record := kmsg.Record{OffsetDelta: int32(i), Value: []byte(v)}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		batch.Records = record.AppendTo(batch.Records)
	}
	if edit != nil {
		edit(&batch)
	}
	const lengthEnds, checksumEnds = 12, 21
	encoded := batch.AppendTo(nil)
	batch.Length = int32(len(encoded) - lengthEnds)
	batch.CRC = int32(crc32.Checksum(encoded[checksumEnds:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}

// From is an edit for Batch that makes it an idempotent producer's.
func From(producerID int64, epoch int16, firstSequence int32) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) {
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = producerID, epoch, firstSequence
	}
}

// Produce is a request with acks=all for one partition.
func Produce(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

// Produced sends a request made by Produce and returns its partition's answer.
func (c *Conn) Produced(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return Do[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0]
}

// Fetch is a request for one partition that does not wait.
func Fetch(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.Topics = 12, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

// Fetched sends a request made by Fetch and returns its partition's answer.
func (c *Conn) Fetched(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	return Do[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0]
}

// Batches decodes a fetch's records. As clients do, it ignores a last batch that is cut short.
func Batches(records []byte) (batches []kmsg.RecordBatch) {
	for {
		var b kmsg.RecordBatch
		if b.ReadFrom(records) != nil {
			return batches
		}
		batches, records = append(batches, b), records[12+b.Length:]
	}
}

// Join is a consumer's request to join a group and read topics. Its timeouts are never reached.
func Join(group, memberID string, topics ...string) *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Topics: topics}
	return &kmsg.JoinGroupRequest{
		Version: 9, Group: group, MemberID: memberID, SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 300_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
}

// Commit is a request for one partition, from outside the group until its member is set.
func Commit(group, topic string, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1}}},
	}}
}

// Committed sends a request made by Commit and names its partition's error.
func (c *Conn) Committed(req *kmsg.OffsetCommitRequest) string {
	c.t.Helper()
	return Code(Do[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions[0].ErrorCode)
}
