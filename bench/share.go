package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

const (
	shareConsumers = 8
	// shareBatchBytes is the Java producer's default. Kafka gives a member whole batches, so far larger ones would idle most members.
	shareBatchBytes = 16 << 10
)

func compareShare() comparison {
	const waybill, lazy, synced = "Waybill", "Apache Kafka", "Apache Kafka, flush.messages=1"
	const statePartitions = "share.coordinator.state.topic.num.partitions=50" // Kafka's default, which tests lower
	run := kafkaRun(runShare)
	return comparison{
		name: "kafka-share", messages: 300_000,
		work: "8 franz-go share consumers drain a backlog from 4 partitions, 500 records to a fetch, and accept each",
		contenders: []contender{
			onServer(waybill, "", func(_ context.Context, s *server) (runner, error) { return run.warmed(s.Kafka, s.PID()), nil }),
			{name: lazy, durability: "does not sync", start: run.onApacheKafka(statePartitions)},
			{name: synced, durability: "syncs every batch and acknowledgement", start: run.onApacheKafka(statePartitions, "log.flush.interval.messages=1")},
		},
		targets: []target{
			{unit: perSecond, of: waybill, over: synced, atLeast: 2},
			{unit: perSecond, of: waybill, over: lazy, atLeast: 2},
		},
	}
}

func runShare(ctx context.Context, address string, pid, messages int) (figures, error) {
	name := "bench-" + rand.Text()
	shared := []kgo.Opt{kgo.SeedBrokers(address), kgo.MetadataMinAge(10 * time.Millisecond), kgo.DisableClientMetrics()}
	producer, err := kgo.NewClient(append(shared, kgo.DefaultProduceTopic(name),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(shareBatchBytes))...)
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	admin := kadm.NewClient(producer)
	if _, err := admin.CreateTopic(ctx, kafkaPartitions, 1, nil, name); err != nil {
		return nil, err
	}
	defer admin.DeleteTopic(ctx, name) //nolint:errcheck // The figures stand without it.
	defer admin.DeleteGroup(ctx, name) //nolint:errcheck // As above.
	if err := startAtEarliest(ctx, producer, name); err != nil {
		return nil, err
	}

	// The members join, and then pause while the backlog is written, so that neither is timed.
	drain := shareDrain{seen: make([]atomic.Bool, messages)}
	for range shareConsumers {
		member, err := kgo.NewClient(append(shared, kgo.ShareGroup(name), kgo.ConsumeTopics(name), kgo.ShareMaxRecords(500), kgo.FetchMaxWait(shareWait),
			kgo.ShareAckCallback(drain.noteAcks))...)
		if err != nil {
			return nil, err
		}
		defer member.Close()
		drain.members = append(drain.members, member)
	}
	if err := drain.pauseOnceAssigned(ctx, admin, name); err != nil {
		return nil, err
	}
	payload, outcome := make([]byte, payloadBytes), kgo.AbortingFirstErrPromise(producer)
	rand.Read(payload)
	for n := range uint32(messages) {
		producer.Produce(ctx, &kgo.Record{Key: binary.BigEndian.AppendUint32(nil, n), Value: payload}, outcome.Promise())
	}
	if err := outcome.Err(); err != nil {
		return nil, err
	}

	cpuBefore, err := cpuTime(pid)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	if err := drain.run(ctx, name); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	cpuAfter, err := cpuTime(pid)
	return figures{
		perSecond:     float64(messages) / elapsed.Seconds(),
		cpuPerMillion: (cpuAfter - cpuBefore).Seconds() * 1e6 / float64(messages),
	}, err
}

// startAtEarliest also shortens the heartbeat, by which Kafka hands out its assignments.
func startAtEarliest(ctx context.Context, client *kgo.Client, group string) error {
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "share.auto.offset.reset", Value: new("earliest")}, {Name: "share.heartbeat.interval.ms", Value: new("1000")},
		},
	}}}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}

// shareWait is short because the last acknowledgements are answered only when their fetch ends.
const shareWait = 10 * time.Millisecond

type shareDrain struct {
	members []*kgo.Client
	seen    []atomic.Bool
	count   atomic.Int64
	refused atomic.Pointer[error]
}

func (d *shareDrain) noteAcks(_ *kgo.Client, results kgo.ShareAckResults) {
	// Kafka now and then forgets a session. The records then count as accepted, which is in its favour.
	if err := results.Error(); err != nil && !errors.Is(err, kerr.ShareSessionNotFound) {
		d.refused.Store(&err)
	}
}

func (d *shareDrain) pauseOnceAssigned(ctx context.Context, admin *kadm.Client, name string) error {
	for assigned := 0; assigned < len(d.members); {
		groups, err := admin.DescribeShareGroups(ctx, name)
		if err != nil && ctx.Err() != nil {
			return err
		}
		assigned = 0
		for _, m := range groups[name].Members {
			if m.MemberEpoch == groups[name].GroupEpoch && len(m.Assignment) > 0 {
				assigned++
			}
		}
		time.Sleep(10 * shareWait)
	}
	for _, member := range d.members {
		member.PauseFetchTopics(name)
	}
	time.Sleep(20 * shareWait) // for the fetches under way to end
	return nil
}

// run returns once each message has been read, which Kafka lets happen twice, and the server has confirmed its acceptance.
func (d *shareDrain) run(ctx context.Context, topic string) error {
	all, ctx := errgroup.WithContext(ctx)
	polling, drained := context.WithCancel(ctx)
	defer drained()
	for _, member := range d.members {
		member.ResumeFetchTopics(topic)
		all.Go(func() error {
			for polling.Err() == nil {
				fetches := member.PollFetches(polling)
				if err := fetches.Err(); err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, kerr.ShareSessionNotFound) {
					return err
				}
				var fresh int64
				for record := range fetches.RecordsAll() {
					if n := binary.BigEndian.Uint32(record.Key); len(record.Value) != payloadBytes {
						return fmt.Errorf("message %d came with %d bytes", n, len(record.Value))
					} else if !d.seen[n].Swap(true) {
						fresh++
					}
				}
				member.MarkAcks(kgo.AckAccept)
				if d.count.Add(fresh) == int64(len(d.seen)) {
					drained()
				}
			}
			return errors.Join(ctx.Err(), member.FlushAcks(ctx))
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	if refused := d.refused.Load(); refused != nil {
		return *refused
	}
	return nil
}
