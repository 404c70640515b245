package kafka

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
)

// Kafka assigns a moment after a group changes, and several changes may share an epoch. So these
// scenarios wait for what must come, and never see an epoch's number.

// rangeMember votes for the range assignor, whose result is the same on every server.
func (s *scene) rangeMember(memberID string) *wire.Consumer {
	m := wire.Dial(s, s.address).Consumer(s.name, memberID, s.name)
	m.Request.ServerAssignor = new("range")
	return m
}

// untilAssigned has the member beat, and give nothing up, until it is assigned so many partitions.
func (s *scene) untilAssigned(m *wire.Consumer, count int) {
	s.Helper()
	s.until(fmt.Sprint(m.Request.MemberID, " is assigned ", count), func() bool {
		if code := m.Beat().ErrorCode; code != 0 {
			s.Fatalf("%s got %s", m.Request.MemberID, wire.Code(code))
		}
		return len(m.Partitions()) == count
	})
}

// settleOn also has the member do as it is told.
func (s *scene) settleOn(m *wire.Consumer, count int) {
	s.Helper()
	s.untilAssigned(m, count)
	m.Obey()
}

func (s *scene) describeConsumerGroup(name string) kmsg.ConsumerGroupDescribeResponseGroup {
	return wire.Do[*kmsg.ConsumerGroupDescribeResponse](s.conn, &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{name}}).Groups[0]
}

func (s *scene) seeConsumerGroup(when string) {
	numbers := func(a kmsg.Assignment) (topics []string) {
		for _, t := range a.TopicPartitions {
			topics = append(topics, fmt.Sprint(t.Topic, slices.Sorted(slices.Values(t.Partitions))))
		}
		return slices.Sorted(slices.Values(topics))
	}
	nullable := func(text *string) string {
		if text == nil {
			return "null"
		}
		return fmt.Sprintf("%q", *text)
	}
	g := s.describeConsumerGroup(s.name)
	var members []string
	for _, m := range g.Members {
		members = append(members, fmt.Sprintln("type", m.MemberType, m.ClientID, m.ClientHost, nullable(m.InstanceID), nullable(m.RackID),
			m.SubscribedTopics, nullable(m.SubscribedTopicRegex), "in step", m.MemberEpoch == g.Epoch, "has", numbers(m.Assignment), "is due", numbers(m.TargetAssignment)))
	}
	slices.Sort(members)
	s.see(when, wire.Code(g.ErrorCode), g.State, g.AssignorName, strings.Join(members, ""))
}

func (s *scene) seeListed(types ...string) {
	var listed []string
	for _, g := range wire.Do[*kmsg.ListGroupsResponse](s.conn, &kmsg.ListGroupsRequest{Version: 5, TypesFilter: types}).Groups {
		if g.Group == s.name {
			listed = append(listed, g.GroupState, g.GroupType, g.ProtocolType)
		}
	}
	s.see(fmt.Sprint("listed among ", types), listed)
}

func (s *scene) seeBeat(what string, r *kmsg.ConsumerGroupHeartbeatResponse) {
	s.see(what, wire.Code(r.ErrorCode), "epoch", min(r.MemberEpoch, 1), "assignment", r.Assignment != nil)
}

func (s *scene) seeDeleteGroup(when string) {
	r := wire.Do[*kmsg.DeleteGroupsResponse](s.conn, &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{s.name}})
	s.see("delete "+when, wire.Code(r.Groups[0].ErrorCode))
}

