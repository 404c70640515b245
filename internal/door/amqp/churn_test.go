package amqp

import (
	"errors"
	"runtime"
	"strconv"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
)

// churns each make something and end it, on a channel that outlives them.
var churns = map[string]func(ch testChannel, conn *amqp091.Connection, name string) error{
	"queues": func(ch testChannel, _ *amqp091.Connection, name string) error {
		return errors.Join(ch.declare(name, nil), ch.post("", name), errorOf(ch.QueueDelete(name, false, false, false)))
	},
	"queues that delete themselves": func(ch testChannel, _ *amqp091.Connection, name string) error {
		return errors.Join(errorOf(ch.QueueDeclare(name, false, true, true, false, nil)),
			errorOf(ch.Consume(name, name, false, false, false, false, nil)), ch.Cancel(name, false))
	},
	"queues with a consumer": func(ch testChannel, _ *amqp091.Connection, name string) error {
		ch.door.check(ch.declare(name, nil))
		deliveries := must(ch.Consume(name, name, false, false, false, false, nil))
		must(ch.QueueDelete(name, false, false, false))
		await(ch.door, deliveries)
		return nil
	},
	"streams": func(ch testChannel, _ *amqp091.Connection, name string) error {
		return errors.Join(ch.declare(name, amqp091.Table{argQueueType: stream}), ch.Qos(1, 0, false),
			errorOf(ch.Consume(name, name, false, false, false, false, nil)), ch.Cancel(name, false),
			ch.post("", name), errorOf(ch.QueueDelete(name, false, false, false)))
	},
	"exchanges": func(ch testChannel, _ *amqp091.Connection, name string) error {
		return errors.Join(ch.ExchangeDeclare(name, "topic", true, false, false, false, nil), ch.QueueBind("q", "unused", name, false, nil),
			ch.post(name, "k"), ch.ExchangeDelete(name, false, false))
	},
	"bindings": func(ch testChannel, _ *amqp091.Connection, name string) error {
		return errors.Join(ch.QueueBind("q", name+".*.b", "amq.topic", false, nil), ch.QueueUnbind("q", name+".*.b", "amq.topic", nil))
	},
	"consumers": func(ch testChannel, _ *amqp091.Connection, name string) error {
		return errors.Join(errorOf(ch.Consume("q", name, false, false, false, false, nil)), ch.Cancel(name, false))
	},
	"channels": func(ch testChannel, conn *amqp091.Connection, _ string) error {
		brief := ch.door.channelOn(conn)
		brief.take("held", timeoutOf(anHour))
		return brief.Close()
	},
	"reply-to": func(ch testChannel, _ *amqp091.Connection, name string) error {
		return errors.Join(errorOf(ch.Consume(replyQueue, name, true, false, false, false, nil)), ch.Cancel(name, false))
	},
	"connections": func(ch testChannel, _ *amqp091.Connection, _ string) error {
		conn := must(amqp091.Dial("amqp://" + ch.door.addr))
		own := must(conn.Channel())
		return errors.Join(own.Confirm(false), errorOf(own.Consume(replyQueue, "", true, false, false, false, nil)),
			errorOf(own.Consume("q", "", false, false, false, false, nil)), conn.Close())
	},
	"connections to unknown vhosts": func(ch testChannel, _ *amqp091.Connection, name string) error {
		conn := must(amqp091.Dial("amqp://" + ch.door.addr + "/" + name))
		return errors.Join(must(conn.Channel()).Qos(1, 0, false), conn.Close())
	},
}

func (ch testChannel) post(exchange, key string) error {
	return ch.Publish(exchange, key, false, false, amqp091.Publishing{Body: []byte("m")})
}

// liveObjects is a better measure than bytes here, since the store's files are on the heap too.
func liveObjects() int {
	// What a sync.Pool holds survives one collection.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapObjects)
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	brokertest.NeedsFullSize(t)
	const rounds = 200
	for kind, churn := range churns {
		t.Run(kind, func(t *testing.T) {
			clock := brokertest.NewClock()
			d := startDoor(t, Config{}, broker.Options{Now: clock.Now})
			conn := d.dial()
			ch := testChannel{must(conn.Channel()), d}
			d.check(errors.Join(ch.declare("q", nil), ch.declare("held", nil), ch.post("", "held")))
			run := func(from int) {
				for n := range rounds {
					d.check(churn(ch, conn, "too-long-to-share-an-allocation-"+strconv.Itoa(from+n)))
				}
			}
			tidy := func() {
				for range 3 {
					clock.Advance(time.Second)
					d.check(d.ns.Tick(t.Context()))
				}
			}
			// Pools, maps and timers reach their size in the first run.
			run(0)
			tidy()
			objectsBefore, goroutinesBefore := liveObjects(), runtime.NumGoroutine()
			run(rounds)
			var grown, added int
			for deadline := time.Now().Add(patience / 10); time.Now().Before(deadline); {
				tidy()
				grown, added = liveObjects()-objectsBefore, runtime.NumGoroutine()-goroutinesBefore
				if grown < rounds*3/4 && added < 10 {
					t.Logf("%d rounds left %d objects", rounds, grown)
					return
				}
			}
			t.Errorf("%d rounds left %d objects and %d goroutines", rounds, grown, added)
		})
	}
}
