package httpapi

import (
	"context"
	"fmt"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/admin/scope"
	"waybill/internal/base/lists"
	"waybill/internal/broker/log"
)

func trafficRoutes(s *Server) {
	handle(s, Route{Method: http.MethodGet, Path: "/v1/traffic", ID: "get-traffic",
		Summary: "Get what is published to each topic, busiest first, and the connections of each door", Role: auth.View}, s.traffic)
	handle(s, Route{Method: http.MethodGet, Path: "/v1/connections", ID: "list-connections",
		Summary: "List who is connected, oldest first", Role: auth.View}, s.listConnections)
	handle(s, Route{Method: http.MethodDelete, Path: "/v1/connections/{connection}", ID: "close-connection",
		Summary: "Close a client's connection", Role: auth.Admin}, s.closeConnection)
}

type trafficQuery struct {
	Topic string `query:"topic" doc:"Only this one."`
	Limit int    `query:"limit" default:"100" minimum:"1" maximum:"1000"`
}

func (s *Server) traffic(_ context.Context, c *Caller, in *trafficQuery) (client.Traffic, error) {
	all := make([]log.Activity, 1)
	var err error
	if in.Topic != "" {
		if err := c.User.Check(auth.View, auth.Topic, in.Topic); err != nil {
			return client.Traffic{}, err
		}
		all[0], err = c.Namespace.whole.Logs.Activity(in.Topic)
	} else {
		all, err = admin.BusiestFirst(c.Namespace.whole)
		all = scope.Traffic(c.User, all)
	}
	shown := all[:min(len(all), in.Limit)]
	shape := client.Traffic{
		Node: admin.NodeName(s.config.Directory), Topics: lists.Map(shown, trafficShape), Omitted: len(all) - len(shown),
		Connections: map[string]int{},
	}
	for _, other := range s.othersConnected(c) {
		shape.Connections[other.Door]++
	}
	return shape, err
}

func trafficShape(a log.Activity) client.TopicTraffic {
	return client.TopicTraffic{
		Topic: a.Topic, Subscription: a.Subscription,
		Events: a.Published.Events, Bytes: a.Published.Bytes, Unrouted: a.Published.Unrouted,
		EventsPerSecond: a.PerSecond.Events, BytesPerSecond: a.PerSecond.Bytes, UnroutedPerSecond: a.PerSecond.Unrouted,
		StoredBytes: a.StoredBytes, LastPublishedAt: a.LastPublishedAt.UTC(),
	}
}

// othersConnected leaves out the caller, who would otherwise never find a server with no clients.
func (s *Server) othersConnected(c *Caller) []*connections.Connection {
	return lists.Filter(scope.Connections(c.User, s.config.Connections.In(c.Namespace.Name())), func(other *connections.Connection) bool { return other != c.listed })
}

func (s *Server) listConnections(_ context.Context, c *Caller, in *PageQuery) (client.ConnectionPage, error) {
	node := admin.NodeName(s.config.Directory)
	place := func(k *connections.Connection) string { return fmt.Sprintf("%016x%s", k.Since.UnixNano(), k.ID) }
	shown, next, err := showPage(c, s.othersConnected(c), *in, place, func(_ *Caller, k *connections.Connection) (client.Connection, error) {
		return client.Connection{
			ID: k.ID, Door: k.Door, User: k.User, Address: k.Remote, Client: k.Client, TLS: k.TLS, Since: k.Since.UTC(),
			Consumes: k.Consumes(), Node: node,
		}, nil
	})
	return client.ConnectionPage{Connections: shown, Next: next}, err
}

type closeQuery struct {
	Reason string `query:"reason" maxLength:"200" doc:"It is recorded, and an AMQP client is told it."`
}

func (s *Server) closeConnection(ctx context.Context, c *Caller, in *closeQuery) (noContent, error) {
	return noContent{}, s.operator(c).CloseConnection(ctx, s.config.Connections, c.name, in.Reason)
}
