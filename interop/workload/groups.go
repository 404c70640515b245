package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/client"
	"waybill/interop/history"
)

// Two Kafka groups read the meters. The members of one commit their offsets, which an observer reads back all the while.
// The other turns each meter into a debit and a credit, and commits its offsets in the same transaction.
const (
	// MetersTopic is what the groups read.
	MetersTopic     = "meters"
	meterPartitions = 3
	// ReadingGroup uses the classic protocol under an even seed, and the consumer protocol under an odd one.
	ReadingGroup = "reading"
	billingGroup = "billing"

	offsetsDoor = "kafka-offsets-transaction"
	idlePoll    = 200 * time.Millisecond
)

func (l *Load) startGroups() {
	l.declareTopic(MetersTopic, object{"partitions": meterPartitions})
	l.startTransfers()
	l.configureGroup(ReadingGroup, map[string]string{"consumer.heartbeat.interval.ms": "100", "consumer.session.timeout.ms": "1000"})
	l.produce("meters", l.sendHTTP, func(n int) parcel {
		return parcel{topic: MetersTopic, key: fmt.Sprint("meter", n), readers: []string{ReadingGroup, billingGroup}}.numbered(10 * n)
	})
	commits, billed := l.counter("commits"), l.counter(offsetsDoor)
	for range 2 {
		l.consumers.Go(func() {
			for l.rest(l.consuming) {
				l.beMember(commits)
			}
		})
	}
	l.consumers.Go(func() {
		for l.rest(l.consuming) {
			l.bill(billed)
		}
	})
	l.consumers.Go(l.watchOffsets)
	l.drains = append(l.drains, func() error { return errors.Join(l.caughtUp(ReadingGroup), l.caughtUp(billingGroup)) })
	l.closings = append(l.closings, func(ctx context.Context) {
		group := insist(l.t, func() (client.Group, error) { return l.Admin.Group(ctx, ReadingGroup) })
		l.Counts.Reached(int(group.Generation), "rebalances under the protocol", map[uint64]string{0: "classic", 1: "consumer"}[l.Seed%2])
		l.Counts.Reached(int(commits.Load()), "offsets committed")
		l.Counts.Reached(int(billed.Load()), "transactions that committed offsets")
	})
}

func (l *Load) configureGroup(group string, configs map[string]string) {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for name, value := range configs {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	ctx, cancel := context.WithCancel(l.consuming)
	defer cancel()
	request := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	admin := l.kafkaClient(ctx)
	Eventually(l.t, func() error {
		response, err := request.RequestWith(ctx, admin)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.Resources[0].ErrorCode)
	})
}

// memberOptions has short times, so that a member who has gone holds the others up for less than a round.
func memberOptions(group string, more ...kgo.Opt) []kgo.Opt {
	return append(more,
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(MetersTopic), kgo.DisableAutoCommit(), kgo.FetchMaxWait(idlePoll), kgo.AlwaysRetryEOF(),
		kgo.HeartbeatInterval(100*time.Millisecond), kgo.SessionTimeout(time.Second), kgo.RebalanceTimeout(500*time.Millisecond))
}

// Rebalance has a member of ReadingGroup leave, and another join. It returns at once.
func (l *Load) Rebalance() { l.memberLeaves.Store(true) }

// commitWrites counts the requests to commit that a client has sent.
type commitWrites struct{ atomic.Int64 }

func (w *commitWrites) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.OffsetCommit.Int16() {
		w.Add(1)
	}
}

func (l *Load) beMember(commits *atomic.Int64) {
	life, end := context.WithCancel(l.consuming)
	defer end()
	writes := &commitWrites{}
	options := memberOptions(ReadingGroup, kgo.WithHooks(writes))
	if l.Seed%2 == 1 {
		options = append(options, kgo.ServerSideBalancer())
	}
	c := l.kafkaClient(life, options...)
	for l.rest(life) && !l.memberLeaves.Swap(false) {
		// A poll ends when idle too, so that a commit that failed is made again.
		waiting, cancel := context.WithTimeout(life, idlePoll)
		c.PollFetches(waiting).EachRecord(func(record *kgo.Record) {
			l.See(history.Sighting{Position: positionOf(record), Body: nameOf(record.Value), Reader: ReadingGroup})
		})
		cancel()
		commits.Add(l.commitOffsets(life, c, writes))
	}
	_ = c.LeaveGroupContext(life) // If it fails, the session runs out.
}

