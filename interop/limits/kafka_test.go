//go:build linux

package limits

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/door/kafka/kafkatest"
)

// kafka sends a frame on a new connection. If the server hangs up, as Kafka would, the refusal is what its log says.
func (s *site) kafka(frame []byte) (answer []byte, _ error) {
	conn, err := net.Dial("tcp", s.Kafka)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	go func() { _, _ = conn.Write(frame) }()
	var size uint32
	if err = binary.Read(conn, binary.BigEndian, &size); err == nil {
		answer = make([]byte, size)
		_, err = io.ReadFull(conn, answer)
		return answer, err
	}
	for deadline := time.Now().Add(quickly); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		for line := range bytes.Lines([]byte(s.Log())) {
			if bytes.Contains(line, []byte(conn.LocalAddr().String())) {
				return nil, fmt.Errorf("hung up: %s", line)
			}
		}
	}
	return nil, err
}

// ask sends a flexible request, and returns the error whose code is in the answer.
func ask[Resp kmsg.Response](s *site, req kmsg.Request, code func(Resp) int16) error {
	answer, err := s.kafka(kafkatest.Frame(req, 1))
	if err != nil {
		return err
	}
	const headerBytes = 5
	resp := req.ResponseKind()
	if err := resp.ReadFrom(answer[headerBytes:]); err != nil || code(resp.(Resp)) == 0 {
		return err
	}
	return errors.New(kafkatest.Code(code(resp.(Resp))))
}

func firstPartition(r *kmsg.ProduceResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }

func (s *site) produce(batch []byte) error {
	return ask(s, kafkatest.Produce("t", 0, batch), firstPartition)
}

func record(value string, headers ...kmsg.Header) kmsg.Record {
	return kmsg.Record{Value: []byte(value), Headers: headers}
}

func encodeRecords(count int, r kmsg.Record) (encoded []byte) {
	var one []byte
	for r.OffsetDelta = 0; int(r.OffsetDelta) < count; r.OffsetDelta++ {
		one = r.AppendTo(one[:0])[1:] // without its length of zero
		encoded = append(binary.AppendVarint(encoded, int64(len(one))), one...)
	}
	return encoded
}

// The codecs, by their numbers in a batch's attributes.
const (
	uncompressed = iota
	gzip
	snappy
	lz4
	zstd
)

func compress(codec int16, plain []byte) []byte {
	codecs := []kgo.CompressionCodec{gzip: kgo.GzipCompression(), snappy: kgo.SnappyCompression(), lz4: kgo.Lz4Compression(), zstd: kgo.ZstdCompression()}
	compressor, _ := kgo.DefaultCompressor(codecs[codec]) // They are all valid.
	compressed, _ := compressor.Compress(new(bytes.Buffer), plain)
	return compressed
}

// compressedZeros is a GiB of them, but for the codecs whose streams cannot be joined.
func compressedZeros(codec int16) []byte {
	if codec == snappy || codec == lz4 {
		return compress(codec, make([]byte, 256*MiB))
	}
	return bytes.Repeat(compress(codec, make([]byte, 8*MiB)), GiB/(8*MiB))
}

func rawBatch(codec int16, count int, records []byte) []byte {
	return kafkatest.Batch(func(b *kmsg.RecordBatch) {
		b.Attributes, b.NumRecords, b.LastOffsetDelta, b.Records = codec, int32(count), int32(count-1), records
	})
}

func batchOf(r kmsg.Record) []byte { return rawBatch(uncompressed, 1, encodeRecords(1, r)) }

const tooLarge = "MESSAGE_TOO_LARGE"

