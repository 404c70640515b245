package kafka

import (
	"cmp"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/base/lists"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/core/group"
)

const maxCommitPartitions = 1 << 15

// From these versions on, OffsetCommit and OffsetFetch have a member's epoch, and then topics by id.
const (
	offsetsWithEpoch = 9
	offsetsByTopicID = 10
)

func (r *request) offsetCommit(req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) {
	var positions []groups.Position
	// The group answers for every partition that exists, before any is refused for its own sake.
	var existing []*int16
	forbidden := r.user.Check(auth.Consume, auth.Group, req.Group)
	for _, t := range req.Topics {
		target := r.openLog(topicRef{t.Topic, t.TopicID}, auth.Consume)
		if req.Version >= offsetsByTopicID && t.TopicID == [16]byte{} {
			target.err = kerr.UnknownTopicID
		}
		partitions := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions})
		for i, p := range t.Partitions {
			_, err := target.partition(p.Partition, noEpoch)
			if errors.Is(err, errs.ErrNotFound) {
				err = kerr.UnknownTopicOrPartition
			}
			if err = cmp.Or(forbidden, err); err == nil {
				existing = append(existing, &partitions[i].ErrorCode)
			}
			switch {
			case err != nil:
			case len(text(p.Metadata)) > groups.MaxOffsetMetadataBytes:
				err = kerr.OffsetMetadataTooLarge
			case len(positions) == maxCommitPartitions:
				err = kerr.InvalidCommitOffsetSize
			default:
				positions = append(positions, groups.Position{
					TopicPartition: groups.TopicPartition{Topic: target.Name, Partition: p.Partition},
					Offset:         p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: text(p.Metadata),
				})
			}
			partitions[i].Partition, partitions[i].ErrorCode = p.Partition, groupCodes.of(err)
		}
	}
	if len(existing) == 0 {
		return
	}
	from := group.Committer{Identity: identity(req.MemberID, req.InstanceID, req.Generation), KnowsEpochs: req.Version >= offsetsWithEpoch}
	err := r.commit(req.Group, from, positions)
	if errors.Is(err, errs.ErrNotFound) {
		err = kerr.UnknownTopicOrPartition // It was deleted a moment ago.
	}
	for _, code := range existing {
		*code = cmp.Or(groupCodes.of(err), *code)
	}
}

func (r *request) commit(groupName string, from group.Committer, positions []groups.Position) error {
	var stored *commit.Commit
	err := r.asCommitter(groupName, from, positions, func() (err error) {
		if len(positions) > 0 {
			stored, err = r.ns.Groups.BeginCommitOffsets(r.working, groupName, positions...)
		}
		return err
	})
	if err != nil || stored == nil {
		return err
	}
	return stored.Wait(r.working)
}

// asCommitter runs write if the positions are the committer's to store. It runs under the group's lock,
// or a member that has just lost its partitions could overwrite their new owner's offsets.
func (r *request) asCommitter(groupName string, from group.Committer, positions []groups.Position, write func() error) error {
	if from.Generation < 0 {
		if err := r.mayEnter(groupName, kerr.GroupIDNotFound); err != nil {
			return err
		}
	}
	partitions := lists.Map(positions, func(p groups.Position) group.NamedPartition {
		return group.NamedPartition{Topic: p.Topic, Index: p.Partition}
	})
	_, err := r.inGroup(groupName, func(g *group.Group, now time.Time) error {
		if err := g.MayCommit(from, partitions, now); err != nil {
			return err
		}
		return write()
	})
	return err
}

func (r *request) offsetFetch(req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	committed := func(asked kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
		return r.stableOffsets(asked.Group, req.RequireStable, func() kmsg.OffsetFetchResponseGroup { return r.committed(asked, req.Version) })
	}
	if req.Version >= 8 {
		for _, asked := range distinct(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }) {
			resp.Groups = append(resp.Groups, committed(asked))
		}
		return
	}

	// Older versions say the same about one group, in types of their own.
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range req.Topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	found := committed(asked)
	resp.ErrorCode = found.ErrorCode
	for _, t := range found.Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

// committed takes null topics to mean all in which the group has offsets.
func (r *request) committed(asked kmsg.OffsetFetchRequestGroup, version int16) kmsg.OffsetFetchResponseGroup {
	g, err := r.lookAtGroup(asked.Group)
	if errors.Is(err, errs.ErrNotFound) {
		err = nil
	}
	if err == nil && version >= offsetsWithEpoch && (asked.MemberID != nil || asked.MemberEpoch >= 0) {
		err = g.MayFetch(text(asked.MemberID), asked.MemberEpoch)
	}
	out := kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: groupCodes.of(err)}
	if err != nil && version > 1 { // The first version has room for an error only in each partition.
		return out
	}

	all := asked.Topics == nil
	positions := map[groups.TopicPartition]groups.Position{}
	for _, o := range scope.Only(r.user, auth.AnyRole, auth.Topic, g.Offsets, func(o groups.Offset) string { return o.Topic }) {
		positions[o.TopicPartition] = o.Position
		if !all {
			continue
		}
		if len(asked.Topics) == 0 || asked.Topics[len(asked.Topics)-1].Topic != o.Topic {
			asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: o.Topic, TopicID: o.TopicUID})
		}
		last := &asked.Topics[len(asked.Topics)-1]
		last.Partitions = append(last.Partitions, o.Partition)
	}

	answered := map[groups.TopicPartition]bool{}
	for _, t := range asked.Topics {
		topic, code := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}, out.ErrorCode
		if version >= offsetsByTopicID && !all {
			named, err := r.ns.Topics.ByUID(t.TopicID)
			if errors.Is(err, errs.ErrNotFound) {
				err = kerr.UnknownTopicID
			}
			t.Topic, code = named.Name, groupCodes.of(err)
		}
		if code == 0 && !r.user.Knows(auth.Topic, t.Topic) {
			code = kerr.TopicAuthorizationFailed.Code
		}
		for _, partition := range t.Partitions {
			at := groups.TopicPartition{Topic: t.Topic, Partition: partition}
			if answered[at] && code == 0 {
				continue
			}
			answered[at] = true
			p, known := positions[at]
			if !known {
				p = groups.Position{Offset: -1, LeaderEpoch: noEpoch}
			}
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition{
				Partition: partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: new(p.Metadata), ErrorCode: code,
			})
		}
		out.Topics = append(out.Topics, topic)
	}
	return out
}

func (r *request) offsetDelete(req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	g, err := r.lookAtGroup(req.Group)
	if req.Group == "" {
		err = kerr.InvalidGroupID
	}
	if err = cmp.Or(r.user.Check(auth.Admin, auth.Group, req.Group), err); err == nil && len(g.Members) > 0 && g.ProtocolType != group.ConsumerProtocolType {
		err = kerr.NonEmptyGroup // There is no telling which topics such members read.
	}
	if resp.ErrorCode = groupCodes.of(err); err != nil {
		return
	}
	var doomed []groups.TopicPartition
	subscribed := g.Subscribed()
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, scope.Read)
		inUse := target.err == nil && subscribed(t.Topic)
		topic := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			_, err := target.partition(p.Partition, noEpoch)
			if err == nil && inUse {
				err = kerr.GroupSubscribedToTopic
			} else if err == nil {
				doomed = append(doomed, groups.TopicPartition{Topic: t.Topic, Partition: p.Partition})
			}
			topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: partitionCodes.of(err)})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	resp.ErrorCode = groupCodes.of(r.ns.admin.DeleteGroupOffsets(r.working, req.Group, doomed))
}
