package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"waybill/internal/protocol/wire"
)

// Delivery is a leased event.
type Delivery struct {
	Receipt        string            `json:"receipt" doc:"Names this attempt in an ack, a nack or an extend."`
	IdempotencyKey string            `json:"idempotency_key" doc:"The same on every attempt, redrive and replay."`
	Attempt        uint32            `json:"attempt" doc:"Counts from 1."`
	Generation     uint32            `json:"generation" doc:"0 until the first replay."`
	Lease          Duration          `json:"lease" doc:"How long the lease lasts unless it is extended."`
	EventID        string            `json:"event_id"`
	Topic          string            `json:"topic" doc:"Empty if the event was sent straight to the subscription."`
	Time           time.Time         `json:"time" doc:"When the event was published, by the server's clock."`
	Key            string            `json:"-"`
	Type           string            `json:"type"`
	Version        string            `json:"version"`
	ContentType    string            `json:"content_type"`
	Headers        map[string]string `json:"-"`
	// Body shares its memory with the others of the same receive; clone it to keep it for long.
	Body []byte `json:"-"`

	FromServer bool `json:"from_server,omitempty" doc:"The server itself published the event, as it does its alerts. No publisher can set this."`
	Tombstone  bool `json:"tombstone,omitempty" doc:"The event deletes its key, which an empty body does not."`
}

type (
	deliveryFields Delivery
	deliveryJSON   struct {
		*deliveryFields
		wire.Exact
	}
)

// MarshalJSON gives the shape of the HTTP API, in which the key, headers and body are exact.
func (d Delivery) MarshalJSON() ([]byte, error) {
	return json.Marshal(deliveryJSON{(*deliveryFields)(&d), wire.ExactOf(d.Key, d.Headers, d.Body)})
}

// UnmarshalJSON is the inverse of MarshalJSON.
func (d *Delivery) UnmarshalJSON(b []byte) (err error) {
	shape := deliveryJSON{deliveryFields: (*deliveryFields)(d)}
	if err = json.Unmarshal(b, &shape); err == nil {
		d.Key, d.Headers, d.Body, err = shape.Decode()
	}
	return err
}

// ReceiveOptions shape one receive.
type ReceiveOptions struct {
	Max   int      `json:"max,omitempty" minimum:"1" maximum:"10000" doc:"The most deliveries to lease: 1 by default."`
	Wait  Duration `json:"wait,omitempty" doc:"How long to wait for the first; not at all by default."`
	Lease Duration `json:"lease,omitempty" doc:"The subscription's by default."`
}

// Result is the answer for one receipt.
type Result string

const (
	// OK means the report took effect, now or on an earlier call.
	OK Result = "ok"
	// Stale means a newer attempt has started, or the delivery was settled otherwise.
	Stale Result = "stale"
)

// Results is the answer to an ack, a nack or an extend.
type Results struct {
	Results []Result `json:"results" enum:"ok,stale" doc:"One for each receipt, in order."`
}

// Failure describes a failed attempt.
type Failure struct {
	Class      Class    `json:"class,omitempty" doc:"rejected by default."`
	RetryAfter Duration `json:"retry_after,omitempty" doc:"A floor on the wait before the next attempt."`
	Excerpt    string   `json:"excerpt,omitempty" doc:"Kept in the record, cut to 256 bytes."`
}

// Receive leases deliveries, which the caller then acks, nacks or extends. It is not retried.
// Consume does all of that for a handler.
func (c *Client) Receive(ctx context.Context, subscription string, opts ReceiveOptions) ([]Delivery, error) {
	body, err := json.Marshal(opts)
	if err != nil {
		return nil, err
	}
	answer, err := c.send(ctx, request{
		method: http.MethodPost, path: subscriptionPath(subscription, "receive"),
		contentType: "application/json", accept: wire.MediaType, wantsOrigins: true, body: body,
	})
	if err != nil {
		return nil, err
	}
	return wire.ReadDeliveries(answer, func(d wire.Delivery) Delivery {
		return Delivery{
			Receipt: d.Receipt, IdempotencyKey: d.IdempotencyKey, Attempt: d.Attempt, Generation: d.Generation,
			Lease: Duration(d.Lease), EventID: d.EventID, Topic: d.Topic, Time: d.Time, Key: d.Key,
			Type: d.Type, Version: d.Version, ContentType: d.ContentType, Headers: d.Headers, Body: d.Body, Tombstone: d.Body == nil,
		}
	}, func(d *Delivery) { d.FromServer = true })
}

// Ack settles deliveries as delivered. Acking twice is harmless.
func (c *Client) Ack(ctx context.Context, subscription string, receipts ...string) ([]Result, error) {
	return c.ack(ctx, subscription, false, receipts)
}

// AckDuplicate is Ack for repeats that the caller recognised and suppressed. They are counted.
func (c *Client) AckDuplicate(ctx context.Context, subscription string, receipts ...string) ([]Result, error) {
	return c.ack(ctx, subscription, true, receipts)
}

func (c *Client) ack(ctx context.Context, subscription string, duplicate bool, receipts []string) ([]Result, error) {
	req := request{
		method: http.MethodPost, path: subscriptionPath(subscription, "ack"),
		contentType: wire.MediaType, accept: wire.MediaType, body: wire.Acks(receipts, duplicate),
	}
	return c.settle(ctx, len(receipts), func(ctx context.Context) ([]Result, error) {
		answer, err := c.send(ctx, req)
		if err != nil {
			return nil, err
		}
		return wire.ReadResults(answer, OK, Stale)
	})
}

// Nack records a failed attempt. Its class and the subscription's policy decide what follows.
func (c *Client) Nack(ctx context.Context, subscription string, f Failure, receipts ...string) ([]Result, error) {
	return c.report(ctx, subscriptionPath(subscription, "nack"), len(receipts), struct {
		Receipts []string `json:"receipts"`
		Failure
	}{receipts, f})
}

// Extend makes leases end that long from now. Zero ends them at once.
func (c *Client) Extend(ctx context.Context, subscription string, lease time.Duration, receipts ...string) ([]Result, error) {
	return c.report(ctx, subscriptionPath(subscription, "extend"), len(receipts), map[string]any{"receipts": receipts, "lease": Duration(lease)})
}

// Release gives back deliveries that were never worked on, at no cost to their retry budget.
func (c *Client) Release(ctx context.Context, subscription string, receipts ...string) ([]Result, error) {
	return c.report(ctx, subscriptionPath(subscription, "release"), len(receipts), map[string]any{"receipts": receipts})
}

func (c *Client) report(ctx context.Context, path string, receipts int, in any) ([]Result, error) {
	return c.settle(ctx, receipts, func(ctx context.Context) ([]Result, error) {
		answer, err := call[Results](ctx, c, http.MethodPost, path, in)
		return answer.Results, err
	})
}

// settle may retry because a receipt names one attempt, so a repeat changes nothing more.
func (c *Client) settle(ctx context.Context, receipts int, attempt func(context.Context) ([]Result, error)) (results []Result, err error) {
	if receipts == 0 {
		return nil, nil
	}
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		results, err = attempt(ctx)
		return err
	})
	if err == nil && len(results) != receipts {
		return nil, fmt.Errorf("the server answered for %d receipts of %d", len(results), receipts)
	}
	return results, err
}
