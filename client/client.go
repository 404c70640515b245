// Package client publishes to, consumes from and administers a Waybill server over HTTP.
//
// Its types are also the JSON shapes of the HTTP API. Publishing, receiving and acking use a
// binary encoding on the same routes.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

// DefaultServer is where a server listens unless told otherwise.
const DefaultServer = "http://127.0.0.1:7420"

const (
	defaultRetryFor = 30 * time.Second
	// A receive is answered with up to 8 MiB of bodies, or one event of 16 MiB, and their metadata.
	maxPreallocatedBytes = 32 << 20
)

// Options configure a Client. The zero value suits a server with no users.
type Options struct {
	// Secret is sent as a bearer token or, if User is set, by basic authentication.
	// Both can also be given in the server's URL.
	User, Secret string
	// Namespace is the user's own if empty.
	Namespace string
	// RetryFor is how long a publish, ack, nack or extend is retried: 30 s if zero, and not at
	// all if negative. A publish that waits for the namespace's rate goes on until its context ends.
	RetryFor time.Duration
	// HTTPClient, if set, is used for every request. A Timeout in it also ends long polls.
	HTTPClient *http.Client
}

// Client talks to one server. It is safe for concurrent use.
type Client struct {
	base string
	opts Options
	http *http.Client
}

// New returns a client of the server at a URL such as DefaultServer. It makes no request.
func New(server string, opts Options) (*Client, error) {
	u, err := url.Parse(server)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") || u.RawQuery != "" || u.Fragment != "" {
		// The URL is left out because it may hold a password.
		return nil, errors.New("the server must be an http or https URL, such as " + DefaultServer)
	}
	if password, ok := u.User.Password(); ok && opts.Secret == "" {
		opts.User, opts.Secret = u.User.Username(), password
	}
	u.User = nil
	opts.RetryFor = cmp.Or(opts.RetryFor, defaultRetryFor)
	c := &Client{base: strings.TrimSuffix(u.String(), "/"), opts: opts, http: opts.HTTPClient}
	if c.http == nil {
		c.http = &http.Client{Transport: newTransport()}
	}
	if c.http.CheckRedirect == nil {
		c.http = new(*c.http)
		c.http.CheckRedirect = keepMethod
	}
	return c, nil
}

// keepMethod makes an error of a 301, 302 or 303 to a write. net/http would follow it with a GET,
// whose success would pass for that of the put or the delete.
func keepMethod(next *http.Request, via []*http.Request) error {
	const maxRedirects = 10
	if next.Method != via[0].Method || len(via) >= maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// Close closes idle connections. The client stays usable.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Path joins segments into a path for Do, escaping each, so that a name may hold any character.
func Path(segments ...string) string {
	var path []byte
	for _, segment := range segments {
		path = append(path, '/')
		if segment == "." || segment == ".." {
			path = append(path, strings.Repeat("%2E", len(segment))...)
		} else {
			path = event.AppendEscaped(path, segment)
		}
	}
	return string(path)
}

// Do calls any JSON route, once. The path is already escaped (see Path) and may end in a query.
// in and out may be nil. A refusal by the server is an *Error.
func (c *Client) Do(ctx context.Context, method, path string, in, out any) error {
	req := request{method: method, path: path}
	if in != nil {
		var err error
		if req.body, err = json.Marshal(in); err != nil {
			return fmt.Errorf("encode the request: %w", err)
		}
		req.contentType = "application/json"
	}
	answer, err := c.send(ctx, req)
	if err != nil || out == nil {
		return err
	}
	if err := json.Unmarshal(answer, out); err != nil {
		return fmt.Errorf("read the answer to %s %s: %w", method, path, err)
	}
	return nil
}

// Open is Do for a body or an answer that is not JSON, or is too large to hold. The caller
// closes the answer's body.
func (c *Client) Open(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	}
	if header != nil {
		req.Header = header.Clone()
	}
	if c.opts.User != "" {
		req.SetBasicAuth(c.opts.User, c.opts.Secret)
	} else if c.opts.Secret != "" {
		req.Header.Set("Authorization", "Bearer "+c.opts.Secret)
	}
	if c.opts.Namespace != "" {
		req.Header.Set(wire.NamespaceHeader, c.opts.Namespace)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, &transportError{err}
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer resp.Body.Close()
		return nil, readError(resp)
	}
	return resp, nil
}

type request struct {
	method, path        string
	contentType, accept string
	idempotencyKey      string
	wantsOrigins        bool
	body                []byte
}

func (c *Client) send(ctx context.Context, r request) ([]byte, error) {
	header := http.Header{"Accept": {cmp.Or(r.accept, "application/json")}}
	if r.contentType != "" {
		header.Set("Content-Type", r.contentType)
	}
	if r.idempotencyKey != "" {
		header.Set(wire.IdempotencyHeader, r.idempotencyKey)
	}
	if r.wantsOrigins {
		header.Set(wire.OriginsHeader, "true")
	}
	resp, err := c.Open(ctx, r.method, r.path, header, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var answer []byte
	if n := resp.ContentLength; n > 0 && n <= maxPreallocatedBytes {
		answer = make([]byte, n)
		_, err = io.ReadFull(resp.Body, answer)
	} else {
		answer, err = io.ReadAll(resp.Body)
	}
	if err != nil {
		return nil, &transportError{fmt.Errorf("read the answer: %w", err)}
	}
	return answer, nil
}

func call[T any](ctx context.Context, c *Client, method, path string, in any) (T, error) {
	var out T
	err := c.Do(ctx, method, path, in, &out)
	return out, err
}

// withQuery adds to path those of the name and value pairs that have a value.
func withQuery(path string, pairs ...string) string {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	if len(query) == 0 {
		return path
	}
	return path + "?" + query.Encode()
}

// unlessZero formats a query's value, or leaves it out.
func unlessZero[T comparable](v T) string {
	var zero T
	if v == zero {
		return ""
	}
	return fmt.Sprint(v)
}

// listAll follows a list route's cursor to its end.
func listAll[Page, T any](ctx context.Context, c *Client, path string, open func(Page) ([]T, string)) ([]T, error) {
	all := []T{}
	for cursor := ""; ; {
		page, err := call[Page](ctx, c, http.MethodGet, withQuery(path, "limit", "1000", "cursor", cursor), nil)
		if err != nil {
			return nil, err
		}
		var items []T
		items, cursor = open(page)
		if all = append(all, items...); cursor == "" {
			return all, nil
		}
	}
}

// exactKey moves a key that is not UTF-8 to its base64 field. JSON would silently make it another key.
func exactKey(text string, raw []byte) (string, []byte) {
	if raw != nil {
		return text, raw
	}
	return wire.Split(text)
}