func consumerHandover(s *scene) {
	s.createTopic(4)
	s.awaitCoordinator()
	s.seeConsumerGroup("absent")
	a, b := s.rangeMember("a"), s.rangeMember("b")
	b.Request.RackID = new("north")
	s.settleOn(a, 4)
	s.seeConsumerGroup("alone")
	steady := a.BeatBriefly()
	s.seeBeat("a steady heartbeat", steady)
	s.see("interval", steady.HeartbeatIntervalMillis)
	s.seeBeat("one that says everything", a.Beat())

	s.seeBeat("b joins", b.Beat())
	before := a.Request.MemberEpoch
	s.untilAssigned(a, 2)
	b.Beat()
	s.see("a is told to give up half", a.Partitions(), b.Partitions(), "in its old epoch", a.Request.MemberEpoch == before)
	s.seeConsumerGroup("in between")
	s.seeListed("Consumer")
	s.seeListed("classic")
	s.seeBeat("a has let go", a.Obey())
	s.seeBeat("b gets them", b.BeatBriefly())
	b.Obey()
	s.seeConsumerGroup("shared")

	after := a.Request.MemberEpoch
	a.Request.MemberEpoch = before
	s.seeBeat("a lost answer, briefly", a.BeatBriefly())
	s.seeBeat("a lost answer", a.Beat())
	s.see("which is repeated", a.Request.MemberEpoch == after)
	a.Request.MemberEpoch, a.Request.Topics = before, b.Assigned
	s.seeBeat("an old epoch with another's partitions", a.Beat())
	a.Request.MemberEpoch = after + 1
	s.seeBeat("a later epoch", a.Obey())
	a = s.rangeMember("a")
	s.seeBeat("a starts over", a.Beat())
	s.see("with", a.Partitions())

	s.seeGroup()
	s.see("to an older client", wire.Code(s.describeGroup(5).ErrorCode), s.describeGroup(5).State)
	s.seeDeleteGroup("with members")
	s.seeBeat("a leaves", a.Leave())
	s.seeBeat("a leaves again", a.Leave())
	s.settleOn(b, 4)
	b.Request.SubscribedTopicNames = []string{}
	s.settleOn(b, 0)
	b.Leave()
	s.seeListed()
	s.seeDeleteGroup("when empty")
	s.seeListed()
}

func consumerRebalanceTimeout(s *scene) {
	s.createTopic(2)
	s.awaitCoordinator()
	slow, b := s.rangeMember("a"), s.rangeMember("b")
	slow.Request.RebalanceTimeoutMillis = 1000
	s.settleOn(slow, 2)
	b.Beat()
	s.until("a member that keeps its partitions is removed", func() bool { return slow.Beat().ErrorCode != 0 })
	s.seeBeat("it hears", slow.Beat())
	s.settleOn(b, 2)
	s.seeConsumerGroup("afterwards")
}

func consumerStaticMembers(s *scene) {
	s.createTopic(4)
	s.awaitCoordinator()
	static := func(memberID, instanceID string) *wire.Consumer {
		m := s.rangeMember(memberID)
		m.Request.InstanceID = &instanceID
		return m
	}
	a, b := static("z", "one"), static("b", "two")
	s.settleOn(a, 4)
	b.Beat()
	s.settleOn(a, 2)
	s.settleOn(b, 2)
	again := static("again", "one")
	s.seeBeat("a second process", again.Beat())
	s.seeBeat("the first leaves for a while", a.Leave())
	s.seeConsumerGroup("meanwhile")
	s.seeBeat("the first once more", a.Beat())
	s.seeBeat("the second process", again.Beat())
	s.see("has the same", again.Partitions(), "in the same epoch", again.Request.MemberEpoch == b.Request.MemberEpoch)
	s.seeBeat("the other is not disturbed", b.BeatBriefly())
	s.seeBeat("the first is fenced", a.Beat())
	s.seeBeat("also from leaving", a.Leave())
	s.seeBeat("an unknown instance leaves", static("c", "three").Leave())

	operator := s.actor("an operator, for the second process,")
	operator.join.InstanceID = new("one")
	operator.leave()
	s.settleOn(b, 4)
	s.seeBeat("which is gone", again.Beat())
}

func consumerTopics(s *scene) {
	s.createTopic(2)
	s.awaitCoordinator()
	later, matched := s.name+"-later", s.name+"-matched"
	_, err := s.admin.CreateTopic(s.ctx, 1, 1, nil, matched)
	s.check(err)
	s.until("the topic is known", func() bool { return s.lookUp(matched, false).ErrorCode == 0 })

	m := wire.Dial(s, s.address).Consumer(s.name, "a", s.name, later)
	m.Request.SubscribedTopicRegex = new(s.name + "-mat.*|topics-later")
	s.settleOn(m, 3)
	s.seeConsumerGroup("by name and by pattern")
	_, err = s.admin.CreateTopic(s.ctx, 2, 1, nil, later)
	s.check(err)
	s.settleOn(m, 5)
	_, err = s.admin.UpdatePartitions(s.ctx, 4, s.name)
	s.check(err)
	s.settleOn(m, 7)
	_, err = s.admin.DeleteTopic(s.ctx, later)
	s.check(err)
	s.settleOn(m, 5)
	s.seeConsumerGroup("once topics have come, grown and gone")
	s.see("offsets under the pattern", s.forgetOffsets(s.name, matched, 0))

	m.Request.SubscribedTopicRegex = new("(")
	s.seeBeat("a bad pattern", m.Beat())
	m.Request.SubscribedTopicRegex = new("")
	s.settleOn(m, 4)
	s.see("offsets without it", s.forgetOffsets(s.name, matched, 0))
}

