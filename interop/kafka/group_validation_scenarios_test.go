package kafka

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
)

// seeEach sees what comes of each edit, in order of their names.
func seeEach[Req any](s *scene, edits map[string]func(Req), fresh func() Req, send func(Req) any) {
	for _, what := range slices.Sorted(maps.Keys(edits)) {
		req := fresh()
		edits[what](req)
		s.see(what, send(req))
	}
}

func (s *scene) seeJoins(edits map[string]func(*kmsg.JoinGroupRequest)) {
	seeEach(s, edits, func() *kmsg.JoinGroupRequest { return wire.Join(s.name, "", s.name) }, func(req *kmsg.JoinGroupRequest) any {
		return wire.Code(wire.Do[*kmsg.JoinGroupResponse](s.conn, req).ErrorCode)
	})
}

func (s *scene) forgetOffsets(group, topic string, partitions ...int32) []string {
	asked := kmsg.OffsetDeleteRequestTopic{Topic: topic}
	for _, p := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: p})
	}
	r := wire.Do[*kmsg.OffsetDeleteResponse](s.conn, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{asked}})
	codes := []string{wire.Code(r.ErrorCode)}
	for _, t := range r.Topics {
		for _, p := range t.Partitions {
			codes = append(codes, wire.Code(p.ErrorCode))
		}
	}
	return codes
}

// joinErrorOrder sends every pair of faults, to a group that is absent, has a member, and is empty.
func joinErrorOrder(s *scene) {
	s.setUpGroup()
	faults := map[string]func(*kmsg.JoinGroupRequest){
		"no group":           func(r *kmsg.JoinGroupRequest) { r.Group = "" },
		"short session":      func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 },
		"invented id":        func(r *kmsg.JoinGroupRequest) { r.MemberID = "invented" },
		"no type":            func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "" },
		"no assignor":        func(r *kmsg.JoinGroupRequest) { r.Protocols = nil },
		"invented static id": func(r *kmsg.JoinGroupRequest) { r.MemberID, r.InstanceID = "invented", new("static") },
	}
	pairs := func(when string, group func(pair string) string) map[string]func(*kmsg.JoinGroupRequest) {
		edits := map[string]func(*kmsg.JoinGroupRequest){}
		for one, first := range faults {
			for other, second := range faults {
				if pair := one + " and " + other; one <= other {
					edits[when+", "+pair] = func(r *kmsg.JoinGroupRequest) { r.Group = group(pair); first(r); second(r) }
				}
			}
		}
		return edits
	}
	// In Kafka even a join that is refused may leave a group behind.
	s.seeJoins(pairs("absent", func(pair string) string { return s.name + " " + pair }))
	a := s.founder()
	s.seeJoins(pairs("stable", func(string) string { return s.name }))
	a.leave()
	s.seeJoins(pairs("empty", func(string) string { return s.name }))
}

