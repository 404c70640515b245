package amqp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"waybill/internal/broker/brokertest"
	"waybill/internal/protocol/amqp/wire"
)

// recital is a socket whose client says its piece and hangs up, without waiting for an answer.
type recital struct {
	*bytes.Reader
	end   func()
	mu    sync.Mutex
	heard bytes.Buffer
}

func (r *recital) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.heard.Write(b)
}

func (r *recital) Close() error                   { r.end(); return nil }
func (*recital) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*recital) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*recital) SetDeadline(time.Time) error      { return nil }
func (*recital) SetReadDeadline(time.Time) error  { return nil }
func (*recital) SetWriteDeadline(time.Time) error { return nil }

// recite returns the methods that the server answered with, once it has closed the socket.
func (d *door) recite(input []byte) (methods []wire.Method) {
	closed, end := context.WithCancel(context.Background())
	socket := &recital{Reader: bytes.NewReader(input), end: end}
	d.server.admit(socket)
	await(d, closed.Done())
	socket.mu.Lock()
	defer socket.mu.Unlock()
	frames := wire.NewReader(&socket.heard, maxFrameBytes)
	for socket.heard.String() != wire.ProtocolHeader {
		frame, err := frames.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if d.check(err); frame.Kind == wire.FrameMethod {
			fields := wire.Decode(frame.Payload)
			methods = append(methods, fields.Method())
		}
	}
	return methods
}

func script(write func(c *rawClient)) []byte {
	c := &rawClient{channels: 8, frameBytes: rawFrameBytes}
	write(c)
	return c.out.Bytes
}

// FuzzConnection sends anything, on an open channel or in place of the handshake. The server must answer in whole
// frames, end the connection once the client has, go on serving, and leave its store sound.
func FuzzConnection(f *testing.F) {
	declare := func(c *rawClient, arguments wire.Table) {
		c.out.Method(1, wire.QueueDeclare).Short(0).ShortString("q").Flags(false, true).LongBytes(arguments).End()
	}
	f.Add(true, script(func(c *rawClient) {
		declare(c, wire.Table{}.With("x-max-length", wire.Int(1)))
		c.out.Method(1, wire.QueueBind).Short(0).ShortString("").ShortString("amq.match").ShortString("").Flags().LongBytes(nil).End()
		c.out.Method(1, wire.TxSelect).End()
		c.publish("q", true, (&wire.Properties{wire.Headers: wire.Table{}.With("BCC", wire.Array(wire.String("q")))}).Append(nil), []byte("m"))
		c.out.Method(1, wire.TxCommit).End()
		c.get("")
		c.out.Method(1, wire.BasicNack).LongLong(1).Flags(true, true).End()
		c.consume("", false)
	}))
	f.Add(true, script(func(c *rawClient) {
		declare(c, wire.Table{}.With("x-dead-letter-exchange", wire.String("amq.fanout")).With("x-max-priority", wire.Int(3)))
		c.out.Method(1, wire.ConfirmSelect).Flags().End()
		c.publish("q", false, (&wire.Properties{wire.Expiration: []byte("9000"), wire.Priority: {2}}).Append(nil), []byte("m"))
		c.get("q")
		c.out.Method(1, wire.BasicReject).LongLong(1).Flags().End()
		c.out.Method(1, wire.QueuePurge).Short(0).ShortString("q").Flags().End()
		c.out.Method(1, wire.QueueDelete).Short(0).ShortString("q").Flags().End()
	}))
	f.Add(true, script(func(c *rawClient) {
		c.out.Method(1, wire.ExchangeDeclare).Short(0).ShortString("x").ShortString("topic").Flags().LongBytes(nil).End()
		c.out.Method(1, wire.ExchangeBind).Short(0).ShortString("x").ShortString("amq.topic").ShortString("a.#").Flags().LongBytes(nil).End()
		c.out.Method(1, wire.ExchangeDelete).Short(0).ShortString("x").Flags().End()
	}))
	f.Add(true, script(func(c *rawClient) {
		declare(c, wire.Table{}.With(argQueueType, wire.String("stream")))
		c.publish("q", false, noProperties, []byte("m"))
		c.out.Method(1, wire.BasicQos).Long(0).Short(5).Flags().End()
		c.out.Method(1, wire.BasicConsume).Short(0).ShortString("q").ShortString("c").Flags().LongBytes(wire.Table{}.With("x-stream-offset", wire.String("first"))).End()
		c.out.Method(1, wire.BasicCancel).ShortString("c").Flags().End()
	}))
	f.Add(false, script(func(c *rawClient) { c.handshake("guest", "guest", "other") }))
	f.Add(false, script(func(c *rawClient) {
		c.out.Method(0, wire.ConnectionStartOK).LongBytes(wire.Table{}.With("capabilities", wire.Nested(nil))).ShortString("AMQPLAIN").
			LongBytes(wire.Table{}.With("LOGIN", wire.String("guest"))).ShortString("").End()
		c.open("/")
	}))
	opening := script(func(c *rawClient) {
		c.handshake("guest", "guest", "/").out.Method(1, wire.ChannelOpen).ShortString("").End()
	})
	closing := script(func(c *rawClient) {
		c.out.Method(0, wire.ConnectionClose).Short(200).ShortString("").Short(0).Short(0).End()
	})
	f.Fuzz(func(t *testing.T, onChannel bool, input []byte) {
		d := &door{TB: t, server: New(Config{Directory: new(brokertest.MemoryStore).Registry(t)})}
		defer func() { d.check(d.server.Shutdown(context.Background())) }()
		if onChannel {
			input = slices.Concat(opening, input)
		}
		d.recite(slices.Concat([]byte(wire.ProtocolHeader), input))
		if answers := d.recite(slices.Concat([]byte(wire.ProtocolHeader), opening, closing)); !slices.Contains(answers, wire.ChannelOpenOK) {
			t.Fatalf("the next client got %v", answers)
		}
	})
}
