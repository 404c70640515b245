package kafka

import (
	"bytes"
	"cmp"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/groups"
)

// Limits on a member.
const (
	minSessionTimeout = time.Second
	maxSessionTimeout = 30 * time.Minute
	maxProtocols      = 16
	maxLabelBytes     = 255 // each of its instance id and its protocols' type and names
)

func (r *request) inGroup(name string, use func(g *group, now time.Time) error) (*liveGroup, error) {
	if err := r.user.Require(auth.Consume); err != nil {
		return nil, err
	}
	if err := catalog.ValidateName("group", name); err != nil {
		return nil, err
	}
	return r.groups.with(groupKey{r.ns, name}, use)
}

// awaitRound waits for a member's answer, which may take until the slowest member has caught up.
func awaitRound[T any](r *request, live *liveGroup, answer <-chan T) (result T, err error) {
	select {
	case result = <-answer:
		return result, live.awaitSaved(r.working)
	case <-r.present.Done():
		return result, r.present.Err()
	}
}

func (r *request) joinGroup(req *kmsg.JoinGroupRequest, resp *kmsg.JoinGroupResponse) {
	resp.MemberID, resp.Generation = req.MemberID, -1
	result, err := r.join(req)
	if err == nil {
		resp.MemberID, err = result.memberID, result.err
	}
	if resp.ErrorCode = groupCodes.of(err); err != nil {
		return
	}
	resp.Generation, resp.LeaderID, resp.SkipAssignment = result.generation, result.leader, result.skipAssignment
	resp.ProtocolType, resp.Protocol = &result.protocolType, &result.protocol
	for _, m := range result.members {
		metadata, _ := offered(&m, result.protocol)
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{MemberID: m.ID, InstanceID: nullIfEmpty(m.InstanceID), ProtocolMetadata: metadata})
	}
}

func (r *request) join(req *kmsg.JoinGroupRequest) (joined, error) {
	join, err := r.readJoin(req)
	if err != nil {
		return joined{}, err
	}
	var answer <-chan joined
	live, err := r.inGroup(req.Group, func(g *group, now time.Time) error {
		answer = g.join(join, now)
		// The engine must know a group from its first invitation, for its limit to bound those too.
		g.changed = g.changed || (len(g.members) == 0 && len(g.invited) > 0)
		return nil
	})
	if err != nil {
		return joined{}, err
	}
	return awaitRound(r, live, answer)
}

func (r *request) readJoin(req *kmsg.JoinGroupRequest) (joinRequest, error) {
	host, _, _ := net.SplitHostPort(r.socket.RemoteAddr().String())
	join := joinRequest{
		protocolType: req.ProtocolType, invite: req.Version >= 4, canSkipAssignment: req.Version >= 9,
		GroupMember: groups.GroupMember{
			ID: req.MemberID, InstanceID: text(req.InstanceID), ClientID: clip(r.clientID, maxLabelBytes), Host: host,
			SessionTimeout:   milliseconds(req.SessionTimeoutMillis),
			RebalanceTimeout: milliseconds(cmp.Or(max(req.RebalanceTimeoutMillis, 0), req.SessionTimeoutMillis)),
		},
	}
	badLabel := func(s string) bool { return clip(s, maxLabelBytes) != s }
	switch {
	case join.SessionTimeout < minSessionTimeout || join.SessionTimeout > maxSessionTimeout:
		return join, kerr.InvalidSessionTimeout
	case len(req.Protocols) == 0:
		return join, kerr.InconsistentGroupProtocol
	case len(req.Protocols) > maxProtocols, badLabel(join.InstanceID), badLabel(req.ProtocolType),
		slices.ContainsFunc(req.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return badLabel(p.Name) }):
		return join, kerr.InvalidRequest
	}
	for _, p := range req.Protocols {
		join.Protocols = append(join.Protocols, groups.GroupProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
	}
	join.Topics = subscribedTopics(req.ProtocolType, req.Protocols[0].Metadata)
	return join, nil
}

func (r *request) syncGroup(req *kmsg.SyncGroupRequest, resp *kmsg.SyncGroupResponse) {
	sync := syncRequest{
		identity:     identity{req.MemberID, text(req.InstanceID), req.Generation},
		protocolType: text(req.ProtocolType), protocol: text(req.Protocol), assignments: map[string][]byte{},
	}
	for _, a := range req.GroupAssignment {
		sync.assignments[a.MemberID] = a.MemberAssignment
	}
	var answer <-chan synced
	var result synced
	live, err := r.inGroup(req.Group, func(g *group, now time.Time) error {
		answer = g.sync(sync, now)
		return nil
	})
	if err == nil {
		result, err = awaitRound(r, live, answer)
	}
	if resp.ErrorCode = groupCodes.of(cmp.Or(err, result.err)); resp.ErrorCode == 0 {
		resp.ProtocolType, resp.Protocol, resp.MemberAssignment = &result.protocolType, &result.protocol, result.assignment
	}
}

func (r *request) heartbeat(req *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse) {
	_, err := r.inGroup(req.Group, func(g *group, now time.Time) error {
		return g.heartbeat(identity{req.MemberID, text(req.InstanceID), req.Generation}, now)
	})
	resp.ErrorCode = groupCodes.of(err)
}

// consumerGroupHeartbeat is offered only to be refused: where it is absent, librdkafka retries in
// silence for ever.
func (r *request) consumerGroupHeartbeat(_ *kmsg.ConsumerGroupHeartbeatRequest, resp *kmsg.ConsumerGroupHeartbeatResponse) {
	resp.ErrorCode, resp.ErrorMessage = groupCodes.explain(refuse(kerr.UnsupportedVersion,
		"Waybill does not support the newer consumer protocol: set group.protocol=classic"))
}

func (r *request) leaveGroup(req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	live, err := r.inGroup(req.Group, func(g *group, now time.Time) error {
		if req.Version < 3 {
			return g.leave(req.MemberID, "", now)
		}
		if len(req.Members) > maxMembers {
			return kerr.InvalidRequest
		}
		for _, m := range req.Members {
			code := groupCodes.of(g.leave(m.MemberID, text(m.InstanceID), now))
			resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: code})
		}
		return nil
	})
	if err == nil {
		err = live.awaitSaved(r.working)
	}
	resp.ErrorCode = groupCodes.of(err)
}
