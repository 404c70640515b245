package amqp

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/admin/audit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
)

func TestWhatDestroysMessagesIsRecorded(t *testing.T) {
	d := startGuardedDoor(t)
	ch := d.channelAs("admin")
	exchange := func(name, retention string) error {
		return ch.ExchangeDeclare(name, "fanout", true, false, false, false, amqp091.Table{"x-retention": retention})
	}
	remove := func(queue string) error { return errorOf(ch.QueueDelete(queue, false, false, false)) }
	d.check(errors.Join(exchange("x", "1h"), exchange("x", "2h"), exchange("y", "1h"), ch.ExchangeBind("y", "", "x", false, nil),
		ch.declare("q", amqp091.Table{"x-retention": "forever"}), ch.declare("log", amqp091.Table{argQueueType: stream}),
		ch.QueueBind("q", "k", "x", false, nil), ch.QueueBind("log", "", "x", false, nil)))
	for _, name := range []string{"empty reply", "unread reply"} {
		must(ch.QueueDeclare(name, false, false, true, false, nil))
	}
	ch.send("x", "", "1", nil)
	ch.send("x", "", "2", nil)
	must(ch.QueuePurge("q", false))
	ch.send("", "q", "3", nil)
	ch.send("", "unread reply", "4", nil)
	d.check(errors.Join(
		ch.QueueUnbind("q", "k", "x", nil), ch.QueueUnbind("q", "k", "x", nil), ch.ExchangeUnbind("y", "", "x", false, nil),
		exchange("x", "90m"), ch.declare("q", amqp091.Table{"x-retention": "1h"}),
		remove("q"), remove("q"), remove("log"), remove("empty reply"), remove("unread reply"),
		ch.ExchangeDelete("x", false, false), ch.ExchangeDelete("x", false, false)))

	actions, _, err := audit.List(t.Context(), must(d.server.config.Directory.Namespace(t.Context(), "shop")), audit.Query{})
	d.check(err)
	var got []string
	for _, a := range slices.Backward(actions) {
		got = append(got, fmt.Sprintf("%s %s %s %s%s %d", a.User, a.Via, a.Verb, a.Subscription, a.Subject, a.Count))
	}
	if want := []string{
		"admin amqp discard q 2",
		"admin amqp update q 0", "admin amqp update topic y 0",
		"admin amqp update topic x 0", "admin amqp update q 0",
		"admin amqp delete q 1", "admin amqp delete topic amq.stream.log 2", "admin amqp delete unread reply 1",
		"admin amqp delete topic x 2",
	}; !slices.Equal(got, want) {
		t.Errorf("got:\n%s", strings.Join(got, "\n"))
	}
}

func TestOtherDoorsCannotConsumeAnExclusiveQueue(t *testing.T) {
	d := startPlainDoor(t)
	ch := d.channel()
	must(ch.QueueDeclare("own", false, false, true, false, nil))
	ch.send("", "own", "m", nil)
	if _, err := d.ns.Workers.Receive(t.Context(), "own", delivery.ReceiveOptions{}); !errors.Is(err, errs.ErrExclusive) {
		t.Fatalf("a receive gave %v", err)
	}
	ch.want("own", "m")
}
