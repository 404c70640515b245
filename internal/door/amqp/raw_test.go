package amqp

import (
	"io"
	"net"
	"strings"
	"time"

	"waybill/internal/door/amqp/wire"
)

// rawClient does what a real client will not: it sends anything, and reads only when told to.
type rawClient struct {
	*door
	socket *net.TCPConn
	frames *wire.Reader
	// out is what the next flush sends.
	out wire.Writer
}

func (d *door) connect() *rawClient {
	socket := must(net.Dial("tcp", d.addr)).(*net.TCPConn)
	d.Cleanup(func() { _ = socket.Close() })
	d.check(socket.SetDeadline(time.Now().Add(patience)))
	return &rawClient{door: d, socket: socket, frames: wire.NewReader(socket, maxFrameBytes)}
}

const rawFrameBytes = wire.MinFrameBytes

func (c *rawClient) handshake(name, secret, vhost string) *rawClient {
	c.out.Bytes = append(c.out.Bytes, wire.ProtocolHeader...)
	c.out.Method(0, wire.ConnectionStartOK).LongBytes(nil).ShortString("PLAIN").LongBytes([]byte("\x00" + name + "\x00" + secret)).ShortString("").End()
	c.out.Method(0, wire.ConnectionTuneOK).Short(8).Long(rawFrameBytes).Short(0).End()
	c.out.Method(0, wire.ConnectionOpen).ShortString(vhost).ShortString("").Flags().End()
	return c
}

// connectRaw returns a client with channel 1 open.
func (d *door) connectRaw() *rawClient {
	c := d.connect().handshake("guest", "guest", "/")
	c.out.Method(1, wire.ChannelOpen).ShortString("").End()
	c.until(wire.ChannelOpenOK)
	return c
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
		frame, err := c.frames.Next()
		c.check(err)
		if d := wire.Decode(frame.Payload); frame.Kind == wire.FrameMethod && d.Method() == method {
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
	if _, err := io.Copy(io.Discard, c.socket); isTimeout(err) {
		c.Fatal("the server kept the connection")
	}
}