func consumerOffsets(s *scene) {
	id := s.createTopic(2)
	s.awaitCoordinator()
	a, b := s.rangeMember("a"), s.rangeMember("b")
	s.settleOn(a, 2)
	first := a.Request.MemberEpoch
	commit := func(what string, partition int32, edit func(*kmsg.OffsetCommitRequest)) {
		req := a.Commit(s.name, partition, 7)
		edit(req)
		r := wire.Do[*kmsg.OffsetCommitResponse](s.conn, req).Topics[0]
		s.see("commit "+what, wire.Code(r.Partitions[0].ErrorCode), r.Topic, r.TopicID == req.Topics[0].TopicID)
	}
	inFirst := func(req *kmsg.OffsetCommitRequest) { req.Generation = first }
	byID := func(id [16]byte) func(*kmsg.OffsetCommitRequest) {
		return func(req *kmsg.OffsetCommitRequest) { req.Version, req.Topics[0].TopicID = 10, id }
	}
	commit("in its epoch", 0, inFirst)
	commit("by id", 1, byID(id))
	commit("by id in no partition", 2, byID(id))
	commit("by an unknown id", 0, byID([16]byte{1}))
	commit("by no id", 0, byID([16]byte{}))
	commit("in a later epoch", 0, func(req *kmsg.OffsetCommitRequest) { req.Generation++ })
	commit("in an old version", 0, func(req *kmsg.OffsetCommitRequest) { req.Version = 8 })
	commit("as a stranger", 0, func(req *kmsg.OffsetCommitRequest) { req.MemberID = "stranger" })
	commit("as a tool", 0, func(req *kmsg.OffsetCommitRequest) { req.MemberID, req.Generation = "", -1 })

	b.Beat()
	s.untilAssigned(a, 1)
	commit("while it gives up", 1, inFirst)
	a.Obey()
	commit("what it kept, in the epoch before", 0, inFirst)
	commit("what it gave up, in the epoch before", 1, inFirst)

	fetch := func(what string, version int16, memberID *string, epoch int32, topics ...kmsg.OffsetFetchRequestGroupTopic) {
		g := wire.Do[*kmsg.OffsetFetchResponse](s.conn, &kmsg.OffsetFetchRequest{Version: version, Groups: []kmsg.OffsetFetchRequestGroup{
			{Group: s.name, MemberID: memberID, MemberEpoch: epoch, Topics: topics},
		}}).Groups[0]
		var offsets []string
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				offsets = append(offsets, fmt.Sprintln(t.Topic, t.TopicID == id, p.Partition, p.Offset, wire.Code(p.ErrorCode)))
			}
		}
		s.see("fetch "+what, wire.Code(g.ErrorCode), slices.Sorted(slices.Values(offsets)))
	}
	known := kmsg.OffsetFetchRequestGroupTopic{Topic: s.name, TopicID: id, Partitions: []int32{0, 5}}
	fetch("as a member", 9, new("a"), a.Request.MemberEpoch, known)
	fetch("in the epoch before", 9, new("a"), first, known)
	fetch("as a stranger", 9, new("stranger"), first, known)
	fetch("as a tool", 9, nil, -1)
	fetch("by id", 10, new("a"), a.Request.MemberEpoch, known, kmsg.OffsetFetchRequestGroupTopic{TopicID: [16]byte{1}, Partitions: []int32{0}})
	fetch("by no id", 10, nil, -1, kmsg.OffsetFetchRequestGroupTopic{Partitions: []int32{0}})
	fetch("all by id", 10, nil, -1)

	s.see("forget offsets in use", s.forgetOffsets(s.name, s.name, 0))
	a.Leave()
	b.Leave()
	commit("as a tool, when empty", 0, func(req *kmsg.OffsetCommitRequest) { req.MemberID, req.Generation = "", -1 })
	s.seeListed()
	s.founder()
	s.seeListed()
	s.see("a classic member finds", s.committed(7, nil))
}

