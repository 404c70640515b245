package workload

import (
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/interop/history"
)

// Each transaction writes a debit and a credit, to a topic each. Workers make them from payments, through
// /v1/transact, and a Kafka producer makes more by itself.
const (
	paymentsTopic = "payments"
	debitsTopic   = "debits"
	creditsTopic  = "credits"

	// clearingQueue takes the payments, and accountsQueue the debits and credits.
	clearingQueue   = "clearing"
	accountsQueue   = "accounts"
	committedReader = "a read_committed Kafka consumer"

	transactDoor = "transact"
)

var transferTopics = []string{debitsTopic, creditsTopic}

// transfers is the state of the transactional load.
type transfers struct {
	// serial makes the writes of each try differ from those of any other.
	serial atomic.Int64
	// read counts what committedReader has had.
	read atomic.Int64
}

func (l *Load) startTransactions() {
	l.startTransfers()
	l.declareTopic(paymentsTopic, nil)
	l.declareQueue(clearingQueue, paymentsTopic, object{"inbox": object{"dedup_window": longerThanAnyJump}})
	l.books = append(l.books, clearingQueue)
	l.startKafkaTransactions()
	l.produceOn("payer", paymentsTopic, l.sendHTTP, clearingQueue)
	cleared := l.counter(transactDoor)
	for range 2 {
		l.consumers.Go(func() { l.clearPayments(cleared) })
	}
}

// startTransfers starts the readers of the debits and credits, unless another part has.
func (l *Load) startTransfers() {
	if l.transfers != nil {
		return
	}
	l.transfers = &transfers{}
	for _, topic := range transferTopics {
		l.declareTopic(topic, nil)
	}
	l.declareQueue(accountsQueue, debitsTopic, object{"bindings": []object{{"topic": debitsTopic}, {"topic": creditsTopic}}})
	l.logs, l.books = append(l.logs, transferTopics...), append(l.books, accountsQueue)
	l.consumers.Go(func() { l.workHTTP(accountsQueue) })
	reader := l.kafkaClient(l.consuming, kgo.ConsumeTopics(transferTopics...), kgo.FetchIsolationLevel(l.Tamper.isolation()),
		kgo.FetchMaxWait(idlePoll), kgo.AlwaysRetryEOF())
	l.consumers.Go(func() { l.readKafka(reader, committedReader, &l.transfers.read) })
}

// beginTransfers records a transaction that has a debit and a credit for each key.
func (l *Load) beginTransfers(door string, keys []string, acks []*history.Ack) (t *history.Transaction, parcels []parcel) {
	var writes []history.Publish
	for _, topic := range transferTopics {
		for _, key := range keys {
			p := parcel{topic: topic, key: topic + ":" + key, readers: []string{accountsQueue, committedReader, finalReader}}
			p = p.numbered(int(l.transfers.serial.Add(1)))
			parcels, writes = append(parcels, p), append(writes, p.publish(door))
		}
	}
	return l.BeginTransaction(door, writes, acks), parcels
}

// clearPayments makes one transaction of each receive, in which key order allows no key twice.
func (l *Load) clearPayments(cleared *atomic.Int64) {
	for l.rest(l.consuming) {
		deliveries, got := l.receiveHTTP(clearingQueue)
		if len(deliveries) == 0 {
			continue
		}
		var keys, receipts []string
		var acks []*history.Ack
		for i, d := range deliveries {
			keys, receipts, acks = append(keys, d.Key), append(receipts, d.Receipt), append(acks, l.ack(got[i]))
		}
		t, parcels := l.beginTransfers(transactDoor, keys, acks)
		call := client.Transaction{Acks: []client.Acks{{Subscription: clearingQueue, Receipts: receipts}}}
		for _, p := range parcels {
			call.Publishes = append(call.Publishes, client.Publishes{Topic: p.topic, Events: []client.Event{{Key: p.key, Body: p.body}}})
		}
		if l.fumbles() {
			call.Publishes = append(call.Publishes, client.Publishes{Topic: "missing", Events: make([]client.Event, 1)})
		}
		l.AskToCommit(t)
		outcome := l.transact(call)
		if l.EndTransaction(t, outcome); outcome == history.Done {
			cleared.Add(1)
		} else {
			_, _ = l.http.Nack(l.consuming, clearingQueue, client.Failure{}, receipts...) // If it is lost, the lease runs out.
		}
	}
}

// transact repeats a call until it is answered. A refusal of a repeat holds for the tries before it
// too, because one that had committed would make it a duplicate.
func (l *Load) transact(call client.Transaction) history.Outcome {
	for {
		_, err := l.http.Transact(l.consuming, call)
		if outcome := OutcomeOf(err); outcome != history.Unknown || !l.rest(l.consuming) {
			return outcome
		}
	}
}

// transfersAreRead is part of being drained. A transaction that was left open hides the rest of its
// partitions from readers of the log until it times out, though not from a subscription.
func (l *Load) transfersAreRead() error {
	if l.transfers == nil {
		return nil
	}
	accounts, err := l.Admin.Subscription(l.consuming, accountsQueue)
	if err != nil {
		return err
	}
	logged, read := int64(len(l.readLogs(transferTopics...))), l.transfers.read.Load()
	if logged < accounts.Stats.Delivered || read < logged {
		return fmt.Errorf("%s got %d events, the log shows %d, and %s has read %d", accountsQueue, accounts.Stats.Delivered, logged, committedReader, read)
	}
	return nil
}
