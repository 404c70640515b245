package kafka

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
)

// seeSorted sorts a response's entries, which Kafka gives in any order.
func seeSorted[T any](s *scene, what string, entries []T, show func(T) []any) {
	var shown []string
	for _, entry := range entries {
		shown = append(shown, fmt.Sprint(show(entry)))
	}
	slices.Sort(shown)
	s.see(what, shown)
}

func orNull(s *string) string {
	if s == nil {
		return "null"
	}
	return *s
}

// createConfigured is createTopic for one partition, with configs.
func (s *scene) createConfigured(configs map[string]*string) {
	s.Helper()
	_, err := s.admin.CreateTopic(s.ctx, 1, 1, configs, s.name)
	s.check(err)
	s.until("the partition is served", func() bool { return s.conn.Fetched(wire.Fetch(s.name, 0, 0)).ErrorCode == 0 })
}

func badCreations(s *scene) {
	s.createTopic(1)
	type (
		topic      = kmsg.CreateTopicsRequestTopic
		assignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment
		configs    = []kmsg.CreateTopicsRequestTopicConfig
	)
	create := func(what string, topics ...topic) {
		resp := wire.Do[*kmsg.CreateTopicsResponse](s.conn, &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 60_000, Topics: topics})
		seeSorted(s, what, resp.Topics, func(t kmsg.CreateTopicsResponseTopic) []any {
			return []any{t.Topic, wire.Code(t.ErrorCode), t.NumPartitions}
		})
	}
	plain := func(name string) topic { return topic{Topic: name, NumPartitions: 1, ReplicationFactor: 1} }
	name, unknown := s.name+"-new", configs{{Name: "no.such.config", Value: new("1")}}
	assigned := func(a assignment) topic {
		return topic{Topic: name, NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: a}
	}
	one := []int32{1}

	create("a name twice", plain(name), plain(s.name+"-other"), plain(name), plain(name))
	s.see("is not made", wire.Code(s.lookUp(name, false).ErrorCode))
	create("twice, and bad or taken", plain("a b"), plain("a b"), plain(s.name), plain(s.name))
	create("bad names", plain(""), plain("."), plain(".."), plain("é"))
	create("nothing")
	create("taken, with all else wrong", topic{Topic: s.name, Configs: unknown})
	create("bad config and no partitions", topic{Topic: name, Configs: unknown})
	create("no partitions and no replicas", topic{Topic: name})
	create("negative partitions", topic{Topic: name, NumPartitions: -2, ReplicationFactor: 1})
	create("negative replicas", topic{Topic: name, NumPartitions: 1, ReplicationFactor: -2})
	create("null config", topic{Topic: name, NumPartitions: 1, ReplicationFactor: 1, Configs: configs{{Name: "retention.ms"}}})
	create("a good assignment", assigned(assignment{{Partition: 1, Replicas: one}, {Replicas: one}}))
}

func badGrowth(s *scene) {
	s.createTopic(1)
	type (
		topic      = kmsg.CreatePartitionsRequestTopic
		assignment = []kmsg.CreatePartitionsRequestTopicAssignment
	)
	grow := func(what string, validateOnly bool, topics ...topic) {
		resp := wire.Do[*kmsg.CreatePartitionsResponse](s.conn, &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: 60_000, ValidateOnly: validateOnly, Topics: topics})
		seeSorted(s, what, resp.Topics, func(t kmsg.CreatePartitionsResponseTopic) []any { return []any{t.Topic, wire.Code(t.ErrorCode)} })
	}
	one := []int32{1}
	grow("a name twice", false, topic{Topic: s.name, Count: 2}, topic{Topic: s.name, Count: 3})
	grow("a bad name", false, topic{Topic: "a b", Count: 2})
	grow("negative", false, topic{Topic: s.name, Count: -1})
	grow("only validated", true, topic{Topic: s.name, Count: 5})
	grow("none of that made it grow", false, topic{Topic: s.name, Count: 2, Assignment: assignment{{Replicas: one}}})
}

