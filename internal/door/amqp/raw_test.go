package amqp

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"waybill/internal/protocol/amqp/wire"
)

// rawClient does what a real client will not: it sends anything, and reads only when told to.
type rawClient struct {
	*door
	socket *net.TCPConn
	frames *wire.Reader
	// out is what the next flush sends.
	out wire.Writer
	// The rest is what it asks for in the handshake.
	channels, heartbeatSeconds uint16
	frameBytes                 int
}

// connect sends nothing yet.
func (d *door) connect() *rawClient {
	socket := must(net.Dial("tcp", d.addr)).(*net.TCPConn)
	d.Cleanup(func() { _ = socket.Close() })
	d.check(socket.SetDeadline(time.Now().Add(patience)))
	return &rawClient{
		door: d, socket: socket, frames: wire.NewReader(socket, maxFrameBytes), out: wire.Writer{Bytes: []byte(wire.ProtocolHeader)},
		channels: maxChannels, frameBytes: maxFrameBytes,
	}
}

const rawFrameBytes = wire.MinFrameBytes

func (c *rawClient) login(properties wire.Table, name, secret string) {
	c.out.Method(0, wire.ConnectionStartOK).LongBytes(properties).ShortString("PLAIN").
		LongBytes([]byte("\x00" + name + "\x00" + secret)).ShortString("").End()
}

func (c *rawClient) open(vhost string) {
	c.out.Method(0, wire.ConnectionTuneOK).Short(c.channels).Long(uint32(c.frameBytes)).Short(c.heartbeatSeconds).End()
	c.out.Method(0, wire.ConnectionOpen).ShortString(vhost).ShortString("").Flags().End()
}

func (c *rawClient) handshake(name, secret, vhost string) *rawClient {
	c.login(nil, name, secret)
	c.open(vhost)
	return c
}

// openChannel logs in and opens channel 1.
func (c *rawClient) openChannel() *rawClient {
	c.handshake("guest", "guest", "/").out.Method(1, wire.ChannelOpen).ShortString("").End()
	c.until(wire.ChannelOpenOK)
	return c
}

// connectRaw returns a client with small limits and channel 1 open.
func (d *door) connectRaw() *rawClient {
	c := d.connect()
	c.channels, c.frameBytes = 8, rawFrameBytes
	return c.openChannel()
}

// connectWithHeartbeats returns a client that asks for heartbeats, and sends none.
func (d *door) connectWithHeartbeats() *rawClient {
	c := d.connect()
	c.heartbeatSeconds = 1
	return c.openChannel()
}

func (c *rawClient) get(queue string) {
	c.out.Method(1, wire.BasicGet).Short(0).ShortString(queue).Flags().End()
}

func (c *rawClient) consume(queue string, noAck bool) {
	c.out.Method(1, wire.BasicConsume).Short(0).ShortString(queue).ShortString("").Flags(false, noAck).LongBytes(nil).End()
}

// sync returns once the server has run all that was sent, and counts the methods that came meanwhile.
func (c *rawClient) sync() map[wire.Method]int {
	c.Helper()
	c.out.Method(1, wire.ChannelFlow).Flags(true).End()
	c.check(c.flush())
	seen := map[wire.Method]int{}
	for seen[wire.ChannelFlowOK] == 0 {
		method, d := c.next()
		if seen[method]++; method == wire.ChannelClose || method == wire.ConnectionClose {
			c.Fatal("closed with", d.Short(), d.ShortString())
		}
	}
	return seen
}

// next skips content and heartbeats.
func (c *rawClient) next() (wire.Method, wire.Decoder) {
	for {
		frame, err := c.frames.Next()
		if err != nil {
			c.Helper()
			c.Fatal(err)
		}
		if d := wire.Decode(frame.Payload); frame.Kind == wire.FrameMethod {
			method := d.Method()
			return method, d
		}
	}
}

func (c *rawClient) flush() error {
	_, err := c.socket.Write(c.out.Bytes)
	c.out.Bytes = c.out.Bytes[:0]
	return err
}

func (c *rawClient) publish(queue string, mandatory bool, properties, body []byte) {
	c.out.Method(1, wire.BasicPublish).Short(0).ShortString("").ShortString(queue).Flags(mandatory).End()
	c.out.Content(1, properties, body, rawFrameBytes)
}

var noProperties = []byte{0, 0}

// until flushes, and reads up to a method, whose fields it returns.
func (c *rawClient) until(method wire.Method) wire.Decoder {
	c.Helper()
	c.check(c.flush())
	for {
		if got, d := c.next(); got == method {
			return d
		}
	}
}

func (c *rawClient) wantClose(method wire.Method, code replyCode, words string) {
	c.Helper()
	d := c.until(method)
	if got, text := replyCode(d.Short()), d.ShortString(); got != code || !strings.Contains(text, words) {
		c.Errorf("closed with %d %q, want %d with %q", got, text, code, words)
	}
	_ = c.socket.Close()
}

// wantDropped reads until the server ends the connection.
func (c *rawClient) wantDropped() {
	c.Helper()
	if _, err := io.Copy(io.Discard, c.socket); errors.Is(err, os.ErrDeadlineExceeded) {
		c.Fatal("the server kept the connection")
	}
}
