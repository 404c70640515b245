package kafkatest

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of acknowledgement.
const (
	Gap int8 = iota
	Accept
	Release
	Reject
	Renew
)

// Ack is an acknowledgement of the offsets from First to Last, with one type for all or one for each.
type Ack struct {
	Partition   int32
	First, Last int64
	Types       []int8
}

// AckOf is an Ack in partition 0.
func AckOf(first, last int64, types ...int8) Ack { return Ack{First: first, Last: last, Types: types} }

// ShareMember is a member of a share group that fetches from one topic. It counts its own epochs.
type ShareMember struct {
	*Conn
	Group, ID  string
	Topic      [16]byte
	Partitions []int32
	// Epoch is the member's, and SessionEpoch that of its next fetch or acknowledgement.
	Epoch, SessionEpoch int32
}

// Beat sends a heartbeat. With no topics it keeps those that the member has.
func (m *ShareMember) Beat(topics ...string) *kmsg.ShareGroupHeartbeatResponse {
	m.t.Helper()
	resp := Do[*kmsg.ShareGroupHeartbeatResponse](m.Conn, &kmsg.ShareGroupHeartbeatRequest{
		Version: 1, GroupID: m.Group, MemberID: m.ID, MemberEpoch: m.Epoch, SubscribedTopicNames: topics,
	})
	if resp.ErrorCode == 0 {
		m.Epoch = resp.MemberEpoch
	}
	if a := resp.Assignment; a != nil && len(a.TopicPartitions) > 0 {
		m.Topic, m.Partitions = a.TopicPartitions[0].TopicID, a.TopicPartitions[0].Partitions
	}
	return resp
}

// Leave sends the heartbeat that leaves the group.
func (m *ShareMember) Leave() *kmsg.ShareGroupHeartbeatResponse {
	m.t.Helper()
	m.Epoch = -1
	return m.Beat()
}

// FetchRequest asks for up to that many records, and does not wait.
func (m *ShareMember) FetchRequest(records int32, acks ...Ack) *kmsg.ShareFetchRequest {
	topic := kmsg.ShareFetchRequestTopic{TopicID: m.Topic}
	for _, index := range m.Partitions {
		p := kmsg.ShareFetchRequestTopicPartition{Partition: index}
		for _, a := range acks {
			if a.Partition == index {
				p.AcknowledgementBatches = append(p.AcknowledgementBatches,
					kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{FirstOffset: a.First, LastOffset: a.Last, AcknowledgeTypes: a.Types})
			}
		}
		topic.Partitions = append(topic.Partitions, p)
	}
	return &kmsg.ShareFetchRequest{
		Version: 2, GroupID: &m.Group, MemberID: &m.ID, ShareSessionEpoch: m.SessionEpoch, Topics: []kmsg.ShareFetchRequestTopic{topic},
		MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: records, BatchSize: records, ShareAcquireMode: 1,
	}
}

// Acquire sends a fetch. It describes the errors, and then each acquired record as VALUE@PARTITION/OFFSET#COUNT.
func (m *ShareMember) Acquire(req *kmsg.ShareFetchRequest) string {
	m.t.Helper()
	resp := Do[*kmsg.ShareFetchResponse](m.Conn, req)
	if resp.ErrorCode != 0 {
		return Code(resp.ErrorCode)
	}
	m.SessionEpoch = req.ShareSessionEpoch + 1
	var words []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.AcknowledgeErrorCode != 0 {
				words = append(words, "ack:"+Code(p.AcknowledgeErrorCode))
			}
			if p.ErrorCode != 0 {
				words = append(words, Code(p.ErrorCode))
			}
			words = append(words, acquired(&p)...)
		}
	}
	return strings.Join(words, " ")
}

// acquired reads the records as clients do, in one pass beside the acquired ranges.
func acquired(p *kmsg.ShareFetchResponseTopicPartition) (words []string) {
	var offsets []int64
	var values []string
	for _, batch := range Batches(p.Records) {
		for rest := batch.Records; len(rest) > 0; {
			length, n := kbin.Varint(rest)
			var r kmsg.Record
			_ = r.ReadFrom(rest[:n+int(length)])
			offsets, values, rest = append(offsets, batch.FirstOffset+int64(r.OffsetDelta)), append(values, string(r.Value)), rest[n+int(length):]
		}
	}
	for _, a := range p.AcquiredRecords {
		for offset := a.FirstOffset; offset <= a.LastOffset; offset++ {
			for len(offsets) > 0 && offsets[0] < offset {
				offsets, values = offsets[1:], values[1:]
			}
			value := "(gap)"
			if len(offsets) > 0 && offsets[0] == offset {
				value = values[0]
			}
			words = append(words, fmt.Sprintf("%s@%d/%d#%d", value, p.Partition, offset, a.DeliveryCount))
		}
	}
	return words
}

// Take is Acquire for a request made by FetchRequest.
func (m *ShareMember) Take(records int32, acks ...Ack) string {
	m.t.Helper()
	return m.Acquire(m.FetchRequest(records, acks...))
}