func badDeletions(s *scene) {
	id := s.createTopic(1)
	type topic = kmsg.DeleteTopicsRequestTopic
	show := func(t kmsg.DeleteTopicsResponseTopic) []any { return []any{orNull(t.Topic), wire.Code(t.ErrorCode)} }
	remove := func(what string, topics ...topic) {
		seeSorted(s, what, wire.Do[*kmsg.DeleteTopicsResponse](s.conn, &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 60_000, Topics: topics}).Topics, show)
	}
	remove("a name twice", topic{Topic: &s.name}, topic{Topic: &s.name})
	remove("an id twice", topic{TopicID: id}, topic{TopicID: id})
	remove("an absent name twice", topic{Topic: new("absent")}, topic{Topic: new("absent")})
	remove("name and id apart", topic{Topic: &s.name}, topic{TopicID: id})
	remove("neither", topic{})
	remove("a bad name", topic{Topic: new("a b")})
	old := &kmsg.DeleteTopicsRequest{Version: 4, TimeoutMillis: 60_000, TopicNames: []string{s.name, s.name}}
	seeSorted(s, "a name twice, in version 4", wire.Do[*kmsg.DeleteTopicsResponse](s.conn, old).Topics, show)
	remove("none of that deleted it", topic{TopicID: id})
}

type (
	alteration = kmsg.IncrementalAlterConfigsRequestResource
	change     = kmsg.IncrementalAlterConfigsRequestResourceConfig
)

func (s *scene) seeValidated(what string, resources ...alteration) {
	resp := wire.Do[*kmsg.IncrementalAlterConfigsResponse](s.conn, &kmsg.IncrementalAlterConfigsRequest{Version: 1, ValidateOnly: true, Resources: resources})
	seeSorted(s, what, resp.Resources, func(r kmsg.IncrementalAlterConfigsResponseResource) []any {
		return []any{r.ResourceName, wire.Code(r.ErrorCode)}
	})
}

func ofTopic(name string, changes ...change) alteration {
	return alteration{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, Configs: changes}
}

func badConfigs(s *scene) {
	s.createTopic(1)
	good := change{Name: "retention.ms", Value: new("1000")}
	s.seeValidated("a topic twice", ofTopic(s.name, good), ofTopic(s.name, good))
	s.seeValidated("null", ofTopic(s.name, change{Name: "retention.ms"}))
	s.seeValidated("null, in an absent topic", ofTopic("absent", change{Name: "retention.ms"}))
	s.seeValidated("no change", ofTopic(s.name))
	s.seeValidated("delete what is unknown", ofTopic(s.name, change{Name: "no.such.config", Op: kmsg.IncrementalAlterConfigOpDelete}))
	s.seeValidated("subtract from a number", ofTopic(s.name, change{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpSubtract, Value: new("1")}))
	s.seeValidated("a bad value, in an absent topic", ofTopic("absent", change{Name: "retention.ms", Value: new("soon")}))
	s.seeValidated("a bad name", ofTopic("a b", good))
	s.seeValidated("no name", ofTopic("", good))
	s.seeValidated("an unknown kind", alteration{ResourceType: 3, ResourceName: s.name, Configs: []change{good}})
	s.seeValidated("a broker's fixed config", alteration{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", Configs: []change{{Name: "node.id", Value: new("2")}}})

	for _, r := range []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "a b"},
		{ResourceType: kmsg.ConfigResourceTypeTopic},
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: s.name, ConfigNames: []string{"no.such.config"}},
		{ResourceType: kmsg.ConfigResourceTypeBrokerLogger},
	} {
		got := wire.Do[*kmsg.DescribeConfigsResponse](s.conn, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{r}}).Resources[0]
		s.see(fmt.Sprint("describe ", r.ResourceType, " ", r.ResourceName), wire.Code(got.ErrorCode), len(got.Configs))
	}
}

// configRanges has the configs that have an effect on records. Waybill takes more than Kafka of those that have none.
func configRanges(s *scene) {
	s.createTopic(1)
	described, err := s.admin.DescribeTopicConfigs(s.ctx, s.name)
	s.check(err)
	var names []string
	for _, c := range described[0].Configs {
		if c.Key != "message.downconversion.enable" { // Kafka 4 dropped it.
			names = append(names, c.Key)
		}
	}
	slices.Sort(names)
	s.see("configs", names)
	for _, name := range []string{
		"retention.ms", "retention.bytes", "max.message.bytes", "max.decompressed.message.bytes",
		"message.timestamp.type", "message.timestamp.before.max.ms", "message.timestamp.after.max.ms",
	} {
		for _, value := range []string{"-2", "-1", "0", "1", " 1048576 ", "2147483648", "0.5", "CreateTime", "LogAppendTime", "logappendtime"} {
			s.seeValidated(name+"="+value, ofTopic(s.name, change{Name: name, Value: &value}))
		}
	}
}

