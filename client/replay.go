package client

import "context"

// Replay says which retained events to deliver again.
type Replay struct {
	From      string `json:"from,omitempty" doc:"earliest or an RFC 3339 time. It is needed unless there is a key."`
	To        string `json:"to,omitempty" doc:"An RFC 3339 time. Only events published before it are taken."`
	Key       string `json:"key,omitempty" minLength:"1" doc:"Only the events with this value of the field that the subscription orders by."`
	KeyBase64 []byte `json:"key_base64,omitempty" doc:"Stands in for a key that is not UTF-8."`
	DryRun    bool   `json:"dry_run,omitempty" doc:"Only count the events that it would look at."`
	Expect    *int64 `json:"expect,omitempty" minimum:"0" doc:"If it would look at more events than this, the answer is 409 and nothing changes."`
}

// ReplayPart is Client.Replay for a range of time, one key, or both. While another replay of the
// subscription is still reading the log, the error's status is 409.
func (c *Client) ReplayPart(ctx context.Context, subscription string, r Replay) (int64, error) {
	r.Key, r.KeyBase64 = exactKey(r.Key, r.KeyBase64)
	return c.affect(ctx, subscriptionPath(subscription, "replay"), r)
}
