// Package http1 posts to one URL over HTTP/1.1, on the goroutine of whoever asks.
//
// net/http's Transport passes each request to one goroutine and takes the answer from another, which
// costs more than a small request does. Answers are still parsed by net/http.
package http1

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"sync"
	"sync/atomic"
)

// Client has no more connections than it has had requests at once. It follows no redirect.
type Client struct {
	target      *url.URL
	standard    *http.Transport
	useStandard atomic.Bool
	// address is what is dialled, and start how every request begins.
	address, start string
	// secured is nil for an http URL.
	secured *tls.Config

	mu sync.Mutex
	// idle has the connection that was used last at its end.
	idle []*conn
}

var errChoseHTTP2 = errors.New("the host chose HTTP/2")

// plainHost needs no conversion, as a name outside ASCII or an address with a zone does.
var plainHost = regexp.MustCompile(`^[-._:\[\]0-9A-Za-z]+$`)

// New takes DialContext, TLSClientConfig, IdleConnTimeout and MaxResponseHeaderBytes from standard,
// which must set them all. It leaves every request to standard if that has a proxy, if the host is
// not plain, or once the host has chosen HTTP/2.
func New(target *url.URL, standard *http.Transport) *Client {
	cl, port := &Client{target: target, standard: standard}, "80"
	if target.Scheme == "https" {
		cl.secured, port = standard.TLSClientConfig.Clone(), "443"
		cl.secured.ServerName = cmp.Or(cl.secured.ServerName, target.Hostname())
		cl.secured.NextProtos = []string{"h2", "http/1.1"}
	}
	cl.address = net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), port))
	cl.start = "POST " + target.RequestURI() + " HTTP/1.1\r\nHost: " + target.Host + "\r\n"
	cl.useStandard.Store(standard.Proxy != nil || !plainHost.MatchString(target.Host))
	return cl
}

// Post sends the request once more if a kept-alive connection ends before any answer, so it must be
// safe to repeat. The answer's body must be closed, which may be done while it is being read.
func (cl *Client) Post(ctx context.Context, header Header, body []byte) (*http.Response, error) {
	if err := header.check(); err != nil {
		return nil, err
	}
	if cl.useStandard.Load() {
		return cl.postByStandard(ctx, header, body)
	}
	if c := cl.takeIdle(); c != nil {
		if response, err := c.post(ctx, header, body); !errors.Is(err, errNoAnswer) || ctx.Err() != nil {
			return response, err
		}
	}
	c, err := cl.connect(ctx)
	if errors.Is(err, errChoseHTTP2) {
		cl.useStandard.Store(true)
		return cl.postByStandard(ctx, header, body)
	} else if err != nil {
		return nil, err
	}
	return c.post(ctx, header, body)
}

func (cl *Client) postByStandard(ctx context.Context, header Header, body []byte) (*http.Response, error) {
	request := &http.Request{Method: http.MethodPost, URL: cl.target, Header: header.standard(), ContentLength: int64(len(body))}
	if len(body) > 0 {
		// Without the limit, a body that crashes its handler would be tried on every kept-alive connection.
		sends := 0
		request.GetBody = func() (io.ReadCloser, error) {
			if sends++; sends > 2 {
				return nil, errNoAnswer
			}
			return io.NopCloser(bytes.NewReader(body)), nil
		}
		request.Body, _ = request.GetBody()
	}
	return cl.standard.RoundTrip(request.WithContext(ctx))
}

func (cl *Client) connect(ctx context.Context) (*conn, error) {
	socket, err := cl.standard.DialContext(ctx, "tcp", cl.address)
	if err != nil {
		return nil, err
	}
	if cl.secured == nil {
		return newConn(cl, socket), nil
	}
	secured := tls.Client(socket, cl.secured)
	if err = secured.HandshakeContext(ctx); err == nil && secured.ConnectionState().NegotiatedProtocol == "h2" {
		err = errChoseHTTP2
	}
	if err != nil {
		_ = secured.Close()
		return nil, err
	}
	return newConn(cl, secured), nil
}
