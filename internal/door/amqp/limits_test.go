package amqp

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/door/amqp/wire"
	"waybill/internal/event"
)

func TestBadFramesCloseOnlyTheirOwnConnection(t *testing.T) {
	d := startPlainDoor(t)
	bystander := d.channel()
	d.check(bystander.declare("q", nil))
	var deep wire.Table
	for range 500 {
		deep = wire.Table{}.With("a", wire.Nested(deep))
	}
	declare := func(arguments wire.Table) func(*rawClient) {
		return func(c *rawClient) {
			c.out.Method(1, wire.QueueDeclare).Short(0).ShortString("other").Flags().LongBytes(arguments).End()
		}
	}
	raw := func(frames string) func(*rawClient) {
		return func(c *rawClient) { c.out.Bytes = append(c.out.Bytes, frames...) }
	}
	const publishOneByte = "\x01\x00\x01\x00\x00\x00\x0a\x00\x3c\x00\x28\x00\x00\x00\x01q\x00\xce" +
		"\x02\x00\x01\x00\x00\x00\x0e\x00\x3c\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\xce"
	for _, bad := range []struct {
		send  func(*rawClient)
		code  replyCode
		words string
	}{
		{declare(deep), frameError, "nested more than 64"},
		{declare(wire.Table("\x01a?")), frameError, "unknown field type"},
		{declare(wire.Table("\x01aS\xff\xff\xff\xff")), frameError, "past the end"},
		{func(c *rawClient) { c.publish("q", false, (&wire.Properties{wire.Headers: deep}).Append(nil), nil) }, frameError, "nested more than 64"},
		{func(c *rawClient) { c.publish("q", false, []byte{0x80, 0}, nil) }, frameError, "past the end"},
		{raw("\x03\x00\x01\xff\xff\xff\xff"), frameError, "the limit is 4096"},
		{raw("\x01\x00\x01\x00\x00\x00\x00\xce"), frameError, "names no method"},
		{raw(publishOneByte + "\x03\x00\x01\x00\x00\x00\x02ab\xce"), frameError, "longer than its header says"},
		{func(c *rawClient) { c.out.Method(1, wire.BasicDeliver).End() }, commandInvalid, "60.60"},
		{func(c *rawClient) {
			for id := range uint16(8) {
				c.out.Method(2+id, wire.ChannelOpen).ShortString("").End()
			}
		}, notAllowed, "channel_max"},
	} {
		c := d.connectRaw()
		c.publish("q", false, noProperties, []byte("sent before"))
		bad.send(c)
		c.wantClose(wire.ConnectionClose, bad.code, bad.words)
		bystander.want("q", "sent before")
		bystander.want("q", "")
	}
}

func TestSmallFramesCarryLargeMessages(t *testing.T) {
	d := startPlainDoor(t)
	ch, c := d.channel(), d.connectRaw()
	d.check(ch.declare("q", nil))
	body := strings.Repeat("0123456", 20_000)
	c.publish("q", false, noProperties, []byte(body))
	c.out.Method(1, wire.BasicGet).Short(0).ShortString("q").Flags(true).End()
	c.frames.MaxPayloadBytes = rawFrameBytes - wire.FrameOverheadBytes
	c.until(wire.BasicGetOK)
	must(c.frames.Next())
	var got []byte
	for len(got) < len(body) {
		got = append(got, must(c.frames.Next()).Payload...)
	}
	if string(got) != body {
		t.Error("the body changed")
	}
}

func TestAnOpenTransactionIsBounded(t *testing.T) {
	d := startPlainDoor(t)
	conn := d.dial()
	ch := must(conn.Channel())
	closes := ch.NotifyClose(make(chan *amqp091.Error, 1))
	d.check(ch.Tx())
	m := amqp091.Publishing{Body: make([]byte, event.MaxBodyBytes)}
	for range maxHeldBytes / event.MaxBodyBytes {
		_ = ch.Publish("", "q", false, false, m)
	}
	d.wantRefusal(await(d, closes), preconditionFailed, "unfinished messages and transactions")
	d.channelOn(conn).send("", "q", string(m.Body), nil)
}

