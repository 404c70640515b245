package push

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
)

// renewalLead is how long before its end a token is renewed, unless that is more than half its life.
const renewalLead = 30 * time.Second

// tokenCache gets the OAuth 2 tokens of one destination, one request at a time.
type tokenCache struct {
	config clientcredentials.Config
	client *http.Client
	now    func() time.Time

	// turn is a lock for the rest, for which an attempt waits no longer than its deadline.
	turn  chan struct{}
	token string
	// renewAt is zero for a token that names no end.
	renewAt time.Time
}

func newTokenCache(guard Guard, roots *x509.CertPool, certificates []tls.Certificate, p *catalog.Push) (*tokenCache, error) {
	o := p.OAuth2
	target, err := url.Parse(o.TokenURL)
	if err != nil {
		return nil, errors.New("push.oauth2.token_url is not a URL")
	}
	// The issuer may be the endpoint's neighbour or a public service, so both kinds of authority count.
	secured := &tls.Config{RootCAs: roots, Certificates: certificates}
	if p.TLS != nil && p.TLS.CA != "" {
		system, _ := x509.SystemCertPool() // Without one, push.tls.ca is all.
		secured.RootCAs = cmp.Or(roots, system, x509.NewCertPool()).Clone()
		secured.RootCAs.AppendCertsFromPEM([]byte(p.TLS.CA))
	}
	return &tokenCache{
		config: clientcredentials.Config{TokenURL: o.TokenURL, ClientID: o.ClientID, ClientSecret: o.ClientSecret, Scopes: o.Scopes},
		client: &http.Client{
			Transport: newTransport(guard, roots, target, secured, p),
			// A redirect would take the secret to a host that nobody named.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		now: time.Now, turn: make(chan struct{}, 1),
	}, nil
}

// authorize sends with a token and, if that gets a 401, once more with another. It lists those that it used.
func (c *tokenCache) authorize(ctx context.Context, send func(token string) ledger.Outcome) (outcome ledger.Outcome, used []string) {
	refused := ""
	for range 2 {
		token, err := c.get(ctx, refused)
		if err != nil {
			return tokenFailure(ctx, err), used
		}
		if outcome, used = send(token), append(used, token); outcome.Status != http.StatusUnauthorized {
			break
		}
		refused = token
	}
	return outcome, used
}

// get renews the token if it is the one that was refused, so attempts that are refused together share one renewal.
func (c *tokenCache) get(ctx context.Context, refused string) (string, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if c.token != "" && c.token != refused && (c.renewAt.IsZero() || c.now().Before(c.renewAt)) {
		return c.token, nil
	}
	c.token, c.renewAt = "", time.Time{}
	issued, err := c.config.Token(context.WithValue(ctx, oauth2.HTTPClient, c.client))
	if err != nil {
		return "", err
	}
	// No request could carry it, so no 401 would ever have it renewed.
	if strings.ContainsFunc(issued.AccessToken, unicode.IsControl) {
		return "", errors.New("the token holds a line break or other control character")
	}
	if c.token = issued.AccessToken; !issued.Expiry.IsZero() {
		life := time.Until(issued.Expiry)
		c.renewAt = c.now().Add(life - min(renewalLead, life/2))
	}
	return c.token, nil
}

// tokenFailure is always retried, since the event is not at fault. It leaves out the reply's body, which may hold a token.
func tokenFailure(ctx context.Context, err error) ledger.Outcome {
	if located, ok := errors.AsType[*url.Error](err); ok {
		err = located.Err
	}
	outcome := Failed(ctx, err)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := refusal.Response.StatusCode
		outcome.Excerpt = fmt.Sprintf("the token URL answered %d %s %s", status, refusal.ErrorCode, refusal.ErrorDescription)
		outcome.RetryAfter = retryAfter(refusal.Response.Header, time.Now())
		if status == http.StatusTooManyRequests {
			outcome.Class = ledger.RateLimited
		} else if status < http.StatusInternalServerError {
			outcome.Class = ledger.Auth
		}
	}
	outcome.Excerpt = "push.oauth2: no token: " + outcome.Excerpt
	return outcome
}
