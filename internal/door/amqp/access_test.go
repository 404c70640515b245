package amqp

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/protocol/amqp/wire"
)

func startGuardedDoor(t *testing.T) *door {
	t.Parallel()
	return startDoor(t, Config{Users: must(auth.NewUsers(
		auth.User{Name: "admin", Secret: "secret-of-the-admin", Namespace: "shop", Roles: auth.Admin},
		auth.User{Name: "writer", Secret: "secret-of-the-writer", Namespace: "shop", Roles: auth.Publish},
		auth.User{Name: "reader", Secret: "secret-of-the-reader", Namespace: "shop", Roles: auth.Consume},
	))}, broker.Options{})
}

func (d *door) channelAs(name string) testChannel {
	return d.channelOn(must(d.dialAs(name+":secret-of-the-"+name, "")))
}

func TestLogin(t *testing.T) {
	d := startGuardedDoor(t)
	wantsRefusals := wire.Table{}.With("capabilities", wire.Nested(wire.Table{}.With("authentication_failure_close", wire.Bool(true))))
	wrong, nameless := d.connect(), d.connect()
	wrong.login(wantsRefusals, "admin", "wrong")
	wrong.wantClose(wire.ConnectionClose, accessRefused, "Login was refused")
	if start := nameless.until(wire.ConnectionStart); strings.Contains(string(start.Rest()), anonymous) {
		t.Error("a server with users offers ANONYMOUS")
	}
	nameless.out.Method(0, wire.ConnectionStartOK).LongBytes(wantsRefusals).ShortString(anonymous).LongBytes(nil).ShortString("").End()
	nameless.wantClose(wire.ConnectionClose, accessRefused, "Login was refused")
	d.connect().handshake("admin", "secret-of-the-admin", "other").wantClose(wire.ConnectionClose, notAllowed, "vhost 'other'")
	d.check(d.channelAs("admin").declare("q", nil))
	conn := must(d.dialAs("admin:secret-of-the-admin", "shop"))
	d.channelOn(conn).want("q", "")
	d.check(conn.UpdateSecret("secret-of-the-admin", "renewal"))
	d.wantRefusal(conn.UpdateSecret("wrong", "renewal"), notAllowed, "refused")
}

func TestRoles(t *testing.T) {
	d := startGuardedDoor(t)
	declareAll := func(ch testChannel) error {
		return errors.Join(ch.ExchangeDeclare("x", "direct", true, false, false, false, nil), ch.declare("q", nil), ch.QueueBind("q", "k", "x", false, nil))
	}
	for _, name := range []string{"admin", "writer", "reader"} {
		d.check(declareAll(d.channelAs(name)))
	}
	reader := d.channelAs("reader")
	own := must(reader.QueueDeclare("", false, true, true, false, nil)).Name
	d.check(reader.QueueBind(own, "k", "x", false, nil))
	d.channelAs("writer").send("x", "k", "m", nil)
	reader.want("q", "m")
	reader.want(own, "m")

	for _, change := range []func(testChannel) error{
		func(ch testChannel) error { return ch.declare("new", nil) },
		func(ch testChannel) error { return ch.declare("new", amqp091.Table{argQueueType: stream}) },
		func(ch testChannel) error { return ch.declare("q", amqp091.Table{"x-order-by": "key"}) },
		func(ch testChannel) error { return ch.ExchangeDeclare("new", "direct", true, false, false, false, nil) },
		func(ch testChannel) error {
			return ch.ExchangeDeclare("x", "direct", true, false, false, false, amqp091.Table{"x-retention": "1d"})
		},
		func(ch testChannel) error { return ch.QueueBind("q", "new", "x", false, nil) },
		func(ch testChannel) error { return ch.QueueUnbind("q", "k", "x", nil) },
		func(ch testChannel) error { return ch.ExchangeBind("x", "k", "amq.direct", false, nil) },
		func(ch testChannel) error { return errorOf(ch.QueuePurge("q", false)) },
		func(ch testChannel) error { return errorOf(ch.QueueDelete("q", false, false, false)) },
		func(ch testChannel) error { return ch.ExchangeDelete("x", false, false) },
	} {
		d.wantRefusal(change(d.channelAs("writer")), accessRefused, "admin")
		d.wantRefusal(change(d.channelAs("reader")), accessRefused, "admin")
	}
	d.wantRefusal(errorOf(d.channelAs("writer").Consume("q", "", false, false, false, false, nil)), accessRefused, "consume")
	d.wantRefusal(errorOf(d.channelAs("reader").QueueDeclare("", false, true, true, false, amqp091.Table{
		argDeadLetterExchange: "", argDeadLetterKey: "q",
	})), accessRefused, "publish")
	closes := reader.NotifyClose(make(chan *amqp091.Error, 1))
	d.check(reader.Publish("", "q", false, false, amqp091.Publishing{}))
	d.wantRefusal(await(d, closes), accessRefused, "publish")
}

