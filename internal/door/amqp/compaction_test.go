package amqp

import (
	"fmt"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/event"
)

func (d *door) compact(topic string) {
	must(d.ns.Topics.Put(d.Context(), topic, func(t *catalog.Topic, _ bool) error { t.Compact = true; return nil }))
}

func TestAStreamPassesOverGapsAndShowsTombstones(t *testing.T) {
	clock := brokertest.NewClock()
	d := startDoor(t, Config{}, broker.Options{Now: clock.Now})
	ch := d.channel()
	d.check(ch.declare("state", amqp091.Table{"x-queue-type": "stream"}))
	d.compact(rabbit.StreamTopic("state"))
	set := func(key string) event.Event { return event.Event{Key: []byte(key), Body: []byte{}} }
	events := []event.Event{set("a"), set("b"), set("c"), set("a"), {Key: []byte("c")}}
	must(d.ns.Publish(t.Context(), broker.Publication{Topic: rabbit.StreamTopic("state"), Events: events}))
	clock.Advance(time.Minute)
	d.check(d.ns.Tick(t.Context()))

	d.check(ch.Qos(1, 0, false))
	deliveries := must(ch.Consume("state", "", false, false, false, false, amqp091.Table{argStreamOffset: "first"}))
	for _, want := range []string{"1 b <nil>", "3 a <nil>", "4 c true"} {
		m := await(d, deliveries)
		if got := fmt.Sprintf("%v %v %v", m.Headers[argStreamOffset], m.Headers[headerKey], m.Headers[headerTombstone]); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		d.check(m.Ack(false))
	}
}

func TestAMessageWithNoKeyForACompactedTopicEndsOnlyItsChannel(t *testing.T) {
	d := startPlainDoor(t)
	d.compact("state")
	conn := d.dial()
	ch := d.channelOn(conn)
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	d.check(ch.Publish("state", "", false, false, amqp091.Publishing{}))
	d.wantRefusal(await(d, closed), preconditionFailed, "no key")
	d.channelOn(conn).send("state", "", "1", amqp091.Table{headerKey: "a"})
}
