package client

import (
	"context"
	"net/http"
	"time"
)

// Traffic is the producers' side of a namespace.
type Traffic struct {
	Node        string         `json:"node,omitempty" doc:"In a cluster, the node that serves the namespace and has counted this."`
	Topics      []TopicTraffic `json:"topics" doc:"The busiest first."`
	Omitted     int            `json:"omitted" doc:"How many more there are, past the limit."`
	Connections map[string]int `json:"connections" doc:"By door, without the one that asks."`
}

// TopicTraffic is what has been published to a topic, or sent straight to a subscription.
// Its totals start again when the namespace is loaded, and its rates average the last minute.
type TopicTraffic struct {
	Topic        string `json:"topic,omitempty"`
	Subscription string `json:"subscription,omitempty" doc:"Set in place of topic for events sent straight to a subscription."`

	Events   int64 `json:"events" doc:"Since the namespace was loaded, without suppressed duplicates."`
	Bytes    int64 `json:"bytes" doc:"As the log holds them."`
	Unrouted int64 `json:"unrouted" doc:"Events that no binding took."`

	EventsPerSecond   float64 `json:"events_per_second" doc:"Over the last minute."`
	BytesPerSecond    float64 `json:"bytes_per_second"`
	UnroutedPerSecond float64 `json:"unrouted_per_second"`

	StoredBytes     int64     `json:"stored_bytes" doc:"The retained log, and an estimate of what unsettled records keep beyond it."`
	LastPublishedAt time.Time `json:"last_published_at,omitzero"`
}

// TrafficQuery narrows Traffic. Its zero value asks for the hundred busiest topics.
type TrafficQuery struct {
	// Topic, if set, is the only one wanted.
	Topic string
	// Limit is at most 1,000.
	Limit int
}

// Traffic returns what is being published, and how many clients are connected.
func (c *Client) Traffic(ctx context.Context, q TrafficQuery) (Traffic, error) {
	return call[Traffic](ctx, c, http.MethodGet, withQuery("/v1/traffic", "topic", q.Topic, "limit", unlessZero(q.Limit)), nil)
}
