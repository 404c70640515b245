package kafka

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// The leader epoch is the engine's, which rises with each load of the namespace. A consumer that
// meets a new one asks where its last one ended, and so learns if a restore has reused its offsets.
// With noEpoch, a request skips the check.
const noEpoch = -1

// topicRef is a topic as a request gives it: by id if that is set, otherwise by name.
type topicRef struct {
	name string
	id   [16]byte
}

func (r *request) topic(ref topicRef) (catalog.Topic, error) { return r.topicFor(ref, auth.AnyRole) }

func (r *request) storedTopic(ref topicRef) (catalog.Topic, error) {
	if ref.id == [16]byte{} {
		return r.ns.Topics.Settings(ref.name)
	}
	topic, err := r.ns.Topics.ByUID(ref.id)
	if errors.Is(err, errs.ErrNotFound) {
		err = kerr.UnknownTopicID
	}
	return topic, err
}

// topicLog is a topic with the bounds of its partitions, or the reason why the user cannot have it.
type topicLog struct {
	catalog.Topic
	bounds []log.Bounds
	epoch  int32
	err    error
}

func (r *request) openLog(ref topicRef, anyOf auth.Role) (target topicLog) {
	if target.Topic, target.err = r.topicFor(ref, anyOf); target.err == nil {
		target.bounds, target.err = r.ns.Logs.Partitions(target.Name)
	}
	// It is read last, so that a reload cannot pair its bounds with the epoch before.
	target.epoch = r.ns.Logs.Epoch()
	return target
}

// partition also checks the leader epoch that the client believes in.
func (l *topicLog) partition(index, epoch int32) (log.Bounds, error) {
	switch {
	case l.err != nil:
		return log.Bounds{}, l.err
	case index < 0 || int(index) >= len(l.bounds):
		return log.Bounds{}, kerr.UnknownTopicOrPartition
	case epoch > l.epoch:
		return log.Bounds{}, kerr.UnknownLeaderEpoch
	case epoch < l.epoch && epoch != noEpoch:
		return log.Bounds{}, kerr.FencedLeaderEpoch
	}
	return l.bounds[index], nil
}

// epochs is called after a read of the log, and fails if the namespace has reloaded since the check.
func (r *request) epochs(target *topicLog, partition int32) (topic.Epochs, error) {
	epochs, err := r.ns.Logs.Epochs(target.Name, partition)
	if err == nil && epochs.Current != target.epoch {
		err = kerr.NotLeaderForPartition
	}
	return epochs, err
}

// The timestamps that stand for places in a log.
const (
	atLatest        = -1
	atEarliest      = -2
	atMaxTimestamp  = -3
	atEarliestLocal = -4
	atLatestTiered  = -5
	atNextToTier    = -6
)

func (r *request) listOffsets(req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	asked := map[groups.TopicPartition]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[groups.TopicPartition{Topic: t.Topic, Partition: p.Partition}]++
		}
	}
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.AnyRole)
		answer := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out := kmsg.NewListOffsetsResponseTopicPartition()
			var err error
			at := groups.TopicPartition{Topic: t.Topic, Partition: p.Partition}
			switch {
			case asked[at] == 0:
				continue // It has been refused once.
			case asked[at] > 1:
				err, asked[at] = kerr.InvalidRequest, 0
			case p.Timestamp < atNextToTier:
				err = kerr.UnsupportedVersion
			default:
				err = r.findOffset(&target, p, req.IsolationLevel, &out)
			}
			out.Partition, out.ErrorCode = p.Partition, partitionCodes.of(err)
			answer.Partitions = append(answer.Partitions, out)
		}
		resp.Topics = append(resp.Topics, answer)
	}
}

func (r *request) findOffset(target *topicLog, p kmsg.ListOffsetsRequestTopicPartition, isolationLevel int8, out *kmsg.ListOffsetsResponseTopicPartition) error {
	bounds, err := target.partition(p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	var found *event.Event
	offset := int64(-1)
	switch {
	case p.Timestamp == atLatest:
		offset = visibleEnd(bounds, isolationLevel)
	case p.Timestamp == atEarliest, p.Timestamp == atEarliestLocal:
		offset = bounds.Start
	case p.Timestamp == atMaxTimestamp:
		found, err = r.ns.Logs.LatestProduced(r.present, target.Name, p.Partition)
	case p.Timestamp >= 0:
		found, err = r.ns.Logs.FirstProducedAt(r.present, target.Name, p.Partition, p.Timestamp)
	}
	if found != nil && (isolationLevel != readCommitted || found.ID.Offset < bounds.Stable) {
		offset, out.Timestamp = found.ID.Offset, found.KafkaTimestamp()
	}
	if err != nil || offset < 0 {
		return err
	}
	epochs, err := r.epochs(target, p.Partition)
	if err == nil {
		out.Offset, out.LeaderEpoch = offset, epochs.At(offset)
	}
	return err
}

func (r *request) offsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest, resp *kmsg.OffsetForLeaderEpochResponse) {
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.AnyRole)
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			var epochs topic.Epochs
			_, err := target.partition(p.Partition, p.CurrentLeaderEpoch)
			if err == nil {
				epochs, err = r.epochs(&target, p.Partition)
			}
			out := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			if out.Partition, out.ErrorCode = p.Partition, partitionCodes.of(err); err == nil {
				out.LeaderEpoch, out.EndOffset = epochs.End(p.LeaderEpoch)
			}
			answer.Partitions = append(answer.Partitions, out)
		}
		resp.Topics = append(resp.Topics, answer)
	}
}

func (r *request) deleteRecords(req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) {
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.Admin)
		before := map[int32]int64{}
		for _, p := range t.Partitions {
			if offset, refusal := target.cutAt(p.Partition, p.Offset); refusal == nil {
				before[p.Partition] = max(before[p.Partition], offset)
			}
		}
		starts, err := r.ns.admin.TruncateLog(r.working, t.Topic, before)
		answer := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out := kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition}
			_, refusal := target.cutAt(p.Partition, p.Offset)
			if start, done := starts[p.Partition]; done && refusal == nil {
				out.LowWatermark = start
			} else {
				out.LowWatermark, out.ErrorCode = -1, partitionCodes.of(cmp.Or(refusal, err))
			}
			answer.Partitions = append(answer.Partitions, out)
		}
		resp.Topics = append(resp.Topics, answer)
	}
}

// cutAt gives the offset before which a request to delete records may take them.
func (l *topicLog) cutAt(partition int32, asked int64) (int64, error) {
	bounds, err := l.partition(partition, noEpoch)
	switch {
	case err != nil:
		return 0, err
	case l.Compact && !appliesRetention(&l.Topic):
		return 0, kerr.PolicyViolation
	case asked == atLatest:
		return bounds.End, nil
	case asked < 0 || asked > bounds.End:
		return 0, kerr.OffsetOutOfRange
	}
	return asked, nil
}
