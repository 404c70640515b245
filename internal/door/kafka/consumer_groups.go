package kafka

import (
	"cmp"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/group"
)

// Under the consumer protocol the server sets these times. The defaults are Kafka's.
const (
	DefaultConsumerSessionTimeout    = 45 * time.Second
	DefaultConsumerHeartbeatInterval = 5 * time.Second
)

// CheckConsumerTimes refuses times with which members could not keep their sessions.
func CheckConsumerTimes(session, heartbeat time.Duration) error {
	const shortestHeartbeat = 10 * time.Millisecond
	switch {
	case session < minSessionTimeout || session > maxSessionTimeout:
		return errors.New("consumer_session_timeout must be from 1s to 30m")
	case heartbeat < shortestHeartbeat || heartbeat > session/2:
		return errors.New("consumer_heartbeat_interval must be from 10ms to half of consumer_session_timeout")
	}
	return nil
}

func (r *request) consumerGroupHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest, resp *kmsg.ConsumerGroupHeartbeatResponse) {
	beat := r.readBeat(req)
	answer, err := r.beat(req, beat)
	if resp.ErrorCode, resp.ErrorMessage = groupCodes.explain(err); err != nil {
		return
	}
	resp.MemberID, resp.MemberEpoch = &beat.MemberID, answer.Epoch
	if req.MemberEpoch < group.JoinEpoch {
		return
	}
	if resp.HeartbeatIntervalMillis = int32(answer.Interval.Milliseconds()); answer.Assignment != nil {
		resp.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
		for id, partitions := range answer.Assignment.ByTopic() {
			resp.Assignment.Topics = append(resp.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: id, Partitions: partitions})
		}
	}
}

func (r *request) beat(req *kmsg.ConsumerGroupHeartbeatRequest, beat group.BeatRequest) (answer group.BeatAnswer, err error) {
	err = cmp.Or(r.user.Check(auth.Consume, auth.Group, req.Group), checkBeat(req),
		r.checkTopics(auth.Consume, beat.Topics), r.checkPattern(text(beat.Pattern)))
	if err == nil && beat.Epoch == group.JoinEpoch {
		if err = r.mayEnter(req.Group, kerr.GroupIDNotFound); err == nil {
			err = r.applyConsumerTimes(req.Group, &beat)
		}
	}
	if err != nil {
		return answer, err
	}
	live, err := r.inGroup(req.Group, func(g *group.Group, now time.Time) (err error) {
		if g.Type() == group.ClassicType {
			if err := showTopics(g, r.ns.Groups); err != nil {
				return err
			}
		}
		answer, err = g.Beat(beat, now)
		return err
	})
	if live == nil {
		return answer, err
	}
	// A member acts on its answer at once, so what the answer rests on must outlast a crash.
	return answer, cmp.Or(live.awaitSaved(r.working), err)
}

// checkBeat has Kafka's order.
func checkBeat(req *kmsg.ConsumerGroupHeartbeatRequest) error {
	blank := func(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }
	joins := req.MemberEpoch == group.JoinEpoch
	var problem string
	switch {
	case blank(&req.MemberID) && (req.Version >= 1 || req.MemberEpoch > group.JoinEpoch || req.MemberEpoch == group.LeaveEpoch):
		problem = "a heartbeat needs a member id"
	case blank(&req.Group):
		problem = "a heartbeat needs a group"
	case blank(req.InstanceID), blank(req.RackID):
		problem = "an instance id or a rack cannot be empty"
	case joins && req.RebalanceTimeoutMillis < 0:
		problem = "a member that joins needs a rebalance timeout"
	case joins && (req.Topics == nil || len(req.Topics) > 0):
		problem = "a member that joins must say that it has no partitions"
	case joins && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		problem = "a member that joins needs topics or a regular expression"
	case req.MemberEpoch == group.AwayEpoch && req.InstanceID == nil:
		problem = "only a static member can leave for a while"
	case req.MemberEpoch < group.AwayEpoch:
		problem = "no member has that epoch"
	case req.ServerAssignor != nil && !slices.Contains(group.Assignors(), *req.ServerAssignor):
		return refuse(kerr.UnsupportedAssignor, "the assignors are %s", strings.Join(group.Assignors(), " and "))
	case badMemberID(req.MemberID), badLabel(text(req.InstanceID)), badLabel(text(req.RackID)):
		problem = "a member id, an instance id or a rack is too long, or is not UTF-8"
	case slices.ContainsFunc(req.SubscribedTopicNames, func(name string) bool { return clip(name, catalog.MaxNameBytes) != name }):
		problem = "a topic's name is too long, or is not UTF-8"
	default:
		return nil
	}
	return refuse(kerr.InvalidRequest, "%s", problem)
}

