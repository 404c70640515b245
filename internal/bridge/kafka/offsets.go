package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/internal/base/wait"
	"waybill/internal/bridge"
	"waybill/internal/event/pack"
)

const (
	askTimeout = 10 * time.Second
	// startedPart is the checkpoint that says that "latest" has been turned into offsets.
	startedPart = "started"
)

var errTopicReplaced = errors.New("the Kafka topic was deleted and made again")

// cluster answers where a source's group stands in its topic.
type cluster struct {
	admin        *kgo.Client
	topic, group string
	// topicID is in each checkpoint, because a new topic of the same name starts its offsets again.
	topicID [16]byte
}

func openCluster(ctx context.Context, source bridge.Source, sink *bridge.Sink, dial bridge.Dial) (_ *cluster, err error) {
	c := &cluster{topic: source.Kafka.Topic, group: source.KafkaGroup(sink.Namespace())}
	if c.admin, err = newClient(&source.Kafka.Kafka, dial); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var clusterID string
	if c.topicID, clusterID, err = findTopic(ctx, c.admin, c.topic); err == nil && source.Kafka.Start == "latest" {
		err = c.checkpointLatest(ctx, sink, clusterID)
	}
	if err != nil {
		c.admin.Close()
		return nil, err
	}
	return c, nil
}

// checkpointLatest makes checkpoints of the log's end, once for each cluster. Left to the consumer, "latest" would be
// judged anew at each start until a first commit, and what came in between would be skipped.
func (c *cluster) checkpointLatest(ctx context.Context, sink *bridge.Sink, clusterID string) error {
	// The first release stored only the first byte, which stands for any cluster.
	here := append([]byte{1}, clusterID...)
	if started, err := sink.Checkpoint(ctx, startedPart); err != nil || len(started) == 1 || bytes.Equal(started, here) {
		return err
	}
	ends, committed, err := c.offsets(ctx)
	if err != nil {
		return err
	}
	checkpoints := []bridge.Checkpoint{{Part: startedPart, Value: here}}
	for partition, end := range ends {
		_, found, err := c.loadCheckpoint(ctx, sink, partition)
		if err != nil {
			return err
		}
		if at, ok := committed[partition]; !found && (!ok || at.At < 0) {
			checkpoints = append(checkpoints, c.checkpoint(partition, kgo.EpochOffset{Epoch: -1, Offset: end.Offset}))
		}
	}
	return sink.SetCheckpoints(ctx, checkpoints)
}

// offsets gives the ends of what is committed to the partitions, and the group's offsets.
func (c *cluster) offsets(ctx context.Context) (map[int32]kadm.ListedOffset, map[int32]kadm.OffsetResponse, error) {
	admin := kadm.NewClient(c.admin)
	ends, err := admin.ListCommittedOffsets(ctx, c.topic)
	if err = cmp.Or(err, ends.Error()); err != nil {
		return nil, nil, fmt.Errorf("list the offsets of %s: %w", c.topic, err)
	}
	committed, err := admin.FetchOffsets(ctx, c.group)
	for coordinatorIsMoving(err) && wait.Sleep(ctx, errorPause) {
		committed, err = admin.FetchOffsets(ctx, c.group)
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil, fmt.Errorf("fetch the offsets of group %s: %w", c.group, err)
	}
	return ends[c.topic], committed[c.topic], nil
}

// coordinatorIsMoving is routine for a cluster's first group, and in a rolling restart. It is a
// fault only if it outlasts askTimeout.
func coordinatorIsMoving(err error) bool {
	return errors.Is(err, kerr.CoordinatorNotAvailable) || errors.Is(err, kerr.CoordinatorLoadInProgress) || errors.Is(err, kerr.NotCoordinator)
}

// lag is the whole group's.
func (c *cluster) lag(ctx context.Context) (lag int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if id, _, err := findTopic(ctx, c.admin, c.topic); err != nil || id != c.topicID {
		return 0, cmp.Or(err, errTopicReplaced)
	}
	ends, committed, err := c.offsets(ctx)
	if err != nil {
		return 0, err
	}
	starts, err := kadm.NewClient(c.admin).ListStartOffsets(ctx, c.topic)
	for partition, end := range ends {
		lag += max(end.Offset-max(committed[partition].At, starts[c.topic][partition].Offset), 0)
	}
	return lag, err
}

func after(record *kgo.Record) kgo.EpochOffset {
	return kgo.EpochOffset{Epoch: record.LeaderEpoch, Offset: record.Offset + 1}
}

// checkpoints are those that follow the records. Of two for one partition, the later is kept.
func (c *cluster) checkpoints(records []*kgo.Record) (checkpoints []bridge.Checkpoint) {
	for i, record := range records {
		if i == len(records)-1 || records[i+1].Partition != record.Partition {
			checkpoints = append(checkpoints, c.checkpoint(record.Partition, after(record)))
		}
	}
	return checkpoints
}

func (c *cluster) checkpoint(partition int32, next kgo.EpochOffset) bridge.Checkpoint {
	value := pack.Int(pack.Int(bytes.Clone(c.topicID[:]), next.Offset), int64(next.Epoch))
	return bridge.Checkpoint{Part: strconv.Itoa(int(partition)), Value: value}
}

func (c *cluster) loadCheckpoint(ctx context.Context, sink *bridge.Sink, partition int32) (next kgo.EpochOffset, found bool, _ error) {
	value, err := sink.Checkpoint(ctx, strconv.Itoa(int(partition)))
	value, found = bytes.CutPrefix(value, c.topicID[:])
	if err != nil || !found {
		return next, false, err
	}
	fields := pack.NewReader(value)
	next.Offset, next.Epoch = fields.Int(), int32(fields.Int())
	return next, true, fields.Err()
}
