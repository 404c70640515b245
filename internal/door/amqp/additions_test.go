package amqp

import (
	"reflect"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// startTimedDoor returns a door and a way to move its clock.
func startTimedDoor(t *testing.T) (*door, func(time.Duration)) {
	t.Parallel()
	clock := brokertest.NewClock()
	d := startDoor(t, Config{}, broker.Options{Now: clock.Now})
	return d, func(by time.Duration) {
		clock.Advance(by)
		d.check(d.ns.Tick(t.Context()))
	}
}

func TestKeyOrderHoldsAcrossConsumers(t *testing.T) {
	for _, orderBy := range []string{"routing-key", "header:customer", "key"} {
		t.Run(orderBy, func(t *testing.T) {
			d := startPlainDoor(t)
			slow, fast := d.channel(), d.channel()
			d.check(slow.declare("q", amqp091.Table{"x-order-by": orderBy}))
			d.check(slow.QueueBind("q", "", "amq.fanout", false, nil))
			for _, body := range []string{"A1", "A2", "B1"} {
				key, headers := body, amqp091.Table{}
				if header := map[string]string{"header:customer": "customer", "key": headerKey}[orderBy]; header != "" {
					headers[header] = body[:1]
				} else {
					key = body[:1]
				}
				slow.send("amq.fanout", key, body, headers)
			}
			slow.want("q", "A1")
			fast.want("q", "B1")
			fast.want("q", "")
			d.check(slow.Close())
			d.check(fast.want("q", "A1").Ack(false))
			fast.want("q", "A2")
		})
	}
}

func TestAdditionsCanJoinAQueueThatExists(t *testing.T) {
	d := startPlainDoor(t)
	ch := d.channel()
	d.check(ch.declare("q", nil))
	d.check(ch.declare("q", amqp091.Table{"x-order-by": "routing-key", "x-retry-initial": 250, "x-retention": "7d"}))
	d.check(ch.declare("q", nil))
	s := must(d.ns.Subscriptions.Get("q"))
	if !s.Ordered || s.Retry.Initial != 250*time.Millisecond || s.Retry.Max != time.Hour || s.Inbox.Age != 7*24*time.Hour {
		t.Errorf("got %+v", s)
	}
	d.wantRefusal(ch.declare("q", amqp091.Table{"x-order-by": "colour"}), preconditionFailed, "header:NAME")
	d.wantRefusal(d.channel().declare("s", amqp091.Table{"x-queue-type": "stream", "x-max-age": "soon"}), preconditionFailed, "such as 30s")
}

func TestTenantsTakeTurns(t *testing.T) {
	d := startPlainDoor(t)
	ch := d.channel()
	d.check(ch.declare("q", nil))
	for _, arguments := range []amqp091.Table{{"x-fair-by": "routing-key"}, {"x-fair-by": "header:tenant"}, {"x-fair-by": "header:tenant"}, nil} {
		d.check(ch.declare("q", arguments))
	}
	for _, body := range []string{"A1", "A2", "A3", "B1", "B2"} {
		ch.send("", "q", body, amqp091.Table{"tenant": body[:1]})
	}
	for _, body := range []string{"A1", "B1", "A2", "B2", "A3"} {
		ch.want("q", body)
	}
	d.wantRefusal(ch.declare("q", amqp091.Table{"x-fair-by": "tenant"}), preconditionFailed, "header:NAME")
}

func TestRequeueBacksOff(t *testing.T) {
	d, advance := startTimedDoor(t)
	ch := d.channel()
	d.check(ch.declare("q", amqp091.Table{"x-retry-initial": "10s", "x-retry-max": "1m"}))
	ch.send("", "q", "m", nil)
	d.check(ch.want("q", "m").Nack(false, true))
	ch.want("q", "")
	advance(time.Minute)
	ch.want("q", "m")
}

func TestDelays(t *testing.T) {
	d, advance := startTimedDoor(t)
	ch := d.channel()
	d.check(ch.declare("q", nil))
	d.check(ch.ExchangeDeclare("later", delayedKind, true, false, false, false, amqp091.Table{argDelayedType: "direct"}))
	d.check(ch.QueueBind("q", "k", "later", false, nil))
	ch.send("", "q", "in an hour", amqp091.Table{headerDelay: "1h"})
	ch.send("later", "k", "in a minute", amqp091.Table{"x-delay": 60_000})
	ch.send("", "q", "now", amqp091.Table{"x-delay": 60_000})
	for _, body := range []string{"now", "in a minute", "in an hour"} {
		ch.want("q", body)
		ch.want("q", "")
		advance(40 * time.Minute)
	}
}

func TestAMessageExpiresBehindALongerLivedOne(t *testing.T) {
	d, advance := startTimedDoor(t)
	ch := d.channel()
	d.check(ch.declare("dead", nil))
	d.check(ch.declare("q", amqp091.Table{argDeadLetterExchange: "", argDeadLetterKey: "dead"}))
	for _, ms := range []string{"3600000", "1000"} {
		d.check(ch.Publish("", "q", false, false, amqp091.Publishing{Body: []byte(ms), Expiration: ms}))
	}
	d.check(ch.sync())
	advance(2 * time.Second)
	ch.want("dead", "1000")
	ch.want("q", "3600000")
}

func TestRetentionGivesAQueueReplay(t *testing.T) {
	d := startPlainDoor(t)
	ch := d.channel()
	d.check(ch.ExchangeDeclare("x", "topic", true, false, false, false, amqp091.Table{"x-retention": "1d"}))
	d.check(ch.declare("q", nil))
	d.check(ch.QueueBind("q", "#", "x", false, nil))
	ch.send("x", "k", "m", nil)
	d.check(ch.want("q", "m").Ack(false))
	ch.want("q", "")
	d.check(d.ns.Subscriptions.Replay(t.Context(), "q", delivery.Replay{From: catalog.Earliest}))
	ch.want("q", "m")
}

func TestOutcomesReachTheDeliveryRecord(t *testing.T) {
	d := startPlainDoor(t)
	ch, dying := d.channel(), d.channel()
	d.check(ch.declare("q", nil))
	ch.send("", "q", "m", nil)
	dying.want("q", "m")
	d.check(dying.Close())
	d.check(ch.want("q", "m").Reject(true))
	d.check(d.ns.Subscriptions.Pause(t.Context(), "q", ledger.NoClass))
	ch.want("q", "")
	d.check(d.ns.Subscriptions.Resume(t.Context(), "q", ledger.NoClass))
	d.check(ch.want("q", "m").Reject(false))
	ch.want("q", "")
	d.check(d.ns.Tick(t.Context()))

	records, _, err := d.ns.Records.List(t.Context(), "q", delivery.Filter{}, 0, 10)
	d.check(err)
	var classes []ledger.Class
	for _, attempt := range records[0].Attempts {
		classes = append(classes, attempt.Class)
	}
	if want := []ledger.Class{ledger.WorkerLost, ledger.Rejected, ledger.InvalidPayload}; records[0].State != ledger.DeadLettered || !reflect.DeepEqual(classes, want) {
		t.Errorf("got %v after %v", records[0].State, classes)
	}
}

func TestOtherDoorsSeeAMessage(t *testing.T) {
	d := startPlainDoor(t)
	ch := d.channel()
	d.check(ch.declare("q", nil))
	d.check(ch.Publish("", "q", false, false, amqp091.Publishing{
		ContentType: "text/plain", MessageId: "m1", Headers: amqp091.Table{headerKey: "A", headerVersion: 2, "n": int16(7)},
	}))
	e := must(d.ns.Workers.Receive(t.Context(), "q", delivery.ReceiveOptions{Max: 1, Wait: patience}))[0].Event
	want := []event.Header{{Name: "n", Value: []byte("7"), Type: "int"}, {Name: headerMessageID, Value: []byte("m1")}}
	if string(e.Key) != "A" || e.Version != "2" || e.Type != "q" || e.ContentType != "text/plain" || !reflect.DeepEqual(e.Headers, want) {
		t.Errorf("got %+v", e)
	}
}

func TestAnotherDoorsEventIsDelivered(t *testing.T) {
	d := startPlainDoor(t)
	must(d.ns.Topics.Put(t.Context(), "orders", func(*catalog.Topic, bool) error { return nil }))
	must(d.ns.Subscriptions.Put(t.Context(), "q", func(*catalog.Subscription, bool) error { return nil }))
	ch := d.channel()
	d.check(ch.ExchangeDeclare("orders", "topic", true, false, false, false, nil))
	d.check(ch.declare("q", amqp091.Table{argQueueType: quorum}))
	d.check(ch.QueueBind("q", "order.*", "orders", false, nil))
	id := must(d.ns.Publish(t.Context(), broker.Publication{Topic: "orders", Events: []event.Event{{
		Key: []byte("A"), Type: "order.paid", Version: "2", ContentType: "text/plain", Body: []byte("m"),
		Headers: []event.Header{
			{Name: "twice", Value: []byte("first")}, {Name: "twice", Value: []byte("last")}, {Name: "null"}, {Name: "binary", Value: []byte{0xff}},
			{Name: "huge", Value: make([]byte, maxFrameBytes)}, {Name: strings.Repeat("n", 256)},
		},
	}}}))[0].ID

	got := ch.want("q", "m")
	want := amqp091.Table{
		headerKey: "A", headerVersion: "2", headerIdempotencyKey: event.IdempotencyKey(id, "q"),
		"twice": "last", "null": nil, "binary": []byte{0xff}, "waybill-headers-omitted": int64(2),
	}
	if got.Exchange != "orders" || got.RoutingKey != "order.paid" || got.ContentType != "text/plain" || got.MessageId != id.String() || !reflect.DeepEqual(got.Headers, want) {
		t.Errorf("got %+v", got)
	}
}

func TestAConsumerMayAskForTheIdempotencyKey(t *testing.T) {
	d := startPlainDoor(t)
	ch := d.channel()
	d.check(ch.declare("q", nil))
	ch.send("", "q", "m", amqp091.Table{headerIdempotencyKey: "forged"})
	deliveries := must(ch.Consume("q", "", false, false, false, false, amqp091.Table{argIdempotencyKey: true}))
	first := await(d, deliveries)
	d.check(first.Nack(false, true))
	if key := first.Headers[headerIdempotencyKey].(string); !strings.HasSuffix(key, ":q") || await(d, deliveries).Headers[headerIdempotencyKey] != key {
		t.Errorf("the key %q is wrong, or changed", key)
	}
}

func TestADelayOfZeroReplacesTheSubscriptions(t *testing.T) {
	d, advance := startTimedDoor(t)
	ch := d.channel()
	d.check(ch.declare("q", nil))
	d.check(ch.ExchangeDeclare("later", delayedKind, true, false, false, false, amqp091.Table{argDelayedType: "direct"}))
	d.check(ch.QueueBind("q", "k", "later", false, nil))
	must(d.ns.Subscriptions.Put(t.Context(), "q", func(s *catalog.Subscription, _ bool) error {
		s.Delay = time.Minute
		return nil
	}))
	ch.send("", "q", "header", amqp091.Table{headerDelay: "0s"})
	ch.send("later", "k", "plugin", amqp091.Table{"x-delay": 0})
	ch.send("later", "k", "held", nil)
	for _, body := range []string{"header", "plugin", ""} {
		ch.want("q", body)
	}
	advance(time.Minute)
	ch.want("q", "held")
}
