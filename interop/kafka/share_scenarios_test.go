package kafka

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
)

// prepareShareGroup makes the topic, and has the group start at its beginning.
func (s *scene) prepareShareGroup(configs ...string) {
	s.Helper()
	s.createTopic(1)
	s.awaitCoordinator()
	configs = append(configs, "share.heartbeat.interval.ms=100", "share.auto.offset.reset=earliest")
	if code := s.conn.ConfigureGroup(s.name, configs...); code != "NONE" {
		s.Fatal(code)
	}
	s.until("the configs are in force", func() bool {
		return strings.HasPrefix(s.conn.GroupConfig(s.name, "share.auto.offset.reset"), "earliest")
	})
}

// joinShare waits for the assignment, which Kafka gives only once it has stored the group's start.
func (s *scene) joinShare(id string) *wire.ShareMember {
	s.Helper()
	m := &wire.ShareMember{Conn: wire.Dial(s, s.address), Group: s.name, ID: id}
	s.until("the member has partitions", func() bool { m.Beat(s.name); return len(m.Partitions) > 0 })
	return m
}

// take is a fetch that waits for records, since Kafka has none for the first that it gets.
func (s *scene) take(m *wire.ShareMember, records int32, acks ...wire.Ack) (got string) {
	s.Helper()
	s.until("there are records", func() bool {
		req := m.FetchRequest(records, acks...)
		req.MaxWaitMillis, acks = 200, nil
		got = m.Acquire(req)
		return got != ""
	})
	return got
}

func shareAcknowledgements(s *scene) {
	s.prepareShareGroup("share.delivery.count.limit=3", "share.record.lock.duration.ms=60000")
	s.write("a", "b", "c", "d", "e", "f")
	one, two := s.joinShare("one"), s.joinShare("two")
	s.see("a record limit inside a batch", s.take(one, 4))
	s.see("the rest", s.take(two, 4))
	s.see("another's record", two.Ack(wire.AckOf(1, 1, wire.Accept)))
	s.see("its own and another's", one.Ack(wire.AckOf(3, 4, wire.Accept)))
	s.see("backwards", one.Ack(wire.AckOf(2, 1, wire.Accept)))
	s.see("out of order", one.Ack(wire.AckOf(2, 2, wire.Accept), wire.AckOf(0, 0, wire.Accept)))
	s.see("no type", one.Ack(wire.AckOf(0, 0)))
	s.see("too few types", one.Ack(wire.AckOf(0, 2, wire.Accept, wire.Accept)))
	s.see("an unknown type", one.Ack(wire.AckOf(0, 0, 5)))
	undeclared := one.AckRequest(wire.AckOf(0, 0, wire.Renew))
	undeclared.IsRenewAck = false
	s.see("an undeclared renewal", one.Acknowledged(undeclared))
	undeclared = one.AckRequest(wire.AckOf(0, 0, wire.Renew))
	undeclared.Version = 1
	s.see("a renewal in version 1", one.Acknowledged(undeclared))
	s.see("a renewal", one.Ack(wire.AckOf(0, 3, wire.Renew)))
	s.see("one of each", one.Ack(wire.AckOf(0, 3, wire.Release, wire.Accept, wire.Reject, wire.Gap)))
	s.see("accepting twice", one.Ack(wire.AckOf(1, 1, wire.Accept)))
	s.see("the released one", s.take(two, 4, wire.AckOf(4, 5, wire.Accept)))
	s.see("released again", s.take(two, 4, wire.AckOf(0, 0, wire.Release)))
	s.see("released at the limit", two.Ack(wire.AckOf(0, 0, wire.Release)))
	s.write("g")
	s.see("what is left", s.take(two, 4))
}

func shareSessions(s *scene) {
	s.prepareShareGroup("share.record.lock.duration.ms=60000")
	s.write("a", "b")
	m := s.joinShare("one")
	s.see("an acknowledgement that opens", m.Ack(wire.AckOf(0, 0, wire.Accept)))
	s.see("a fetch that opens and acknowledges", m.Take(1, wire.AckOf(0, 0, wire.Accept)))
	m.SessionEpoch = 1
	s.see("no session", m.Take(1), m.Ack(), m.EndSession())
	m.SessionEpoch = 0
	s.see("a fetch", s.take(m, 2))
	wrong := *m
	wrong.SessionEpoch += 5
	s.see("a wrong epoch", wrong.Take(1), wrong.Ack())
	nameless := m.FetchRequest(1)
	nameless.MemberID = nil
	s.see("no member", m.Acquire(nameless))
	nameless = m.FetchRequest(1)
	nameless.GroupID = nil
	s.see("no group", m.Acquire(nameless))

	renewal := m.FetchRequest(1, wire.AckOf(0, 0, wire.Renew))
	renewal.IsRenewAck = true
	s.see("a renewal that fetches", m.Acquire(renewal))
	m.SessionEpoch = 0
	s.see("opening again", m.Take(1))
	renewal = m.FetchRequest(0, wire.AckOf(0, 0, wire.Renew))
	renewal.IsRenewAck, renewal.MinBytes, renewal.MaxBytes = true, 0, 0
	renewed := wire.Do[*kmsg.ShareFetchResponse](m.Conn, renewal)
	s.see("a renewal in a fetch", renewed.ErrorCode, renewed.AcquisitionLockTimeoutMillis, renewed.Topics[0].Partitions[0].AcknowledgeErrorCode)
	m.SessionEpoch++
	s.see("closing", m.EndSession(wire.AckOf(0, 0, wire.Accept)))

	next := s.joinShare("two")
	s.see("what the closed session held", s.take(next, 2))
	next.Close()
	last := s.joinShare("three")
	s.see("what a lost connection held", s.take(last, 2))

	last.SessionEpoch, last.Partitions = 0, []int32{7}
	s.see("an unknown partition", last.Take(1))
	last.SessionEpoch, last.Partitions, last.Topic = 0, []int32{0}, [16]byte{1: 1}
	s.see("an unknown topic", last.Take(1))
}

