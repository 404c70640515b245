package client

import (
	"context"
	"net/http"
	"time"

	"waybill/internal/protocol/wire"
)

// Correction says that a record was redriven with another body than its event's.
type Correction struct {
	At            time.Time `json:"at"`
	User          string    `json:"user,omitempty" doc:"Empty on a server with no users."`
	Via           string    `json:"via" doc:"The way in: api or dashboard."`
	AfterAttempt  uint32    `json:"after_attempt" doc:"The last attempt that had the body before."`
	Bytes         int64     `json:"bytes"`
	ReplacedBytes int64     `json:"replaced_bytes" doc:"The size of the body before."`
	SHA256        string    `json:"sha256" doc:"The digest of the corrected body, in hex."`
}

// RedriveWithBody redrives the dead letter that s.EventID names, and gives this subscription body in place of
// the event's own from then on. The log and other subscriptions keep the original. If there is no such dead
// letter, the error's status is 409.
func (c *Client) RedriveWithBody(ctx context.Context, subscription string, s Selection, body []byte) (Affected, error) {
	return call[Affected](ctx, c, http.MethodPost, subscriptionPath(subscription, "redrive"), struct {
		Selection
		wire.ExactBody
	}{s.exact(), wire.ExactBodyOf(body)})
}

// CorrectedBody returns what RedriveWithBody last gave. If it never did, the error's status is 404.
func (c *Client) CorrectedBody(ctx context.Context, subscription, eventID string) ([]byte, error) {
	shape, err := call[wire.ExactBody](ctx, c, http.MethodGet, withQuery(subscriptionPath(subscription, "corrected-body"), "event_id", eventID), nil)
	if err != nil {
		return nil, err
	}
	return shape.DecodeBody()
}
