package kafka

import (
	"fmt"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
)

func (s *scene) lookUp(topic string, create bool) kmsg.MetadataResponseTopic {
	req := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	return wire.Do[*kmsg.MetadataResponse](s.conn, req).Topics[0]
}

func metadataAndAutoCreation(s *scene) {
	s.see("absent", wire.Code(s.lookUp(s.name, false).ErrorCode))
	s.see("bad name", wire.Code(s.lookUp("no spaces", true).ErrorCode))
	s.until("the topic is made", func() bool { return s.lookUp(s.name, true).ErrorCode == 0 })
	topic := s.lookUp(s.name, false)
	for i := range topic.Partitions {
		topic.Partitions[i].LeaderEpoch = min(topic.Partitions[i].LeaderEpoch, 0) // Waybill's go by the clock.
	}
	s.see("made", topic.IsInternal, topic.TopicID != [16]byte{}, fmt.Sprintf("%+v", topic.Partitions))

	req := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: topic.TopicID}}}
	s.see("by id", *wire.Do[*kmsg.MetadataResponse](s.conn, req).Topics[0].Topic)
	req.Topics[0].TopicID[0]++
	s.see("no such id", wire.Code(wire.Do[*kmsg.MetadataResponse](s.conn, req).Topics[0].ErrorCode))

	req.Topics = []kmsg.MetadataRequestTopic{}
	none := wire.Do[*kmsg.MetadataResponse](s.conn, req)
	self := none.Brokers[0]
	s.see("no topics", len(none.Topics), len(none.Brokers), none.ControllerID, net.JoinHostPort(self.Host, fmt.Sprint(self.Port)) == s.address)
	req.Version = 0
	s.see("in version 0 that means all", len(wire.Do[*kmsg.MetadataResponse](s.conn, req).Topics) > 0)

	cluster := wire.Do[*kmsg.DescribeClusterResponse](s.conn, &kmsg.DescribeClusterRequest{Version: 1, EndpointType: 1})
	s.see("cluster", cluster.ClusterID == *none.ClusterID, len(cluster.ClusterID), cluster.ControllerID, cluster.Brokers[0].Port == self.Port)
}

func topicAdmin(s *scene) {
	create := func(what, name string, partitions int32, replicas int16, validateOnly bool) {
		t := wire.Do[*kmsg.CreateTopicsResponse](s.conn, &kmsg.CreateTopicsRequest{
			Version: 7, TimeoutMillis: 60_000, ValidateOnly: validateOnly,
			Topics: []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}},
		}).Topics[0]
		s.see(what, wire.Code(t.ErrorCode), t.NumPartitions, t.ReplicationFactor)
	}
	grow := func(name string, count int32) {
		s.see(fmt.Sprint("grow ", name, " to ", count), wire.Code(wire.Do[*kmsg.CreatePartitionsResponse](s.conn, &kmsg.CreatePartitionsRequest{
			Version: 3, TimeoutMillis: 60_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: count}},
		}).Topics[0].ErrorCode))
	}
	remove := func(what string, topic kmsg.DeleteTopicsRequestTopic) {
		s.see(what, wire.Code(wire.Do[*kmsg.DeleteTopicsResponse](s.conn, &kmsg.DeleteTopicsRequest{
			Version: 6, TimeoutMillis: 60_000, Topics: []kmsg.DeleteTopicsRequestTopic{topic},
		}).Topics[0].ErrorCode))
	}

	create("only validated", s.name, 3, 1, true)
	create("no partitions", s.name, 0, 1, false)
	create("no replicas", s.name, 1, 0, false)
	create("bad name", "a/b", 1, 1, false)
	create("long name", strings.Repeat("n", 250), 1, 1, false)
	create("defaults", s.name+"-defaults", -1, -1, false)
	first := s.createTopic(2)
	create("again", s.name, 2, 1, false)
	s.write("old")

	grow(s.name, 1)
	grow(s.name, 2)
	grow("absent", 2)
	grow(s.name, 4)
	s.until("it has grown", func() bool { return len(s.lookUp(s.name, false).Partitions) == 4 })

	remove("delete by id", kmsg.DeleteTopicsRequestTopic{TopicID: first})
	s.until("it is gone", func() bool { return s.lookUp(s.name, false).ErrorCode != 0 })
	remove("again by id", kmsg.DeleteTopicsRequestTopic{TopicID: first})
	remove("again by name", kmsg.DeleteTopicsRequestTopic{Topic: &s.name})
	s.see("made anew, with a new id", s.createTopic(1) != first)
	s.seeFetch("and empty", wire.Fetch(s.name, 0, 0))
}

