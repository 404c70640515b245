package amqp

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/route"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

func nestedTable(depth int) (table wire.Table) {
	for range depth - 1 {
		table = wire.Table{}.With("", wire.Nested(table))
	}
	return table
}

func emptyHeaders(n int) []byte {
	return (&wire.Properties{wire.Headers: []byte(strings.Repeat("\x00V", n))}).Append(nil)
}

func (c *rawClient) publishHeaders(headers wire.Table) {
	c.publish("q", false, (&wire.Properties{wire.Headers: headers}).Append(nil), nil)
}

// announceFrame sends the start of a frame, which must be refused without waiting for the rest.
func (c *rawClient) announceFrame(kind byte, channel uint16, payloadBytes int) {
	c.out.Octet(kind).Short(channel).Long(uint32(payloadBytes))
}

func (c *rawClient) announceBody(channel uint16, bodyBytes int) {
	c.out.Method(channel, wire.BasicPublish).Short(0).ShortString("").ShortString("q").Flags().End()
	c.announceFrame(wire.FrameHeader, channel, 14)
	c.out.Short(wire.ClassBasic).Short(0).LongLong(uint64(bodyBytes)).Short(0).Octet(0xCE)
}

// limit is tried at its value, one past it, and far past it.
type limit struct {
	at, far int
	send    func(c *rawClient, n int)
	code    replyCode
	words   string
}

var limitsBeforeLogin = map[string]limit{
	"frame": {handshakeFrameBytes, math.MaxInt32, func(c *rawClient, n int) {
		if n > handshakeFrameBytes {
			c.announceFrame(wire.FrameMethod, 0, n)
			return
		}
		const otherFieldBytes = 37
		c.login(wire.Table{}.With("", wire.String(strings.Repeat("a", n-otherFieldBytes))), "guest", "guest")
	}, frameError, "the limit is 8192"},
	"nesting": {wire.MaxNesting, 1000, func(c *rawClient, n int) { c.login(nestedTable(n), "guest", "guest") }, frameError, "nested more than 64"},
	"channel_max": {maxChannels, math.MaxUint16, func(c *rawClient, n int) {
		c.channels = uint16(n)
		c.login(nil, "guest", "guest")
	}, notAllowed, "channel_max"},
	"frame_max": {maxFrameBytes, math.MaxInt32, func(c *rawClient, n int) {
		c.frameBytes = n
		c.login(nil, "guest", "guest")
	}, notAllowed, "frame_max"},
}

func TestLimitsBeforeLogin(t *testing.T) {
	d := startPlainDoor(t)
	for name, l := range limitsBeforeLogin {
		t.Log(name)
		for _, n := range []int{l.at, l.at + 1, l.far} {
			c := d.connect()
			l.send(c, n)
			if c.open("/"); n == l.at {
				c.until(wire.ConnectionOpenOK)
			} else {
				c.wantClose(wire.ConnectionClose, l.code, l.words)
			}
		}
	}
}

func TestAHandshakeIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	d := startDoor(t, Config{HandshakeTimeout: 2 * patience}, broker.Options{})
	padded := func(bytes int) *rawClient {
		c := d.connect()
		for len(c.out.Bytes) < bytes {
			c.out.Heartbeat()
		}
		return c.handshake("guest", "guest", "/")
	}
	padded(maxHandshakeBytes - 100).until(wire.ConnectionOpenOK)
	c := padded(100 * maxHandshakeBytes)
	_ = c.flush()
	c.wantDropped()
}

