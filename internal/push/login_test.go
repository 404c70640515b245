package push

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/protocol/remote"
)

func surely[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// mutualHook serves only the client whose settings it returns.
func mutualHook(t *testing.T, answer func(http.ResponseWriter, call)) (*hook, *remote.EndpointTLS) {
	key := surely(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "sender"}, NotAfter: time.Now().Add(time.Hour)}
	der := surely(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	h := unstartedHook(t, answer)
	h.TLS = &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	h.TLS.ClientCAs.AddCert(surely(x509.ParseCertificate(der)))
	h.Config.ErrorLog = log.New(io.Discard, "", 0)
	h.StartTLS()
	return h, &remote.EndpointTLS{
		CA: pemOf("CERTIFICATE", h.Certificate().Raw), Cert: pemOf("CERTIFICATE", der), Key: pemOf("PRIVATE KEY", surely(x509.MarshalPKCS8PrivateKey(key))),
	}
}

var onLoopback = Guard{AllowPrivate: true}

func pushOnce(t *testing.T, open Opener, p catalog.Push) ledger.Outcome {
	return open.SendOnce(t.Context(), catalog.Subscription{Name: "s", Push: &p}, new(withBody("hello")))
}

func wantOutcome(t *testing.T, got ledger.Outcome, class ledger.Class, excerpt string) {
	t.Helper()
	if got.Class != class || (got.Action == ledger.Ack) != (class == ledger.NoClass) || !strings.Contains(got.Excerpt, excerpt) {
		t.Errorf("got %+v, want the class %q and %q", got, class, excerpt)
	}
}

func TestMutualTLS(t *testing.T) {
	h, login := mutualHook(t, nil)
	open := HTTP(onLoopback, x509.NewCertPool())
	wantOutcome(t, pushOnce(t, open, catalog.Push{URL: h.URL}), ledger.Unavailable, "unknown authority")
	wantOutcome(t, pushOnce(t, open, catalog.Push{URL: h.URL, TLS: &remote.EndpointTLS{CA: login.CA}}), ledger.Unavailable, "")
	misnamed := *login
	misnamed.ServerName = "other.invalid"
	wantOutcome(t, pushOnce(t, open, catalog.Push{URL: h.URL, TLS: &misnamed}), ledger.Unavailable, "not other.invalid")
	wantOutcome(t, pushOnce(t, open, catalog.Push{URL: h.URL, TLS: login}), ledger.NoClass, "")
	if calls := h.seen(); len(calls) != 1 || calls[0].TLS.PeerCertificates[0].Subject.CommonName != "sender" {
		t.Errorf("the endpoint got %v", calls)
	}
}

// issuer numbers its tokens, and its endpoint takes those from oldest on.
type issuer struct{ issued, oldest atomic.Int64 }

func (i *issuer) issue(w http.ResponseWriter, c call) {
	w.Header().Set("Content-Type", "application/json")
	if id, secret, _ := c.BasicAuth(); id != "waybill" || secret != "open-sesame" || c.body != "grant_type=client_credentials&scope=a+b" {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"error": "invalid_client", "error_description": %q}`, c.body)
		return
	}
	fmt.Fprintf(w, `{"access_token": "token-%d", "token_type": "bearer", "expires_in": 3600}`, i.issued.Add(1))
}

func (i *issuer) admit(w http.ResponseWriter, c call) {
	var number int64
	if _, err := fmt.Sscanf(c.Header.Get("Authorization"), "Bearer token-%d", &number); err != nil || number < i.oldest.Load() {
		http.Error(w, "refused "+c.Header.Get("Authorization"), http.StatusUnauthorized)
	}
}

func loginAt(url string) *remote.OAuth2 {
	return &remote.OAuth2{TokenURL: url, ClientID: "waybill", ClientSecret: "open-sesame", Scopes: []string{"a", "b"}}
}

func TestTokensAreCachedAndRenewedOnceOnA401(t *testing.T) {
	var i issuer
	h := newHook(t, i.admit)
	destination := surely(HTTP(onLoopback, nil)(catalog.Subscription{Name: "s", Push: &catalog.Push{URL: h.URL, OAuth2: loginAt(newHook(t, i.issue).URL)}}))
	defer destination.Close()
	send := func() ledger.Outcome {
		return destination.Send(t.Context(), &delivery.Delivery{Event: &event.Event{Body: []byte("x")}})
	}
	burst := func(wantIssued int64) {
		t.Helper()
		var sending sync.WaitGroup
		for range 8 {
			sending.Go(func() { wantOutcome(t, send(), ledger.NoClass, "") })
		}
		if sending.Wait(); i.issued.Load() != wantIssued {
			t.Fatalf("%d tokens have been issued, want %d", i.issued.Load(), wantIssued)
		}
	}
	burst(1)
	burst(1)
	i.oldest.Store(2)
	burst(2)
	destination.(*endpoint).tokens.now = func() time.Time { return time.Now().Add(time.Hour - renewalLead) }
	burst(3)

	i.oldest.Store(100)
	before := len(h.seen())
	wantOutcome(t, send(), ledger.Auth, "refused Bearer [hidden]")
	if requests := len(h.seen()) - before; requests != 2 || i.issued.Load() != 4 {
		t.Errorf("an attempt that is always refused made %d requests, and %d tokens have been issued", requests, i.issued.Load())
	}
}

func TestWithoutATokenNothingIsSent(t *testing.T) {
	var i issuer
	h, tokens, open := newHook(t, nil), newHook(t, i.issue), HTTP(onLoopback, nil)
	wrong := loginAt(tokens.URL)
	wrong.ClientSecret = "not/the+secret"
	outcome := pushOnce(t, open, catalog.Push{URL: h.URL, OAuth2: wrong})
	wantOutcome(t, outcome, ledger.Auth, "answered 400 invalid_client")
	wantOutcome(t, outcome, ledger.Auth, "client_secret=[hidden]&")

	down := newHook(t, answering(http.StatusBadGateway))
	wantOutcome(t, pushOnce(t, open, catalog.Push{URL: h.URL, OAuth2: loginAt(down.URL)}), ledger.Unavailable, "no token")
	moved := newHook(t, func(w http.ResponseWriter, c call) { http.Redirect(w, c.Request, h.URL, http.StatusTemporaryRedirect) })
	wantOutcome(t, pushOnce(t, open, catalog.Push{URL: h.URL, OAuth2: loginAt(moved.URL)}), ledger.Auth, "answered 307")

	garbled := newHook(t, func(w http.ResponseWriter, _ call) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token": "a\u0000b"}`)
	})
	wantOutcome(t, pushOnce(t, open, catalog.Push{URL: h.URL, OAuth2: loginAt(garbled.URL)}), ledger.Unavailable, "control character")

	// The guard's predicate refuses before anything connects.
	asked := len(tokens.seen())
	wantOutcome(t, pushOnce(t, HTTP(Guard{}, nil), catalog.Push{URL: h.URL, OAuth2: loginAt(tokens.URL)}), ledger.Unavailable, "no token")
	if len(h.seen()) > 0 || len(tokens.seen()) > asked {
		t.Errorf("the endpoint got %d requests, and the guarded token URL %d", len(h.seen()), len(tokens.seen())-asked)
	}
}

