package kafkatest

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Consumer is a member under the consumer protocol, which sends one heartbeat at a time.
type Consumer struct {
	Conn *Conn
	// Request is what a heartbeat that says everything sends. Its epoch follows the answers.
	Request kmsg.ConsumerGroupHeartbeatRequest
	// Assigned is what the member was last told to read.
	Assigned []kmsg.ConsumerGroupHeartbeatRequestTopic
}

// Consumer has yet to join, and its rebalance timeout is never reached.
func (c *Conn) Consumer(group, memberID string, topics ...string) *Consumer {
	return &Consumer{Conn: c, Request: kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: group, MemberID: memberID, RebalanceTimeoutMillis: 300_000,
		SubscribedTopicNames: append([]string{}, topics...), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}}
}

// Beat says everything, with the partitions that the member had at its last Obey.
func (m *Consumer) Beat() *kmsg.ConsumerGroupHeartbeatResponse {
	m.Conn.t.Helper()
	return m.send(&m.Request)
}

// BeatBriefly says only who the member is.
func (m *Consumer) BeatBriefly() *kmsg.ConsumerGroupHeartbeatResponse {
	m.Conn.t.Helper()
	return m.send(&kmsg.ConsumerGroupHeartbeatRequest{
		Version: m.Request.Version, Group: m.Request.Group, MemberID: m.Request.MemberID, MemberEpoch: m.Request.MemberEpoch, RebalanceTimeoutMillis: -1,
	})
}

// Obey says that the member now reads just what it was assigned.
func (m *Consumer) Obey() *kmsg.ConsumerGroupHeartbeatResponse {
	m.Conn.t.Helper()
	m.Request.Topics = append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, m.Assigned...)
	return m.Beat()
}

// Leave leaves for good, or for a while if the member is static.
func (m *Consumer) Leave() *kmsg.ConsumerGroupHeartbeatResponse {
	m.Conn.t.Helper()
	req := m.Request
	if req.MemberEpoch = -1; req.InstanceID != nil {
		req.MemberEpoch = -2
	}
	return Do[*kmsg.ConsumerGroupHeartbeatResponse](m.Conn, &req)
}

func (m *Consumer) send(req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	m.Conn.t.Helper()
	resp := Do[*kmsg.ConsumerGroupHeartbeatResponse](m.Conn, req)
	if resp.ErrorCode == 0 {
		m.Request.MemberID, m.Request.MemberEpoch = *resp.MemberID, resp.MemberEpoch
	}
	if resp.Assignment != nil {
		m.Assigned = nil
		for _, t := range resp.Assignment.Topics {
			m.Assigned = append(m.Assigned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
	}
	return resp
}

// Partitions lists in order the numbers of those that are assigned, whatever their topics.
func (m *Consumer) Partitions() (numbers []int32) {
	for _, t := range m.Assigned {
		numbers = append(numbers, t.Partitions...)
	}
	slices.Sort(numbers)
	return numbers
}

// Commit is the member's request for one partition.
func (m *Consumer) Commit(topic string, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	req := Commit(m.Request.Group, topic, partition, offset)
	req.Version, req.MemberID, req.Generation = 9, m.Request.MemberID, m.Request.MemberEpoch
	return req
}