func topicConfigs(s *scene) {
	s.createTopic(1)
	describe := func(topic string, names ...string) kmsg.DescribeConfigsResponseResource {
		return wire.Do[*kmsg.DescribeConfigsResponse](s.conn, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: names},
		}}).Resources[0]
	}
	// Kafka applies a change a moment after it answers.
	await := func(name, value string) {
		s.until(name+" is "+value, func() bool { return *describe(s.name, name).Configs[0].Value == value })
		c := describe(s.name, name).Configs[0]
		s.see(name, *c.Value, c.Source, c.ConfigType, c.ReadOnly)
	}
	alter := func(topic, name string, op kmsg.IncrementalAlterConfigOp, value string) {
		s.see(fmt.Sprint(op, " ", name, "=", value), wire.Code(wire.Do[*kmsg.IncrementalAlterConfigsResponse](s.conn, &kmsg.IncrementalAlterConfigsRequest{
			Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: op, Value: &value}},
			}},
		}).Resources[0].ErrorCode))
	}
	const set, remove = kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpDelete

	await("retention.ms", "604800000")
	await("retention.bytes", "-1")
	await("cleanup.policy", "delete")
	for _, c := range [][2]string{{"retention.ms", "-1"}, {"retention.bytes", "1048576"}, {"segment.ms", "3600000"}, {"max.message.bytes", "500"}} {
		alter(s.name, c[0], set, c[1])
		await(c[0], c[1])
	}
	s.until("the size limit holds", func() bool {
		return wire.Code(s.conn.Produced(wire.Produce(s.name, 0, wire.Batch(nil, strings.Repeat("x", 500)))).ErrorCode) == "MESSAGE_TOO_LARGE"
	})
	alter(s.name, "retention.ms", remove, "")
	await("retention.ms", "604800000")
	alter(s.name, "retention.ms", set, "soon")
	alter(s.name, "retention.ms", set, "-2")
	alter(s.name, "retention.ms", kmsg.IncrementalAlterConfigOpAppend, "1")
	alter(s.name, "no.such.config", set, "1")
	alter("absent", "retention.ms", set, "1")
	s.see("describe an absent topic", wire.Code(describe("absent").ErrorCode))

	s.see("replace all", wire.Code(wire.Do[*kmsg.AlterConfigsResponse](s.conn, &kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: s.name,
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("60000")}},
	}}}).Resources[0].ErrorCode))
	await("retention.ms", "60000")
	await("retention.bytes", "-1")
}

func (s *scene) deleteBefore(offset int64) {
	p := wire.Do[*kmsg.DeleteRecordsResponse](s.conn, &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: s.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}},
	}}).Topics[0].Partitions[0]
	s.see(fmt.Sprint("delete before ", offset), wire.Code(p.ErrorCode), p.LowWatermark)
}

func deleteRecords(s *scene) {
	s.createTopic(1)
	s.write("a", "b")
	s.write("c", "d")
	s.deleteBefore(3)
	s.seeFetch("before the start", wire.Fetch(s.name, 0, 2))
	s.seeFetch("at the start, inside a batch", wire.Fetch(s.name, 0, 3))
	s.seeOffset("earliest", -2, -1)
	for _, offset := range []int64{1, 5, -2, -1} {
		s.deleteBefore(offset)
	}
	s.write("e")
	s.seeFetch("after all were deleted", wire.Fetch(s.name, 0, 4))
}
