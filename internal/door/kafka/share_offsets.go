package kafka

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

// firstOffsets is where a share group starts in a topic that is new to it. It leaves out the partitions
// in which that is the end.
func (r *request) firstOffsets(s *catalog.Subscription, topic string) (map[int32]int64, error) {
	starts := map[int32]int64{}
	strategy := configsIn(s).value(shareOffsetReset)
	if strategy == resetToLatest {
		return starts, nil
	}
	partitions, err := r.ns.Logs.Partitions(topic)
	for i, bounds := range partitions {
		ago, byDuration := parseResetDuration(strategy)
		if !byDuration {
			starts[int32(i)] = bounds.Start
			continue
		}
		first, err := r.ns.Logs.FirstProducedAt(r.working, topic, int32(i), max(r.ns.Now().Add(-ago).UnixMilli(), 0))
		if err != nil {
			return nil, err
		}
		if starts[int32(i)] = bounds.End; first != nil {
			starts[int32(i)] = first.ID.Offset
		}
	}
	return starts, err
}

func (r *request) describeShareGroupOffsets(req *kmsg.DescribeShareGroupOffsetsRequest, resp *kmsg.DescribeShareGroupOffsetsResponse) {
	for _, asked := range distinct(req.Groups, func(g kmsg.DescribeShareGroupOffsetsRequestGroup) string { return g.GroupID }) {
		out := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: asked.GroupID}
		var err error
		out.Topics, err = r.shareOffsets(asked)
		out.ErrorCode, out.ErrorMessage = groupCodes.explain(err)
		resp.Groups = append(resp.Groups, out)
	}
}

// shareOffsets takes null topics to mean all that the group is bound to.
func (r *request) shareOffsets(asked kmsg.DescribeShareGroupOffsetsRequestGroup) (topics []kmsg.DescribeShareGroupOffsetsResponseGroupTopic, _ error) {
	if err := r.checkShareGroup(seesGroups, asked.GroupID); err != nil {
		return nil, err
	}
	s, err := r.ns.Subscriptions.Get(asked.GroupID)
	if err != nil && !errors.Is(err, errs.ErrNotFound) {
		return nil, err
	}
	var bound map[string]bool
	if s.ShareGroup {
		bound = boundTopics(&s)
	}
	all := asked.Topics == nil
	if all {
		for _, name := range scope.Only(r.user, auth.AnyRole, auth.Topic, slices.Sorted(maps.Keys(bound)), itself) {
			asked.Topics = append(asked.Topics, kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: name})
		}
	}
	var backlog delivery.Backlog
	if len(bound) > 0 {
		if backlog, err = r.ns.Subscriptions.Backlog(r.present, s.Name); err != nil {
			return nil, err
		}
	}
	for _, t := range asked.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.AnyRole)
		if all {
			t.Partitions = everyPartition(len(target.bounds))
		}
		identity, _ := r.ns.Topics.Identify(target.UID) // A topic that is missing has no positions.
		topic := kmsg.DescribeShareGroupOffsetsResponseGroupTopic{Topic: t.Topic, TopicID: target.UID}
		for _, index := range t.Partitions {
			out := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: index, StartOffset: -1, Lag: -1}
			if at, known := backlog.Positions[ledger.Partition{Topic: identity.ID, Index: index}]; known && bound[t.Topic] {
				out.StartOffset, out.Lag, out.LeaderEpoch = at.Start, at.Pending, target.epoch
			}
			topic.Partitions = append(topic.Partitions, out)
		}
		topics = append(topics, topic)
	}
	return topics, nil
}

func (r *request) alterShareGroupOffsets(req *kmsg.AlterShareGroupOffsetsRequest, resp *kmsg.AlterShareGroupOffsetsResponse) {
	resp.ErrorCode, resp.ErrorMessage = groupCodes.explain(r.inEmptyShareGroup(req.GroupID, func() error {
		s, err := r.makeShareGroup(req.GroupID)
		if err != nil {
			return err
		}
		bound := boundTopics(&s)
		for _, t := range req.Topics {
			resp.Topics = append(resp.Topics, r.resetSharedTopic(&s, bound, t))
		}
		return nil
	}))
}

func (r *request) resetSharedTopic(s *catalog.Subscription, bound map[string]bool, t kmsg.AlterShareGroupOffsetsRequestTopic) kmsg.AlterShareGroupOffsetsResponseTopic {
	target := r.openLog(topicRef{name: t.Topic}, scope.Read)
	offsets, refusals := map[int32]int64{}, make([]error, len(t.Partitions))
	for i, p := range t.Partitions {
		bounds, err := target.partition(p.Partition, noEpoch)
		if err == nil && (p.StartOffset < 0 || p.StartOffset > bounds.End) {
			err = refuse(kerr.OffsetOutOfRange, "a share group can start anywhere from 0 to the end of the log, which is %d", bounds.End)
		}
		if refusals[i] = err; err == nil {
			offsets[p.Partition] = p.StartOffset
		}
	}
	var failure error
	if len(offsets) > 0 && !bound[t.Topic] {
		// The partitions that were not named start as they would have when a member came.
		named := offsets
		if offsets, failure = r.firstOffsets(s, t.Topic); failure == nil {
			maps.Copy(offsets, named)
		}
	}
	if len(offsets) > 0 && failure == nil {
		failure = r.ns.admin.ResetShareGroup(r.working, s.Name, target.Topic, offsets)
		bound[t.Topic] = bound[t.Topic] || failure == nil
	}
	topic := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: t.Topic, TopicID: target.UID}
	for i, p := range t.Partitions {
		out := kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition}
		out.ErrorCode, out.ErrorMessage = partitionCodes.explain(cmp.Or(refusals[i], failure))
		topic.Partitions = append(topic.Partitions, out)
	}
	return topic
}

func (r *request) deleteShareGroupOffsets(req *kmsg.DeleteShareGroupOffsetsRequest, resp *kmsg.DeleteShareGroupOffsetsResponse) {
	resp.ErrorCode, resp.ErrorMessage = groupCodes.explain(r.inEmptyShareGroup(req.GroupID, func() error {
		s, err := onlyShareGroup(r.ns.Subscriptions.Get(req.GroupID))
		if err != nil {
			return err
		}
		bound := boundTopics(&s)
		for _, t := range distinct(req.Topics, func(t kmsg.DeleteShareGroupOffsetsRequestTopic) string { return t.Topic }) {
			topic, err := r.topic(topicRef{name: t.Topic})
			if err == nil && !bound[t.Topic] {
				err = refuse(kerr.UnknownTopicOrPartition, "share group %q has no offsets in topic %q", s.Name, t.Topic)
			} else if err == nil {
				err = r.ns.admin.DetachShareGroup(r.working, s.Name, topic)
			}
			out := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: t.Topic, TopicID: topic.UID}
			out.ErrorCode, out.ErrorMessage = topicCodes.explain(err)
			resp.Topics = append(resp.Topics, out)
		}
		return nil
	}))
}
