// Package http1 makes HTTP/1.1 requests to one host, on the goroutine of whoever asks.
//
// net/http's Transport passes each request to one goroutine and takes the answer from another, which
// costs more than a small request does. Here net/http still writes the request and parses the answer.
package http1

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
)

// Transport is an http.RoundTripper. It has no more connections than it has had requests at once.
//
// If a kept-alive connection ends before any answer, the request is sent once more on a new one.
// So each request must be safe to repeat, and one with a body must have GetBody.
type Transport struct {
	standard    *http.Transport
	useStandard atomic.Bool
	address     string
	// secured is nil for an http URL.
	secured *tls.Config

	mu sync.Mutex
	// idle has the connection that was used last at its end.
	idle []*conn
}

var errChoseHTTP2 = errors.New("the host chose HTTP/2")

// New returns a transport to the host of target. It takes DialContext, TLSClientConfig,
// IdleConnTimeout, MaxResponseHeaderBytes and WriteBufferSize from standard, which must set them all.
// It leaves every request to standard if that has a proxy, if the host's name is not in ASCII, or
// once the host has chosen HTTP/2.
func New(target *url.URL, standard *http.Transport) *Transport {
	t, port := &Transport{standard: standard}, "80"
	if target.Scheme == "https" {
		t.secured, port = standard.TLSClientConfig.Clone(), "443"
		t.secured.ServerName = cmp.Or(t.secured.ServerName, target.Hostname())
		t.secured.NextProtos = []string{"h2", "http/1.1"}
	}
	t.address = net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), port))
	t.useStandard.Store(standard.Proxy != nil || strings.ContainsFunc(t.address, func(r rune) bool { return r > unicode.MaxASCII }))
	return t
}

// RoundTrip implements http.RoundTripper. The answer's body may be closed while it is being read.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.useStandard.Load() {
		return t.standard.RoundTrip(request)
	}
	if c := t.takeIdle(); c != nil {
		response, err := c.roundTrip(request)
		if !errors.Is(err, errNoAnswer) || request.Context().Err() != nil {
			return response, err
		}
		if request, err = rewound(request); err != nil {
			return nil, err
		}
	}
	c, err := t.connect(request.Context())
	if errors.Is(err, errChoseHTTP2) {
		t.useStandard.Store(true)
		return t.standard.RoundTrip(request)
	} else if err != nil {
		return nil, err
	}
	return c.roundTrip(request)
}

func rewound(request *http.Request) (_ *http.Request, err error) {
	again := *request
	if request.Body != nil {
		again.Body, err = request.GetBody()
	}
	return &again, err
}

func (t *Transport) connect(ctx context.Context) (*conn, error) {
	socket, err := t.standard.DialContext(ctx, "tcp", t.address)
	if err != nil {
		return nil, err
	}
	if t.secured == nil {
		return newConn(t, socket), nil
	}
	secured := tls.Client(socket, t.secured)
	if err = secured.HandshakeContext(ctx); err == nil && secured.ConnectionState().NegotiatedProtocol == "h2" {
		err = errChoseHTTP2
	}
	if err != nil {
		_ = secured.Close()
		return nil, err
	}
	return newConn(t, secured), nil
}
