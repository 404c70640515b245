package kafka

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/group"
)

// Limits on a member.
const (
	minSessionTimeout = time.Second
	maxSessionTimeout = 30 * time.Minute
	maxProtocols      = 16
	maxLabelBytes     = 255 // each of its instance id, its rack, and its protocols' type and names
	maxMemberIDBytes  = 512
)

func badLabel(s string) bool    { return clip(s, maxLabelBytes) != s }
func badMemberID(s string) bool { return clip(s, maxMemberIDBytes) != s }

func (r *request) host() string {
	host, _, _ := net.SplitHostPort(r.socket.RemoteAddr().String())
	return host
}

// mayEnter comes before a request that may make a group. It gives taken if the name is that of
// a group of a type which the coordinator does not run.
func (r *request) mayEnter(name string, taken error) error {
	if err := r.mayUseGroup(name); err != nil || !r.isShareGroup(name) {
		return err
	}
	// Two groups that were made at the same moment can share a name, and then both must go on working.
	if _, err := r.ns.Groups.Get(r.working, name); err == nil {
		return nil
	}
	return taken
}

func (r *request) mayUseGroup(name string) error {
	return cmp.Or(r.user.Check(auth.Consume, auth.Group, name), catalog.ValidateName("group", name))
}

func (r *request) inGroup(name string, use func(g *group.Group, now time.Time) error) (*liveGroup, error) {
	if err := r.mayUseGroup(name); err != nil {
		return nil, err
	}
	return r.coordinator.with(groupKey{r.ns.engine, r.ns.Groups, name}, use)
}

// inRound waits for a member's answer, which may take until the slowest member has caught up.
func (r *request) inRound(name string, ask func(*group.Group, group.Waiter, time.Time)) (group.Answer, error) {
	answered := make(chan group.Answer, 1)
	live, err := r.inGroup(name, func(g *group.Group, now time.Time) error {
		ask(g, answered, now)
		return nil
	})
	if err != nil {
		return group.Answer{}, err
	}
	select {
	case answer := <-answered:
		return answer, live.awaitSaved(r.working)
	case <-r.present.Done():
		return group.Answer{}, r.present.Err()
	}
}

func (r *request) joinGroup(req *kmsg.JoinGroupRequest, resp *kmsg.JoinGroupResponse) {
	resp.MemberID, resp.Generation = req.MemberID, -1
	var answer group.Answer
	join, malformed := r.readJoin(req)
	err := cmp.Or(r.mayUseGroup(req.Group), malformed, r.mayEnter(req.Group, kerr.InconsistentGroupProtocol))
	if err == nil {
		answer, err = r.inRound(req.Group, func(g *group.Group, from group.Waiter, now time.Time) { g.Join(from, join, now) })
	}
	if err == nil {
		resp.MemberID, err = answer.MemberID, answer.Err
	}
	if resp.ErrorCode = groupCodes.of(err); err != nil {
		return
	}
	resp.Generation, resp.LeaderID, resp.SkipAssignment = answer.Generation, answer.Leader, answer.SkipAssignment
	resp.ProtocolType, resp.Protocol = &answer.ProtocolType, &answer.Protocol
	for _, m := range answer.Members {
		metadata, _ := m.Offers(answer.Protocol)
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{MemberID: m.ID, InstanceID: nullIfEmpty(m.InstanceID), ProtocolMetadata: metadata})
	}
}

func (r *request) readJoin(req *kmsg.JoinGroupRequest) (group.JoinRequest, error) {
	join := group.JoinRequest{
		ProtocolType: req.ProtocolType, Nonce: rand.Text(), Invite: req.Version >= 4, CanSkipAssignment: req.Version >= 9,
		Member: group.Member{
			ID: req.MemberID, InstanceID: text(req.InstanceID), ClientID: clip(r.clientID, maxLabelBytes), Host: r.host(),
			SessionTimeout:   milliseconds(req.SessionTimeoutMillis),
			RebalanceTimeout: milliseconds(cmp.Or(max(req.RebalanceTimeoutMillis, 0), req.SessionTimeoutMillis)),
		},
	}
	switch {
	case join.SessionTimeout < minSessionTimeout || join.SessionTimeout > maxSessionTimeout:
		return join, kerr.InvalidSessionTimeout
	case len(req.Protocols) > maxProtocols, badLabel(join.InstanceID), badLabel(req.ProtocolType),
		slices.ContainsFunc(req.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return badLabel(p.Name) }):
		return join, kerr.InvalidRequest
	case badMemberID(join.ID):
		return join, kerr.UnknownMemberID
	}
	for _, p := range req.Protocols {
		join.Protocols = append(join.Protocols, group.Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
	}
	if len(req.Protocols) > 0 {
		join.Topics, join.Subscription = readSubscription(req.ProtocolType, req.Protocols[0].Metadata)
	}
	return join, nil
}

