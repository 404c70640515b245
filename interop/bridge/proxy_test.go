package bridge_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"waybill/client"
)

// certificate is self-signed for 127.0.0.1, and serves both ends of a connection.
type certificate struct{ cert, key string }

func newCertificate(t *testing.T) certificate {
	private := sure(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "bridge"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	cert := sure(x509.CreateCertificate(rand.Reader, template, template, private.Public(), private))(t)
	return certificate{
		cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		key:  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: sure(x509.MarshalPKCS8PrivateKey(private))(t)})),
	}
}

func (c certificate) settings() *client.TLS { return &client.TLS{CA: c.cert, Cert: c.cert, Key: c.key} }

// proxy puts mutual TLS in front of a server, and can lose requests or go down.
type proxy struct {
	certificate
	addr string

	mu sync.Mutex
	// conns holds, for each client, what is closed when the server has finished with it.
	conns map[net.Conn]chan struct{}
	down  bool
	// A connection that sends trap, if that is set, has all that it sends from there on lost.
	trap []byte
}

func newProxy(t *testing.T, target string) *proxy {
	p := &proxy{certificate: newCertificate(t), conns: map[net.Conn]chan struct{}{}}
	config := &tls.Config{
		Certificates: []tls.Certificate{sure(tls.X509KeyPair([]byte(p.cert), []byte(p.key)))(t)},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(),
	}
	config.ClientCAs.AppendCertsFromPEM([]byte(p.cert))
	listener := sure(tls.Listen("tcp", "127.0.0.1:0", config))(t)
	p.addr = listener.Addr().String()
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go p.serve(conn, target)
		}
	}()
	return p
}

func (p *proxy) serve(from net.Conn, target string) {
	defer from.Close()
	to, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer to.Close()
	answered := make(chan struct{})
	p.mu.Lock()
	down := p.down
	if !down {
		p.conns[from] = answered
	}
	p.mu.Unlock()
	if down {
		return
	}
	go func() {
		defer close(answered)
		_, _ = io.Copy(from, to)
		_ = from.Close()
	}()
	buffer := make([]byte, 64<<10)
	for lost := false; err == nil; {
		var n int
		n, err = from.Read(buffer)
		p.mu.Lock()
		lost = lost || p.trap != nil && bytes.Contains(buffer[:n], p.trap)
		p.mu.Unlock()
		if !lost {
			_, _ = to.Write(shortenLongPoll(buffer[:n]))
		}
	}
	_ = to.(*net.TCPConn).CloseWrite()
	<-answered
}

// shortenLongPoll keeps setDown from waiting for 20 s. The length stays, and moto checks no signature.
func shortenLongPoll(request []byte) []byte {
	return bytes.Replace(request, []byte(`"WaitTimeSeconds":20`), []byte(`"WaitTimeSeconds": 1`), 1)
}

func (p *proxy) loseFrom(trap string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = []byte(trap)
}

func (p *proxy) cut() { p.setDown(false) }

// setDown cuts every connection, and returns once the server has finished with them. A long poll
// left running in moto would take messages, and moto gives a FIFO group back out of order.
func (p *proxy) setDown(down bool) {
	p.mu.Lock()
	conns := p.conns
	p.conns, p.trap, p.down = map[net.Conn]chan struct{}{}, nil, down
	p.mu.Unlock()
	for conn := range conns {
		_ = conn.Close()
	}
	for _, answered := range conns {
		<-answered
	}
}
