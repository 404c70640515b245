package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
)

// Limits on every door that speaks HTTP.
const (
	maxHeaderBytes    = 2 << 20
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute
	// shutdownGrace is how long a request may go on, once the server is stopping, before its
	// context ends. A commit takes far less, and a long poll is not worth waiting for.
	shutdownGrace = 500 * time.Millisecond
)

// errStopping is the cause with which a request's context ends at shutdown.
var errStopping = fmt.Errorf("%w: the server is stopping", errs.ErrUnavailable)

// httpServer is the door of an http.Handler.
type httpServer struct {
	server      *http.Server
	endRequests context.CancelCauseFunc
	clients     *connections.HTTPDoor

	maxConnections int64
	connections    atomic.Int64
	// silent holds the connections that have sent nothing yet. Clients open spare ones, and
	// http.Server.Shutdown would wait five seconds for them.
	silent sync.Map
}

// overLimit marks the context of a connection that is accepted only to be told so.
type overLimit struct{}

// fromNode marks the context of a connection from another node, which carries many clients' requests.
type fromNode struct{}

// httpDoor serves handler with the timeouts, the connection limit and the prompt shutdown that
// all HTTP doors share.
func (s *Server) httpDoor(name string, handler http.Handler) door {
	requests, endRequests := context.WithCancelCause(context.Background())
	d := &httpServer{endRequests: endRequests, clients: s.connections.HTTPDoor(name), maxConnections: int64(s.Settings.MaxHTTPConnections)}
	d.server = &http.Server{
		Handler:           d.refuseOverLimit(d.followRelayed(auth.Watch(handler, errs.ErrUnavailable))),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.Logger.With("door", name).Handler(), slog.LevelWarn),
		BaseContext:       func(net.Listener) context.Context { return requests },
		ConnContext:       d.admit,
		ConnState:         d.track,
	}
	return d
}

func (d *httpServer) admit(ctx context.Context, conn net.Conn) context.Context {
	open := d.connections.Add(1)
	if open > 2*d.maxConnections {
		_ = conn.Close() // Refusals in words are bounded too.
	}
	if open > d.maxConnections {
		return context.WithValue(ctx, overLimit{}, true)
	}
	if _, forwarded := conn.(broker.ForwardedConn); forwarded {
		return context.WithValue(ctx, fromNode{}, true)
	}
	return d.clients.Opened(ctx, conn)
}

func (d *httpServer) followRelayed(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(fromNode{}) != nil {
			ctx, answered := d.clients.Relayed(r.Context(), errs.ErrUnavailable)
			defer answered()
			r = r.WithContext(ctx)
		}
		next.ServeHTTP(w, r)
	})
}

func (d *httpServer) track(conn net.Conn, state http.ConnState) {
	followHeaders(conn, state)
	switch state {
	case http.StateNew:
		d.silent.Store(conn, nil)
	case http.StateActive:
		d.silent.Delete(conn)
	case http.StateClosed, http.StateHijacked:
		d.silent.Delete(conn)
		d.connections.Add(-1)
		d.clients.Closed(conn)
	}
}

func (d *httpServer) refuseOverLimit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(overLimit{}) == nil {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Connection", "close")
		writeUnavailable(w, fmt.Sprintf("too many connections: max_http_connections is %d", d.maxConnections))
	})
}

func (d *httpServer) Serve(l net.Listener) error { return d.server.Serve(l) }

func (d *httpServer) Shutdown(ctx context.Context) error {
	defer d.endRequests(errStopping)
	grace := time.AfterFunc(shutdownGrace, func() {
		d.endRequests(errStopping)
		for conn := range d.silent.Range {
			_ = conn.(net.Conn).Close()
		}
	})
	defer grace.Stop()
	if err := d.server.Shutdown(ctx); err != nil {
		return errors.Join(err, d.server.Close())
	}
	return nil
}

func writeUnavailable(w http.ResponseWriter, detail string) {
	w.Header().Set("Retry-After", "1")
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(http.StatusServiceUnavailable)
	fmt.Fprintf(w, `{"title":"Service Unavailable","status":503,"detail":%q}`+"\n", detail)
}
