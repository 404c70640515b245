package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/store/postgres"
)

const (
	maxIdleConnsPerRoute = 256
	// routeIdleTimeout is below the HTTP doors' own, so that this end is the one to close.
	routeIdleTimeout = time.Minute
)

// route leads to one namespace on one owner. When the namespace changes hands its connections
// are cut, since a frozen owner would otherwise hold their clients for ever.
type route struct {
	notOwner *broker.NotOwnerError
	// transport takes URLs whose host is a door's name.
	transport *http.Transport
	close     func()
}

// routeTo needs n.mu.
func (n *Node) routeTo(namespace string, owner postgres.Member) *route {
	if r := n.routes[namespace]; r != nil {
		return r
	}
	life, end := context.WithCancel(context.Background())
	dial := func(ctx context.Context, door, user string, client net.Addr) (net.Conn, error) {
		g := greeting{Purpose: door, Namespace: namespace, User: user}
		if client != nil {
			g.Client = client.String()
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(life, cancel)()
		conn, err := n.peers.dial(ctx, owner.PeerAddress, g)
		if err != nil {
			return nil, fmt.Errorf("%w: node %s, which serves namespace %q, does not answer", errs.ErrUnavailable, owner.Name, namespace)
		}
		if door == broker.DoorNamespaces {
			return conn, nil
		}
		return &routedConn{Conn: conn, forget: context.AfterFunc(life, func() { sever(conn) })}, nil
	}
	r := &route{
		notOwner: &broker.NotOwnerError{Namespace: namespace, Owner: nodeOf(owner), Dial: dial},
		transport: &http.Transport{
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
				door, _, _ := strings.Cut(address, ":")
				return dial(ctx, door, "", nil)
			},
			DisableCompression:  true,
			MaxIdleConnsPerHost: maxIdleConnsPerRoute,
			IdleConnTimeout:     routeIdleTimeout,
			ReadBufferSize:      32 << 10,
			WriteBufferSize:     32 << 10,
			// An owner that refuses a body unseen hangs up, and a failed write would hide its answer.
			ExpectContinueTimeout: 2 * handoverWait,
		},
		close: end,
	}
	n.routes[namespace] = r
	return r
}

type routedConn struct {
	net.Conn
	forget func() bool
}

func (c *routedConn) Close() error {
	c.forget()
	return c.Conn.Close()
}