// egress is a proxy that reaches only the test's own servers.
func egress(t *testing.T, reachable ...*hook) (_ *httptest.Server, requests *atomic.Int64) {
	requests = new(atomic.Int64)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if given := r.Header.Get("Proxy-Authorization"); given != "Basic dXNlcjpwYXNzd29yZA==" {
			http.Error(w, "refused "+given, http.StatusProxyAuthRequired)
			return
		}
		for _, h := range reachable {
			if h.Listener.Addr().String() != r.Host {
				continue
			}
			if r.Method != http.MethodConnect {
				h.Config.Handler.ServeHTTP(w, r)
				return
			}
			far := surely(net.Dial("tcp", r.Host))
			near, _, _ := w.(http.Hijacker).Hijack()
			fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(far, near); far.Close() }()
			_, _ = io.Copy(near, far)
			near.Close()
			return
		}
		w.WriteHeader(http.StatusBadGateway)
	}))
	t.Cleanup(server.Close)
	return server, requests
}

func TestPushesAndTokensGoThroughTheProxy(t *testing.T) {
	for name, start := range map[string]func(*httptest.Server){"http": (*httptest.Server).Start, "https": (*httptest.Server).StartTLS} {
		t.Run(name, func(t *testing.T) {
			var i issuer
			plain := newHook(t, nil)
			secured, login := mutualHook(t, func(w http.ResponseWriter, c call) {
				if c.URL.Path == "/token" {
					i.issue(w, c)
				} else {
					i.admit(w, c)
				}
			})
			proxy, requests := egress(t, plain, secured)
			start(proxy)
			roots := x509.NewCertPool()
			if name == "https" {
				roots.AddCert(proxy.Certificate())
			}
			as := func(user string, guard Guard, except ...string) Opener {
				guard.Proxy = surely(ParseProxy(strings.Replace(proxy.URL, "://", "://"+user+"@", 1), except))
				return HTTP(guard, roots)
			}
			both := catalog.Push{URL: secured.URL, TLS: login, OAuth2: loginAt(secured.URL + "/token")}
			wantOutcome(t, pushOnce(t, as("user:password", onLoopback), both), ledger.NoClass, "")
			wantOutcome(t, pushOnce(t, as("user:password", onLoopback), catalog.Push{URL: plain.URL}), ledger.NoClass, "")
			wantOutcome(t, pushOnce(t, as("user:password", onLoopback, "127.0.0.0/8"), catalog.Push{URL: plain.URL}), ledger.NoClass, "")
			wantOutcome(t, pushOnce(t, as("user:password", Guard{}), catalog.Push{URL: plain.URL}), ledger.Unavailable, "private address")
			if requests.Load() != 3 || len(plain.seen()) != 2 || len(secured.seen()) != 2 {
				t.Errorf("the proxy got %d requests, and the endpoints %d and %d", requests.Load(), len(plain.seen()), len(secured.seen()))
			}
			wantOutcome(t, pushOnce(t, as("user:mistaken", onLoopback), catalog.Push{URL: plain.URL}), ledger.Auth, "refused Basic [hidden]")
			wantOutcome(t, pushOnce(t, as("user:mistaken", onLoopback), both), ledger.Unavailable, "the proxy answered 407")
		})
	}
}