func shareLocks(s *scene) {
	s.prepareShareGroup("share.record.lock.duration.ms=1000")
	s.write("a")
	slow, other := s.joinShare("slow"), s.joinShare("other")
	s.see("a fetch", s.take(slow, 1))
	s.see("once the lock has run out", s.take(other, 1))
	s.see("a late accept", slow.Ack(wire.AckOf(0, 0, wire.Accept)))
}

func shareMembership(s *scene) {
	s.prepareShareGroup()
	beat := func(what string, req kmsg.ShareGroupHeartbeatRequest) {
		req.Version = 1
		s.see(what, wire.Code(wire.Do[*kmsg.ShareGroupHeartbeatResponse](s.conn, &req).ErrorCode))
	}
	describe := func(what string) {
		g := wire.Do[*kmsg.ShareGroupDescribeResponse](s.conn, &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{s.name}}).Groups[0]
		s.see(what, wire.Code(g.ErrorCode), g.GroupState, g.Assignor, len(g.Members))
		for _, m := range g.Members {
			assigned := m.Assignment.TopicPartitions[0]
			s.see("a member", m.MemberID, m.ClientID, m.ClientHost, m.SubscribedTopicNames, assigned.Topic, assigned.Partitions)
		}
		for _, types := range [][]string{nil, {"Share"}, {"classic"}} {
			listed := wire.Do[*kmsg.ListGroupsResponse](s.conn, &kmsg.ListGroupsRequest{Version: 5, TypesFilter: types}).Groups
			if i := slices.IndexFunc(listed, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group == s.name }); i >= 0 {
				s.see("listed", types, listed[i].ProtocolType, listed[i].GroupType, listed[i].GroupState)
			}
		}
	}
	topics := []string{s.name}
	describe("before it exists")
	beat("no group id", kmsg.ShareGroupHeartbeatRequest{MemberID: "m", SubscribedTopicNames: topics})
	beat("no member id", kmsg.ShareGroupHeartbeatRequest{GroupID: s.name, SubscribedTopicNames: topics})
	beat("no topics", kmsg.ShareGroupHeartbeatRequest{GroupID: s.name, MemberID: "m"})
	beat("an empty rack", kmsg.ShareGroupHeartbeatRequest{GroupID: s.name, MemberID: "m", RackID: new(""), SubscribedTopicNames: topics})
	beat("a bad epoch", kmsg.ShareGroupHeartbeatRequest{GroupID: s.name, MemberID: "m", MemberEpoch: -2})
	beat("no such group", kmsg.ShareGroupHeartbeatRequest{GroupID: s.name, MemberID: "m", MemberEpoch: 1})

	m := s.joinShare("one")
	steady := m.Beat()
	s.see("a steady heartbeat", steady.ErrorCode, *steady.MemberID, steady.HeartbeatIntervalMillis, steady.Assignment == nil)
	beat("no such member", kmsg.ShareGroupHeartbeatRequest{GroupID: s.name, MemberID: "m", MemberEpoch: 1})
	beat("a stranger leaves", kmsg.ShareGroupHeartbeatRequest{GroupID: s.name, MemberID: "m", MemberEpoch: -1})
	beat("a later epoch", kmsg.ShareGroupHeartbeatRequest{GroupID: s.name, MemberID: "one", MemberEpoch: m.Epoch + 9})
	describe("with a member")
	s.see("a classic join", wire.Code(wire.Do[*kmsg.JoinGroupResponse](s.conn, wire.Join(s.name, "", s.name)).ErrorCode))
	s.see("a commit", s.conn.Committed(wire.Commit(s.name, s.name, 0, 0)))
	s.see("a consumer group's commit", s.conn.Committed(wire.Commit(s.name+"-classic", s.name, 0, 0)))
	beat("a consumer group's name", kmsg.ShareGroupHeartbeatRequest{GroupID: s.name + "-classic", MemberID: "m", SubscribedTopicNames: topics})
	s.see("deleting it", s.conn.DeletedGroup(s.name))
	s.see("leaving", m.Leave().MemberEpoch)
	describe("when empty")
	s.see("deleting it", s.conn.DeletedGroup(s.name))
	describe("when deleted")
}