// commitOffsets returns how many were confirmed.
func (l *Load) commitOffsets(ctx context.Context, c *kgo.Client, writes *commitWrites) (confirmed int64) {
	offsets, calls := c.UncommittedOffsets(), map[int32]*history.OffsetCall{}
	for partition, at := range offsets[MetersTopic] {
		calls[partition] = l.BeginCommit(readingOffset(partition, at.Offset))
	}
	if len(calls) == 0 {
		return 0
	}
	writes.Store(0)
	c.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		for i := 0; err == nil && i < len(response.Topics); i++ {
			for _, p := range response.Topics[i].Partitions {
				if p.ErrorCode != 0 {
					continue
				}
				// The client repeats a commit by itself, and the try that it gave up on may still arrive.
				if writes.Load() > 1 {
					l.BeginCommit(calls[p.Partition].GroupOffset)
				}
				l.End(&calls[p.Partition].Span, history.Done)
				confirmed++
			}
		}
	})
	return confirmed
}

func readingOffset(partition int32, offset int64) history.GroupOffset {
	return history.GroupOffset{Group: ReadingGroup, Position: history.Position{Topic: MetersTopic, Partition: partition, Offset: offset}}
}

func (l *Load) watchOffsets() {
	for l.restLonger(l.consuming) {
		asked := l.Now()
		group, err := l.http.Group(l.consuming, ReadingGroup)
		if err != nil && client.StatusOf(err) != http.StatusNotFound {
			continue
		}
		offsets := map[int32]int64{}
		for partition := range int32(meterPartitions) {
			offsets[partition] = -1
		}
		for _, o := range group.Offsets {
			offsets[o.Partition] = o.Offset
		}
		for partition, offset := range offsets {
			l.ReadOffset(asked, readingOffset(partition, offset))
		}
	}
}

func (l *Load) caughtUp(name string) error {
	topic, err := l.Admin.Topic(l.consuming, MetersTopic)
	if err != nil {
		return err
	}
	group, err := l.Admin.Group(l.consuming, name)
	var committed int64
	for _, o := range group.Offsets {
		committed += o.Offset
	}
	return wantAtLeast("the offsets of the group "+name, committed, topic.Stats.Events, err)
}

// bill is one life of the only member of billingGroup, which lasts until its first error. The next takes over its place
// in the group, and fences what it left open.
func (l *Load) bill(billed *atomic.Int64) {
	life, end := context.WithCancel(l.consuming)
	defer end()
	session, err := kgo.NewGroupTransactSession(l.kafkaOptions(memberOptions(billingGroup,
		kgo.WithContext(life), kgo.InstanceID("biller"), kgo.TransactionalID("billing"), kgo.TransactionTimeout(2*time.Second),
		kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1), kgo.ConcurrentTransactionsBackoff(Pace))...)...)
	if err != nil {
		l.t.Error(err)
		return
	}
	context.AfterFunc(life, session.Close)
	_, _, err = session.Client().ProducerID(life)
	for sound := err == nil; sound && l.rest(life); {
		fetches := session.PollRecords(life, 20)
		if records := fetches.Records(); len(records) > 0 {
			patience := time.AfterFunc(l.CallTimeout, end)
			var outcome history.Outcome
			if outcome, sound = l.billRecords(life, session, records); outcome == history.Done {
				billed.Add(1)
			}
			patience.Stop()
		}
	}
}

// billRecords aborts a transaction now and then, and walks away from others. It reports whether the session is fit for another.
func (l *Load) billRecords(ctx context.Context, session *kgo.GroupTransactSession, read []*kgo.Record) (outcome history.Outcome, sound bool) {
	var keys []string
	var acks []*history.Ack
	for _, record := range read {
		keys, acks = append(keys, string(record.Key)), append(acks, l.ack(l.Receive(deliveryOf(billingGroup, record, 0))))
	}
	t, parcels := l.beginTransfers(offsetsDoor, keys, acks)
	defer func() { l.EndTransaction(t, outcome) }()
	if session.Begin() != nil || session.ProduceSync(ctx, recordsOf(parcels)...).FirstErr() != nil || l.fumbles() && rand.IntN(3) == 0 {
		return history.Failed, false
	}
	commit := kgo.TransactionEndTry(!l.fumbles())
	if commit {
		l.AskToCommit(t)
	}
	switch committed, err := session.End(ctx, commit); {
	case committed && err == nil:
		return history.Done, true
	case err != nil && bool(commit):
		return history.Unknown, false
	default:
		return history.Failed, err == nil
	}
}
