package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/core/group"
)

const maxCommitPartitions = 1 << 15

func (r *request) offsetCommit(req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) {
	var positions []groups.Position
	var accepted []*int16
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.AnyRole)
		partitions := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: partitions})
		for i, p := range t.Partitions {
			_, err := target.partition(p.Partition, noEpoch)
			switch {
			case errors.Is(err, errs.ErrNotFound):
				err = kerr.UnknownTopicOrPartition
			case len(text(p.Metadata)) > groups.MaxOffsetMetadataBytes:
				err = kerr.OffsetMetadataTooLarge
			case len(positions) == maxCommitPartitions:
				err = kerr.InvalidCommitOffsetSize
			}
			if partitions[i].Partition, partitions[i].ErrorCode = p.Partition, groupCodes.of(err); err != nil {
				continue
			}
			accepted = append(accepted, &partitions[i].ErrorCode)
			positions = append(positions, groups.Position{
				TopicPartition: groups.TopicPartition{Topic: t.Topic, Partition: p.Partition},
				Offset:         p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: text(p.Metadata),
			})
		}
	}
	if len(positions) == 0 {
		return
	}
	err := r.commit(req.Group, identity(req.MemberID, req.InstanceID, req.Generation), positions)
	if errors.Is(err, errs.ErrNotFound) {
		err = kerr.UnknownTopicOrPartition // It was deleted a moment ago.
	}
	for _, code := range accepted {
		*code = groupCodes.of(err)
	}
}

func (r *request) commit(groupName string, from group.Identity, positions []groups.Position) error {
	var stored *commit.Commit
	// The write begins under the group's lock, or a member that has just lost its partitions could
	// overwrite their new owner's offsets.
	_, err := r.inGroup(groupName, func(g *group.Classic, now time.Time) (err error) {
		if err = g.MayCommit(from, now); err == nil {
			stored, err = r.ns.Groups.BeginCommitOffsets(r.working, groupName, positions...)
		}
		return err
	})
	if err != nil {
		return err
	}
	return stored.Wait(r.working)
}

func (r *request) offsetFetch(req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	if req.Version >= 8 {
		for _, asked := range distinct(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }) {
			resp.Groups = append(resp.Groups, r.committed(asked))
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
	found := r.committed(asked)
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
func (r *request) committed(asked kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	g, err := r.lookAtGroup(asked.Group)
	if errors.Is(err, errs.ErrNotFound) {
		err = nil
	}
	out := kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: groupCodes.of(err)}

	all := asked.Topics == nil
	positions := map[groups.TopicPartition]groups.Position{}
	for _, o := range g.Offsets {
		positions[o.TopicPartition] = o.Position
		if !all {
			continue
		}
		if len(asked.Topics) == 0 || asked.Topics[len(asked.Topics)-1].Topic != o.Topic {
			asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: o.Topic})
		}
		last := &asked.Topics[len(asked.Topics)-1]
		last.Partitions = append(last.Partitions, o.Partition)
	}

	answered := map[groups.TopicPartition]bool{}
	for _, t := range asked.Topics {
		topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
		for _, partition := range t.Partitions {
			at := groups.TopicPartition{Topic: t.Topic, Partition: partition}
			if answered[at] {
				continue
			}
			answered[at] = true
			p, known := positions[at]
			if !known {
				p = groups.Position{Offset: -1, LeaderEpoch: noEpoch}
			}
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition{
				Partition: partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: new(p.Metadata), ErrorCode: out.ErrorCode,
			})
		}
		out.Topics = append(out.Topics, topic)
	}
	return out
}

func (r *request) offsetDelete(req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	g, err := r.lookAtGroup(req.Group)
	if err = cmp.Or(r.user.Require(auth.Admin), err); err == nil && len(g.Members) > 0 && g.ProtocolType != consumerProtocolType {
		err = kerr.NonEmptyGroup // There is no telling which topics such members read.
	}
	if resp.ErrorCode = groupCodes.of(err); err != nil {
		return
	}
	doomed := map[groups.TopicPartition]bool{}
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.Admin)
		if slices.ContainsFunc(g.Members, func(m group.Member) bool { return slices.Contains(m.Topics, t.Topic) }) {
			target.err = kerr.GroupSubscribedToTopic
		}
		topic := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			_, err := target.partition(p.Partition, noEpoch)
			if err == nil {
				doomed[groups.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = true
			}
			topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: partitionCodes.of(err)})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	// The record says where the group stood, which is what it takes to put it back.
	var lost []string
	for _, o := range g.Offsets {
		if doomed[o.TopicPartition] {
			lost = append(lost, fmt.Sprintf("%s partition %d was at %d", o.Topic, o.Partition, o.Offset))
		}
	}
	err = r.ns.Groups.DeleteOffsets(r.working, req.Group, slices.Collect(maps.Keys(doomed))...)
	if resp.ErrorCode = groupCodes.of(err); err == nil && len(lost) > 0 {
		action := audit.On(audit.Reset, "group", req.Group)
		action.Detail = "OffsetDelete: " + strings.Join(lost, ", ")
		r.ns.admin.Record(r.working, action)
	}
}
