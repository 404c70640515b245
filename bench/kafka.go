package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"waybill/interop/peers"
)

const kafkaPartitions = 4

// kafkaWork is how the one client is set up for all contenders. The size of a batch decides how
// often a broker syncs, and the common clients' defaults differ sixty-fold.
type kafkaWork struct {
	name, batches string
	batchBytes    int32
	messages      int
}

// compareKafka has two ways to meet its target, because no broker that syncs can outrun the disk.
func compareKafka() comparison {
	c := kafkaWork{"kafka", "1 MB, franz-go's default", 1_000_012, 500_000}.compare(target{
		atLeast: 1.1, or: &target{unit: perSecond, of: "Waybill", over: syncedDisk.name, atLeast: 0.9},
	})
	c.contenders = append(c.contenders, syncedDisk)
	return c
}

func compareKafkaSmallBatches() comparison {
	return kafkaWork{"kafka-small-batches", "16 KiB, the Java client's default", 16 << 10, 200_000}.compare(target{atLeast: 2})
}

// compare takes the bounds of Waybill's rate over that of the Kafka that does not sync.
func (work kafkaWork) compare(overLazy target) comparison {
	const waybill, lazy, synced = "Waybill", "Apache Kafka", "Apache Kafka, flush.messages=1"
	overLazy.unit, overLazy.of, overLazy.over = perSecond, waybill, lazy
	run := kafkaRun(work.run)
	return comparison{
		name: work.name, messages: work.messages,
		work: "franz-go produces with acks=all to 4 partitions while a group consumes; batches of up to " + work.batches,
		contenders: []contender{
			onServer(waybill, "", func(_ context.Context, s *server) (runner, error) { return run.warmed(s.Kafka, s.PID()), nil }),
			{name: lazy, durability: "does not sync", start: run.onApacheKafka()},
			{name: synced, durability: "syncs every batch", start: run.onApacheKafka("log.flush.interval.messages=1")},
		},
		targets: []target{{unit: perSecond, of: waybill, over: synced, atLeast: 1}, overLazy},
	}
}

// kafkaRun is one run against the Kafka broker at an address, whose process has that id.
type kafkaRun func(ctx context.Context, address string, pid, messages int) (figures, error)

func (run kafkaRun) onApacheKafka(properties ...string) starter {
	return func(ctx context.Context) (runner, func(), error) {
		// Deleted topics leave the disk and the page cache at once, and not during a rival's run.
		k, err := peers.StartKafka(ctx, peers.KafkaOptions{FullSpeed: true, Properties: append(properties, "log.segment.delete.delay.ms=0")})
		if err != nil {
			return nil, nil, err
		}
		return run.warmed(k.Addr, k.PID()), func() { k.Close() }, nil
	}
}

// warmed lengthens the warm-up, because a JVM is slow until it has compiled its hot paths.
func (run kafkaRun) warmed(address string, pid int) runner {
	warm := false
	return func(ctx context.Context, messages int) (figures, error) {
		if !warm {
			warm, messages = true, 3*messages
		}
		return run(ctx, address, pid, messages)
	}
}

// withKafkaClients makes a topic, a producer and a group's consumer for measure, and removes them afterwards.
func withKafkaClients(ctx context.Context, address string, partitions int32, batching kgo.Opt, measure func(producer, consumer *kgo.Client) (figures, error)) (figures, error) {
	topic := "bench-" + rand.Text()
	shared := []kgo.Opt{kgo.SeedBrokers(address), kgo.MetadataMinAge(10 * time.Millisecond), kgo.DisableClientMetrics()}
	// A busy Kafka takes a while to know a topic that it has just made.
	producer, err := kgo.NewClient(append(shared, kgo.DefaultProduceTopic(topic), kgo.UnknownTopicRetries(-1), kgo.ProducerBatchCompression(kgo.NoCompression()), batching)...)
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	admin := kadm.NewClient(producer)
	if _, err := admin.CreateTopic(ctx, partitions, 1, nil, topic); err != nil {
		return nil, err
	}
	defer admin.DeleteTopic(ctx, topic) //nolint:errcheck // The figures stand without it.
	consumer, err := kgo.NewClient(append(shared, kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic))...)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	return measure(producer, consumer)
}

func (work kafkaWork) run(ctx context.Context, address string, pid, messages int) (figures, error) {
	return withKafkaClients(ctx, address, kafkaPartitions, kgo.ProducerBatchMaxBytes(work.batchBytes), func(producer, consumer *kgo.Client) (figures, error) {
		// One message first, so that joining the group is not timed.
		if err := exchangeKafka(ctx, producer, consumer, 1); err != nil {
			return nil, err
		}
		return rateAndCPU(pid, messages, func() error { return exchangeKafka(ctx, producer, consumer, messages) })
	})
}

// exchangeKafka returns once each message has been acknowledged, read exactly once and committed.
func exchangeKafka(ctx context.Context, producer, consumer *kgo.Client, messages int) error {
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		// The number is in the key, so that all records can share one payload.
		payload, outcome := make([]byte, payloadBytes), kgo.AbortingFirstErrPromise(producer)
		rand.Read(payload)
		for n := range uint32(messages) {
			producer.Produce(ctx, &kgo.Record{Key: binary.BigEndian.AppendUint32(nil, n), Value: payload}, outcome.Promise())
		}
		return outcome.Err()
	})
	both.Go(func() error {
		if err := readEachOnce(ctx, consumer, messages); err != nil {
			return err
		}
		return consumer.CommitUncommittedOffsets(ctx)
	})
	return both.Wait()
}

// readEachOnce reads whole payloads until it has seen every number below messages as a key.
func readEachOnce(ctx context.Context, consumer *kgo.Client, messages int) error {
	seen := make([]bool, messages)
	for left := messages; left > 0; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			n := binary.BigEndian.Uint32(record.Key)
			if seen[n] || len(record.Value) != payloadBytes {
				return fmt.Errorf("message %d came twice, or with %d bytes", n, len(record.Value))
			}
			seen[n] = true
			left--
		}
	}
	return nil
}
