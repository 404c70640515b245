package push

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/remote"
	"waybill/internal/push/http1"
)

const (
	idleConnectionTime = time.Minute
	// A request that fits the buffer leaves in one write.
	writeBufferBytes = 16 << 10
)

// HTTP returns the Opener for http and https URLs. Nil roots means the system's.
func HTTP(guard Guard, roots *x509.CertPool) Opener {
	return func(subscription catalog.Subscription) (Destination, error) {
		p := subscription.Push
		target, err := url.Parse(p.URL)
		if err != nil {
			return nil, errors.New("push.url is not a URL")
		}
		headers, err := newHeaderMaker(subscription.Name, p, target.User)
		if err != nil {
			return nil, err
		}
		target.User = nil

		secured, err := (*remote.TLS)(p.TLS).Config()
		if err != nil {
			return nil, err
		}
		secured.RootCAs = cmp.Or(secured.RootCAs, roots)
		e := &endpoint{target: target, headers: headers, classes: p.StatusClasses, proxy: guard.Proxy}
		e.client = http1.New(target, newTransport(guard, roots, target, secured, p))
		if p.OAuth2 != nil {
			e.tokens, err = newTokenCache(guard, roots, secured.Certificates, p)
		}
		return e, err
	}
}

// newTransport reaches one host. Using it without a client is what leaves redirects unfollowed.
func newTransport(guard Guard, roots *x509.CertPool, target *url.URL, secured *tls.Config, p *catalog.Push) *http.Transport {
	transport := &http.Transport{
		DialContext:            (&net.Dialer{Timeout: p.Deadline(), Control: guard.Control}).DialContext,
		TLSClientConfig:        secured,
		TLSHandshakeTimeout:    p.Deadline(),
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: idleConnectionTime / 4},
		MaxIdleConnsPerHost:    p.Slots(),
		IdleConnTimeout:        idleConnectionTime,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReplyBytes,
		WriteBufferSize:        writeBufferBytes,
	}
	if guard.Proxy.carries(target.Hostname()) {
		guard.Proxy.divert(transport, guard, roots, p.Deadline())
	}
	return transport
}

type endpoint struct {
	target  *url.URL
	headers *headerMaker
	classes map[int]ledger.Class
	client  *http1.Client
	// tokens and proxy may be nil.
	tokens *tokenCache
	proxy  *Proxy
}

func (e *endpoint) Close() {
	if e.client.CloseIdleConnections(); e.tokens != nil {
		e.tokens.client.CloseIdleConnections()
	}
}

func (e *endpoint) Send(ctx context.Context, d *delivery.Delivery) ledger.Outcome {
	return e.post(ctx, d, nil)
}

// post makes one attempt. That is two requests if the endpoint refuses the first one's token.
func (e *endpoint) post(ctx context.Context, d *delivery.Delivery, more http.Header) (outcome ledger.Outcome) {
	var used []string
	if e.tokens == nil {
		outcome = e.request(ctx, d, more, "")
	} else {
		outcome, used = e.tokens.authorize(ctx, func(token string) ledger.Outcome { return e.request(ctx, d, more, token) })
	}
	// The sender hides the subscription's secrets, and knows nothing of these.
	if outcome.Excerpt != "" {
		for _, secret := range inEveryQuoting(append(used, e.proxy.secrets()...)) {
			outcome.Excerpt = strings.ReplaceAll(outcome.Excerpt, secret, hidden)
		}
	}
	return outcome
}

func (e *endpoint) request(ctx context.Context, d *delivery.Delivery, more http.Header, token string) ledger.Outcome {
	header := e.headers.make(d, time.Now())
	for name := range more {
		header.Set(name, more.Get(name))
	}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	response, err := e.client.Post(ctx, header, d.Event.Body)
	if err != nil {
		return Failed(ctx, err)
	}
	defer response.Body.Close()
	return e.outcomeOf(response)
}
