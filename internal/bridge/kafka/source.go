package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"waybill/internal/base/wait"
	"waybill/internal/bridge"
)

const (
	// sessionTimeout is how long the group waits for a server that was killed.
	sessionTimeout    = 10 * time.Second
	heartbeatInterval = time.Second
	commitInterval    = time.Second
	// leaveTimeout bounds a commit that is waited for, and the leaving of the group.
	leaveTimeout = 2 * time.Second
	pollRecords  = 8192
	// A rebalance waits for up to pollsInARow, each of which waits up to nextFetchWait for its records.
	pollsInARow   = 32
	nextFetchWait = 10 * time.Millisecond
	// errorPause keeps a partition that fails at once from costing a core.
	errorPause = 250 * time.Millisecond
)

// reader is one membership of a consumer group.
//
// Where a partition resumes is decided by its checkpoint, which commits with the events. The
// group's offsets follow it, for Kafka's own tools and for whoever reads the partition next.
// No rebalance runs between a poll and its commit, so a checkpoint is never read while it moves.
type reader struct {
	*cluster
	sink     *bridge.Sink
	consumer *kgo.Client
	// troubleAt is when a poll last gave an error, in Unix nanoseconds.
	troubleAt atomic.Int64

	mu sync.Mutex
	// ahead holds the checkpoints that partitions resumed from, until the group has been told.
	ahead map[int32]kgo.EpochOffset
}

// Read is the bridge.Reader for Kafka.
func Read(ctx context.Context, source bridge.Source, sink *bridge.Sink, dial bridge.Dial) error {
	c, err := openCluster(ctx, source, sink, dial)
	if err != nil {
		return err
	}
	defer c.admin.Close()

	r := &reader{cluster: c, sink: sink, ahead: map[int32]kgo.EpochOffset{}}
	life, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	if r.consumer, err = newClient(&source.Kafka.Kafka, dial, r.options(life)...); err != nil {
		return err
	}
	defer func() {
		defer time.AfterFunc(leaveTimeout, cutOff).Stop()
		r.consumer.CloseAllowingRebalance()
	}()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.watch(ctx) })
	group.Go(func() (err error) {
		for err == nil && ctx.Err() == nil {
			err = r.readAWhile(ctx)
		}
		return err
	})
	return group.Wait()
}

func (r *reader) options(life context.Context) []kgo.Opt {
	return []kgo.Opt{
		kgo.WithContext(life), kgo.ConsumeTopics(r.topic), kgo.ConsumerGroup(r.group),
		// A group needs one assignor that all its members know.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer()),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(heartbeatInterval),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		// A transaction's marker has an offset too, and the lag reaches zero only past it.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.FetchMaxBytes(bridge.BatchBytes), kgo.FetchMaxPartitionBytes(bridge.BatchBytes), kgo.FetchMaxWait(time.Second),
		kgo.BlockRebalanceOnPoll(), kgo.AutoCommitMarks(), kgo.AutoCommitInterval(commitInterval),
		kgo.AdjustFetchOffsetsFn(r.resume), kgo.OnPartitionsLost(r.forget),
		kgo.OnPartitionsRevoked(func(ctx context.Context, consumer *kgo.Client, revoked map[string][]int32) {
			_ = consumer.CommitMarkedOffsets(ctx) // If it fails, the checkpoints still hold.
			r.forget(ctx, consumer, revoked)
		}),
	}
}

// resume moves each newly assigned partition on to its checkpoint, if the group is behind that.
func (r *reader) resume(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	for partition, committed := range offsets[r.topic] {
		next, found, err := r.loadCheckpoint(ctx, r.sink, partition)
		if err != nil {
			return nil, err
		}
		if found && next.Offset > committed.EpochOffset().Offset {
			offsets[r.topic][partition] = kgo.NewOffset().At(next.Offset).WithEpoch(next.Epoch)
			r.mu.Lock()
			r.ahead[partition] = next
			r.mu.Unlock()
		}
	}
	return offsets, nil
}

func (r *reader) forget(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, partition := range partitions[r.topic] {
		delete(r.ahead, partition)
	}
}

// tellGroup marks what was polled for the next automatic commit. The client takes no mark for a
// partition that was moved on and has given no record since, so those are committed here.
func (r *reader) tellGroup(ctx context.Context, polled map[int32]kgo.EpochOffset) {
	r.consumer.MarkCommitOffsets(map[string]map[int32]kgo.EpochOffset{r.topic: polled})
	r.mu.Lock()
	defer r.mu.Unlock()
	for partition := range polled {
		delete(r.ahead, partition)
	}
	if len(r.ahead) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	r.consumer.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{r.topic: maps.Clone(r.ahead)},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
			for i := 0; err == nil && i < len(response.Topics); i++ {
				for _, p := range response.Topics[i].Partitions {
					if p.ErrorCode == 0 {
						delete(r.ahead, p.Partition)
					}
				}
			}
		})
}

// readAWhile polls for as long as records keep coming, up to pollsInARow, and returns with all of them stored.
func (r *reader) readAWhile(ctx context.Context) error {
	defer r.consumer.AllowRebalance()
	// An idle poll ends too, so that the group catches up with a checkpoint that it was behind.
	feed, patience := r.sink.Feed(), commitInterval
	for polls := 1; ; polls, patience = polls+1, nextFetchWait {
		fetches, failure := r.poll(ctx, patience)
		if err := feed.Add(ctx, r.batchOf(ctx, fetches)); err != nil {
			return err
		}
		idle := fetches.NumRecords() == 0
		if !idle && failure == nil && polls < pollsInARow {
			continue
		}
		if err := feed.Flush(ctx); err != nil || failure == nil {
			return err
		}
		r.troubleAt.Store(time.Now().UnixNano())
		r.sink.Failing(fmt.Errorf("read %s as group %s: %w", r.topic, r.group, failure))
		if idle {
			wait.Sleep(ctx, errorPause)
		}
		return nil
	}
}

// poll may give both records and the failure of some partition.
func (r *reader) poll(ctx context.Context, patience time.Duration) (_ kgo.Fetches, failure error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	fetches := r.consumer.PollRecords(ctx, pollRecords)
	fetches.EachError(func(_ string, _ int32, err error) {
		if !errors.Is(err, ctx.Err()) && !coordinatorIsMoving(err) {
			failure = err
		}
	})
	return fetches, failure
}

// watch reports health and lag. The consumer reconnects by itself, and says nothing meanwhile.
func (r *reader) watch(ctx context.Context) error {
	for {
		lag, err := r.lag(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errTopicReplaced):
			return err
		case err != nil:
			r.sink.Failing(err)
		default:
			r.sink.SetLag(lag)
			if time.Since(time.Unix(0, r.troubleAt.Load())) > sessionTimeout {
				r.sink.Healthy()
			}
		}
		wait.Sleep(ctx, bridge.LagInterval)
	}
}
