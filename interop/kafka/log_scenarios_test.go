package kafka

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
)

// anHourAgo is recent, so that Kafka's retention, which goes by producers' times, leaves records alone.
var anHourAgo = time.Now().Add(-time.Hour).Truncate(time.Second)

func recordsComeBackExact(s *scene) {
	s.createTopic(1)
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for _, codec := range codecs {
		producer := s.client(kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
		for _, r := range []*kgo.Record{
			{Key: []byte("k"), Value: []byte(strings.Repeat("compressible ", 100)), Timestamp: anHourAgo},
			{Timestamp: anHourAgo.Add(-time.Minute)},
			{Key: []byte{}, Value: []byte{}, Timestamp: anHourAgo.Add(time.Minute), Headers: []kgo.RecordHeader{
				{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte("2")}, {Key: "null"}, {Key: "ce_type", Value: []byte{0xff}},
			}},
		} {
			producer.Produce(s.ctx, r, nil)
		}
		s.check(producer.Flush(s.ctx))
	}
	for _, r := range s.poll(s.client(kgo.ConsumeTopics(s.name)), 3*len(codecs)) {
		s.see("record", r.Offset, "epoch", s.relative(r.LeaderEpoch), "codec", r.Attrs.CompressionType(), r.Timestamp.Sub(anHourAgo),
			"null key", r.Key == nil, "null value", r.Value == nil, fmt.Sprintf("%q %.20q %d %q", r.Key, r.Value, len(r.Value), r.Headers))
	}
}

func (s *scene) seeProduce(what string, req *kmsg.ProduceRequest) {
	p := s.conn.Produced(req)
	s.see(what, wire.Code(p.ErrorCode), p.BaseOffset)
}

func acksLevels(s *scene) {
	s.createTopic(1)
	for _, acks := range []int16{0, 1, -1, 2} {
		req := wire.Produce(s.name, 0, wire.Batch(nil, "a", "b"))
		if req.Acks = acks; acks == 0 {
			s.conn.Send(req)
			continue
		}
		s.seeProduce(fmt.Sprint("acks ", acks), req)
	}

	var pipelined []*kmsg.ProduceRequest
	for range 5 {
		pipelined = append(pipelined, wire.Produce(s.name, 0, wire.Batch(nil, "c")))
		s.conn.Send(pipelined[len(pipelined)-1])
	}
	for _, req := range pipelined {
		s.see("pipelined", wire.Receive[*kmsg.ProduceResponse](s.conn, req).Topics[0].Partitions[0].BaseOffset)
	}

	unheard := wire.Produce(s.name, 9, wire.Batch(nil, "lost"))
	unheard.Acks = 0
	s.conn.Send(unheard)
	s.see("a refused produce with acks 0 hangs up", s.conn.HungUp())
}

func badBatches(s *scene) {
	s.createTopic(1)
	good := wire.Batch(nil, "a", "b")
	flipped := slices.Clone(good)
	flipped[len(flipped)-2] ^= 1
	edited := func(edit func(*kmsg.RecordBatch)) *kmsg.ProduceRequest {
		return wire.Produce(s.name, 0, wire.Batch(edit, "a", "b"))
	}
	s.seeProduce("bad checksum", wire.Produce(s.name, 0, flipped))
	s.seeProduce("two batches", wire.Produce(s.name, 0, slices.Concat(good, good)))
	s.seeProduce("wrong last delta", edited(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 }))
	s.seeProduce("count too high", edited(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 3, 2 }))
	s.seeProduce("count too low", edited(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1, 0 }))
	s.seeProduce("control batch", edited(func(b *kmsg.RecordBatch) { b.Attributes = 1 << 5 }))
	s.seeProduce("append time", edited(func(b *kmsg.RecordBatch) { b.Attributes = 1 << 3 }))
	s.seeProduce("no such partition", wire.Produce(s.name, 1, good))
	s.seeProduce("no such topic", wire.Produce("absent", 0, good))

	s.seeProduce("no max timestamp", edited(func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }))
	stored := wire.Batches(s.conn.Fetched(wire.Fetch(s.name, 0, 0)).RecordBatches)
	for _, b := range stored {
		s.see("stored with attributes", b.Attributes, "and its max timestamp", b.MaxTimestamp == b.FirstTimestamp)
	}
	s.see("and still readable", values(s.poll(s.client(kgo.ConsumeTopics(s.name)), 4)))

	s.conn.SendBytes(append(binary.BigEndian.AppendUint32(nil, 1<<31-1), 0, 0))
	s.see("a length of 2 GiB hangs up", s.conn.HungUp())
}

