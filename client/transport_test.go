package client

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

type countedConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countedConn) Write(b []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(b)
}

// This rests on how net/http hands a body to a connection, which a release of Go may change.
func TestABodyIsNotSentInPieces(t *testing.T) {
	body := bytes.Repeat([]byte("parcel-7"), 1<<17)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if got, err := io.ReadAll(r.Body); err != nil || !bytes.Equal(got, body) {
			t.Errorf("the body arrived changed, as %d bytes: %v", len(got), err)
		}
	}))
	defer server.Close()

	var writes atomic.Int64
	transport := newTransport()
	defer transport.CloseIdleConnections()
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return wholeBodyConn{countedConn{conn.(wholeBodyConn).Conn, &writes}}, nil
	}
	resp, err := (&http.Client{Transport: transport}).Post(server.URL, "text/plain", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	// The headers may go by themselves.
	if n := writes.Load(); n > 2 {
		t.Errorf("the request took %d writes", n)
	}
}
