package cluster_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/client"
	"waybill/internal/door/kafka/kafkatest"
	"waybill/interop/harness"
)

func TestAnOpenKafkaTransactionSurvivesAFailover(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.Patience)
	defer cancel()
	nodes := startFleet(t, 2, newStoreURL(t), "")
	owner := nodes.awaitAgreement(t)["default"]
	heir := nodes.without(owner)[0]
	mustRun(t, heir, "topic", "create", "payments")
	mustRun(t, heir, "sub", "create", "ledger", "--topic", "payments")
	producer := kafkaClient(t, heir, kgo.DefaultProduceTopic("payments"), kgo.TransactionalID("teller"), kgo.TransactionTimeout(10*time.Minute))
	write := func(body string) { must(t, producer.ProduceSync(ctx, kgo.StringRecord(body)).FirstErr()) }
	pending := func() int64 {
		s, err := clientOf(t, heir, client.Options{}).Subscription(ctx, "ledger")
		must(t, err)
		return s.Stats.Pending
	}

	must(t, producer.BeginTransaction())
	write("debit")
	owner.Kill()
	write("credit")
	if n := pending(); n != 0 {
		t.Fatalf("%d are pending before the commit", n)
	}
	must(t, producer.EndTransaction(ctx, kgo.TryCommit))
	eventually(t, "both halves are pending", func() bool { return pending() == 2 })
}

func TestAnOperatorAbortsAKafkaTransactionThroughAnyNode(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 2, newStoreURL(t), "")
	other := nodes.without(nodes.awaitAgreement(t)["default"])[0]
	mustRun(t, other, "topic", "create", "payments")
	producer := kafkaClient(t, other, kgo.DefaultProduceTopic("payments"), kgo.TransactionalID("teller"), kgo.TransactionTimeout(10*time.Minute))
	must(t, producer.BeginTransaction())
	must(t, producer.ProduceSync(t.Context(), kgo.StringRecord("debit")).FirstErr())

	api := clientOf(t, other, client.Options{})
	if err := api.AbortKafkaTransaction(t.Context(), "teller", client.KafkaAbort{StartedAt: time.Now().Add(-time.Hour)}); client.StatusOf(err) != http.StatusConflict {
		t.Fatalf("aborting an earlier transaction gave %v", err)
	}
	mustRun(t, other, "transaction", "abort", "teller", "--yes")
	if open, err := api.KafkaTransactions(t.Context()); err != nil || len(open) != 0 {
		t.Errorf("still open: %+v, %v", open, err)
	}
	if producer.EndTransaction(t.Context(), kgo.TryCommit) == nil {
		t.Error("the producer committed")
	}
}

func TestTransactAndAShareGroupGoOnAfterAFailover(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*kafkatest.Patience)
	defer cancel()
	nodes := startFleet(t, 2, newStoreURL(t), "")
	owner := nodes.awaitAgreement(t)["default"]
	heir := nodes.without(owner)[0]
	mustRun(t, heir, "topic", "create", "orders")
	mustRun(t, heir, "topic", "create", "priced")
	mustRun(t, heir, "sub", "create", "pricing", "--topic", "orders")
	var confirmed atomic.Bool
	member := kafkaClient(t, heir, kgo.ShareGroup("packers"), kgo.ConsumeTopics("priced"), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			if len(results) > 0 && results.Ok() {
				confirmed.Store(true)
			}
		}))
	api := clientOf(t, heir, client.Options{})
	eventually(t, "the share group is bound", func() bool {
		s, err := api.Subscription(ctx, "packers")
		return err == nil && len(s.Bindings) == 1
	})
	mustRun(t, heir, "publish", "orders", "tea")
	received, err := api.Receive(ctx, "pricing", client.ReceiveOptions{Wait: client.Duration(10 * time.Second)})
	must(t, err)
	step := client.Transaction{
		Acks:      []client.Acks{{Subscription: "pricing", Receipts: []string{received[0].Receipt}}},
		Publishes: []client.Publishes{{Topic: "priced", Events: []client.Event{{Body: []byte("2.10")}}}},
	}
	_, err = api.Transact(ctx, step)
	must(t, err)
	taken := 0
	take := func() {
		poll, stop := context.WithTimeout(ctx, 100*time.Millisecond)
		defer stop()
		for _, record := range member.PollFetches(poll).Records() {
			if taken++; string(record.Value) != "2.10" || record.Offset != 0 {
				t.Fatalf("got %+v", record)
			}
		}
	}
	eventually(t, "the member has the record", func() bool { take(); return taken > 0 })

	owner.Kill()
	eventually(t, "the repeat is a duplicate", func() bool {
		again, err := api.Transact(ctx, step)
		return err == nil && again.Duplicate
	})
	// The member may fetch from the heir before a heartbeat tells it to join again. It then starts a new session, and
	// drops its accept of what it had fetched, which FlushAcks does not report. That record comes again when its lock ends.
	eventually(t, "it is delivered once", func() bool {
		take()
		member.MarkAcks(kgo.AckAccept)
		must(t, member.FlushAcks(ctx))
		promised := confirmed.Load()
		s, err := api.Subscription(ctx, "packers")
		delivered := err == nil && s.Stats.Delivered == 1 && s.Stats.Pending == 0
		if err == nil && promised && !delivered {
			t.Fatalf("an accept was confirmed, and the group has %+v", s.Stats)
		}
		return delivered
	})
	if taken < 2 {
		t.Error("the record was not accepted before the failover, and did not come again")
	}
}

// kafkaClient keeps trying through a failover.
func kafkaClient(t *testing.T, seed *harness.Waybill, opts ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(seed.Kafka), kgo.SASL(plain.Auth{User: appUser, Pass: appSecret}.AsMechanism()), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.RetryTimeout(kafkatest.Patience), kgo.RequestRetries(1000),
	)...)
	must(t, err)
	t.Cleanup(c.Close)
	return c
}
