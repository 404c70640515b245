package amqp

import (
	"context"
	"errors"
	"net"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/protocol/amqp/wire"
)

func (d *door) dialSocket() (net.Conn, error) { return net.Dial("tcp", d.addr) }

func TestLookingAtAnUnknownVhostDoesNotCreateIt(t *testing.T) {
	d := startPlainDoor(t)
	conn := must(d.dialAs("guest:guest", "typo"))
	channel := func() testChannel { return d.channelOn(conn) }
	d.check(channel().Qos(5, 0, true))
	d.check(channel().ExchangeDeclarePassive("amq.topic", "topic", true, false, false, false, nil))
	d.wantRefusal(channel().ExchangeDeclarePassive("x", "topic", true, false, false, false, nil), notFound, "no exchange 'x' in vhost 'typo'")
	d.wantRefusal(errorOf(channel().QueueDeclarePassive("q", true, false, false, false, nil)), notFound, "no queue 'q'")
	d.wantRefusal(errorOf(channel().Consume("q", "", false, false, false, false, nil)), notFound, "no queue 'q'")
	d.check(errorOf(channel().QueueDelete("q", false, false, false)))
	if all := d.server.config.Directory.Namespaces(); len(all) != 1 {
		t.Fatalf("there are %d namespaces", len(all))
	}

	early := channel()
	d.check(early.Qos(1, 0, true))
	maker := d.channelOn(must(d.dialAs("guest:guest", "typo")))
	d.check(maker.declare("q", nil))
	maker.send("", "q", "1", nil)
	maker.send("", "q", "2", nil)
	await(d, must(early.Consume("q", "", false, false, false, false, nil)))
	maker.want("q", "2")

	closes := conn.NotifyClose(make(chan *amqp091.Error, 1))
	d.check(must(d.server.config.Directory.Namespace(t.Context(), "typo")).Close())
	d.wantRefusal(await(d, closes), connectionForced, "")
}

// createdElsewhere is the Directory of a node whose new namespaces go to another.
type createdElsewhere struct {
	broker.Directory
	owner elsewhere
}

func (c createdElsewhere) Namespace(ctx context.Context, name string) (*broker.Namespace, error) {
	return c.owner.Peek(ctx, name)
}

func TestAConnectionFollowsTheVhostThatItCreates(t *testing.T) {
	owner := startPlainDoor(t)
	front := func(dial func() (net.Conn, error)) *door {
		return startDoor(t, Config{Directory: createdElsewhere{brokertest.NewRegistry(t, broker.Options{}), elsewhere{dial: dial}}}, broker.Options{})
	}
	d := front(owner.dialSocket)
	conn := d.dial()
	confirming, transacting, limited := d.channelOn(conn), must(conn.Channel()), must(conn.Channel())
	d.check(errors.Join(transacting.Tx(), limited.Qos(1, 0, false), confirming.declare("q", nil)))
	confirming.send("", "q", "1", nil)
	d.check(errors.Join(transacting.Publish("", "q", false, false, amqp091.Publishing{Body: []byte("2")}), transacting.TxCommit()))
	await(d, must(limited.Consume("q", "", false, false, false, false, nil)))
	owner.channel().want("q", "2")

	// This client has a channel that is closing, and sends on without waiting for any answer.
	owner.check(owner.channel().declare("raw", nil))
	c := d.connectRaw()
	c.out.Method(2, wire.ChannelOpen).ShortString("").End()
	c.out.Method(2, wire.TxCommit).End()
	c.publish("raw", false, noProperties, []byte("m"))
	c.out.Method(2, wire.TxSelect).End()
	c.until(wire.ChannelClose)
	if seen := c.sync(); len(seen) != 1 {
		t.Errorf("the client heard %v", seen)
	}
	c.get("raw")
	c.until(wire.BasicGetOK)

	c = front(func() (net.Conn, error) { return nil, net.ErrClosed }).connectRaw()
	c.publish("q", false, noProperties, nil)
	c.wantClose(wire.ConnectionClose, connectionForced, "cannot reach")
}
