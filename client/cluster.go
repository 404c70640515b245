package client

import (
	"context"
	"io"
	"net/http"
	"time"
)

// Cluster is the nodes that share a PostgreSQL store, and which serves which namespace.
type Cluster struct {
	Nodes      []Node      `json:"nodes"`
	Namespaces []Ownership `json:"namespaces"`
}

// Node is one server of a cluster.
type Node struct {
	ID   int32  `json:"id"`
	Name string `json:"name"`
	// Doors holds the HOST:PORT of each open door.
	Doors     map[string]string `json:"doors"`
	StartedAt time.Time         `json:"started_at"`
	// Self marks the node that answered.
	Self bool `json:"self"`
}

// Ownership says where a namespace is served.
type Ownership struct {
	Namespace string `json:"namespace"`
	// Owner is a node's name, or empty while the namespace is between owners.
	Owner    string `json:"owner"`
	PinnedTo string `json:"pinned_to,omitempty"`
}

// Pin is the body of a move.
type Pin struct {
	// Node is a node's name. Empty lets the cluster choose again.
	Node string `json:"node"`
}

// Cluster describes the server's cluster. A server on a data directory has none, and answers 404.
func (c *Client) Cluster(ctx context.Context) (Cluster, error) {
	return call[Cluster](ctx, c, http.MethodGet, "/v1/cluster", nil)
}

// MoveNamespace pins a namespace to a node, and returns once that node has it.
// An empty node undoes that.
func (c *Client) MoveNamespace(ctx context.Context, namespace, node string) (Cluster, error) {
	return call[Cluster](ctx, c, http.MethodPut, Path("v1", "cluster", "namespaces", namespace), Pin{node})
}

// RehomeNamespace accepts that the nodes' settings now put a namespace in another database.
func (c *Client) RehomeNamespace(ctx context.Context, namespace string) (Cluster, error) {
	return call[Cluster](ctx, c, http.MethodPost, Path("v1", "cluster", "namespaces", namespace, "rehome"), nil)
}

// Backup streams a backup of Options.Namespace or, if that is empty, of every namespace that the
// user administers. The caller closes it. Only its checksums show whether it is whole.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	resp, err := c.Open(ctx, http.MethodGet, "/v1/backup", nil, nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
