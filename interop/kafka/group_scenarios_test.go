package kafka

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
)

// actor plays a group's member one request at a time, on a connection of its own.
type actor struct {
	*scene
	label      string
	conn       *wire.Conn
	join       *kmsg.JoinGroupRequest
	generation int32
}

func (s *scene) actor(label string) *actor {
	return &actor{scene: s, label: label, conn: wire.Dial(s, s.address), join: wire.Join(s.name, "", s.name)}
}

// newcomer is an actor that has been given its member id.
func (s *scene) newcomer(label string) *actor {
	a := s.actor(label)
	a.sendJoin()
	a.seeJoin()
	return a
}

// founder is the only member of a stable group.
func (s *scene) founder() *actor {
	a := s.newcomer("a")
	a.sendJoin()
	a.seeJoin()
	a.seeSync(a.sendSync(a))
	return a
}

func (a *actor) sendJoin() { a.conn.Send(a.join) }

func (a *actor) seeJoin() {
	r := wire.Receive[*kmsg.JoinGroupResponse](a.conn, a.join)
	a.see(a.label+" joins", wire.Code(r.ErrorCode), "generation", r.Generation, "leads", r.LeaderID != "" && r.LeaderID == r.MemberID,
		"members", len(r.Members), "skip", r.SkipAssignment, "new id", r.MemberID != a.join.MemberID)
	if r.ErrorCode == 0 {
		a.see(a.label+" is told", *r.Protocol)
	}
	a.join.MemberID, a.generation = r.MemberID, r.Generation
}

// sendSync assigns each of the members its own label.
func (a *actor) sendSync(members ...*actor) kmsg.Request {
	req := &kmsg.SyncGroupRequest{Version: 4, Group: a.name, MemberID: a.join.MemberID, InstanceID: a.join.InstanceID, Generation: a.generation}
	for _, m := range members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.join.MemberID, MemberAssignment: []byte(m.label)})
	}
	a.conn.Send(req)
	return req
}

func (a *actor) seeSync(req kmsg.Request) {
	r := wire.Receive[*kmsg.SyncGroupResponse](a.conn, req)
	a.see(a.label+" syncs", wire.Code(r.ErrorCode), string(r.MemberAssignment))
}

func (a *actor) heartbeat() string {
	req := &kmsg.HeartbeatRequest{Version: 4, Group: a.name, MemberID: a.join.MemberID, InstanceID: a.join.InstanceID, Generation: a.generation}
	return wire.Code(wire.Do[*kmsg.HeartbeatResponse](a.conn, req).ErrorCode)
}

func (a *actor) awaitRebalance() {
	a.until(a.label+" hears of a rebalance", func() bool { return a.heartbeat() == "REBALANCE_IN_PROGRESS" })
}

func (a *actor) seeCommit(when string) {
	req := wire.Commit(a.name, a.name, 0, 1)
	req.MemberID, req.InstanceID, req.Generation = a.join.MemberID, a.join.InstanceID, a.generation
	a.see(a.label+" commits "+when, a.conn.Committed(req))
}

func (a *actor) leave() {
	r := wire.Do[*kmsg.LeaveGroupResponse](a.conn, &kmsg.LeaveGroupRequest{Version: 5, Group: a.name, Members: []kmsg.LeaveGroupRequestMember{
		{MemberID: a.join.MemberID, InstanceID: a.join.InstanceID},
	}})
	a.see(a.label+" leaves", wire.Code(r.ErrorCode), wire.Code(r.Members[0].ErrorCode))
}

// admit takes the founder a and the newcomer b through a whole rebalance.
func admit(a, b *actor) {
	b.sendJoin()
	a.awaitRebalance()
	a.sendJoin()
	a.seeJoin()
	b.seeJoin()
	waiting := b.sendSync()
	a.seeSync(a.sendSync(a, b))
	b.seeSync(waiting)
}

func (s *scene) describeGroup(version int16) kmsg.DescribeGroupsResponseGroup {
	return wire.Do[*kmsg.DescribeGroupsResponse](s.conn, &kmsg.DescribeGroupsRequest{Version: version, Groups: []string{s.name}}).Groups[0]
}

func (s *scene) seeGroup() {
	g := s.describeGroup(6)
	var members []string
	for _, m := range g.Members {
		members = append(members, fmt.Sprintf("%s %s %q %d", m.ClientID, m.ClientHost, m.MemberAssignment, len(m.ProtocolMetadata)))
	}
	slices.Sort(members)
	s.see("group", wire.Code(g.ErrorCode), g.State, g.ProtocolType, g.Protocol, members)
}

func (s *scene) setUpGroup() {
	s.createTopic(1)
	s.awaitCoordinator()
}

