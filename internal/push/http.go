package push

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/remote"
	"waybill/internal/protocol/webhook"
	"waybill/internal/push/http1"
)

const (
	// The status decides an attempt. The body is read only for the excerpt and to keep the
	// connection, so it gets little room and little time.
	maxReplyBytes = 64 << 10
	maxReplyWait  = 500 * time.Millisecond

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
		e.transport = http1.New(target, newTransport(guard, roots, target, secured, p))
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
	target    *url.URL
	headers   *headerMaker
	classes   map[int]ledger.Class
	transport *http1.Transport
	// tokens and proxy may be nil.
	tokens *tokenCache
	proxy  *Proxy
}

func (e *endpoint) Close() {
	if e.transport.CloseIdleConnections(); e.tokens != nil {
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
	request := &http.Request{Method: http.MethodPost, URL: e.target, Header: e.headers.make(d, time.Now())}
	if maps.Copy(request.Header, more); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	setBody(request, d.Event.Body)

	response, err := e.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return Failed(ctx, err)
	}
	defer response.Body.Close()

	if response.StatusCode/100 == 2 {
		readReply(io.Discard, response)
		duplicate := strings.EqualFold(response.Header.Get(webhook.HeaderDuplicate), "true")
		return ledger.Outcome{Action: ledger.Ack, Status: response.StatusCode, Duplicate: duplicate}
	}
	var reply strings.Builder
	readReply(&reply, response)
	return ledger.Outcome{
		Action: ledger.Nack, Class: e.classOf(response.StatusCode), Status: response.StatusCode,
		Excerpt: reply.String(), RetryAfter: retryAfter(response.Header, time.Now()),
	}
}

var errHungUp = errors.New("the endpoint closed the connection without answering")

// setBody lets the transport send the request once more if a kept-alive connection turns out to
// be closed. Without the limit, a body that crashes its handler would be tried on every one.
func setBody(request *http.Request, body []byte) {
	if len(body) == 0 {
		return
	}
	sends := 0
	request.ContentLength = int64(len(body))
	request.GetBody = func() (io.ReadCloser, error) {
		if sends++; sends > 2 {
			return nil, errHungUp
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	request.Body, _ = request.GetBody()
}

func readReply(to io.Writer, response *http.Response) {
	if response.ContentLength == 0 {
		return
	}
	giveUp := time.AfterFunc(maxReplyWait, func() { response.Body.Close() })
	defer giveUp.Stop()
	_, _ = io.Copy(to, io.LimitReader(response.Body, maxReplyBytes)) // whatever came is enough
}

func (e *endpoint) classOf(status int) ledger.Class {
	if class, ok := e.classes[status]; ok {
		return class
	}
	switch status {
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return ledger.Timeout
	case http.StatusTooManyRequests:
		return ledger.RateLimited
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		return ledger.Auth
	case http.StatusGone:
		return ledger.Gone
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return ledger.InvalidPayload
	}
	if status >= 500 {
		return ledger.Unavailable
	}
	return ledger.Rejected
}

// retryAfter reads either form of Retry-After. The engine caps it.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	// Past 32 bits ParseUint gives its largest value, which still fits a Duration.
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	return max(at.Sub(now), 0)
}