// Nothing here is dialled or looked up.
func TestWhatTheGuardChecksBehindAProxy(t *testing.T) {
	proxy := surely(ParseProxy("http://127.0.0.1:1", []string{".Inside.example", "10.1.0.0/16"}))
	proxy.lookUp = func(_ context.Context, _, host string) ([]netip.Addr, error) {
		if host == "mixed.example" {
			return []netip.Addr{netip.MustParseAddr("8.8.8.8"), netip.MustParseAddr("10.0.0.1")}, nil
		}
		return nil, errors.New("no such host")
	}
	for host, allowed := range map[string]bool{
		"8.8.8.8": true, "unknown.example": true, "3m.example.": true,
		"10.0.0.1": false, "169.254.0.1": false, "::ffff:10.0.0.1": false, "mixed.example": false,
		"167772161": false, "0xa.1": false, "10.0.0.0x1": false, "10.0.0.1.": false, "１０.0.0.１": false,
	} {
		if err := proxy.check(t.Context(), Guard{}, host); (err == nil) != allowed {
			t.Errorf("%s: %v", host, err)
		}
	}
	for host, carried := range map[string]bool{"inside.example": false, "a.INSIDE.example.": false, "10.1.2.3": false, "notinside.example": true, "10.2.0.1": true} {
		if proxy.carries(host) != carried {
			t.Errorf("%s: carried is not %v", host, carried)
		}
	}
	if _, err := ParseProxy("user:password@proxy:3128", nil); err == nil || strings.Contains(err.Error(), "password") {
		t.Errorf("an address with no scheme gave %v", err)
	}
}