func idempotentProducer(s *scene) {
	s.createTopic(1)
	var producer *kmsg.InitProducerIDResponse
	s.until("a producer id is given", func() bool {
		producer = wire.Do[*kmsg.InitProducerIDResponse](s.conn, &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
		return producer.ErrorCode == 0
	})
	s.see("epoch", producer.ProducerEpoch)
	send := func(what string, epoch int16, sequence int32) {
		s.seeProduce(what, wire.Produce(s.name, 0, wire.Batch(wire.From(producer.ProducerID, epoch, sequence), "a", "b")))
	}
	for sequence := int32(0); sequence < 12; sequence += 2 {
		send("next", 0, sequence)
	}
	send("repeat of the last", 0, 10)
	send("repeat of the fifth last", 0, 2)
	send("repeat of the sixth last", 0, 0)
	send("gap", 0, 14)
	send("new epoch, not from zero", 1, 12)
	send("new epoch", 1, 0)
	send("old epoch", 0, 12)
	send("negative sequence", 1, -1)
	s.see("end", s.conn.Fetched(wire.Fetch(s.name, 0, 0)).HighWatermark)
}

func (s *scene) seeFetch(what string, req *kmsg.FetchRequest) {
	s.seeFetched(what, s.conn.Fetched(req))
}

func (s *scene) seeFetched(what string, p kmsg.FetchResponseTopicPartition) {
	var starts []int64
	for _, b := range wire.Batches(p.RecordBatches) {
		starts = append(starts, b.FirstOffset)
	}
	s.see(what, wire.Code(p.ErrorCode), "batches at", starts, "bounds", p.LogStartOffset, p.LastStableOffset, p.HighWatermark,
		"replica", p.PreferredReadReplica, "null", p.RecordBatches == nil)
}

func fetchLimits(s *scene) {
	id := s.createTopic(2)
	large := strings.Repeat("x", 1000)
	for range 3 {
		s.write(large, large)
	}
	s.seeProduce("other partition", wire.Produce(s.name, 1, wire.Batch(nil, large)))
	for _, offset := range []int64{0, 3, 6, 7, -1} {
		s.seeFetch(fmt.Sprint("from ", offset), wire.Fetch(s.name, 0, offset))
	}
	for _, limit := range []int32{1, 5000} {
		req := wire.Fetch(s.name, 0, 0)
		req.Topics[0].Partitions[0].PartitionMaxBytes = limit
		s.seeFetch(fmt.Sprint("partition limit ", limit), req)

		req = wire.Fetch(s.name, 0, 0)
		req.MaxBytes, req.Topics[0].Partitions = limit, append(req.Topics[0].Partitions, wire.Fetch(s.name, 1, 0).Topics[0].Partitions...)
		for _, p := range wire.Do[*kmsg.FetchResponse](s.conn, req).Topics[0].Partitions {
			s.seeFetched(fmt.Sprint("response limit ", limit), p)
		}
	}
	s.seeFetch("no such partition", wire.Fetch(s.name, 2, 0))
	s.seeFetch("no such topic", wire.Fetch("absent", 0, 0))

	req := wire.Fetch("", 0, 4)
	req.Version, req.Topics[0].TopicID, req.IsolationLevel = 16, id, 1
	s.seeFetch("by id, read committed", req)
	req.Topics[0].TopicID[0]++
	s.seeFetch("no such id", req)
	req.SessionID, req.SessionEpoch = 12345, 3
	s.see("no such session", wire.Code(wire.Do[*kmsg.FetchResponse](s.conn, req).ErrorCode))
}

func longPoll(s *scene) {
	s.createTopic(1)
	req := wire.Fetch(s.name, 0, 0)
	req.MinBytes, req.MaxWaitMillis = 1, 150
	start := time.Now()
	s.seeFetch("nothing comes", req)
	s.see("it waited", time.Since(start) > 100*time.Millisecond)

	waiting := wire.Dial(s, s.address)
	req.MinBytes, req.MaxWaitMillis = 1500, 1<<30
	waiting.Send(req)
	s.write(strings.Repeat("x", 1000))
	s.write(strings.Repeat("y", 1000))
	s.seeFetched("woken by enough bytes", wire.Receive[*kmsg.FetchResponse](waiting, req).Topics[0].Partitions[0])
}

func (s *scene) seeOffset(what string, timestamp int64, epoch int32) {
	req := &kmsg.ListOffsetsRequest{Version: 9, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: s.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: timestamp, CurrentLeaderEpoch: epoch}}},
	}}
	p := wire.Do[*kmsg.ListOffsetsResponse](s.conn, req).Topics[0].Partitions[0]
	if p.Timestamp > 0 {
		p.Timestamp -= anHourAgo.UnixMilli()
	}
	s.see(what, wire.Code(p.ErrorCode), "offset", p.Offset, "time", p.Timestamp, "epoch", s.relative(p.LeaderEpoch))
}

