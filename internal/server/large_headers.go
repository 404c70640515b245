package server

import (
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

// net/http holds a request's headers in memory before anyone knows who sent them. So only a few requests of
// each door may have large ones at a time, and the others wait their turn with the rest unread.
const (
	usualHeaderBytes = 64 << 10
	maxLargeHeaders  = 4
)

// headerListener is beneath TLS, which net/http must see for itself.
type headerListener struct {
	*net.TCPListener
	turns chan struct{}
}

func limitLargeHeaders(l net.Listener) net.Listener {
	return headerListener{l.(*net.TCPListener), make(chan struct{}, maxLargeHeaders)}
}

func (l headerListener) Accept() (net.Conn, error) {
	socket, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return &headerConn{TCPConn: socket, turns: l.turns}, nil
}

type headerConn struct {
	*net.TCPConn
	turns chan struct{}
	// headerBytes counts what is read until a request is being served.
	headerBytes        atomic.Int64
	isServing, hasTurn atomic.Bool
}

func (c *headerConn) Read(p []byte) (int, error) {
	if c.isServing.Load() {
		return c.TCPConn.Read(p)
	}
	if c.headerBytes.Load() > usualHeaderBytes && !c.hasTurn.Load() {
		select {
		case c.turns <- struct{}{}:
			c.hasTurn.Store(true)
		case <-time.After(readHeaderTimeout):
			_ = c.Close() // net/http may read again after an error.
			c.isServing.Store(true)
			return 0, os.ErrDeadlineExceeded
		}
	}
	n, err := c.TCPConn.Read(p)
	c.headerBytes.Add(int64(n))
	return n, err
}

// followHeaders gives a turn back only once its request has been answered, since the headers are held until then.
func followHeaders(conn net.Conn, state http.ConnState) {
	if secured, is := conn.(*tls.Conn); is {
		conn = secured.NetConn()
	}
	c, is := conn.(*headerConn)
	if !is {
		return
	}
	c.headerBytes.Store(0)
	if c.isServing.Store(state == http.StateActive); state != http.StateActive && c.hasTurn.Swap(false) {
		<-c.turns
	}
}
