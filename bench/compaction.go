package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	mathrand "math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/interop/harness"
	"waybill/interop/peers"
)

const (
	compactedValueBytes = 100
	recordsPerKey       = 10
	// defaultMemoryMiB is the default of the setting memory.
	defaultMemoryMiB = 440

	keptRate       = "of its rate that a producer keeps"
	rateBeside     = "per second beside compaction"
	compactSeconds = "s to compact, the producer's turn included"
	diskLeft       = "of the disk left"
)

func compareCompaction() comparison {
	const waybill, kafka = "Waybill", "Apache Kafka"
	return comparison{
		name: "compaction", messages: 10_000_000, once: true,
		work: "one partition of 100-byte records, ten for each key, is compacted; franz-go produces as many to another topic, before and meanwhile",
		contenders: []contender{
			{name: waybill, durability: syncsAlways, start: withServer(harness.Options{}, func(_ context.Context, s *server) (runner, error) {
				return compactionRun{s.Kafka, s.DataDir, s.PID()}.run, nil
			})},
			{name: kafka, durability: "does not sync", start: func(ctx context.Context) (runner, func(), error) {
				k, err := peers.StartKafka(ctx, peers.KafkaOptions{FullSpeed: true, Properties: []string{"log.cleaner.backoff.ms=100", "log.segment.delete.delay.ms=0"}})
				if err != nil {
					return nil, nil, err
				}
				return compactionRun{k.Addr, k.Dir, k.PID()}.run, func() { k.Close() }, nil
			}},
		},
		targets: []target{
			{unit: keptRate, of: waybill, atLeast: 0.8},
			{unit: peakMemory, of: waybill, atMost: defaultMemoryMiB},
			{unit: compactSeconds, of: waybill, over: kafka},
		},
	}
}

// compactionRun is one server's part in the comparison.
type compactionRun struct {
	address, dir string
	pid          int
}

func (c compactionRun) client(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(opts, kgo.SeedBrokers(c.address), kgo.MetadataMinAge(10*time.Millisecond), kgo.DisableClientMetrics(),
		kgo.ProducerBatchCompression(kgo.NoCompression()))...)
}

func (c compactionRun) run(ctx context.Context, records int) (figures, error) {
	const topic = "state"
	producer, err := c.client()
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	admin, keys := kadm.NewClient(producer), max(records/recordsPerKey, 1)
	if _, err := admin.CreateTopic(ctx, 1, 1, nil, topic); err != nil {
		return nil, err
	}
	// latest holds the offset of each key's last record.
	latest, random := make([]int, keys), mathrand.New(mathrand.NewPCG(1, 1))
	_, err = produceKeyed(ctx, producer, topic, records, func(n int) int {
		key := n
		if n >= keys {
			key = random.IntN(keys)
		}
		latest[key] = n
		return key
	})
	if err != nil {
		return nil, err
	}
	diskBefore, err := diskMiB(c.dir)
	if err != nil {
		return nil, err
	}
	alone, err := produceElsewhere(ctx, producer, "alone", records)
	if err != nil {
		return nil, err
	}
	// The space of that topic is given back meanwhile, and not during the next.
	if err := rest(ctx, 5*time.Second); err != nil {
		return nil, err
	}

	began := time.Now()
	altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{
		{Name: "cleanup.policy", Value: new("compact")}, {Name: "max.compaction.lag.ms", Value: new("1000")}, {Name: "min.cleanable.dirty.ratio", Value: new("0")},
	}, topic)
	if err == nil {
		err = altered[0].Err
	}
	if err == nil { // Both servers look for work at least once a second.
		err = rest(ctx, time.Second)
	}
	if err == nil { // Kafka compacts only the segments that a later write has closed.
		_, err = produceKeyed(ctx, producer, topic, 1, func(int) int { return keys })
	}
	if err != nil {
		return nil, err
	}
	beside, err := produceElsewhere(ctx, producer, "beside", records)
	if err == nil {
		err = c.awaitCompaction(ctx, topic, latest)
	}
	if err != nil {
		return nil, err
	}
	measured := figures{perSecond: alone, rateBeside: beside, keptRate: beside / alone, compactSeconds: time.Since(began).Seconds()}
	if measured[peakMemory], err = peakResidentMiB(c.pid); err != nil {
		return nil, err
	}
	measured[diskLeft], err = c.awaitDisk(ctx, diskBefore)
	return measured, err
}

// produceKeyed returns the rate at which the records were acknowledged.
func produceKeyed(ctx context.Context, producer *kgo.Client, topic string, records int, keyOf func(n int) int) (float64, error) {
	// Values differ, or a store that compresses would have next to nothing to write.
	noise, outcome := make([]byte, mebibyte+compactedValueBytes), kgo.AbortingFirstErrPromise(producer)
	rand.Read(noise)
	began := time.Now()
	for n := range records {
		value := noise[n*compactedValueBytes%mebibyte:][:compactedValueBytes]
		producer.Produce(ctx, &kgo.Record{Topic: topic, Key: binary.BigEndian.AppendUint64(nil, uint64(keyOf(n))), Value: value}, outcome.Promise())
	}
	err := outcome.Err()
	return float64(records) / time.Since(began).Seconds(), err
}

// produceElsewhere measures a producer on a topic that it then deletes.
func produceElsewhere(ctx context.Context, producer *kgo.Client, topic string, records int) (float64, error) {
	admin := kadm.NewClient(producer)
	if _, err := admin.CreateTopic(ctx, 1, 1, nil, topic); err != nil {
		return 0, err
	}
	// One record first, so that finding the topic is not timed.
	if err := producer.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr(); err != nil {
		return 0, err
	}
	rate, err := produceKeyed(ctx, producer, topic, records, func(n int) int { return n })
	if err == nil {
		_, err = admin.DeleteTopic(ctx, topic)
	}
	return rate, err
}

// awaitCompaction returns once a consumer finds each key's last record, and no other.
func (c compactionRun) awaitCompaction(ctx context.Context, topic string, latest []int) error {
	for {
		if done, err := c.isCompact(ctx, topic, latest); done || err != nil {
			return err
		}
		if err := rest(ctx, time.Second); err != nil {
			return err
		}
	}
}

// isCompact stops at the first record that is superseded. It waits for ever for one that is lost.
func (c compactionRun) isCompact(ctx context.Context, topic string, latest []int) (bool, error) {
	consumer, err := c.client(kgo.ConsumeTopics(topic))
	if err != nil {
		return false, err
	}
	defer consumer.Close()
	for left := len(latest); left > 0; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return false, fmt.Errorf("with %d keys to go: %w", left, err)
		}
		for record := range fetches.RecordsAll() {
			if int64(latest[binary.BigEndian.Uint64(record.Key)]) != record.Offset {
				return false, nil
			}
			if left--; left == 0 {
				break
			}
		}
	}
	return true, nil
}

// awaitDisk gives a server up to a minute to come down to a fifth of what it had. A small store never does.
func (c compactionRun) awaitDisk(ctx context.Context, beforeMiB float64) (float64, error) {
	for waited := 0; ; waited++ {
		now, err := diskMiB(c.dir)
		if err != nil || now <= beforeMiB/5 || waited >= min(60, int(beforeMiB/10)) {
			return now / beforeMiB, err
		}
		if err := rest(ctx, time.Second); err != nil {
			return 0, err
		}
	}
}
