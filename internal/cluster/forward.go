package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"

	"waybill/internal/broker/errs"
)

// These carry what the owner cannot see of the client's connection. They count only on a
// connection from another node.
const (
	headerClient = "Waybill-Forwarded-Client"
	headerTLS    = "Waybill-Forwarded-Tls"
)

// Frontage is what forwarding needs to know about a door that speaks HTTP.
type Frontage struct {
	Door string
	// NamespaceOf says which namespace a request is for, without reading its body.
	// It reports false for one that any node can answer.
	NamespaceOf func(*http.Request) (string, bool)
	// WriteError answers in the door's own form.
	WriteError func(http.ResponseWriter, *http.Request, error)
}

// Forward serves with local the requests for this node's namespaces, and passes each of the
// others to its owner unchanged, so that the owner checks its credentials and signature.
func (n *Node) Forward(front Frontage, local http.Handler) http.Handler {
	errorLog := slog.NewLogLogger(n.config.Logger.Handler(), slog.LevelDebug)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, forwarded := r.Context().Value(http.LocalAddrContextKey).(doorAddr); forwarded {
			local.ServeHTTP(w, asFromClient(r))
			return
		}
		namespace, needed := front.NamespaceOf(r)
		if !needed {
			local.ServeHTTP(w, r)
			return
		}
		exists, err := n.exists(r.Context(), namespace)
		if err == nil && !exists && n.serveFirstUse(front, local, w, r) {
			return
		}
		var transport http.RoundTripper
		if err == nil {
			transport, err = n.transportTo(r, namespace)
		}
		switch {
		case transport != nil:
			(&httputil.ReverseProxy{
				Transport: transport,
				Rewrite:   func(p *httputil.ProxyRequest) { addressToOwner(p, front.Door) },
				ErrorLog:  errorLog,
				ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
					// A failed dial did nothing, and says so. After one, the owner may have acted.
					if !errors.Is(err, errs.ErrUnavailable) {
						err = fmt.Errorf("%w: the connection to the namespace's owner was lost", errs.ErrOutcomeUnknown)
					}
					front.WriteError(w, r, err)
				},
			}).ServeHTTP(w, r)
		case errors.Is(err, errs.ErrUnavailable):
			front.WriteError(w, r, err)
		default:
			local.ServeHTTP(w, r)
		}
	})
}

// transportTo gives no transport if the namespace is served here, or nowhere.
func (n *Node) transportTo(r *http.Request, namespace string) (http.RoundTripper, error) {
	_, err := n.Namespace(r.Context(), namespace)
	if isElsewhere(err) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if route := n.routes[namespace]; route != nil {
			return route.transport, nil
		}
	}
	return nil, err
}

func addressToOwner(p *httputil.ProxyRequest, door string) {
	p.Out.URL.Scheme, p.Out.URL.Host = "http", door
	// The proxy has dropped these, but they may be signed, or be a load balancer's.
	p.Out.URL.RawQuery = p.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, sent := p.In.Header[name]; sent {
			p.Out.Header[name] = values
		}
	}
	p.Out.Header.Set(headerClient, p.In.RemoteAddr)
	p.Out.Header.Set(headerTLS, fmt.Sprint(p.In.TLS != nil))
}

func asFromClient(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	r.RemoteAddr = r.Header.Get(headerClient)
	if r.Header.Get(headerTLS) == "true" {
		r.TLS = &tls.ConnectionState{HandshakeComplete: true}
	}
	r.Header.Del(headerClient)
	r.Header.Del(headerTLS)
	return r
}
