package kafka

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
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

func (r *request) topic(ref topicRef) (catalog.Topic, error) {
	if ref.id == [16]byte{} {
		return r.ns.Topics.Get(ref.name)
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

func (r *request) openLog(ref topicRef, anyOf auth.Role) (log topicLog) {
	if log.err = r.user.Require(anyOf); log.err != nil {
		return log
	}
	if log.Topic, log.err = r.topic(ref); log.err == nil {
		log.bounds, log.err = r.ns.Logs.Partitions(log.Name)
	}
	// It is read last, so that a reload cannot pair its bounds with the epoch before.
	log.epoch = r.ns.Logs.Epoch()
	return log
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
func (r *request) epochs(log *topicLog, partition int32) (topic.Epochs, error) {
	epochs, err := r.ns.Logs.Epochs(log.Name, partition)
	if err == nil && epochs.Current != log.epoch {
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
)

func (r *request) listOffsets(req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	asked := map[groups.TopicPartition]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[groups.TopicPartition{Topic: t.Topic, Partition: p.Partition}]++
		}
	}
	for _, t := range req.Topics {
		log := r.openLog(topicRef{name: t.Topic}, auth.AnyRole)
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out := kmsg.NewListOffsetsResponseTopicPartition()
			err := error(kerr.InvalidRequest)
			if asked[groups.TopicPartition{Topic: t.Topic, Partition: p.Partition}] == 1 {
				err = r.findOffset(&log, p, &out)
			}
			out.Partition, out.ErrorCode = p.Partition, partitionCodes.of(err)
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

func (r *request) findOffset(log *topicLog, p kmsg.ListOffsetsRequestTopicPartition, out *kmsg.ListOffsetsResponseTopicPartition) error {
	bounds, err := log.partition(p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	var found *event.Event
	offset := int64(-1)
	switch {
	case p.Timestamp == atLatest:
		offset = bounds.End
	case p.Timestamp == atEarliest, p.Timestamp == atEarliestLocal:
		offset = bounds.Start
	case p.Timestamp == atMaxTimestamp:
		found, err = r.ns.Logs.LatestProduced(r.present, log.Name, p.Partition)
	case p.Timestamp >= 0:
		found, err = r.ns.Logs.FirstProducedAt(r.present, log.Name, p.Partition, p.Timestamp)
	case p.Timestamp != atLatestTiered:
		err = kerr.UnsupportedVersion
	}
	if found != nil {
		offset, out.Timestamp = found.ID.Offset, found.KafkaTimestamp()
	}
	if err != nil || offset < 0 {
		return err
	}
	epochs, err := r.epochs(log, p.Partition)
	if err == nil {
		out.Offset, out.LeaderEpoch = offset, epochs.At(offset)
	}
	return err
}

func (r *request) offsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest, resp *kmsg.OffsetForLeaderEpochResponse) {
	for _, t := range req.Topics {
		log := r.openLog(topicRef{name: t.Topic}, auth.AnyRole)
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			out.Partition, out.ErrorCode = p.Partition, partitionCodes.of(r.findEpochEnd(&log, p, &out))
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

func (r *request) findEpochEnd(log *topicLog, p kmsg.OffsetForLeaderEpochRequestTopicPartition, out *kmsg.OffsetForLeaderEpochResponseTopicPartition) error {
	if _, err := log.partition(p.Partition, p.CurrentLeaderEpoch); err != nil {
		return err
	}
	epochs, err := r.epochs(log, p.Partition)
	if err == nil {
		out.LeaderEpoch, out.EndOffset = epochs.End(p.LeaderEpoch)
	}
	return err
}

func (r *request) deleteRecords(req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) {
	for _, t := range req.Topics {
		log := r.openLog(topicRef{name: t.Topic}, auth.Admin)
		topic := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		var removed int64
		var cuts []string
		for _, p := range t.Partitions {
			start, err := r.truncate(&log, p.Partition, p.Offset)
			if err == nil && start > log.bounds[p.Partition].Start {
				removed += start - log.bounds[p.Partition].Start
				log.bounds[p.Partition].Start = start
				cuts = append(cuts, fmt.Sprintf("partition %d before %d", p.Partition, start))
			}
			topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsResponseTopicPartition{
				Partition: p.Partition, LowWatermark: start, ErrorCode: partitionCodes.of(err),
			})
		}
		if len(cuts) > 0 {
			r.recordOnTopic(audit.Discard, log.Name, "DeleteRecords: "+strings.Join(cuts, ", "), removed)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

func (r *request) truncate(log *topicLog, partition int32, offset int64) (start int64, err error) {
	bounds, err := log.partition(partition, noEpoch)
	switch {
	case err != nil:
		return -1, err
	case offset == atLatest:
		offset = bounds.End
	case offset < 0 || offset > bounds.End:
		return -1, kerr.OffsetOutOfRange
	}
	return r.ns.Logs.Truncate(r.working, log.Name, partition, offset)
}