func rebalanceRounds(s *scene) {
	s.setUpGroup()
	a := s.founder()
	s.seeGroup()

	b := s.newcomer("b")
	b.sendJoin()
	a.awaitRebalance()
	a.seeCommit("while joining")
	a.seeSync(a.sendSync(a))
	a.sendJoin()
	a.seeJoin()
	b.seeJoin()
	s.see("heartbeat while assigning", b.heartbeat())
	b.seeCommit("while assigning")
	s.see("state", s.describeGroup(6).State)
	waiting := b.sendSync()
	a.seeSync(a.sendSync(a, b))
	b.seeSync(waiting)
	s.seeGroup()

	b.sendJoin()
	b.seeJoin()
	s.see("an unchanged follower disturbs nobody", a.heartbeat())
	b.generation--
	s.see("old generation", b.heartbeat())
	b.seeCommit("in an old generation")
	s.see("an outsider commits", s.conn.Committed(wire.Commit(s.name, s.name, 0, 1)))

	b.join = wire.Join(s.name, b.join.MemberID, s.name, "another")
	admit(a, b)

	a.leave()
	a.leave()
	s.see("after leaving", a.heartbeat(), b.heartbeat())
	b.sendJoin()
	b.seeJoin()
	b.leave()
	s.seeGroup()
}

func badJoins(s *scene) {
	s.setUpGroup()
	s.see("heartbeat to no group", s.actor("x").heartbeat())
	s.founder()
	for _, c := range []struct {
		what string
		edit func(*kmsg.JoinGroupRequest)
	}{
		{"no group", func(r *kmsg.JoinGroupRequest) { r.Group = "" }},
		{"short session", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 999 }},
		{"long session", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1_800_001 }},
		{"invented id", func(r *kmsg.JoinGroupRequest) { r.MemberID = "invented" }},
		{"another type", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }},
		{"another assignor", func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "roundrobin" }},
		{"no assignor", func(r *kmsg.JoinGroupRequest) { r.Protocols = nil }},
	} {
		req := wire.Join(s.name, "", s.name)
		c.edit(req)
		s.see(c.what, wire.Code(wire.Do[*kmsg.JoinGroupResponse](s.conn, req).ErrorCode))
	}
	old := s.actor("version 3 needs no invitation, and")
	old.join.Version, old.join.Group = 3, s.name+"-old"
	old.sendJoin()
	old.seeJoin()
}

func staticMembers(s *scene) {
	s.setUpGroup()
	static := func(label, instance string, version int16) *actor {
		a := s.actor(label)
		a.join.InstanceID, a.join.Version = &instance, version
		return a
	}
	a, b := static("a", "one", 9), static("b", "two", 9)
	a.sendJoin()
	a.seeJoin()
	a.seeSync(a.sendSync(a))
	admit(a, b)

	var last *actor
	for _, last = range []*actor{static("b again", "two", 9), static("a again", "one", 9), static("a, an older client,", "one", 5)} {
		last.sendJoin()
		last.seeJoin()
		last.seeSync(last.sendSync())
		s.see("no rebalance", last.heartbeat())
	}
	s.see("the old processes", a.heartbeat(), b.heartbeat())
	b.seeCommit("when fenced")
	b.leave()

	static("an operator, for b,", "two", 9).leave()
	s.see("which rebalances", last.heartbeat())
}

func silentMembers(s *scene) {
	s.setUpGroup()
	a := s.founder()
	b := s.newcomer("b")
	b.join.SessionTimeoutMillis = 1000
	b.sendJoin()
	a.awaitRebalance()
	a.sendJoin()
	a.seeJoin()
	b.seeJoin()
	a.awaitRebalance()
	s.see("b's session ended", b.heartbeat())

	a.join.RebalanceTimeoutMillis = 1000
	a.sendJoin()
	a.seeJoin()
	s.until("a leader that never assigns is removed", func() bool { return a.heartbeat() == "UNKNOWN_MEMBER_ID" })
	s.seeGroup()
}

func (s *scene) committed(version int16, topics []kmsg.OffsetFetchRequestTopic) (offsets []string) {
	r := wire.Do[*kmsg.OffsetFetchResponse](s.conn, &kmsg.OffsetFetchRequest{Version: version, Group: s.name, Topics: topics})
	s.check(kerr.ErrorForCode(r.ErrorCode))
	for _, t := range r.Topics {
		for _, p := range t.Partitions {
			offsets = append(offsets, fmt.Sprintf("%s/%d=%d epoch %d %q %s", t.Topic, p.Partition, p.Offset, p.LeaderEpoch, *p.Metadata, wire.Code(p.ErrorCode)))
		}
	}
	slices.Sort(offsets)
	return offsets
}

