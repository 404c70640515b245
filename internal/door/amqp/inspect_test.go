package amqp

import (
	"strings"
	"sync/atomic"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/access/connections"
	"waybill/internal/broker"
)

func TestAConnectionCanBeInspectedWhileItWorks(t *testing.T) {
	t.Parallel()
	var short atomic.Bool
	d := startDoor(t, Config{}, broker.Options{DiskShort: short.Load})
	conn := d.dial()
	details := d.server.config.Connections.All()[0].Details.(*connections.AMQP)

	ch := d.channelOn(conn)
	d.check(ch.declare("q", nil))
	worked := make(chan error, 1)
	go func() {
		_, err := ch.Consume("q", "k", false, false, false, false, amqp091.Table{"note": strings.Repeat("x", maxShownArgumentBytes)})
		for i := 0; i < 3 && err == nil; i++ {
			err = ch.Publish("", "q", false, false, amqp091.Publishing{})
		}
		worked <- err
	}()
	d.eventually("the deliveries show", func() bool { return details.Channels()[0].Unacknowledged == 3 })
	d.check(await(d, worked))
	if k := details.Channels()[0].Consumers; len(k) != 1 || k[0].Tag != "k" || k[0].Queue != "q" || len(k[0].Arguments) != 0 {
		t.Errorf("the consumers are %+v", k)
	}

	short.Store(true)
	d.check(ch.Publish("", "q", false, false, amqp091.Publishing{}))
	d.eventually("it shows as blocked", details.Blocked)
	short.Store(false)
	d.check(ch.Close())
	if open := details.Channels(); len(open) != 0 || details.Blocked() {
		t.Errorf("after the close there are %+v, and blocked is %v", open, details.Blocked())
	}
}

func TestUnconfirmedPublishesAreCountedByChannel(t *testing.T) {
	run := confirmRun{channel: 1, tag: 1, count: 1}
	run.absorb(confirmRun{channel: 1, tag: 2, count: 1})
	f := confirmer{owed: []confirmRun{run, {channel: 2, tag: 1, count: 1}, {channel: 1, tag: 3, count: 1}}}
	if owed := f.owedByChannel(); owed[1] != 3 || owed[2] != 1 {
		t.Errorf("got %v", owed)
	}
}
