package cluster

import (
	"context"
	"crypto/tls"
	"net"
)

// doorListener hands a door the connections that were forwarded to it.
type doorListener struct {
	addr  doorAddr
	conns chan net.Conn
	open  context.Context
	shut  context.CancelFunc
}

func (l *doorListener) offer(ctx context.Context, conn net.Conn) bool {
	select {
	case l.conns <- conn:
		return true
	case <-l.open.Done():
	case <-ctx.Done():
	}
	return false
}

func (l *doorListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *doorListener) Addr() net.Addr { return l.addr }

func (l *doorListener) Close() error {
	l.shut()
	return nil
}

// forwardedConn is a broker.ForwardedConn.
type forwardedConn struct {
	net.Conn
	user   string
	client net.Addr
	door   doorAddr
}

func (c *forwardedConn) ForwardedUser() string { return c.user }
func (c *forwardedConn) RemoteAddr() net.Addr  { return c.client }
func (c *forwardedConn) LocalAddr() net.Addr   { return c.door }

// CloseWrite lets a door say that it has finished, and still read.
func (c *forwardedConn) CloseWrite() error { return c.Conn.(*tls.Conn).CloseWrite() }

// doorAddr is a forwarded connection's local address: where clients reach the door, and not the
// port between nodes, because Kafka's metadata repeats it. Its type tells an HTTP handler, which
// sees no more of its connection, that the request was forwarded.
type doorAddr string

func (a doorAddr) Network() string { return "tcp" }
func (a doorAddr) String() string  { return string(a) }