func offsetCommits(s *scene) {
	s.createTopic(2)
	s.awaitCoordinator()
	both := []kmsg.OffsetFetchRequestTopic{{Topic: s.name, Partitions: []int32{0, 1}}, {Topic: "absent", Partitions: []int32{0}}}
	s.see("none yet", s.committed(7, both), s.committed(7, nil))

	req := wire.Commit(s.name, s.name, 0, 42)
	p := &req.Topics[0].Partitions[0]
	p.Metadata, p.LeaderEpoch = new("a note"), 0
	s.see("past the end, with metadata", s.conn.Committed(req))
	p.Metadata = new(strings.Repeat("m", 4097))
	s.see("too much metadata", s.conn.Committed(req))
	s.see("no such partition", s.conn.Committed(wire.Commit(s.name, s.name, 2, 1)))
	s.see("no such topic", s.conn.Committed(wire.Commit(s.name, "absent", 0, 1)))
	s.see("asked for", s.committed(1, both), s.committed(7, both))
	s.see("all", s.committed(7, nil), "none", s.committed(7, []kmsg.OffsetFetchRequestTopic{}))
	s.seeGroup()

	_, err := s.admin.DeleteTopic(s.ctx, s.name)
	s.check(err)
	s.until("a deleted topic's offsets go", func() bool { return s.committed(7, nil) == nil })
	s.createTopic(2)
	s.see("a new topic of that name", s.committed(7, both))
}

func groupAdmin(s *scene) {
	s.setUpGroup()
	remove := func(when string) {
		r := wire.Do[*kmsg.DeleteGroupsResponse](s.conn, &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{s.name}})
		s.see("delete "+when, wire.Code(r.Groups[0].ErrorCode))
	}
	forget := func(when string) {
		r := wire.Do[*kmsg.OffsetDeleteResponse](s.conn, &kmsg.OffsetDeleteRequest{Group: s.name, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: s.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}}},
		}})
		s.see("forget offsets "+when, wire.Code(r.ErrorCode), s.committed(7, nil))
		for _, t := range r.Topics {
			s.see("partition", wire.Code(t.Partitions[0].ErrorCode))
		}
	}
	list := func(states ...string) {
		for _, g := range wire.Do[*kmsg.ListGroupsResponse](s.conn, &kmsg.ListGroupsRequest{Version: 5, StatesFilter: states}).Groups {
			if g.Group == s.name {
				s.see(fmt.Sprint("listed among ", states), g.GroupState, g.GroupType, g.ProtocolType)
			}
		}
	}

	s.seeGroup()
	s.see("to an older client", wire.Code(s.describeGroup(5).ErrorCode), s.describeGroup(5).State)
	remove("when absent")
	forget("when absent")
	a := s.founder()
	a.seeCommit("when stable")
	list()
	list("stable")
	list("Empty")
	remove("with a member")
	forget("with a member")
	a.leave()
	list("Empty")
	forget("when empty")
	remove("when empty")
	list()
}

func resumeSeekAndReset(s *scene) {
	s.setUpGroup()
	s.write("a", "b", "c")
	s.write("d", "e", "f")
	session := func(what string, reset kgo.Offset, use func(*kgo.Client) []*kgo.Record) {
		c := s.client(kgo.ConsumerGroup(s.name), kgo.ConsumeTopics(s.name), kgo.ConsumeResetOffset(reset), kgo.DisableAutoCommit())
		defer c.Close()
		records := use(c)
		s.check(c.CommitRecords(s.ctx, records...))
		committed, err := s.admin.FetchOffsets(s.ctx, s.name)
		s.check(err)
		s.see(what, values(records), "and commits", committed[s.name][0].At)
	}
	earliest := kgo.NewOffset().AtStart()
	session("a new group starts at the earliest", earliest, func(c *kgo.Client) []*kgo.Record { return s.poll(c, 2) })
	session("it resumes, then seeks back", earliest, func(c *kgo.Client) []*kgo.Record {
		s.see("resumed at", values(s.poll(c, 4)))
		c.SetOffsets(map[string]map[int32]kgo.EpochOffset{s.name: {0: {Epoch: -1, Offset: 1}}})
		return s.poll(c, 1)
	})
	s.deleteBefore(4)
	session("overtaken, it resets", earliest, func(c *kgo.Client) []*kgo.Record { return s.poll(c, 2) })

	latest := s.client(kgo.ConsumerGroup(s.name+"-latest"), kgo.ConsumeTopics(s.name), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
	var first []string
	s.until("a group that starts at the latest gets a record", func() bool {
		s.write("new")
		first = values(latest.PollRecords(nil, 1).Records()) //nolint:staticcheck // A nil context is how not to wait.
		return len(first) > 0
	})
	s.see("which is", first)
}