func badProduces(s *scene) {
	id := s.createTopic(1)
	good := wire.Batch(nil, "a")
	edited := func(edit func(*kmsg.RecordBatch)) *kmsg.ProduceRequest {
		return wire.Produce(s.name, 0, wire.Batch(edit, "a"))
	}
	s.seeProduce("no bytes", wire.Produce(s.name, 0, []byte{}))
	s.seeProduce("a few bytes", wire.Produce(s.name, 0, good[:5]))
	s.seeProduce("cut short", wire.Produce(s.name, 0, good[:len(good)-1]))
	s.seeProduce("no records", wire.Produce(s.name, 0, wire.Batch(nil)))
	s.seeProduce("an old format", edited(func(b *kmsg.RecordBatch) { b.Magic = 1 }))
	s.seeProduce("a negative partition", wire.Produce(s.name, -1, good))
	s.seeProduce("a bad name", wire.Produce("a b", 0, good))
	s.seeProduce("a bad batch for an absent partition", wire.Produce(s.name, 5, good[:5]))
	req := wire.Produce("absent", 0, good)
	req.Acks = 2
	s.seeProduce("bad acks for an absent topic", req)

	req = wire.Produce("", 0, good)
	req.Version, req.Topics[0].TopicID = 13, id
	resp := wire.Do[*kmsg.ProduceResponse](s.conn, req).Topics[0]
	s.see("by id", resp.TopicID == id, wire.Code(resp.Partitions[0].ErrorCode), resp.Partitions[0].BaseOffset, resp.Partitions[0].LogAppendTime)
	req.Topics[0].Partitions[0].Partition = 5
	s.seeProduce("by id, to an absent partition", req)
	req.Topics[0].TopicID[0]++
	s.seeProduce("no such id", req)
}

func badReads(s *scene) {
	id := s.createTopic(1)
	s.write("a")
	type partition = kmsg.ListOffsetsRequestTopicPartition
	list := func(what string, version int16, topic string, partitions ...partition) {
		req := &kmsg.ListOffsetsRequest{Version: version, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: partitions}}}
		seeSorted(s, what, wire.Do[*kmsg.ListOffsetsResponse](s.conn, req).Topics[0].Partitions, func(p kmsg.ListOffsetsResponseTopicPartition) []any {
			return []any{wire.Code(p.ErrorCode), p.Offset}
		})
	}
	at := func(timestamp int64) partition { return partition{Timestamp: timestamp, CurrentLeaderEpoch: -1} }
	for special := int64(-1); special >= -7; special-- {
		list(fmt.Sprint("special ", special), 11, s.name, at(special))
	}
	list("a partition twice", 11, s.name, at(-1), at(-2))
	list("an absent topic", 11, "absent", at(-1))
	list("an unknown special in an absent topic", 11, "absent", at(-9))
	list("a negative partition", 11, s.name, partition{Partition: -1, Timestamp: -1, CurrentLeaderEpoch: -1})

	fetch := func(what string, edit func(*kmsg.FetchRequest)) {
		req := wire.Fetch(s.name, 0, 0)
		edit(req)
		resp := wire.Do[*kmsg.FetchResponse](s.conn, req)
		s.see(what, wire.Code(resp.ErrorCode), len(resp.Topics))
		for _, t := range resp.Topics {
			s.seeFetched(what, t.Partitions[0])
		}
	}
	fetch("the latest version", func(req *kmsg.FetchRequest) { req.Version, req.Topics[0].TopicID = 18, id })
	fetch("no topics", func(req *kmsg.FetchRequest) { req.Topics = nil })
	fetch("a bad name", func(req *kmsg.FetchRequest) { req.Topics[0].Topic = "a b" })
	fetch("a negative partition", func(req *kmsg.FetchRequest) { req.Topics[0].Partitions[0].Partition = -1 })
	fetch("no room", func(req *kmsg.FetchRequest) { req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes = 0, 0 })
	fetch("a negative wait", func(req *kmsg.FetchRequest) { req.MinBytes, req.MaxWaitMillis = 1<<20, -1 })
	fetch("closing an absent session", func(req *kmsg.FetchRequest) { req.SessionID = 12345 })
	fetch("an epoch with no session", func(req *kmsg.FetchRequest) { req.SessionEpoch = 1 })
}

