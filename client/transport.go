package client

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"
)

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return wholeBodyConn{conn}, nil
		},
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     time.Minute,
		TLSHandshakeTimeout: 10 * time.Second,
		DisableCompression:  true,
	}
}

// wholeBodyConn sends a body that is in memory with one write. net/http would copy it 32 KiB at a time.
type wholeBodyConn struct{ net.Conn }

// ReadFrom gets the body wrapped in an io.NopCloser, which hides all but its WriteTo. The limit is the
// request's length, and Open gives one only to a body that is in memory, so it is never below the body's own.
func (c wholeBodyConn) ReadFrom(r io.Reader) (int64, error) {
	if limited, ok := r.(*io.LimitedReader); ok {
		if body, ok := limited.R.(io.WriterTo); ok {
			return body.WriteTo(c.Conn)
		}
	}
	return io.Copy(c.Conn, r)
}