var limitsAfterLogin = map[string]limit{
	"body": {event.MaxBodyBytes, math.MaxInt64, func(c *rawClient, n int) {
		if n > event.MaxBodyBytes {
			c.announceBody(1, n)
			return
		}
		c.publish("q", false, noProperties, make([]byte, n))
	}, preconditionFailed, "larger than configured max size 16777216"},
	"frame": {maxFrameBytes, math.MaxInt32, func(c *rawClient, n int) {
		if n > maxFrameBytes {
			c.announceFrame(wire.FrameHeader, 1, n)
			return
		}
		const otherFieldBytes = 24
		c.publishHeaders(wire.Table{}.With("", wire.String(strings.Repeat("a", n-otherFieldBytes))))
	}, frameError, "the limit is 131072"},
	"nesting": {wire.MaxNesting, 5000, func(c *rawClient, n int) { c.publishHeaders(nestedTable(n)) }, frameError, "nested more than 64"},
	"headers": {event.MaxHeaders, 60_000, func(c *rawClient, n int) {
		c.publish("q", false, emptyHeaders(n), nil)
	}, preconditionFailed, "headers, and the limit is 4096"},
	"CC": {rabbit.MaxExtraRoutingKeys, 20_000, func(c *rawClient, n int) {
		c.publishHeaders(wire.Table{}.With("CC", wire.Value{Tag: wire.TagArray, Data: []byte(strings.Repeat("S\x00\x00\x00\x01q", n))}))
	}, preconditionFailed, "more than 1024 keys"},
	"MiB in a transaction": {maxHeldBytes>>20 - 1, 100, func(c *rawClient, n int) {
		c.out.Method(1, wire.TxSelect).End()
		for body := make([]byte, 1<<20); n > 0; n-- {
			c.publish("nowhere", false, noProperties, body)
			c.check(c.flush())
		}
		c.out.Method(1, wire.TxCommit).End()
	}, preconditionFailed, "unfinished messages and transactions"},
	"channels": {maxChannels, math.MaxUint16, func(c *rawClient, n int) {
		for id := 2; id <= n; id++ {
			c.out.Method(uint16(id), wire.ChannelOpen).ShortString("").End()
		}
	}, notAllowed, "channel_max (2047)"},
	"consumers": {maxConsumers, 3 * maxConsumers, func(c *rawClient, n int) {
		const perQueue = 250
		for i := range n {
			id := uint16(2 + i/perQueue)
			if i%perQueue == 0 {
				c.out.Method(id, wire.ChannelOpen).ShortString("").End()
				c.out.Method(id, wire.QueueDeclare).Short(0).ShortString("").Flags().LongBytes(nil).End()
			}
			c.out.Method(id, wire.BasicConsume).Short(0).ShortString("").ShortString("").Flags().LongBytes(nil).End()
		}
	}, notAllowed, "maximum (10000) of consumers"},
	"stream name": {244, wire.MaxShortBytes, func(c *rawClient, n int) {
		c.out.Method(1, wire.QueueDeclare).Short(0).ShortString(strings.Repeat("s", n)).Flags(false, true).
			LongBytes(wire.Table{}.With(argQueueType, wire.String(stream))).End()
	}, preconditionFailed, "the limit is"},
}

func TestLimitsAfterLogin(t *testing.T) {
	t.Parallel()
	for name, l := range limitsAfterLogin {
		t.Run(name, func(t *testing.T) {
			d := startPlainDoor(t)
			d.check(d.channel().declare("q", nil))
			closeMethod := wire.ConnectionClose
			if (exception{code: l.code}).closesChannelOnly() {
				closeMethod = wire.ChannelClose
			}
			for _, n := range []int{l.at, l.at + 1, l.far} {
				c := d.connect().openChannel()
				if l.send(c, n); n == l.at {
					c.sync()
					d.check(c.socket.Close())
				} else {
					c.wantClose(closeMethod, l.code, l.words)
				}
			}
		})
	}
}

func TestWhatAConnectionHoldsIsCountedAsMemory(t *testing.T) {
	brokertest.NeedsFullSize(t)
	d := startPlainDoor(t)
	unfinished := d.connect().openChannel()
	for id := uint16(2); id <= maxChannels; id++ {
		unfinished.out.Method(id, wire.ChannelOpen).ShortString("").End()
		unfinished.announceBody(id, event.MaxBodyBytes)
	}
	unfinished.wantClose(wire.ChannelClose, preconditionFailed, "unfinished messages")

	// These are 8 MiB as frames, and 250 MiB as events.
	tx := d.connect().openChannel()
	tx.out.Method(1, wire.TxSelect).End()
	for range 1000 {
		tx.publish("q", false, emptyHeaders(event.MaxHeaders), nil)
	}
	tx.wantClose(wire.ChannelClose, preconditionFailed, "transactions")
}

func TestBindingsAreBounded(t *testing.T) {
	brokertest.NeedsFullSize(t)
	d := startPlainDoor(t)
	ch := d.channel()
	d.check(errors.Join(ch.declare("q", nil), ch.QueueBind("q", "first", "amq.direct", false, nil)))
	must(d.ns.Subscriptions.Put(t.Context(), "q", func(s *catalog.Subscription, _ bool) error {
		for i := range catalog.MaxBindings - 2 {
			s.Bindings = append(s.Bindings, route.Binding{Topic: "amq.direct", Pattern: strconv.Itoa(i), Exact: true})
		}
		return nil
	}))
	d.check(ch.QueueBind("q", "last", "amq.direct", false, nil))
	ch.send("amq.direct", "last", "m", nil)
	ch.want("q", "m")
	d.wantRefusal(ch.QueueBind("q", "one more", "amq.direct", false, nil), preconditionFailed, "the limit is 20000")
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
