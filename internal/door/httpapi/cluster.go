package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/broker"
)

// steerableCluster is a Directory whose namespaces an operator can move.
type steerableCluster interface {
	broker.Cluster
	Move(ctx context.Context, namespace, node string) error
	Rehome(ctx context.Context, namespace string) error
}

func clusterRoutes(s *Server) {
	const path = "/v1/cluster/namespaces/{namespace}"
	handle(s, Route{
		Method: http.MethodGet, Path: "/v1/cluster", ID: "get-cluster", Summary: "List the nodes, and each namespace's owner",
		Role: auth.View, Scope: AcrossNamespaces,
	}, func(_ context.Context, c *Caller, _ *struct{}) (client.Cluster, error) {
		return s.clusterAfter(c, func(steerableCluster) error { return nil })
	})
	handle(s, Route{
		Method: http.MethodPut, Path: path, ID: "move-namespace", Summary: "Pin a namespace to a node, or unpin it",
		Role: auth.Admin, Scope: WholeServer,
	}, func(ctx context.Context, c *Caller, in *input[client.Pin]) (client.Cluster, error) {
		return s.clusterAfter(c, func(cluster steerableCluster) error { return cluster.Move(ctx, c.name, in.Body.Node) })
	})
	handle(s, Route{
		Method: http.MethodPost, Path: path + "/rehome", ID: "rehome-namespace", Summary: "Confirm that a namespace has changed database",
		Role: auth.Admin, Scope: WholeServer,
	}, func(ctx context.Context, c *Caller, _ *struct{}) (client.Cluster, error) {
		return s.clusterAfter(c, func(cluster steerableCluster) error { return cluster.Rehome(ctx, c.name) })
	})
}

// clusterAfter makes a change, and then describes as much of the cluster as the caller may see.
func (s *Server) clusterAfter(c *Caller, change func(steerableCluster) error) (client.Cluster, error) {
	cluster, ok := s.config.Directory.(steerableCluster)
	if !ok {
		return client.Cluster{}, refuse(http.StatusNotFound, "this server is on a data directory, so it is in no cluster: nodes share a PostgreSQL store (--store)")
	}
	if err := change(cluster); err != nil {
		return client.Cluster{}, err
	}
	shape := client.Cluster{Nodes: []client.Node{}, Namespaces: []client.Ownership{}}
	names, self := map[int32]string{}, cluster.Self().ID
	for _, node := range cluster.Nodes() {
		names[node.ID] = node.Name
		shape.Nodes = append(shape.Nodes, client.Node{ID: node.ID, Name: node.Name, Doors: node.Doors, StartedAt: node.StartedAt.UTC(), Self: node.ID == self})
	}
	for _, o := range cluster.Ownerships() {
		if _, err := c.User.Resolve(o.Namespace); err == nil {
			shape.Namespaces = append(shape.Namespaces, client.Ownership{Namespace: o.Namespace, Owner: names[o.Owner], PinnedTo: o.PreferredNode})
		}
	}
	return shape, nil
}