// AckRequest acknowledges in the partition of the first Ack.
func (m *ShareMember) AckRequest(acks ...Ack) *kmsg.ShareAcknowledgeRequest {
	req := &kmsg.ShareAcknowledgeRequest{Version: 2, GroupID: &m.Group, MemberID: &m.ID, ShareSessionEpoch: m.SessionEpoch}
	if len(acks) == 0 {
		return req
	}
	p := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: acks[0].Partition}
	for _, a := range acks {
		p.AcknowledgementBatches = append(p.AcknowledgementBatches,
			kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{FirstOffset: a.First, LastOffset: a.Last, AcknowledgeTypes: a.Types})
		req.IsRenewAck = req.IsRenewAck || len(a.Types) > 0 && a.Types[0] == Renew
	}
	req.Topics = []kmsg.ShareAcknowledgeRequestTopic{{TopicID: m.Topic, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{p}}}
	return req
}

// Acknowledged sends a request made by AckRequest, and names its error or else its partition's.
func (m *ShareMember) Acknowledged(req *kmsg.ShareAcknowledgeRequest) string {
	m.t.Helper()
	resp := Do[*kmsg.ShareAcknowledgeResponse](m.Conn, req)
	if resp.ErrorCode != 0 {
		return Code(resp.ErrorCode)
	}
	if m.SessionEpoch = req.ShareSessionEpoch + 1; len(resp.Topics) == 0 {
		return Code(0)
	}
	return Code(resp.Topics[0].Partitions[0].ErrorCode)
}

// Ack is Acknowledged for a request made by AckRequest.
func (m *ShareMember) Ack(acks ...Ack) string {
	m.t.Helper()
	return m.Acknowledged(m.AckRequest(acks...))
}

// EndSession is an Ack that closes the session.
func (m *ShareMember) EndSession(acks ...Ack) string {
	m.t.Helper()
	m.SessionEpoch = -1
	return m.Ack(acks...)
}

// ConfigureGroup sets configs, given as NAME=VALUE, and names the error. A NAME alone is deleted.
func (c *Conn) ConfigureGroup(group string, configs ...string) string {
	c.t.Helper()
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for _, config := range configs {
		name, value, set := strings.Cut(config, "=")
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete}
		if set {
			change.Op, change.Value = kmsg.IncrementalAlterConfigOpSet, &value
		}
		resource.Configs = append(resource.Configs, change)
	}
	req := &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	return Code(Do[*kmsg.IncrementalAlterConfigsResponse](c, req).Resources[0].ErrorCode)
}

// GroupConfig describes one config as "VALUE SOURCE", or names the error.
func (c *Conn) GroupConfig(group, name string) string {
	c.t.Helper()
	got := Do[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, ConfigNames: []string{name}},
	}}).Resources[0]
	if len(got.Configs) == 0 {
		return Code(got.ErrorCode)
	}
	return fmt.Sprint(*got.Configs[0].Value, " ", got.Configs[0].Source)
}

// ShareOffsets describes where a share group stands in all its partitions, each as TOPIC/PARTITION@START+LAG.
func (c *Conn) ShareOffsets(group string) string {
	c.t.Helper()
	got := Do[*kmsg.DescribeShareGroupOffsetsResponse](c, &kmsg.DescribeShareGroupOffsetsRequest{
		Version: 1, Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group}},
	}).Groups[0]
	if got.ErrorCode != 0 {
		return Code(got.ErrorCode)
	}
	var words []string
	for _, t := range got.Topics {
		for _, p := range t.Partitions {
			words = append(words, fmt.Sprintf("%s/%d@%d+%d", t.Topic, p.Partition, p.StartOffset, p.Lag))
		}
	}
	return strings.Join(words, " ")
}

// ResetShareGroup moves its start in one partition, and names the error.
func (c *Conn) ResetShareGroup(group, topic string, partition int32, offset int64) string {
	c.t.Helper()
	got := Do[*kmsg.AlterShareGroupOffsetsResponse](c, &kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{Partition: partition, StartOffset: offset}}},
	}})
	if got.ErrorCode != 0 {
		return Code(got.ErrorCode)
	}
	return Code(got.Topics[0].Partitions[0].ErrorCode)
}

// DeleteShareOffsets has a share group forget a topic, and names the error.
func (c *Conn) DeleteShareOffsets(group, topic string) string {
	c.t.Helper()
	got := Do[*kmsg.DeleteShareGroupOffsetsResponse](c, &kmsg.DeleteShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: topic}}})
	if got.ErrorCode != 0 {
		return Code(got.ErrorCode)
	}
	return Code(got.Topics[0].ErrorCode)
}

// DeletedGroup deletes a group of any type, and names the error.
func (c *Conn) DeletedGroup(group string) string {
	c.t.Helper()
	return Code(Do[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{group}}).Groups[0].ErrorCode)
}
