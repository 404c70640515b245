package amqp

import (
	"errors"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/transactions"
	"waybill/internal/core/txn"
	"waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
)

func TestAStreamAndAQueueGetOnlyWhatAKafkaTransactionCommits(t *testing.T) {
	d := startPlainDoor(t)
	ch := d.channel()
	d.check(errors.Join(
		ch.ExchangeDeclare("x", "fanout", true, false, false, false, nil), ch.Qos(10, 0, false),
		ch.declare("log", amqp091.Table{argQueueType: stream}), ch.QueueBind("log", "", "x", false, nil),
		ch.declare("q", nil), ch.QueueBind("q", "", "x", false, nil),
	))
	streamed := must(ch.Consume("log", "", false, false, false, false, amqp091.Table{argStreamOffset: "first"}))
	from := transactions.Caller{Name: "p", Implicit: true, Producer: must(d.ns.Transactions.Start(t.Context(), "p", time.Minute, txn.NoProducer))}
	for _, body := range []string{"aborted", "committed"} {
		batch := kafkatest.Batch(kafkatest.InTransaction(from.ID, from.Epoch, 0), body)
		must(d.ns.Publish(t.Context(), broker.Publication{Topic: "x", HasPartition: true, Events: must(event.DecodeKafka(batch)), Kafka: batch, Transaction: &from}))
		ch.want("q", "")
		from.Producer = must(d.ns.Transactions.End(t.Context(), from, body == "committed"))
	}
	ch.want("q", "committed")
	if got := await(d, must(ch.Consume("log", "", false, false, false, false, amqp091.Table{argStreamOffset: "last"}))); string(got.Body) != "committed" {
		t.Fatalf("the last of the stream is %q", got.Body)
	}
	ch.send("x", "", "plain", nil)
	for _, want := range []string{"committed", "plain"} {
		if got := await(d, streamed); string(got.Body) != want {
			t.Fatalf("the stream gave %q, want %q", got.Body, want)
		}
	}
}
