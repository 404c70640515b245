package client

import (
	"context"
	"net/http"
	"time"
)

// Connection is a client of the namespace, by any door.
type Connection struct {
	ID       string    `json:"id"`
	Door     string    `json:"door"`
	User     string    `json:"user" doc:"On a server with no users, whatever name the client gave."`
	Address  string    `json:"address" doc:"The client's HOST:PORT, or that of a proxy in front of the server."`
	Client   string    `json:"client,omitempty" doc:"What it calls itself: an AMQP connection name, a Kafka client id or a User-Agent."`
	TLS      bool      `json:"tls"`
	Since    time.Time `json:"since"`
	Consumes []string  `json:"consumes,omitempty" doc:"The subscriptions that it takes from, and the topics that it fetches over Kafka."`
	Node     string    `json:"node,omitempty" doc:"In a cluster, the node that serves it."`
}

// ConnectionPage is one page of the list of connections.
type ConnectionPage struct {
	Connections []Connection `json:"connections"`
	Next        string       `json:"next" doc:"The cursor of the next page; empty after the last."`
}

// Connections lists who is connected, oldest first. It leaves out the connection on which it asks.
func (c *Client) Connections(ctx context.Context) ([]Connection, error) {
	return listAll(ctx, c, "/v1/connections", func(p ConnectionPage) ([]Connection, string) { return p.Connections, p.Next })
}

// CloseConnection ends a client's connection. The reason, which may be empty, is recorded, and an AMQP client is told it.
func (c *Client) CloseConnection(ctx context.Context, id, reason string) error {
	return c.Do(ctx, http.MethodDelete, withQuery(Path("v1", "connections", id), "reason", reason), nil, nil)
}
