package client

import (
	"context"
	"net/http"
	"time"

	"waybill/internal/base/wait"
)

// ErasureRequest says whose events to erase.
type ErasureRequest struct {
	Key       string   `json:"key,omitempty" doc:"The whole key."`
	KeyBase64 []byte   `json:"key_base64,omitempty" doc:"Stands in for a key that is not UTF-8."`
	Topics    []string `json:"topics,omitempty" doc:"Only these topics. By default it is all of them, and what was sent straight to subscriptions."`
	DryRun    bool     `json:"dry_run,omitempty" doc:"Only count the events."`
	Expect    *int64   `json:"expect,omitempty" minimum:"0" doc:"If the key has more events than this, the answer is 409 and nothing changes."`
}

// The states of an Erasure.
const (
	ErasureRunning = "running"
	ErasureDone    = "done"
)

// Erasure is how far the erasure of a key is. That of a dry run has no id and no state.
type Erasure struct {
	ID        string    `json:"id,omitempty"`
	State     string    `json:"state,omitempty" enum:"running,done" doc:"It is done once no file of the data directory, or no row in PostgreSQL, holds the events."`
	Count     int64     `json:"count" doc:"How many events the key had at the request."`
	Discarded int64     `json:"discarded" doc:"How many pending deliveries and dead letters have been given up."`
	Digest    string    `json:"digest,omitempty" doc:"A keyed digest of the key, which stands for it in the action log."`
	Topics    []string  `json:"topics,omitempty"`
	DryRun    bool      `json:"dry_run,omitempty"`
	Step      string    `json:"step,omitempty" doc:"What a running erasure is working on."`
	Problem   string    `json:"problem,omitempty" doc:"Why its last try failed. It is tried again."`
	StartedAt time.Time `json:"started_at,omitzero"`
	DoneAt    time.Time `json:"done_at,omitzero"`
	Unreached []string  `json:"unreached,omitempty" doc:"On a restored or copied server, where the events of an erasure that is done may still be, and how to remove them."`
}

// Erase begins to remove a key's events for good, and returns once the server is sure to finish that.
func (c *Client) Erase(ctx context.Context, r ErasureRequest) (Erasure, error) {
	r.Key, r.KeyBase64 = exactKey(r.Key, r.KeyBase64)
	return call[Erasure](ctx, c, http.MethodPost, Path("v1", "erase"), r)
}

// Erasure returns how far one is.
func (c *Client) Erasure(ctx context.Context, id string) (Erasure, error) {
	return call[Erasure](ctx, c, http.MethodGet, Path("v1", "erasures", id), nil)
}

// AwaitErasure returns once an erasure is done. progress, if it is not nil, is shown each answer before that.
func (c *Client) AwaitErasure(ctx context.Context, id string, progress func(Erasure)) (Erasure, error) {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		e, err := c.Erasure(ctx, id)
		if err != nil || e.State == ErasureDone {
			return e, err
		}
		if progress != nil {
			progress(e)
		}
		if !wait.Sleep(ctx, pause) {
			return e, ctx.Err()
		}
	}
}
