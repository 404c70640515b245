package client

import (
	"context"
	"net/http"
)

// TestEvent is what a test push sends. The zero value is a small JSON event of the type waybill.test.
type TestEvent struct {
	Key         string            `json:"key,omitempty"`
	Type        string            `json:"type,omitempty" doc:"waybill.test by default."`
	Version     string            `json:"version,omitempty"`
	ContentType string            `json:"content_type,omitempty"`
	Headers     map[string]string `json:"headers,omitempty"`
	Body        string            `json:"body,omitempty" doc:"A small JSON object by default."`
}

// PushResult is how the destination answered a test push.
type PushResult struct {
	Accepted bool     `json:"accepted"`
	Status   int      `json:"status,omitempty" doc:"The HTTP status, if there was one."`
	Class    Class    `json:"class,omitempty" doc:"The error class that a delivery would have got."`
	Reply    string   `json:"reply,omitempty" doc:"The start of a refusal, without secrets."`
	Took     Duration `json:"took"`
}

// TestPush sends one event to a push subscription's destination, as a delivery would be sent, and
// stores nothing of it. A refusal by the destination is in the result, and is not an error.
func (c *Client) TestPush(ctx context.Context, name string, e TestEvent) (PushResult, error) {
	return call[PushResult](ctx, c, http.MethodPost, subscriptionPath(name, "test-push"), e)
}
