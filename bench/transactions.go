package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

const transactionRecords = 100

// compareTransactions has each producer commit one transaction after another. One alone measures the
// time of a transaction, and several how well a broker shares its work among them.
func compareTransactions(name string, producers int) comparison {
	const waybill, lazy, synced = "Waybill", "Apache Kafka", "Apache Kafka, flush.messages=1"
	run := kafkaRun(func(ctx context.Context, address string, pid, messages int) (figures, error) {
		return runTransactions(ctx, address, pid, producers, max(messages/transactionRecords/producers, 1))
	})
	return comparison{
		name: name, family: "kafka-transactions", messages: 20_000 * min(producers, 3),
		work: fmt.Sprintf("franz-go commits transactions of %d records over %d partitions, %d at a time, while a read_committed consumer reads",
			transactionRecords, kafkaPartitions, producers),
		contenders: []contender{
			onServer(waybill, "", func(_ context.Context, s *server) (runner, error) { return run.warmed(s.Kafka, s.PID()), nil }),
			{name: lazy, durability: "does not sync", start: run.onApacheKafka()},
			{name: synced, durability: "syncs every batch", start: run.onApacheKafka("log.flush.interval.messages=1")},
		},
		targets: []target{
			{unit: perSecond, of: waybill, over: synced, atLeast: 1},
			{unit: perSecond, of: waybill, over: lazy, atLeast: 1},
		},
	}
}

func runTransactions(ctx context.Context, address string, pid, producerCount, transactionsEach int) (figures, error) {
	topic := "bench-" + rand.Text()
	// Kafka has a producer try again while its last transaction's markers are being written. The
	// usual pause before that would be most of what is measured.
	shared := []kgo.Opt{
		kgo.SeedBrokers(address), kgo.MetadataMinAge(10 * time.Millisecond), kgo.DisableClientMetrics(), kgo.ConcurrentTransactionsBackoff(time.Millisecond),
	}
	consumer, err := kgo.NewClient(append(shared, kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	admin := kadm.NewClient(consumer)
	if _, err := admin.CreateTopic(ctx, kafkaPartitions, 1, nil, topic); err != nil {
		return nil, err
	}
	defer admin.DeleteTopic(ctx, topic) //nolint:errcheck // The figures stand without it.
	consumer.AddConsumeTopics(topic)
	producers := make([]*kgo.Client, producerCount)
	for i := range producers {
		producers[i], err = kgo.NewClient(append(shared, kgo.DefaultProduceTopic(topic), kgo.TransactionalID(fmt.Sprint(topic, "-", i)),
			kgo.ProducerBatchCompression(kgo.NoCompression()))...)
		if err != nil {
			return nil, err
		}
		defer producers[i].Close()
	}

	// One transaction each first, so that finding the coordinator is not timed.
	if err := exchangeTransactions(ctx, producers, consumer, 1); err != nil {
		return nil, err
	}
	cpuBefore, err := cpuTime(pid)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	if err := exchangeTransactions(ctx, producers, consumer, transactionsEach); err != nil {
		return nil, err
	}
	elapsed, messages := time.Since(start), float64(producerCount*transactionsEach*transactionRecords)
	cpuAfter, err := cpuTime(pid)
	return figures{perSecond: messages / elapsed.Seconds(), cpuPerMillion: (cpuAfter - cpuBefore).Seconds() * 1e6 / messages}, err
}

// exchangeTransactions returns once each message has been committed, and read exactly once.
func exchangeTransactions(ctx context.Context, producers []*kgo.Client, consumer *kgo.Client, transactionsEach int) error {
	all, ctx := errgroup.WithContext(ctx)
	each, payload := transactionsEach*transactionRecords, make([]byte, payloadBytes)
	rand.Read(payload)
	for i, producer := range producers {
		all.Go(func() (err error) {
			for first := i * each; first < (i+1)*each && err == nil; first += transactionRecords {
				err = commitTransaction(ctx, producer, first, payload)
			}
			return err
		})
	}
	all.Go(func() error { return readEachOnce(ctx, consumer, len(producers)*each) })
	return all.Wait()
}

func commitTransaction(ctx context.Context, producer *kgo.Client, first int, payload []byte) error {
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	outcome := kgo.AbortingFirstErrPromise(producer)
	for n := range transactionRecords {
		producer.Produce(ctx, &kgo.Record{Key: binary.BigEndian.AppendUint32(nil, uint32(first+n)), Value: payload}, outcome.Promise())
	}
	if err := cmp.Or(producer.Flush(ctx), outcome.Err()); err != nil {
		return err
	}
	return producer.EndTransaction(ctx, kgo.TryCommit)
}
