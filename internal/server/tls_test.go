package server

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// writeCertificate writes a new self-signed pair into dir, and returns a client's settings that trust it.
func writeCertificate(t *testing.T, dir string) (TLSSettings, *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	succeed(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	succeed(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	succeed(t, err)

	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificatePEM)
	return TLSSettings{
		Cert: writeIn(t, dir, "cert.pem", string(certificatePEM)),
		Key:  writeIn(t, dir, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
	}, &tls.Config{RootCAs: roots}
}

func TestEveryDoorSpeaksTLSAndFollowsARenewal(t *testing.T) {
	defer func(interval time.Duration) { certificateReadInterval = interval }(certificateReadInterval)
	certificateReadInterval = time.Nanosecond
	dir := t.TempDir()
	settings := LocalSettings(t.TempDir())
	var trust *tls.Config
	settings.TLS, trust = writeCertificate(t, dir)
	settings.Listen["management"] = "127.0.0.1:0"
	s, _ := startLocal(t, settings)
	shakeHands := func(when string) {
		for _, d := range doors {
			conn, err := tls.Dial("tcp", s.Addr(d.name), trust)
			if err != nil {
				t.Fatalf("%s, %s: %v", d.name, when, err)
			}
			_ = conn.Close()
		}
	}
	shakeHands("at first")
	writeIn(t, dir, "key.pem", "half written")
	shakeHands("during a renewal")
	_, trust = writeCertificate(t, dir)
	shakeHands("after it")
}

func TestHalfOfTLSIsRefused(t *testing.T) {
	for _, half := range []TLSSettings{{Cert: "cert.pem"}, {Key: "key.pem"}, {Doors: []string{"http"}}} {
		settings := LocalSettings(t.TempDir())
		settings.TLS = half
		_, err := Start(t.Context(), settings)
		wantError(t, err, "needs both")
	}
}
