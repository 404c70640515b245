package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
)

// Transaction is acks and publishes, of which all happen or none.
type Transaction struct {
	Acks      []Acks      `json:"acks,omitzero" maxItems:"10000"`
	Publishes []Publishes `json:"publishes,omitzero" maxItems:"10000"`
	// IdempotencyKey makes it safe to call Transact again for a transaction that has no receipt.
	IdempotencyKey string `json:"-"`
}

// Acks is the deliveries of one subscription that a transaction settles.
type Acks struct {
	Subscription string   `json:"subscription" required:"true"`
	Receipts     []string `json:"receipts" required:"true" doc:"At most 10,000 in the whole transaction."`
}

// Publishes is the events that a transaction sends to one topic, or straight to one subscription.
type Publishes struct {
	Topic        string  `json:"topic,omitempty"`
	Subscription string  `json:"subscription,omitempty" doc:"In place of a topic."`
	Events       []Event `json:"events" required:"true"`
}

// Transacted is the answer to a transaction that has committed.
type Transacted struct {
	Duplicate bool        `json:"duplicate" doc:"The same call had committed before, and this one did nothing."`
	Publishes []Published `json:"publishes" doc:"One for each entry of the call's publishes, in order."`
}

// Published is what became of the events of one Publishes.
type Published struct {
	Events []Placement `json:"events"`
}

// Transact acks deliveries and publishes events in one commit, and returns once that is durable. It
// retries safely: however many attempts reach the server, the events are stored once.
//
// If a receipt is stale, or anything but this same call has settled its delivery, nothing happens and
// the error's status is 409. After an error that IsRetryable, call it again with the same transaction.
// That is safe only if it has a receipt or an IdempotencyKey. Process does all of this for a handler.
func (c *Client) Transact(ctx context.Context, t Transaction) (Transacted, error) {
	// In JSON a nil list is null, which the server takes for one that was forgotten.
	whole := Transaction{Acks: append([]Acks{}, t.Acks...), Publishes: append([]Publishes{}, t.Publishes...)}
	for i, acks := range whole.Acks {
		if acks.Receipts == nil {
			whole.Acks[i].Receipts = []string{}
		}
	}
	for i, publishes := range whole.Publishes {
		if publishes.Events == nil {
			whole.Publishes[i].Events = []Event{}
		}
	}
	return c.transact(ctx, whole, cmp.Or(t.IdempotencyKey, rand.Text()))
}

// transact takes anything that encodes as a Transaction does.
func (c *Client) transact(ctx context.Context, t any, idempotencyKey string) (done Transacted, _ error) {
	body, err := json.Marshal(t)
	if err != nil {
		return done, fmt.Errorf("encode the transaction: %w", err)
	}
	req := request{method: http.MethodPost, path: "/v1/transact", contentType: "application/json", idempotencyKey: idempotencyKey, body: body}
	var answer []byte
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		answer, err = c.send(ctx, req)
		return err
	})
	if err != nil {
		return done, err
	}
	if err := json.Unmarshal(answer, &done); err != nil {
		return done, fmt.Errorf("read the answer to a transaction: %w", err)
	}
	return done, nil
}