func (r *request) syncGroup(req *kmsg.SyncGroupRequest, resp *kmsg.SyncGroupResponse) {
	sync := group.SyncRequest{
		Identity:     identity(req.MemberID, req.InstanceID, req.Generation),
		ProtocolType: text(req.ProtocolType), Protocol: text(req.Protocol),
		Assignments: map[string][]byte{}, Partitions: assignedPartitions,
	}
	for _, a := range req.GroupAssignment {
		sync.Assignments[a.MemberID] = a.MemberAssignment
	}
	answer, err := r.inRound(req.Group, func(g *group.Group, from group.Waiter, now time.Time) { g.Sync(from, sync, now) })
	if resp.ErrorCode = groupCodes.of(cmp.Or(err, answer.Err)); resp.ErrorCode == 0 {
		resp.ProtocolType, resp.Protocol, resp.MemberAssignment = &answer.ProtocolType, &answer.Protocol, answer.Assignment
		if answer.Partitions != nil {
			resp.MemberAssignment = encodeAssignment(answer.Partitions)
		}
	}
}

func identity(memberID string, instanceID *string, generation int32) group.Identity {
	return group.Identity{MemberID: memberID, InstanceID: text(instanceID), Generation: generation}
}

func (r *request) heartbeat(req *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse) {
	_, err := r.inGroup(req.Group, func(g *group.Group, now time.Time) error {
		return g.Heartbeat(identity(req.MemberID, req.InstanceID, req.Generation), now)
	})
	resp.ErrorCode = groupCodes.of(err)
}

func (r *request) leaveGroup(req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	live, err := r.inGroup(req.Group, func(g *group.Group, now time.Time) error {
		if req.Version < 3 {
			return g.Leave(req.MemberID, "", now)
		}
		if len(req.Members) > group.MaxMembers {
			return kerr.InvalidRequest
		}
		for _, m := range req.Members {
			code := groupCodes.of(g.Leave(m.MemberID, text(m.InstanceID), now))
			resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: code})
		}
		return nil
	})
	if err == nil {
		err = live.awaitSaved(r.working)
	}
	resp.ErrorCode = groupCodes.of(err)
}

// readSubscription gives nothing unless the metadata is an ordinary consumer's.
func readSubscription(protocolType string, metadata []byte) (topics []string, rest *group.ClassicSubscription) {
	var subscription kmsg.ConsumerMemberMetadata
	if protocolType != group.ConsumerProtocolType || subscription.ReadFrom(metadata) != nil {
		return nil, nil
	}
	rest = &group.ClassicSubscription{Owned: map[string][]int32{}, Rack: clip(text(subscription.Rack), maxLabelBytes)}
	for _, t := range subscription.OwnedPartitions {
		rest.Owned[t.Topic] = append(rest.Owned[t.Topic], t.Partitions...)
	}
	return slices.Sorted(slices.Values(subscription.Topics)), rest
}

// assignedPartitions is nil unless the assignment is an ordinary consumer's.
func assignedPartitions(protocolType string, encoded []byte) map[string][]int32 {
	var assignment kmsg.ConsumerMemberAssignment
	if protocolType != group.ConsumerProtocolType || assignment.ReadFrom(encoded) != nil {
		return nil
	}
	partitions := map[string][]int32{}
	for _, t := range assignment.Topics {
		partitions[t.Topic] = slices.Sorted(slices.Values(t.Partitions))
	}
	return partitions
}