func TestAConsumerThatStopsReadingHoldsLittle(t *testing.T) {
	d := startPlainDoor(t)
	ch, stalled := d.channel(), d.connectRaw()
	d.check(ch.declare("q", nil))
	d.check(stalled.socket.SetReadBuffer(4096))
	stalled.out.Method(1, wire.BasicConsume).Short(0).ShortString("q").ShortString("c").Flags().LongBytes(nil).End()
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
	deaf := d.connectRaw()
	deaf.out.Method(1, wire.ConfirmSelect).Flags().End()
	// Each comes back as a return and a confirm, which the server would have to keep.
	const attempts, bodyBytes = 2000, 128 << 10
	body, sent := make([]byte, bodyBytes), 0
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
	ch := d.channel()
	d.check(ch.declare("q", nil))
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

func TestConnectionsAreBounded(t *testing.T) {
	t.Parallel()
	d := startDoor(t, Config{MaxConnections: 1}, broker.Options{})
	first := d.dial()
	d.connect().wantDropped()
	d.check(first.Close())
	d.eventually("room for another", func() bool { return errorOf(d.dialAs("guest:guest", "")) == nil })
	startDoor(t, Config{HandshakeTimeout: time.Millisecond}, broker.Options{}).connect().wantDropped()
}

func TestShutdownRequeuesFreeOfCharge(t *testing.T) {
	d := startPlainDoor(t)
	conn := d.dial()
	ch, closes := d.channelOn(conn), conn.NotifyClose(make(chan *amqp091.Error, 1))
	d.check(ch.declare("q", amqp091.Table{argQueueType: quorum, "x-delivery-limit": 0}))
	must(ch.QueueDeclare("own", false, false, true, false, nil))
	ch.send("", "q", "m", nil)
	ch.want("q", "m")
	d.check(d.server.Shutdown(context.Background()))
	d.wantRefusal(await(d, closes), connectionForced, "shutdown")
	if stats := d.stats("q"); stats.Pending != 1 || stats.InFlight != 0 {
		t.Errorf("got %+v", stats)
	}
	if _, err := d.ns.Subscription("own"); !errors.Is(err, broker.ErrNotFound) {
		t.Errorf("the exclusive queue: %v", err)
	}
}

func TestIdleClientsHearThatTheirNamespaceClosed(t *testing.T) {
	d := startPlainDoor(t)
	closes := d.dial().NotifyClose(make(chan *amqp091.Error, 1))
	d.check(d.ns.Close())
	d.wantRefusal(await(d, closes), connectionForced, "")
}

// FuzzConnection sends anything on an open channel. The server must end the connection once the
// client has, and go on serving.
func FuzzConnection(f *testing.F) {
	c := &rawClient{}
	c.out.Method(1, wire.QueueDeclare).Short(0).ShortString("q").Flags().LongBytes(wire.Table{}.With("x-max-length", wire.Int(1))).End()
	c.out.Method(1, wire.QueueBind).Short(0).ShortString("").ShortString("amq.match").ShortString("").Flags().LongBytes(nil).End()
	c.out.Method(1, wire.TxSelect).End()
	c.publish("q", true, (&wire.Properties{wire.Headers: wire.Table{}.With("BCC", wire.Array(wire.String("q")))}).Append(nil), []byte("m"))
	c.out.Method(1, wire.TxCommit).End()
	c.out.Method(1, wire.BasicGet).Short(0).ShortString("").Flags().End()
	c.out.Method(1, wire.BasicNack).LongLong(1).Flags(true, true).End()
	c.out.Method(1, wire.BasicConsume).Short(0).ShortString("").ShortString("").Flags().LongBytes(nil).End()
	f.Add(c.out.Bytes)
	f.Fuzz(func(t *testing.T, input []byte) {
		d := startDoor(t, Config{}, broker.Options{})
		c := d.connectRaw()
		_, _ = c.socket.Write(input)
		_ = c.socket.CloseWrite()
		c.wantDropped()
		d.check(d.channel().sync())
	})
}
