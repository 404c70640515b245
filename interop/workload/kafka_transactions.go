package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/interop/history"
)

const kafkaTransactionDoor = "kafka-transaction"

// startKafkaTransactions has one producer after another under one transactional id. Each lives until its first
// error, and leaves what it had open for the next to fence.
func (l *Load) startKafkaTransactions() {
	committed, random := l.counter(kafkaTransactionDoor), rand.New(rand.NewPCG(l.Seed, 1<<32))
	l.producers.Go(func() {
		for n := 0; l.producing.Err() == nil; {
			life, end := context.WithCancel(l.consuming)
			c := l.kafkaClient(life, kgo.TransactionalID("transfers"), kgo.TransactionTimeout(2*time.Second),
				kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1), kgo.AlwaysRetryEOF(), kgo.ConcurrentTransactionsBackoff(Pace))
			for sound := true; sound && l.rest(l.producing); n++ {
				patience := time.AfterFunc(l.CallTimeout, end)
				first := random.IntN(keysPerProducer)
				keys := []string{fmt.Sprint("kafka", first), fmt.Sprint("kafka", (first+1)%keysPerProducer)}
				var outcome history.Outcome
				if outcome, sound = l.kafkaTransaction(life, c, keys, n); outcome == history.Done {
					committed.Add(1)
				}
				patience.Stop()
			}
			end()
		}
	})
}

// kafkaTransaction aborts one in four, and walks away from one in sixteen. It reports whether the client is fit for another.
func (l *Load) kafkaTransaction(ctx context.Context, c *kgo.Client, keys []string, n int) (outcome history.Outcome, sound bool) {
	t, parcels := l.beginTransfers(kafkaTransactionDoor, keys, nil)
	defer func() { l.EndTransaction(t, outcome) }()
	records := recordsOf(parcels)
	if c.BeginTransaction() != nil || c.ProduceSync(ctx, records...).FirstErr() != nil {
		return history.Failed, false
	}
	// Readers get the time to see what they must not.
	switch l.rest(ctx); {
	case n%16 == 7:
		return history.Failed, false
	case n%4 == 1:
		return history.Failed, c.EndTransaction(ctx, kgo.TryAbort) == nil
	}
	if l.AskToCommit(t); c.EndTransaction(ctx, kgo.TryCommit) != nil {
		return history.Unknown, false
	}
	for i, record := range records {
		l.See(history.Sighting{Position: positionOf(record), Body: parcels[i].name})
	}
	return history.Done, true
}
