package client

import (
	"context"
	"net/http"
	"time"
)

// Alert is something that the server has found wrong, and that still is.
type Alert struct {
	Kind         string    `json:"kind" doc:"Such as oldest_pending_age, key_blocked, all_failing, no_consumer, dead_letters, duplicates, breaker_open, endpoint_gone or low_disk."`
	Subscription string    `json:"subscription,omitempty"`
	Subject      string    `json:"subject,omitempty" doc:"What is wrong if that is no subscription, such as a Kafka group."`
	Severity     string    `json:"severity" enum:"critical,warning,info"`
	Since        time.Time `json:"since" doc:"When the trouble began."`
	Detail       string    `json:"detail"`
}

// AlertList is the alerts that are firing.
type AlertList struct {
	Alerts []Alert `json:"alerts" doc:"The most severe first, and then the oldest."`
}

// Alerts lists the alerts that are firing in the namespace.
func (c *Client) Alerts(ctx context.Context) ([]Alert, error) {
	list, err := call[AlertList](ctx, c, http.MethodGet, "/v1/alerts", nil)
	return list.Alerts, err
}