func TestVirtualHostsAreApart(t *testing.T) {
	d := startPlainDoor(t)
	home, away := d.channel(), d.channelOn(must(d.dialAs("guest:guest", "away")))
	d.check(errors.Join(home.declare("q", nil), away.declare("q", nil)))
	must(home.Consume(replyQueue, "", true, false, false, false, nil))
	d.check(errors.Join(home.Publish("", "q", false, false, amqp091.Publishing{ReplyTo: replyQueue, Body: []byte("m")}), home.sync()))
	away.want("q", "")
	d.wantRefusal(away.declare(home.want("q", "m").ReplyTo, nil), notFound, "no queue")
}

// elsewhere is the Directory of a node that owns nothing.
type elsewhere struct {
	broker.Directory
	dial func() (net.Conn, error)
}

func (e elsewhere) Peek(context.Context, string) (*broker.Namespace, error) {
	return nil, &broker.NotOwnerError{Dial: func(context.Context, string, string, net.Addr) (net.Conn, error) { return e.dial() }}
}

func TestAConnectionIsPassedToTheOwner(t *testing.T) {
	owner := startPlainDoor(t)
	other := startDoor(t, Config{Directory: elsewhere{dial: owner.dialSocket}}, broker.Options{})
	ch := other.channel()
	other.check(ch.declare("q", nil))
	body := string(make([]byte, 2*maxHandshakeBytes))
	ch.send("", "q", body, nil)
	owner.channel().want("q", body)

	cutOff := startDoor(t, Config{Directory: elsewhere{dial: func() (net.Conn, error) { return nil, net.ErrClosed }}}, broker.Options{})
	cutOff.connect().handshake("guest", "guest", "/").wantClose(wire.ConnectionClose, connectionForced, "cannot reach")
}

func TestAReservedTopicRefusesOnlyItsOwnMessage(t *testing.T) {
	t.Parallel()
	d := startDoor(t, Config{}, broker.Options{ReservedTopics: []string{"alerts"}})
	ch := d.channel()
	d.check(errors.Join(ch.declare("q", nil), ch.ExchangeDeclare("alerts", "topic", true, false, false, false, nil)))
	c := d.connectRaw()
	c.publish("q", false, noProperties, []byte("sent before"))
	c.out.Method(1, wire.BasicPublish).Short(0).ShortString("alerts").ShortString("").Flags().End()
	c.out.Content(1, noProperties, nil, rawFrameBytes)
	c.wantClose(wire.ChannelClose, accessRefused, "server's own events")
	ch.want("q", "sent before")
}

func TestAQueueBoundToAReservedTopicRefusesOnlyItsOwnMessage(t *testing.T) {
	t.Parallel()
	copied := wire.Properties{wire.Headers: wire.Table{}.With("CC", wire.Array(wire.String("pager")))}
	for name, refused := range map[string]struct {
		queue      string
		properties []byte
	}{
		"by its routing key": {"pager", noProperties},
		"by CC":              {"q", copied.Append(nil)},
	} {
		t.Run(name, func(t *testing.T) {
			d := startDoor(t, Config{}, broker.Options{ReservedTopics: []string{"alerts"}})
			ch := d.channel()
			d.check(errors.Join(ch.declare("q", nil), ch.declare("pager", nil),
				ch.ExchangeDeclare("alerts", "topic", true, false, false, false, nil), ch.QueueBind("pager", "#", "alerts", false, nil)))
			c := d.connectRaw()
			c.publish("q", false, noProperties, []byte("sent before"))
			c.publish(refused.queue, false, refused.properties, []byte("refused"))
			c.wantClose(wire.ChannelClose, accessRefused, "server's own events")
			ch.want("q", "sent before")
			ch.want("q", "")
			ch.want("pager", "")
		})
	}
}
