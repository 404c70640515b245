package cluster_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/client"
	"waybill/internal/door/kafka/kafkatest"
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
	producer, err := kgo.NewClient(
		kgo.SeedBrokers(heir.Kafka), kgo.SASL(plain.Auth{User: appUser, Pass: appSecret}.AsMechanism()), kgo.DisableClientMetrics(),
		kgo.DefaultProduceTopic("payments"), kgo.TransactionalID("teller"), kgo.TransactionTimeout(10*time.Minute),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.RetryTimeout(kafkatest.Patience), kgo.RequestRetries(1000),
	)
	must(t, err)
	defer producer.Close()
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
