package connections

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"
)

// HTTP has no login, so a connection there is a client's socket on which a request has been
// admitted. It is listed under the user and namespace of its latest such request, until it closes.
//
// The socket of a client that another node passes on is out of sight. That client is known by its
// address, and is listed while it has a request under way and for RelayedLinger afterwards.

// RelayedLinger keeps a client that makes one request after another from coming and going.
const RelayedLinger = 10 * time.Second

// maxRelayed bounds a door's relayed clients that linger, since each may have used its socket only once.
const maxRelayed = 10_000

// HTTPDoor follows the clients of one http.Server.
type HTTPDoor struct {
	registry *Registry
	name     string
	// sockets maps a net.Conn to its *httpClient.
	sockets sync.Map

	mu      sync.Mutex
	relayed map[string]*relayedClient
}

// HTTPDoor returns what a server's ConnContext and ConnState must call.
func (r *Registry) HTTPDoor(name string) *HTTPDoor {
	return &HTTPDoor{registry: r, name: name, relayed: map[string]*relayedClient{}}
}

// admitter is in the context of each request, under admitterKey.
type admitter interface {
	admit(r *http.Request, user, namespace string) *Connection
}

type admitterKey struct{}

// Admitted lists the client of a request whose credentials have been checked, and which this node
// will serve. It returns nil if no HTTPDoor follows the request's server.
func Admitted(r *http.Request, user, namespace string) *Connection {
	if a, followed := r.Context().Value(admitterKey{}).(admitter); followed {
		return a.admit(r, user, namespace)
	}
	return nil
}

// Opened returns the context for the requests on a client's own socket.
func (d *HTTPDoor) Opened(ctx context.Context, socket net.Conn) context.Context {
	// Closing a TLS socket writes to it, which may block.
	c := &httpClient{door: d, since: time.Now(), end: func(string) { go socket.Close() }}
	d.sockets.Store(socket, c)
	return context.WithValue(ctx, admitterKey{}, c)
}

// Closed is for every socket that ends.
func (d *HTTPDoor) Closed(socket net.Conn) {
	if c, known := d.sockets.LoadAndDelete(socket); known {
		c.(*httpClient).leave()
	}
}

type httpClient struct {
	door  *HTTPDoor
	since time.Time
	end   func(reason string)

	mu     sync.Mutex
	listed *Connection
	gone   bool
}

func (c *httpClient) admit(r *http.Request, user, namespace string) *Connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gone || c.listed != nil && c.listed.User == user && c.listed.Namespace == namespace {
		return c.listed
	}
	info := Info{Door: c.door.name, Namespace: namespace, User: user, Remote: r.RemoteAddr, Client: r.UserAgent(), TLS: r.TLS != nil, Since: c.since}
	if local, known := r.Context().Value(http.LocalAddrContextKey).(net.Addr); known {
		info.Local = local.String()
	}
	c.listed.Remove()
	c.listed = c.door.registry.Add(info, c.end)
	return c.listed
}

func (c *httpClient) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed.Remove()
	c.listed, c.gone = nil, true
}

// relayedClient's own fields are guarded by its door's lock.
type relayedClient struct {
	httpClient
	requests map[*relayedRequest]struct{}
	linger   *time.Timer
}

type relayedRequest struct {
	door   *HTTPDoor
	cancel context.CancelCauseFunc
	closed error
	// client and address are set once the request has been admitted.
	client  *relayedClient
	address string
}

// Relayed returns the context for one request that another node has passed on, and what to call
// once it has been answered. By the time of Admitted, the request's RemoteAddr must be the client's.
// If the client is closed, the context ends with a cause that wraps closed.
func (d *HTTPDoor) Relayed(ctx context.Context, closed error) (_ context.Context, answered func()) {
	q := &relayedRequest{door: d, closed: closed}
	ctx, q.cancel = context.WithCancelCause(ctx)
	return context.WithValue(ctx, admitterKey{}, q), q.finish
}

func (q *relayedRequest) admit(r *http.Request, user, namespace string) *Connection {
	d := q.door
	d.mu.Lock()
	defer d.mu.Unlock()
	if q.client == nil {
		q.address = r.RemoteAddr
		q.client = d.relayedClient(q.address)
		q.client.requests[q] = struct{}{}
	}
	return q.client.admit(r, user, namespace)
}

// relayedClient finds or makes one. The lock is held.
func (d *HTTPDoor) relayedClient(address string) *relayedClient {
	if c := d.relayed[address]; c != nil {
		return c
	}
	c := &relayedClient{httpClient: httpClient{door: d, since: time.Now()}, requests: map[*relayedRequest]struct{}{}}
	c.end = func(reason string) {
		d.mu.Lock()
		defer d.mu.Unlock()
		for q := range c.requests {
			q.cancel(fmt.Errorf("%w: %s", q.closed, reason))
		}
		d.forget(address, c)
	}
	c.linger = time.AfterFunc(RelayedLinger, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if len(c.requests) == 0 {
			d.forget(address, c)
		}
	})
	d.relayed[address] = c
	return c
}

func (q *relayedRequest) finish() {
	q.cancel(nil)
	d := q.door
	d.mu.Lock()
	defer d.mu.Unlock()
	c := q.client
	if c == nil {
		return
	}
	if delete(c.requests, q); len(c.requests) == 0 && len(d.relayed) > maxRelayed {
		d.forget(q.address, c)
	} else {
		c.linger.Reset(RelayedLinger)
	}
}

// forget needs the lock held.
func (d *HTTPDoor) forget(address string, c *relayedClient) {
	if d.relayed[address] == c {
		delete(d.relayed, address)
	}
	c.linger.Stop()
	c.leave()
}