func (r *request) readBeat(req *kmsg.ConsumerGroupHeartbeatRequest) group.BeatRequest {
	beat := group.BeatRequest{
		MemberID: req.MemberID, InstanceID: text(req.InstanceID), Epoch: req.MemberEpoch,
		ClientID: clip(r.clientID, maxLabelBytes), Host: r.host(), Rack: text(req.RackID), Assignor: text(req.ServerAssignor),
		RebalanceTimeout: milliseconds(req.RebalanceTimeoutMillis), Pattern: req.SubscribedTopicRegex, ReadClassic: readClassicMember,
		SessionTimeout: r.cfg.ConsumerSessionTimeout, HeartbeatInterval: r.cfg.ConsumerHeartbeatInterval,
	}
	if beat.MemberID == "" {
		beat.MemberID = rand.Text() // In version 0 the server chooses it.
	}
	if req.SubscribedTopicNames != nil {
		slices.Sort(req.SubscribedTopicNames)
		beat.Topics = slices.Clone(slices.Compact(req.SubscribedTopicNames))
	}
	if req.Topics != nil {
		var owned []group.Partition
		for _, t := range req.Topics {
			for _, index := range t.Partitions {
				owned = append(owned, group.Partition{Topic: t.TopicID, Index: index})
			}
		}
		beat.Owned = new(group.NewAssignment(owned))
	}
	return beat
}

func (r *request) consumerGroupDescribe(req *kmsg.ConsumerGroupDescribeRequest, resp *kmsg.ConsumerGroupDescribeResponse) {
	for _, name := range distinct(req.Groups, itself) {
		out := kmsg.NewConsumerGroupDescribeResponseGroup()
		out.Group = name
		out.ErrorCode, out.ErrorMessage = groupCodes.explain(r.describeConsumerGroup(&out))
		resp.Groups = append(resp.Groups, out)
	}
}

func (r *request) describeConsumerGroup(out *kmsg.ConsumerGroupDescribeResponseGroup) error {
	g, err := r.lookAtGroup(out.Group)
	switch {
	case out.Group == "" && errors.Is(err, errs.ErrNotFound):
		return kerr.InvalidGroupID
	case err != nil:
		return err
	case g.Type != group.ConsumerType:
		return group.ErrOtherType
	}
	topics, err := r.ns.Groups.Catalog()
	if err != nil {
		return err
	}
	describe := func(a group.Assignment) (described kmsg.Assignment) {
		for id, partitions := range a.ByTopic() {
			if name := topics.Name(id); name != "" {
				described.TopicPartitions = append(described.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: id, Topic: name, Partitions: partitions})
			}
		}
		return described
	}
	out.State, out.Epoch, out.AssignmentEpoch = stateNames[g.State], g.Generation, g.Generation
	out.AssignorName = cmp.Or(g.Protocol, group.DefaultAssignor)
	for _, m := range g.Members {
		const classicMember, consumerMember = 0, 1
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.ID, InstanceID: nullIfEmpty(m.InstanceID), RackID: nullIfEmpty(m.Rack), MemberEpoch: m.Epoch,
			ClientID: m.ClientID, ClientHost: "/" + m.Host, SubscribedTopics: m.Topics, SubscribedTopicRegex: new(m.Pattern),
			Assignment: describe(m.Held), TargetAssignment: describe(m.Target), MemberType: consumerMember,
		}
		if m.SpeaksClassic() {
			member.MemberType = classicMember
		}
		out.Members = append(out.Members, member)
	}
	return nil
}

// readClassicMember is a group.ClassicReader.
func readClassicMember(metadata, assigned []byte) (group.ClassicSubscription, error) {
	var assignment kmsg.ConsumerMemberAssignment
	_, subscription := readSubscription(group.ConsumerProtocolType, metadata)
	switch {
	case subscription == nil || (len(assigned) > 0 && assignment.ReadFrom(assigned) != nil):
		return group.ClassicSubscription{}, errors.New("has a subscription or an assignment that cannot be read")
	case len(assignment.UserData) > 0:
		return group.ClassicSubscription{}, errors.New("has an assignor of its own")
	}
	return *subscription, nil
}

// encodeAssignment uses the first version of the encoding, which every classic consumer reads.
func encodeAssignment(partitions map[string][]int32) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	for _, topic := range slices.Sorted(maps.Keys(partitions)) {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: partitions[topic]})
	}
	return assignment.AppendTo(nil)
}
