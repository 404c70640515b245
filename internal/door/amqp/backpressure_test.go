package amqp

import (
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/delivery"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

func TestAConsumerThatStopsReadingHoldsLittle(t *testing.T) {
	brokertest.NeedsFullSize(t)
	d := startPlainDoor(t)
	ch, stalled := d.channel(), d.connectRaw()
	d.check(ch.declare("q", nil))
	d.check(stalled.socket.SetReadBuffer(4096))
	stalled.consume("q", false)
	stalled.until(wire.BasicConsumeOK)

	const total = 12_000
	must(d.ns.Publish(t.Context(), broker.Publication{Subscription: "q", Events: filled(total, 4096)}))
	deliveries := must(ch.Consume("q", "", true, false, false, false, nil))
	// The socket's own buffers take up to a thousand.
	const mostHeld = 4000
	for range total - mostHeld {
		await(d, deliveries)
	}
	stalled.publish("q", false, noProperties, []byte("its commands still run"))
	d.check(stalled.flush())
	d.eventually("the stalled client's publish", func() bool {
		stats := d.stats("q")
		return stats.Pending+stats.Delivered == total+1
	})
	d.check(stalled.socket.Close())
	for range mostHeld + 1 {
		await(d, deliveries)
	}
}

func filled(count, bodyBytes int) []event.Event {
	events, body := make([]event.Event, count), make([]byte, bodyBytes)
	for i := range events {
		events[i].Body = body
	}
	return events
}

func TestAPublisherThatNeverReadsIsHeldBack(t *testing.T) {
	d := startPlainDoor(t)
	ch, deaf := d.channel(), d.connectRaw()
	d.check(ch.declare("q", nil))
	deaf.out.Method(1, wire.ConfirmSelect).Flags().End()
	// Each comes back as a return and a confirm, which the server would have to keep.
	const attempts, bodyBytes = 2000, 128 << 10
	body, sent := make([]byte, bodyBytes), 0
	for range answerBacklogBytes/bodyBytes - 1 {
		deaf.publish("nowhere", true, noProperties, body)
	}
	deaf.publish("q", false, noProperties, []byte("under the limit"))
	d.check(deaf.flush())
	d.eventually("the publish under the limit", func() bool { return d.stats("q").Pending == 1 })
	for ; sent < attempts; sent++ {
		deaf.publish("nowhere", true, noProperties, body)
		d.check(deaf.socket.SetWriteDeadline(time.Now().Add(300 * time.Millisecond)))
		if deaf.flush() != nil {
			break
		}
	}
	if sent == attempts {
		t.Errorf("the server took all %d MiB without being read", attempts*bodyBytes>>20)
	}
	ch.send("", "q", "others go on", nil)
}

func TestAShortDiskBlocksPublishersOnly(t *testing.T) {
	t.Parallel()
	var short atomic.Bool
	d := startDoor(t, Config{}, broker.Options{DiskShort: short.Load})
	conn, consumer := d.dial(), d.channel()
	publisher, blocks := d.channelOn(conn), conn.NotifyBlocked(make(chan amqp091.Blocking, 2))
	d.check(publisher.declare("q", nil))
	publisher.send("", "q", "old", nil)

	short.Store(true)
	confirm := must(publisher.PublishWithDeferredConfirm("", "q", false, false, amqp091.Publishing{Body: []byte("new")}))
	if block := await(d, blocks); !block.Active || block.Reason != "low on disk" {
		t.Fatalf("got %+v", block)
	}
	d.check(consumer.want("q", "old").Ack(false))
	consumer.want("q", "")
	short.Store(false)
	if await(d, blocks).Active || !confirm.Wait() {
		t.Fatal("the publish did not go on")
	}
	consumer.want("q", "new")
}

func TestAcksThatWaitBehindABlockedPublishAreNotStranded(t *testing.T) {
	t.Parallel()
	var short atomic.Bool
	d := startDoor(t, Config{}, broker.Options{DiskShort: short.Load})
	ch := d.channel()
	d.check(ch.declare("q", nil))
	ch.send("", "q", "job", nil)
	worker := d.connectWithHeartbeats()
	worker.get("q")
	worker.until(wire.BasicGetOK)

	short.Store(true)
	worker.publish("q", false, noProperties, []byte("result"))
	worker.out.Method(1, wire.BasicAck).LongLong(1).Flags().End()
	d.check(worker.flush())
	d.check(worker.socket.Close())
	d.eventually("the job requeued", func() bool { return d.stats("q").InFlight == 0 })
	ch.want("q", "job")
}

func TestAClientThatFreezesBehindUnreadAnswersIsDropped(t *testing.T) {
	t.Parallel()
	d := startDoor(t, Config{SendTimeout: time.Millisecond}, broker.Options{})
	d.check(d.channel().declare("q", nil))
	must(d.ns.Publish(t.Context(), broker.Publication{Subscription: "q", Events: filled(24, 1<<20)}))
	frozen := d.connectWithHeartbeats()
	for range 24 {
		frozen.get("q")
	}
	d.check(frozen.flush())
	d.eventually("the requeue", func() bool {
		stats := d.stats("q")
		return stats.Attempts > 0 && stats.InFlight == 0
	})
}

func TestManyConsumersThatStopReadingShareOneBound(t *testing.T) {
	d := startPlainDoor(t)
	ch, stalled := d.channel(), d.connectRaw()
	d.check(stalled.socket.SetReadBuffer(4096))
	const queues, messageMiB = 40, 4
	for i := range queues {
		name := strconv.Itoa(i)
		d.check(ch.declare(name, nil))
		d.check(ch.QueueBind(name, "", "amq.fanout", false, nil))
		stalled.consume(name, true)
		stalled.until(wire.BasicConsumeOK)
	}
	must(d.ns.Publish(t.Context(), broker.Publication{Topic: "amq.fanout", Events: filled(1, messageMiB<<20)}))
	// An automatic ack follows the fetching of a body, so it shows which bodies the connection holds.
	fetched := func() (mebibytes int) {
		for i := range queues {
			mebibytes += messageMiB * int(d.stats(strconv.Itoa(i)).Delivered)
		}
		return mebibytes
	}
	const bound = maxReadAheadBytes >> 20
	// The writer takes one, and the next fills the outbox. Whether others get in before that is a race.
	d.eventually("the outbox full", func() bool { return fetched() >= 2*messageMiB })
	d.check(stalled.socket.Close())
	d.eventually("the consumers gone", func() bool {
		stats := must(d.ns.Subscriptions.AllStats())
		return !slices.ContainsFunc(stats, func(s delivery.Stats) bool { return s.Consumers > 0 })
	})
	// The socket, the writer and the outbox each take some too.
	if got := fetched(); got > 2*bound {
		t.Errorf("%d MiB were fetched for a client that read nothing", got)
	}
}

func TestUnreadDirectRepliesAreBounded(t *testing.T) {
	brokertest.NeedsFullSize(t)
	d := startPlainDoor(t)
	responder, requester := d.channel(), d.connectRaw()
	d.check(responder.declare("q", nil))
	requester.consume(replyQueue, true)
	requester.publish("q", false, (&wire.Properties{wire.ReplyTo: []byte(replyQueue)}).Append(nil), []byte("m"))
	requester.sync()
	address, body := responder.want("q", "m").ReplyTo, string(make([]byte, 1<<20))
	const bound = replyBacklogBytes >> 20
	arriving := func(sent int) int {
		for range sent {
			responder.send("", address, body, nil)
		}
		return requester.sync()[wire.BasicDeliver]
	}
	if got := arriving(bound - 1); got != bound-1 {
		t.Errorf("%d of %d replies came", got, bound-1)
	}
	// The writer may have taken as much again as waits.
	if got := arriving(3 * bound); got < bound || got == 3*bound {
		t.Errorf("%d of %d replies came", got, 3*bound)
	}
}
