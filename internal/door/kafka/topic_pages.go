package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/observe/alert"
)

const maxPagePartitions = 2000

// describeTopicPartitions is Metadata in pages, which go in order of topic and partition.
func (r *request) describeTopicPartitions(req *kmsg.DescribeTopicPartitionsRequest, resp *kmsg.DescribeTopicPartitionsResponse) {
	all := len(req.Topics) == 0
	names := lists.Map(req.Topics, func(t kmsg.DescribeTopicPartitionsRequestTopic) string { return t.Topic })
	if all {
		names, r.abandon = r.topicNames() // As in Metadata, there is no room for this error.
	}
	slices.Sort(names)
	names = slices.Compact(names)

	var from kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		from = *req.Cursor
	}
	start, listed := slices.BinarySearch(names, from.Topic)
	if from.Partition < 0 || (req.Cursor != nil && !all && !listed) {
		for _, t := range req.Topics {
			resp.Topics = append(resp.Topics, r.topicPage(catalog.Topic{Name: t.Topic}, 0, 0, kerr.InvalidRequest))
		}
		return
	}

	room := min(max(int(req.ResponsePartitionLimit), 1), maxPagePartitions)
	for _, name := range names[start:] {
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			return
		}
		topic, err := r.namedTopic(name)
		if err != nil {
			resp.Topics = append(resp.Topics, r.topicPage(catalog.Topic{Name: name}, 0, 0, err))
			continue
		}
		first := 0
		if name == from.Topic {
			first = min(int(from.Partition), topic.Partitions)
		}
		end := min(first+room, topic.Partitions)
		resp.Topics, room = append(resp.Topics, r.topicPage(topic, first, end, nil)), room-(end-first)
		if end < topic.Partitions {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(end)}
			return
		}
	}
}

func (r *request) topicPage(t catalog.Topic, first, end int, err error) kmsg.DescribeTopicPartitionsResponseTopic {
	out := kmsg.DescribeTopicPartitionsResponseTopic{
		ErrorCode: topicCodes.of(err), Topic: &t.Name, TopicID: t.UID, IsInternal: t.Name == alert.Topic,
		AuthorizedOperations: r.authorizedOperations(kmsg.ACLResourceTypeTopic, t.Name),
	}
	leader, epoch := r.self().NodeID, r.ns.Logs.Epoch()
	replicas, none := []int32{leader}, []int32{} // The Java client cannot take null.
	for p := first; p < end; p++ {
		out.Partitions = append(out.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: int32(p), LeaderID: leader, LeaderEpoch: epoch, Replicas: replicas, ISR: replicas,
			EligibleLeaderReplicas: none, LastKnownELR: none,
		})
	}
	return out
}
