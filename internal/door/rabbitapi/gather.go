package rabbitapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"waybill/internal/broker"
)

// asListed is a parameter that has an answer name its virtual host as lists do, and not as the path did.
const asListed = "as_listed"

// gather gives the result of local in each virtual host that the caller may see. For one that another
// node owns, it asks that node for the path, whose route must answer with the same. It fails if any
// cannot be reached, since a tool would take a shorter list for the truth.
func gather[T any](c *call, path string, local func(*call) (T, error)) (results []T, err error) {
	for _, namespace := range c.namespaces() {
		var result T
		ns, err := c.config.Directory.Peek(c.ctx, namespace)
		if _, elsewhere := errors.AsType[*broker.NotOwnerError](err); elsewhere {
			// With a slash before it, no name can be taken for a route's own word, such as "detailed".
			err = c.ask(http.MethodGet, strings.Replace(path, "{vhost}", url.PathEscape("/"+namespace), 1)+"?"+asListed+"=true", nil, &result)
		} else if err == nil {
			result, err = local(c.within(ns, vhostOf(namespace)))
		}
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

// everywhere joins one virtual host's list to those of the others.
func everywhere(path string, items source) source {
	return func(c *call) ([]object, error) {
		parts, err := gather(c, path, items)
		if err != nil {
			return nil, err
		}
		all := slices.Concat(parts...)
		slices.SortStableFunc(all, func(a, b object) int { return compareValues(a["vhost"], b["vhost"]) })
		return all, c.reserveItems(len(all))
	}
}

// ask makes a request of this API as the caller, on whichever node must serve it. The result may be nil.
func (c *call) ask(method, path string, body []byte, result any) error {
	ctx, cancel := c.ownContext()
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, prefix+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Host, r.RemoteAddr, r.TLS = c.request.Host, c.request.RemoteAddr, c.request.TLS
	for _, name := range []string{"Authorization", headerReason} {
		if value := c.request.Header.Get(name); value != "" {
			r.Header.Set(name, value)
		}
	}
	front := cmp.Or[http.Handler](c.config.Front, c.Server)
	// That request has a share of its own, and two must not wait for each other.
	c.share.Release()
	w := &recorder{header: http.Header{}}
	front.ServeHTTP(w, r)
	for _, warning := range w.header.Values(headerWarning) {
		c.addWarningHeader(warning)
	}
	decoder := json.NewDecoder(&w.body)
	decoder.UseNumber()
	if w.status >= http.StatusBadRequest {
		f := &failure{status: w.status, Kind: "error", Reason: http.StatusText(w.status)}
		_ = decoder.Decode(f) // Whatever else it is, the status stands.
		return f
	}
	if result != nil {
		if err := decoder.Decode(result); err != nil {
			return fmt.Errorf("read another node's answer to %s: %w", path, err)
		}
	}
	return nil
}

// ownContext ends with the call's, but has none of its values, by which a cluster follows the caller's own request.
func (c *call) ownContext() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	context.AfterFunc(c.ctx, cancel)
	return ctx, cancel
}

// recorder keeps a response.
type recorder struct {
	header http.Header
	status int
	body   bytes.Buffer
}

func (r *recorder) Header() http.Header         { return r.header }
func (r *recorder) WriteHeader(status int)      { r.status = status }
func (r *recorder) Write(p []byte) (int, error) { return r.body.Write(p) }