func badGroupRequests(s *scene) {
	s.setUpGroup()
	a := s.actor("a")
	a.join.InstanceID = new("static")
	a.sendJoin()
	a.seeJoin()
	a.seeSync(a.sendSync(a))

	type sender struct {
		group, memberID string
		instanceID      *string
		generation      int32
	}
	senders := map[string]func(*sender){
		"the member":                       func(*sender) {},
		"no group":                         func(f *sender) { f.group = "" },
		"an absent group":                  func(f *sender) { f.group = "absent" },
		"no member":                        func(f *sender) { f.memberID, f.instanceID = "", nil },
		"no member and no generation":      func(f *sender) { f.memberID, f.instanceID, f.generation = "", nil, -1 },
		"a stranger":                       func(f *sender) { f.memberID, f.instanceID = "stranger", nil },
		"a stranger in another generation": func(f *sender) { f.memberID, f.instanceID, f.generation = "stranger", nil, 9 },
		"a stranger with the instance id":  func(f *sender) { f.memberID, f.generation = "stranger", 9 },
		"another instance id":              func(f *sender) { f.instanceID = new("another") },
		"no instance id":                   func(f *sender) { f.instanceID = nil },
		"another generation":               func(f *sender) { f.generation = 9 },
		"no generation":                    func(f *sender) { f.generation = -1 },
	}
	member := func() *sender { return &sender{s.name, a.join.MemberID, a.join.InstanceID, a.generation} }
	seeEach(s, senders, member, func(f *sender) any {
		sync := func(protocolType, protocol *string) string {
			return wire.Code(wire.Do[*kmsg.SyncGroupResponse](s.conn, &kmsg.SyncGroupRequest{
				Version: 5, Group: f.group, MemberID: f.memberID, InstanceID: f.instanceID, Generation: f.generation, ProtocolType: protocolType, Protocol: protocol,
			}).ErrorCode)
		}
		commit := func(version int16, topic, metadata string) string {
			req := wire.Commit(f.group, topic, 0, 1)
			req.Version, req.MemberID, req.InstanceID, req.Generation = version, f.memberID, f.instanceID, f.generation
			req.Topics[0].Partitions[0].Metadata = &metadata
			return s.conn.Committed(req)
		}
		heartbeat := &kmsg.HeartbeatRequest{Version: 4, Group: f.group, MemberID: f.memberID, InstanceID: f.instanceID, Generation: f.generation}
		codes := []string{
			"heartbeat", wire.Code(wire.Do[*kmsg.HeartbeatResponse](s.conn, heartbeat).ErrorCode),
			"sync", sync(new("consumer"), new("range")), sync(new("connect"), new("range")), sync(new("consumer"), new("other")),
		}
		if f.group == "" {
			return codes // Kafka stores offsets under the empty name, and Waybill does not.
		}
		return append(codes, "commit", commit(8, s.name, ""), commit(9, s.name, ""), commit(8, s.name, strings.Repeat("m", 4097)), commit(8, "absent", ""))
	})

	for _, stays := range []string{"the member", "no instance id", "another generation", "no generation"} {
		delete(senders, stays)
	}
	seeEach(s, senders, member, func(f *sender) any {
		r := wire.Do[*kmsg.LeaveGroupResponse](s.conn, &kmsg.LeaveGroupRequest{Version: 5, Group: f.group, Members: []kmsg.LeaveGroupRequestMember{
			{MemberID: f.memberID, InstanceID: f.instanceID},
		}})
		codes := []string{"leave", wire.Code(r.ErrorCode)}
		for _, m := range r.Members {
			codes = append(codes, wire.Code(m.ErrorCode))
		}
		if f.group != s.name || f.memberID != a.join.MemberID {
			old := wire.Do[*kmsg.LeaveGroupResponse](s.conn, &kmsg.LeaveGroupRequest{Version: 2, Group: f.group, MemberID: f.memberID})
			codes = append(codes, "in version 2", wire.Code(old.ErrorCode))
		}
		return codes
	})
	s.see("nobody leaves", wire.Code(wire.Do[*kmsg.LeaveGroupResponse](s.conn, &kmsg.LeaveGroupRequest{Version: 5, Group: s.name}).ErrorCode))

	for _, group := range []string{"", "absent", s.name} {
		described := wire.Do[*kmsg.DescribeGroupsResponse](s.conn, &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{group}}).Groups[0]
		deleted := wire.Do[*kmsg.DeleteGroupsResponse](s.conn, &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{group}}).Groups[0]
		fetched := wire.Do[*kmsg.OffsetFetchResponse](s.conn, &kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{
			{Group: group, MemberID: new("stranger"), MemberEpoch: 9},
		}}).Groups[0]
		s.see("group "+group, "describe", wire.Code(described.ErrorCode), described.State, wire.Code(s.describeConsumerGroup(group).ErrorCode),
			"delete", wire.Code(deleted.ErrorCode), "fetch", wire.Code(fetched.ErrorCode), len(fetched.Topics),
			"forget", s.forgetOffsets(group, s.name, 0), s.forgetOffsets(group, s.name, 1), s.forgetOffsets(group, "absent", 0))
	}
	s.seeListed("no such type")
	s.see("a negative offset", s.conn.Committed(wire.Commit(s.name+"-tool", s.name, 0, -5)), "a negative partition", s.conn.Committed(wire.Commit(s.name+"-tool", s.name, -1, 0)))
}

func badConsumerHeartbeats(s *scene) {
	s.setUpGroup()
	type beat = kmsg.ConsumerGroupHeartbeatRequest
	edits := map[string]func(*beat){
		"no group":                     func(r *beat) { r.Group = "" },
		"a blank group":                func(r *beat) { r.Group = " " },
		"no member":                    func(r *beat) { r.MemberID = "" },
		"no member in version 0":       func(r *beat) { r.Version, r.MemberID, r.MemberEpoch = 0, "", 1 },
		"an empty instance id":         func(r *beat) { r.InstanceID = new("") },
		"an empty rack":                func(r *beat) { r.RackID = new("") },
		"no rebalance timeout":         func(r *beat) { r.RebalanceTimeoutMillis = -1 },
		"no word of partitions":        func(r *beat) { r.Topics = nil },
		"partitions":                   func(r *beat) { r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{}} },
		"no topics":                    func(r *beat) { r.SubscribedTopicNames = nil },
		"a bad epoch":                  func(r *beat) { r.MemberEpoch = -3 },
		"away with no instance id":     func(r *beat) { r.MemberEpoch = -2 },
		"a stranger beats":             func(r *beat) { r.MemberEpoch = 5 },
		"a stranger leaves":            func(r *beat) { r.MemberEpoch = -1 },
		"a static stranger beats":      func(r *beat) { r.MemberEpoch, r.InstanceID = 5, new("static") },
		"a bad assignor":               func(r *beat) { r.ServerAssignor = new("sticky") },
		"a bad assignor and no topics": func(r *beat) { r.ServerAssignor, r.SubscribedTopicNames = new("sticky"), nil },
		"a bad assignor of a stranger": func(r *beat) { r.ServerAssignor, r.MemberEpoch = new("sticky"), 5 },
		"a bad pattern":                func(r *beat) { r.SubscribedTopicRegex = new("[") },
		"a bad pattern of a stranger":  func(r *beat) { r.SubscribedTopicRegex, r.MemberEpoch = new("["), 5 },
	}
	seeAll := func() {
		seeEach(s, edits, func() *beat { return &s.conn.Consumer(s.name, "m", s.name).Request }, func(req *beat) any {
			return wire.Code(wire.Do[*kmsg.ConsumerGroupHeartbeatResponse](s.conn, req).ErrorCode)
		})
	}
	seeAll()
	s.seeListed()
	unnamed := s.conn.Consumer(s.name, "", s.name)
	unnamed.Request.Version = 0
	s.see("in version 0 the server names a member", wire.Code(unnamed.Beat().ErrorCode), unnamed.Request.MemberID != "")
	seeAll()
}
