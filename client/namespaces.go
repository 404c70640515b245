package client

import (
	"context"
	"fmt"
	"net/http"
)

// Namespace is a separate set of topics and subscriptions, and the limits on what it may use.
type Namespace struct {
	Name  string `json:"name,omitempty" readOnly:"true"`
	Quota Quota  `json:"quota" required:"false"`

	Usage       *Usage   `json:"usage,omitempty" readOnly:"true" doc:"Missing in a list while the node that serves it cannot be reached."`
	Refusing    []string `json:"refusing,omitempty" readOnly:"true" doc:"The quotas that have refused or slowed a client within the last 30 seconds."`
	Unavailable string   `json:"unavailable,omitempty" readOnly:"true" doc:"In a list, why its quota and its usage are not shown."`
}

// Quota is a namespace's limits. A put keeps one that is nil, and removes one that is zero.
type Quota struct {
	PublishBytesPerSecond *int64 `json:"publish_bytes_per_second,omitempty" minimum:"0" doc:"By all doors and sources together. A put keeps a limit that it omits, and null or 0 removes one."`
	StoredBytes           *int64 `json:"stored_bytes,omitempty" minimum:"0" doc:"The logs, and the events that unsettled records keep."`
	Connections           *int64 `json:"connections,omitempty" minimum:"0" doc:"Publishers' connections."`
	Topics                *int64 `json:"topics,omitempty" minimum:"0"`
	Subscriptions         *int64 `json:"subscriptions,omitempty" minimum:"0"`
}

// Usage is what a namespace uses of each quota, whether or not that is set, and what deleting it would take.
type Usage struct {
	PublishBytesPerSecond int64 `json:"publish_bytes_per_second" doc:"The last minute's average."`
	StoredBytes           int64 `json:"stored_bytes"`
	Connections           int64 `json:"connections"`
	Topics                int64 `json:"topics"`
	Subscriptions         int64 `json:"subscriptions"`

	Events  int64 `json:"events" doc:"In its topics' logs, without the alerts."`
	Records int64 `json:"records" doc:"Pending records and dead letters."`
}

// QuotaUse is one quota that is set, and how much of it is used.
type QuotaUse struct {
	Quota    string `json:"quota" enum:"publish_bytes_per_second,stored_bytes,connections,topics,subscriptions"`
	Limit    int64  `json:"limit"`
	Used     int64  `json:"used"`
	Refusals int64  `json:"refusals" doc:"How often it has refused or slowed a client since the namespace was opened."`
	Refusing bool   `json:"refusing" doc:"It has done so within the last 30 seconds."`
}

// NamespacePage is one page of namespaces, by name.
type NamespacePage struct {
	Namespaces []Namespace `json:"namespaces"`
	Next       string      `json:"next"`
}

// PutNamespace makes the namespace n.Name if it is missing, and changes its quota. It is for an admin of all namespaces.
func (c *Client) PutNamespace(ctx context.Context, n Namespace) (Namespace, error) {
	return call[Namespace](ctx, c, http.MethodPut, Path("v1", "namespaces", n.Name), n)
}

// PlanNamespace says what PutNamespace would do.
func (c *Client) PlanNamespace(ctx context.Context, n Namespace) (Plan, error) {
	return call[Plan](ctx, c, http.MethodPost, Path("v1", "namespaces", n.Name, "plan"), n)
}

// Namespace returns one with its usage.
func (c *Client) Namespace(ctx context.Context, name string) (Namespace, error) {
	return call[Namespace](ctx, c, http.MethodGet, Path("v1", "namespaces", name), nil)
}

// Namespaces lists those that the user may see.
func (c *Client) Namespaces(ctx context.Context) ([]Namespace, error) {
	return listAll(ctx, c, "/v1/namespaces", func(p NamespacePage) ([]Namespace, string) { return p.Namespaces, p.Next })
}

// DeleteNamespace deletes one with all that it holds, and closes its connections. If expect is set
// and its Usage has more events and records together, the answer is 409 and nothing is done.
func (c *Client) DeleteNamespace(ctx context.Context, name string, expect *int64) error {
	path := Path("v1", "namespaces", name)
	if expect != nil {
		path = withQuery(path, "expect", fmt.Sprint(*expect))
	}
	return c.Do(ctx, http.MethodDelete, path, nil, nil)
}