// syncedPartitions syncs, as the leader if it is given partitions for itself.
func (a *actor) syncedPartitions(own []int32, userData []byte) (code string, partitions []int32) {
	req := &kmsg.SyncGroupRequest{Version: 4, Group: a.join.Group, MemberID: a.join.MemberID, InstanceID: a.join.InstanceID, Generation: a.generation}
	if own != nil {
		mine := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: a.name, Partitions: own}}, UserData: userData}
		req.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: a.join.MemberID, MemberAssignment: mine.AppendTo(nil)}}
	}
	r := wire.Do[*kmsg.SyncGroupResponse](a.conn, req)
	var assignment kmsg.ConsumerMemberAssignment
	if r.ErrorCode == 0 {
		a.check(assignment.ReadFrom(r.MemberAssignment))
	}
	for _, t := range assignment.Topics {
		partitions = append(partitions, t.Partitions...)
	}
	return wire.Code(r.ErrorCode), slices.Sorted(slices.Values(partitions))
}

// rejoinWith joins as a cooperative consumer that still reads those partitions.
func (a *actor) rejoinWith(owned ...int32) {
	subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{a.name}}
	if len(owned) > 0 {
		subscription.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: a.name, Partitions: owned}}
	}
	a.join.Protocols[0].Metadata = subscription.AppendTo(nil)
	r := wire.Do[*kmsg.JoinGroupResponse](a.conn, a.join)
	a.see(fmt.Sprint(a.label, " joins with ", owned), wire.Code(r.ErrorCode), "leads", r.LeaderID == r.MemberID, "members", len(r.Members))
	a.join.MemberID, a.generation = r.MemberID, r.Generation
}

func (a *actor) seeSynced(own ...int32) {
	code, partitions := a.syncedPartitions(own, nil)
	a.see(a.label+" syncs", code, partitions)
}

func consumerMigration(s *scene) {
	s.createTopic(4)
	s.awaitCoordinator()
	// With instance ids the ranges are in a known order.
	old, modern := s.actor("old"), s.rangeMember("modern")
	old.join.InstanceID, modern.Request.InstanceID = new("a"), new("b")
	old.rejoinWith()
	old.seeSynced(0, 1, 2, 3)
	s.seeConsumerGroup("a classic group")
	modern.Request.MemberEpoch = 1
	s.seeBeat("a heartbeat that does not join", modern.Beat())

	modern.Request.MemberEpoch = 0
	s.seeBeat("a join", modern.Beat())
	s.seeConsumerGroup("moved over")
	s.see("old hears", old.heartbeat())
	old.seeCommit("before it joins again")
	old.rejoinWith(0, 1, 2, 3)
	old.seeSynced()
	modern.Beat()
	s.see("modern waits", modern.Partitions(), old.heartbeat())
	old.rejoinWith(0, 1)
	old.seeSynced()
	s.settleOn(modern, 2)
	s.see("both are settled", modern.Partitions(), old.heartbeat())
	s.seeConsumerGroup("mixed")
	old.generation++
	s.see("in another generation", old.heartbeat())
	old.seeCommit("in another generation")
	old.generation--

	s.see("a classic heartbeat from modern", wire.Code(wire.Do[*kmsg.HeartbeatResponse](s.conn,
		&kmsg.HeartbeatRequest{Group: s.name, MemberID: "modern", Generation: modern.Request.MemberEpoch}).ErrorCode))
	s.seeJoins(map[string]func(*kmsg.JoinGroupRequest){
		"another type":     func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" },
		"another assignor": func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "roundrobin" },
		"no assignor":      func(r *kmsg.JoinGroupRequest) { r.Protocols = nil },
		"a newcomer":       func(*kmsg.JoinGroupRequest) {},
	})

	modern.Request.MemberEpoch = -1
	s.seeBeat("modern leaves for good", modern.Beat())
	s.seeListed()
	s.see("old hears", old.heartbeat())
	old.rejoinWith(0, 1)
	old.seeSynced(0, 1, 2, 3)
	s.seeListed()

	for _, kind := range []string{"connect", "consumer"} {
		other := s.actor(kind + " with an assignor of its own")
		other.join.Version, other.join.Group, other.join.ProtocolType = 3, s.name+"-"+kind, kind
		other.rejoinWith()
		other.syncedPartitions([]int32{0}, []byte("its own"))
		s.seeBeat("a join there", s.conn.Consumer(other.join.Group, "modern", s.name).Beat())
		s.see("which stays", wire.Code(s.describeConsumerGroup(other.join.Group).ErrorCode))
	}
}
