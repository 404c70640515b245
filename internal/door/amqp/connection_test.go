package amqp

import (
	"context"
	"errors"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/errs"
	"waybill/internal/protocol/amqp/wire"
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
	if _, err := d.ns.Subscriptions.Get("own"); !errors.Is(err, errs.ErrNotFound) {
		t.Errorf("the exclusive queue: %v", err)
	}
}

func TestIdleClientsHearThatTheirNamespaceClosed(t *testing.T) {
	d := startPlainDoor(t)
	closes := d.dial().NotifyClose(make(chan *amqp091.Error, 1))
	d.check(d.ns.Close())
	d.wantRefusal(await(d, closes), connectionForced, "")
}

func TestAReloadIsNoticedEvenOnceItIsOver(t *testing.T) {
	t.Parallel()
	disk := brokertest.NewCrashableDisk(t)
	d := &door{TB: t, ns: must(broker.Open(t.Context(), broker.DefaultNamespace, disk.Open, broker.Options{}))}
	defer d.ns.Close()
	disk.PowerLoss()
	if _, err := d.ns.Logs.NewProducerID(t.Context()); err == nil {
		t.Fatal("the commit did not fail")
	}
	d.eventually("the reload", func() bool { return d.ns.Err() == nil })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := awaitFailure(ctx, d.ns, 0); !errors.Is(err, errReloaded) {
		t.Errorf("got %v", err)
	}
}
