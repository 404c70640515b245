package http1

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// A body of up to smallBodyBytes fits the socket's buffers, so writing it never waits for the host.
	smallBodyBytes = 16 << 10
	// writeGrace is how long after the whole answer a write may end, for the connection to be kept.
	writeGrace = 50 * time.Millisecond
)

var errNoAnswer = errors.New("the connection ended without an answer")

// conn belongs to one request at a time, and between requests to its client.
type conn struct {
	client *Client
	socket net.Conn
	// out is reused for each request's headers, and its body if that is small.
	out []byte
	// in reads the socket through limit, which bounds the headers of an answer.
	in    *bufio.Reader
	limit io.LimitedReader
	// written gets the result of each request's write.
	written chan error

	// watcher runs watch, which sends to watched what ended it.
	watcher *time.Timer
	watched chan error
}

func newConn(cl *Client, socket net.Conn) *conn {
	c := &conn{client: cl, socket: socket, limit: io.LimitedReader{R: socket}, written: make(chan error, 1), watched: make(chan error, 1)}
	c.in = bufio.NewReader(&c.limit)
	return c
}

func (c *conn) close() { _ = c.socket.Close() }

// post gives the connection up: at once on an error, and otherwise when the answer's body ends.
func (c *conn) post(ctx context.Context, header Header, body []byte) (*http.Response, error) {
	stopCancelling := context.AfterFunc(ctx, c.close)
	c.out = header.appendTo(append(c.out[:0], c.client.start...), len(body))
	if len(body) <= smallBodyBytes {
		c.out = append(c.out, body...)
		c.write(nil)
	} else {
		// A host may refuse a large body without reading it, and the refusal is the answer.
		go c.write(body)
	}
	// If the write failed then so does the read, once it has had what the host sent.
	response, err := c.readHead()
	if err != nil {
		stopCancelling()
		c.close()
		return nil, err
	}
	b := &answerBody{
		content: response.Body, conn: c, stopCancelling: stopCancelling,
		keepAlive: !response.Close && response.StatusCode >= http.StatusOK,
	}
	if response.Body == http.NoBody {
		b.end(true)
	} else {
		response.Body = b
	}
	return response, nil
}

// write sends out, and then rest.
func (c *conn) write(rest []byte) {
	_, err := c.socket.Write(c.out)
	if err == nil && len(rest) > 0 {
		_, err = c.socket.Write(rest)
	}
	c.written <- err
}

// readHead passes over interim answers, whose headers count towards the same limit.
func (c *conn) readHead() (*http.Response, error) {
	maxBytes := c.client.standard.MaxResponseHeaderBytes
	c.limit.N = maxBytes
	if _, err := c.in.Peek(1); err != nil {
		return nil, fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	for {
		response, err := http.ReadResponse(c.in, nil)
		switch {
		case err != nil && c.limit.N <= 0:
			return nil, fmt.Errorf("the answer's headers are over the limit of %d bytes", maxBytes)
		case err != nil:
			return nil, fmt.Errorf("read the answer: %w", err)
		case response.StatusCode/100 != 1 || response.StatusCode == http.StatusSwitchingProtocols:
			c.limit.N = math.MaxInt64
			return response, nil
		}
	}
}

// wroteAll reports whether the whole request was sent.
func (c *conn) wroteAll() bool {
	if len(c.written) > 0 {
		return <-c.written == nil
	}
	select {
	case err := <-c.written:
		return err == nil
	case <-time.After(writeGrace):
		return false
	}
}

// answerBody never closes content, which would read on to the end.
type answerBody struct {
	content        io.Reader
	conn           *conn
	stopCancelling func() bool
	keepAlive      bool
	ended          atomic.Bool
}

func (b *answerBody) Read(p []byte) (int, error) {
	n, err := b.content.Read(p)
	if err != nil {
		b.end(errors.Is(err, io.EOF))
	}
	return n, err
}

func (b *answerBody) Close() error {
	b.end(false)
	return nil
}

// end keeps the connection only if both sides have said all and no more. Whatever was left over
// would be taken for the answer to the next request.
func (b *answerBody) end(whole bool) {
	if b.ended.Swap(true) {
		return
	}
	if c := b.conn; b.stopCancelling() && whole && b.keepAlive && c.in.Buffered() == 0 && c.wroteAll() {
		c.client.putIdle(c)
	} else {
		c.close()
	}
}