func badMetadata(s *scene) {
	id := s.createTopic(1)
	type topic = kmsg.MetadataRequestTopic
	ask := func(what string, version int16, topics ...topic) {
		resp := wire.Do[*kmsg.MetadataResponse](s.conn, &kmsg.MetadataRequest{Version: version, Topics: topics, IncludeTopicAuthorizedOperations: true})
		seeSorted(s, what, resp.Topics, func(t kmsg.MetadataResponseTopic) []any {
			if t.ErrorCode != 0 {
				return []any{orNull(t.Topic), wire.Code(t.ErrorCode)}
			}
			return []any{orNull(t.Topic), len(t.Partitions), t.AuthorizedOperations}
		})
	}
	ask("a name twice", 13, topic{Topic: &s.name}, topic{Topic: &s.name})
	ask("bad names", 13, topic{Topic: new("")}, topic{Topic: new("..")}, topic{Topic: new("a b")})
	ask("an unknown id", 13, topic{TopicID: [16]byte{1, 2, 3}})
	ask("an id and another's name", 13, topic{Topic: new("absent"), TopicID: id})
	ask("a bad name that may be made", 3, topic{Topic: new("a b")})
	for _, kind := range []int8{0, 1, 2, 3} {
		req := &kmsg.DescribeClusterRequest{Version: 2, EndpointType: kind, IncludeClusterAuthorizedOperations: true}
		resp := wire.Do[*kmsg.DescribeClusterResponse](s.conn, req)
		s.see(fmt.Sprint("endpoints of kind ", kind), wire.Code(resp.ErrorCode), resp.ClusterAuthorizedOperations)
	}
}

func producedAt(at time.Time) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) { b.FirstTimestamp, b.MaxTimestamp = at.UnixMilli(), at.UnixMilli() }
}

func appendTime(s *scene) {
	s.createConfigured(map[string]*string{"message.timestamp.type": new("LogAppendTime"), "message.timestamp.before.max.ms": new("1")})
	start := time.Now().Add(-time.Minute)
	var sent []*kgo.Record
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.ZstdCompression()} {
		batch := []*kgo.Record{{Value: make([]byte, 500), Timestamp: anHourAgo}, {Timestamp: anHourAgo.Add(time.Second)}}
		s.check(s.client(kgo.ProducerBatchCompression(codec)).ProduceSync(s.ctx, batch...).FirstErr())
		sent = append(sent, batch...)
	}
	for _, r := range s.poll(s.client(kgo.ConsumeTopics(s.name)), len(sent)) {
		s.see("record", r.Offset, "type", r.Attrs.TimestampType(), "recent", r.Timestamp.After(start))
	}

	var producer *kmsg.InitProducerIDResponse
	s.until("a producer id is given", func() bool {
		producer = wire.Do[*kmsg.InitProducerIDResponse](s.conn, &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
		return producer.ErrorCode == 0
	})
	req := wire.Produce(s.name, 0, wire.Batch(wire.From(producer.ProducerID, 0, 0), "a"))
	first := s.conn.Produced(req)
	stored := wire.Batches(s.conn.Fetched(wire.Fetch(s.name, 0, first.BaseOffset)).RecordBatches)[0]
	s.see("the answer has the stored time", first.LogAppendTime == stored.MaxTimestamp, stored.Attributes)
	s.until("the clock has moved", func() bool { return time.Now().UnixMilli() > first.LogAppendTime+1 })
	s.see("and so has that to a repeat", s.conn.Produced(req).LogAppendTime == first.LogAppendTime)

	for _, at := range []time.Time{start, time.Now().Add(time.Minute)} {
		listed, err := s.admin.ListOffsetsAfterMilli(s.ctx, at.UnixMilli(), s.name)
		s.check(err)
		s.see("found by the server's time", listed[s.name][0].Offset)
	}
}

func recordLimits(s *scene) {
	s.createConfigured(map[string]*string{
		"message.timestamp.before.max.ms": new("1800000"), "message.timestamp.after.max.ms": new("600000"), "max.decompressed.message.bytes": new("1000"),
	})
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression()} {
		for _, size := range []int{900, 1100} {
			err := s.client(kgo.ProducerBatchCompression(codec)).ProduceSync(s.ctx, &kgo.Record{Value: make([]byte, size)}).FirstErr()
			s.see(fmt.Sprint(size, " bytes with codec ", codec), err == nil, errors.Is(err, kerr.InvalidRecord))
		}
	}
	for _, away := range []time.Duration{-time.Hour, -20 * time.Minute, 5 * time.Minute, 20 * time.Minute} {
		s.seeProduce(fmt.Sprint("at ", away), wire.Produce(s.name, 0, wire.Batch(producedAt(time.Now().Add(away)), "a")))
	}
	s.seeProduce("with no time", wire.Produce(s.name, 0, wire.Batch(producedAt(time.UnixMilli(-1)), "a")))
}
