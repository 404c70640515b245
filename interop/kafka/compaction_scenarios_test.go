package kafka

import (
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	wire "waybill/internal/door/kafka/kafkatest"
)

// configsOf reads "NAME=value NAME=value".
func configsOf(pairs string) map[string]*string {
	configs := map[string]*string{}
	for pair := range strings.FieldsSeq(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		configs[name] = &value
	}
	return configs
}

func (s *scene) createCompacted(configs string) {
	s.Helper()
	_, err := s.admin.CreateTopic(s.ctx, 1, 1, configsOf("cleanup.policy=compact "+configs), s.name)
	s.check(err)
	s.until("the partition is served", func() bool { return s.conn.Fetched(wire.Fetch(s.name, 0, 0)).ErrorCode == 0 })
}

// change writes one batch of such as "a1", whose first letter is the key, and "a-", which deletes it.
func (s *scene) change(producer *kgo.Client, changes string) {
	s.Helper()
	outcome := kgo.AbortingFirstErrPromise(producer)
	for change := range strings.FieldsSeq(changes) {
		record := &kgo.Record{Key: []byte(change[:1]), Value: []byte(strings.Repeat(change, 100))}
		if change[1:] == "-" {
			record.Value = nil
		}
		producer.Produce(s.ctx, record, outcome.Promise())
	}
	s.check(producer.Flush(s.ctx))
	s.check(outcome.Err())
}

// awaitRecordsBelow waits for compaction to leave that many records below an offset. Kafka compacts
// only the segments that a later write has closed, so it keeps writing another key.
func (s *scene) awaitRecordsBelow(end int64, want int32) {
	s.Helper()
	producer := s.client(kgo.ManualFlushing())
	s.until(fmt.Sprint(want, " records are left"), func() bool {
		s.change(producer, "z0")
		time.Sleep(100 * time.Millisecond)
		var left int32
		for offset := int64(0); offset < end; {
			for _, b := range wire.Batches(s.conn.Fetched(wire.Fetch(s.name, 0, offset)).RecordBatches) {
				if offset = b.FirstOffset + int64(b.LastOffsetDelta) + 1; b.FirstOffset < end {
					left += b.NumRecords
				}
			}
		}
		return left == want
	})
}

const eagerCompaction = "segment.ms=100 max.compaction.lag.ms=100 min.cleanable.dirty.ratio=0.01"

func compactedLog(s *scene) {
	s.createCompacted(eagerCompaction)
	s.seeProduce("a record with no key", wire.Produce(s.name, 0, wire.Batch(nil, "keyless")))
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, batch := range []string{"a1 b1 c1 a2", "d1 e1 d2", "b2 f1 f2 c2", "g1 c3 e-", "h1 h2 g2"} {
		s.change(s.client(kgo.ProducerBatchCompression(codecs[i]), kgo.ManualFlushing()), batch)
	}
	const written, keys = 17, 8
	seeLog := func(what string, from int64, count int) {
		for _, r := range s.poll(s.client(kgo.ConsumeTopics(s.name), kgo.ConsumeStartOffset(kgo.NewOffset().At(from))), count) {
			s.see(what, r.Offset, string(r.Key), fmt.Sprintf("%.2s", r.Value), "null", r.Value == nil, "codec", r.Attrs.CompressionType())
		}
	}
	s.awaitRecordsBelow(written, keys)
	seeLog("compacted", 0, keys)
	seeLog("from inside a gap", 4, 1)
	for _, b := range wire.Batches(s.conn.Fetched(wire.Fetch(s.name, 0, 0)).RecordBatches)[:1] {
		s.see("the first batch", b.FirstOffset, b.LastOffsetDelta, b.NumRecords, b.FirstSequence, b.ProducerID >= 0)
	}
	starts, err := s.admin.ListStartOffsets(s.ctx, s.name)
	s.check(err)
	s.see("the start", starts[s.name][0].Offset)
	since, err := s.admin.ListOffsetsAfterMilli(s.ctx, 1, s.name)
	s.check(err)
	s.see("the first by time", since[s.name][0].Offset)
	deleted, err := s.admin.DeleteRecords(s.ctx, kadm.Offsets{s.name: {0: {Topic: s.name, At: 2}}})
	s.check(err)
	s.see("deleting records", deleted[s.name][0].Err, deleted[s.name][0].LowWatermark)
}

func expiringTombstones(s *scene) {
	s.createCompacted(eagerCompaction + " delete.retention.ms=1")
	s.change(s.client(kgo.ManualFlushing()), "a1 b1 a- c1 d-")
	s.awaitRecordsBelow(5, 2)
	for _, r := range s.poll(s.client(kgo.ConsumeTopics(s.name)), 2) {
		s.see("left", r.Offset, string(r.Key))
	}
}

func compactionConfigs(s *scene) {
	for i, configs := range []string{
		"cleanup.policy=compact", "cleanup.policy=delete,compact retention.ms=5000", "cleanup.policy=compact retention.ms=5000 retention.bytes=9000",
		"cleanup.policy=", "cleanup.policy=shred", "cleanup.policy=COMPACT",
		"delete.retention.ms=0", "delete.retention.ms=-1", "delete.retention.ms=9223372036854775807",
		"min.compaction.lag.ms=-1", "max.compaction.lag.ms=0", "min.compaction.lag.ms=2000 max.compaction.lag.ms=1000",
		"min.compaction.lag.ms=1000 max.compaction.lag.ms=1000", "min.cleanable.dirty.ratio=1.5", "min.cleanable.dirty.ratio=1.0", "min.cleanable.dirty.ratio=0.01",
		// Kafka Streams sets these on a changelog.
		"cleanup.policy=compact,delete message.timestamp.type=CreateTime retention.ms=86460000 segment.bytes=52428800 min.compaction.lag.ms=86400000",
	} {
		created, _ := s.admin.CreateTopic(s.ctx, 1, 1, configsOf(configs), fmt.Sprint(s.name, "-", i))
		s.see(configs, created.Err)
		for _, name := range []string{
			"cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms", "max.compaction.lag.ms", "min.cleanable.dirty.ratio",
		} {
			if config, found := created.Configs[name]; found {
				s.see("  "+name, config.MaybeValue(), config.Source)
			}
		}
	}
}