func TestKafka(t *testing.T) {
	inRecord := func(name string, at, far int, with func(int) kmsg.Record) limit {
		return limit{name: name, at: at, far: far, says: tooLarge, stores: true, try: func(s *site, n int) error { return s.produce(batchOf(with(n))) }}
	}
	inBatch := func(name string, at, past, far int, r kmsg.Record) limit {
		return limit{name: name, at: at, past: past, far: far, says: tooLarge, capMiB: largeCapMiB, stores: true, try: func(s *site, n int) error {
			return s.produce(rawBatch(zstd, n, compress(zstd, encodeRecords(n, r))))
		}}
	}
	commit := func(s *site, group string, metadata string, partitions int) error {
		req := kafkatest.Commit(group, "t", 0, 0)
		req.Topics[0].Partitions[0].Metadata = &metadata
		req.Topics[0].Partitions = slices.Repeat(req.Topics[0].Partitions, partitions)
		return ask(s, req, func(r *kmsg.OffsetCommitResponse) int16 { return r.Topics[0].Partitions[partitions-1].ErrorCode })
	}
	begin := func(s *site, id string, timeoutMillis int) error {
		req := &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: &id, TransactionTimeoutMillis: int32(timeoutMillis), ProducerID: -1, ProducerEpoch: -1}
		return ask(s, req, func(r *kmsg.InitProducerIDResponse) int16 { return r.ErrorCode })
	}
	tryLimits(t, []limit{
		inRecord("value", 16*MiB, 32*MiB, func(n int) kmsg.Record { return record(text(n)) }),
		inRecord("key", 64*KiB, 16*MiB, func(n int) kmsg.Record { return kmsg.Record{Key: []byte(text(n))} }),
		inRecord("headers", 4096, 500_000, func(n int) kmsg.Record { return record("", make([]kmsg.Header, n)...) }),
		inRecord("bytes of headers", MiB, 16*MiB, func(n int) kmsg.Record { return record("", kmsg.Header{Value: []byte(text(n))}) }),
		inRecord("type", KiB, MiB/2, func(n int) kmsg.Record { return record("", kmsg.Header{Key: "ce_type", Value: []byte(text(n))}) }),
		inBatch("records in a batch", 262_144, 0, 2_000_000, record("")),
		inBatch("headers in a batch", 256, 0, 4000, record("", make([]kmsg.Header, 4096)...)),
		inBatch("MiB in a batch", 63, 64, 128, record(text(MiB))),
		{name: "MiB in a produce", at: 63, past: 64, far: 80, says: "67108864", capMiB: largeCapMiB, stores: true, try: func(s *site, n int) error {
			return s.produce(rawBatch(uncompressed, n, encodeRecords(n, record(text(MiB)))))
		}},
		{name: "partitions in a produce", at: 32_768, far: 200_000, says: "32768", stores: true, try: func(s *site, n int) error {
			req := kafkatest.Produce("t", 0, batchOf(record("m")))
			for i := range int32(n - 1) {
				req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: i + 1})
			}
			return ask(s, req, firstPartition)
		}},
		{name: "bytes in another request", at: 2*MiB - KiB, past: 2 * MiB, far: 32 * MiB, says: "2097152", try: func(s *site, n int) error {
			req := kafkatest.Fetch("t", 0, 0)
			req.UnknownTags.Set(99, make([]byte, n))
			return ask(s, req, func(r *kmsg.FetchResponse) int16 { return r.ErrorCode })
		}},
		{name: "partitions of a topic", at: 1024, far: GiB, says: "INVALID_PARTITIONS", try: func(s *site, n int) error {
			req := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: fmt.Sprint("t", n), NumPartitions: int32(n), ReplicationFactor: 1}}}
			return ask(s, req, func(r *kmsg.CreateTopicsResponse) int16 { return r.Topics[0].ErrorCode })
		}},
		{name: "a group's name", at: 255, far: 30_000, says: "INVALID_GROUP_ID", try: func(s *site, n int) error { return commit(s, text(n), "", 1) }},
		{name: "an offset's metadata", at: 4096, far: 30_000, says: "OFFSET_METADATA_TOO_LARGE", try: func(s *site, n int) error { return commit(s, "g", text(n), 1) }},
		{name: "partitions in a commit", at: 32_768, far: 110_000, says: "INVALID_COMMIT_OFFSET_SIZE", try: func(s *site, n int) error { return commit(s, "g", "", n) }},
		{name: "a group's regular expression", at: 4096, far: 30_000, says: "INVALID_REGULAR_EXPRESSION", try: func(s *site, n int) error {
			req := kmsg.NewPtrConsumerGroupHeartbeatRequest()
			req.Version, req.Group, req.MemberID, req.RebalanceTimeoutMillis = 1, "g", fmt.Sprint(n), 60_000
			req.SubscribedTopicRegex, req.Topics = new(text(n)), []kmsg.ConsumerGroupHeartbeatRequestTopic{}
			return ask(s, req, func(r *kmsg.ConsumerGroupHeartbeatResponse) int16 { return r.ErrorCode })
		}},
		{name: "a transactional id", at: 255, far: 30_000, says: "INVALID_REQUEST", try: func(s *site, n int) error { return begin(s, text(n), 1000) }},
		{name: "a transaction's timeout", at: 15 * 60_000, far: GiB, says: "INVALID_TRANSACTION_TIMEOUT", try: func(s *site, n int) error { return begin(s, "id", n) }},
	})
}

func TestKafkaBombs(t *testing.T) {
	var bombs []bomb
	for name, codec := range map[string]int16{"gzip": gzip, "snappy": snappy, "lz4": lz4, "zstd": zstd} {
		bombs = append(bombs, bomb{name: name, says: tooLarge, crowd: 4, capMiB: largeCapMiB, prepare: func(s *site) func() error {
			batch := rawBatch(codec, 1, compressedZeros(codec))
			return func() error { return s.produce(batch) }
		}})
	}
	// Each of these ends in an array. It claims an item for each byte that follows, and those are no items.
	for _, req := range []kmsg.Request{&kmsg.MetadataRequest{Version: 1}, &kmsg.DescribeConfigsRequest{Version: 1, IncludeSynonyms: true}, &kmsg.OffsetCommitRequest{Version: 2}} {
		bombs = append(bombs, bomb{name: "items claimed by " + kmsg.NameForKey(req.Key()), says: "malformed", crowd: 8, prepare: func(s *site) func() error {
			const claimed = 2*MiB - KiB
			frame := bytes.TrimSuffix(kafkatest.Frame(req, 1), []byte{1})
			frame = append(binary.BigEndian.AppendUint32(frame[:len(frame)-4], claimed), bytes.Repeat([]byte{0x7f}, claimed)...)
			binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
			return func() error { _, err := s.kafka(frame); return err }
		}})
	}
	tryBombs(t, bombs)
}