func shareOffsets(s *scene) {
	s.prepareShareGroup()
	s.write("a", "b", "c", "d")
	s.see("before it exists", s.conn.ShareOffsets(s.name), s.conn.DeleteShareOffsets(s.name, s.name))
	// The reset comes before any fetch, after which Kafka may go on from what it has in memory.
	s.see("a reset", s.conn.ResetShareGroup(s.name, s.name, 0, 1))
	s.see("an unknown partition or topic", s.conn.ResetShareGroup(s.name, s.name, 3, 0), s.conn.ResetShareGroup(s.name, "nowhere", 0, 0))
	m := s.joinShare("one")
	s.see("a fetch", s.take(m, 3))
	s.see("the acknowledgements", m.Ack(wire.AckOf(1, 3, wire.Release, wire.Accept, wire.Release)))
	s.see("its offsets", s.conn.ShareOffsets(s.name))
	s.see("with a member", s.conn.ResetShareGroup(s.name, s.name, 0, 0), s.conn.DeleteShareOffsets(s.name, s.name))
	m.EndSession()
	m.Leave()
	s.see("deleting an unknown topic's", s.conn.DeleteShareOffsets(s.name, "nowhere"))
	s.see("deleting them", s.conn.DeleteShareOffsets(s.name, s.name), s.conn.ShareOffsets(s.name))
	s.see("deleting them again", s.conn.DeleteShareOffsets(s.name, s.name))
}

func shareConfigs(s *scene) {
	for _, name := range []string{
		"share.auto.offset.reset", "share.record.lock.duration.ms", "share.delivery.count.limit", "share.partition.max.record.locks",
		"share.renew.acknowledge.enable", "share.session.timeout.ms", "share.heartbeat.interval.ms",
	} {
		value, _, _ := strings.Cut(s.conn.GroupConfig(s.name, name), " ")
		s.see(name, value)
	}
	for _, config := range []string{
		"no.such.config=1", "share.auto.offset.reset=none", "share.auto.offset.reset=by_duration:-PT1H", "share.auto.offset.reset=by_duration:P1DT2H3M4.5S",
		"share.delivery.count.limit=1", "share.delivery.count.limit=many", "share.record.lock.duration.ms=999", "share.partition.max.record.locks=99",
		"share.renew.acknowledge.enable=perhaps", "share.isolation.level=read_committed", "share.delivery.count.limit=10",
	} {
		s.see(config, s.conn.ConfigureGroup(s.name, config))
	}
	s.until("the config shows", func() bool { return strings.HasPrefix(s.conn.GroupConfig(s.name, "share.delivery.count.limit"), "10") })
	s.see("a config that is set", s.conn.GroupConfig(s.name, "share.delivery.count.limit"))
}

// Each share client accepts "good", rejects "bad", releases "flaky" once and "hopeless" always, and renews
// "slow" once if it can. It prints each delivery as "VALUE COUNT", until there have been shareDeliveries.
const shareDeliveries = "8"

func shareClient(run func(*scene) string) func(*scene) {
	return func(s *scene) {
		s.prepareShareGroup("share.delivery.count.limit=3")
		s.write("good", "bad", "flaky", "hopeless", "slow")
		s.see("the deliveries", slices.Sorted(strings.Lines(run(s))))
		s.until("nothing is left", func() bool { return strings.HasSuffix(s.conn.ShareOffsets(s.name), "+0") })
	}
}

func shareWithJava(s *scene) string {
	return s.java("", "clients/ShareWorker.java", s.address, s.name, shareDeliveries)
}

func shareWithConfluent(s *scene) string {
	return s.output(exec.CommandContext(s.ctx, s.tool("venv", "bin", "python"), "clients/share_worker.py", s.address, s.name, shareDeliveries), "")
}

func shareWithFranz(s *scene) (printed string) {
	client := s.client(kgo.ShareGroup(s.name), kgo.ConsumeTopics(s.name), kgo.FetchMaxWait(50*time.Millisecond))
	defer client.Close()
	for fmt.Sprint(strings.Count(printed, "\n")) != shareDeliveries {
		for _, r := range s.poll(client, 1) {
			printed += fmt.Sprintln(string(r.Value), r.DeliveryCount())
			switch value := string(r.Value); {
			case value == "bad":
				r.Ack(kgo.AckReject)
			case value == "hopeless", value == "flaky" && r.DeliveryCount() == 1:
				r.Ack(kgo.AckRelease)
			case value == "slow":
				r.Ack(kgo.AckRenew)
				s.check(client.FlushAcks(s.ctx))
				fallthrough
			default:
				r.Ack(kgo.AckAccept)
			}
		}
	}
	s.check(client.FlushAcks(s.ctx))
	return printed
}