func offsetsByTime(s *scene) {
	s.createTopic(1)
	s.seeOffset("empty log, by time", 0, -1)
	s.seeOffset("empty log, highest time", -3, -1)
	producer := s.client(kgo.ManualFlushing())
	for _, batch := range [][]time.Duration{{100, 300, 200}, {500, 400}, {450}} {
		for _, after := range batch {
			producer.Produce(s.ctx, &kgo.Record{Timestamp: anHourAgo.Add(after * time.Millisecond)}, nil)
		}
		s.check(producer.Flush(s.ctx))
	}
	for special := int64(-1); special >= -5; special-- {
		s.seeOffset(fmt.Sprint("special ", special), special, -1)
	}
	for _, after := range []int64{0, 100, 150, 301, 500, 501} {
		s.seeOffset(fmt.Sprint("at ", after), anHourAgo.UnixMilli()+after, -1)
	}
}

func (s *scene) leaderEpoch() int32 { return s.lookUp(s.name, false).Partitions[0].LeaderEpoch }

// relative counts from the present epoch, since Kafka's start at zero and Waybill's go by the clock.
func (s *scene) relative(epoch int32) string {
	if epoch < 0 {
		return "none"
	}
	return fmt.Sprintf("present%+d", epoch-s.leaderEpoch())
}

func leaderEpochs(s *scene) {
	s.createTopic(1)
	s.write("a", "b")
	for _, epoch := range []int32{-1, s.leaderEpoch(), s.leaderEpoch() + 1} {
		req := wire.Fetch(s.name, 0, 0)
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
		s.seeFetch(fmt.Sprint("fetch at epoch ", s.relative(epoch)), req)
		s.seeOffset(fmt.Sprint("latest at epoch ", s.relative(epoch)), -1, epoch)

		end := wire.Do[*kmsg.OffsetForLeaderEpochResponse](s.conn, &kmsg.OffsetForLeaderEpochRequest{
			Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
				{Topic: s.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}}},
			},
		}).Topics[0].Partitions[0]
		s.see(fmt.Sprint("end of epoch ", s.relative(epoch)), wire.Code(end.ErrorCode), s.relative(end.LeaderEpoch), end.EndOffset)
	}
}

func apiVersions(s *scene) {
	s.conn.Send(&kmsg.ApiVersionsRequest{Version: 99, ClientSoftwareName: "test", ClientSoftwareVersion: "1"})
	s.see("from the future", wire.Code(wire.Receive[*kmsg.ApiVersionsResponse](s.conn, &kmsg.ApiVersionsRequest{}).ErrorCode))
	for _, api := range wire.Do[*kmsg.ApiVersionsResponse](s.conn, &kmsg.ApiVersionsRequest{}).ApiKeys {
		if key := kmsg.Key(api.ApiKey); key <= kmsg.Metadata || (key >= kmsg.OffsetCommit && key <= kmsg.InitProducerID) {
			s.see("oldest version of "+key.Name(), api.MinVersion)
		}
	}
	old := wire.Fetch(s.name, 0, 0)
	old.Version = 3
	s.conn.Send(old)
	s.see("a version that is too old hangs up", s.conn.HungUp())
}
