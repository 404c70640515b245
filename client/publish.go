package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

// Event is what a producer publishes. Every field is optional. Key, Body and the headers' values
// may hold any bytes.
type Event struct {
	// Key picks the partition and the order.
	Key         string            `json:"-"`
	Type        string            `json:"type,omitempty" doc:"What bindings match, such as shipment.updated."`
	Version     string            `json:"version,omitempty" doc:"The version of the payload's format."`
	ContentType string            `json:"content_type,omitempty"`
	Headers     map[string]string `json:"-"`
	Body        []byte            `json:"-"`
	DedupKey    string            `json:"dedup_key,omitempty" doc:"A repeat within the topic's dedup window stores nothing."`
	Priority    uint8             `json:"priority,omitempty" maximum:"255" doc:"Higher goes first, between keys."`
	Delay       Duration          `json:"delay,omitempty" doc:"How long until the event is due."`
	TTL         *Duration         `json:"ttl,omitempty" doc:"How long a delivery may wait before it expires."`
	Tombstone   bool              `json:"tombstone,omitempty" doc:"The event deletes its key, and has no body. To Kafka it is a null value."`
}

type (
	eventFields Event
	eventJSON   struct {
		*eventFields
		wire.Exact
	}
)

// MarshalJSON gives the shape of the HTTP API, in which the key, headers and body are exact.
func (e Event) MarshalJSON() ([]byte, error) {
	return json.Marshal(eventJSON{(*eventFields)(&e), wire.ExactOf(e.Key, e.Headers, e.Body)})
}

// UnmarshalJSON is the inverse of MarshalJSON. It refuses unknown fields, which would be lost.
func (e *Event) UnmarshalJSON(b []byte) (err error) {
	shape := eventJSON{eventFields: (*eventFields)(e)}
	decoder := json.NewDecoder(bytes.NewReader(b))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&shape); err == nil {
		e.Key, e.Headers, e.Body, err = shape.Decode()
	}
	return err
}

// Placement is what became of a published event.
type Placement struct {
	ID         string `json:"id"`
	Partition  int32  `json:"partition"`
	Offset     int64  `json:"offset"`
	Duplicate  bool   `json:"duplicate" doc:"The event was already stored; this is its first placement."`
	Overflowed bool   `json:"overflowed,omitempty" doc:"A subscription at its length limit rejected its delivery."`
}

// Publish stores one event and returns once it is durable. It retries safely: however many
// attempts reach the server, the event is stored once. For many events, see Publisher.
func (c *Client) Publish(ctx context.Context, topic string, e Event) (Placement, error) {
	placements, err := c.PublishBatch(ctx, topic, []Event{e})
	if err != nil {
		return Placement{}, err
	}
	return placements[0], nil
}

// PublishBatch is Publish for several events, of which all are stored or none.
func (c *Client) PublishBatch(ctx context.Context, topic string, events []Event) ([]Placement, error) {
	return c.publishAll(ctx, topicPath(topic, "batch"), events)
}

// Enqueue is PublishBatch straight to one subscription, with no topic between.
func (c *Client) Enqueue(ctx context.Context, subscription string, events ...Event) ([]Placement, error) {
	return c.publishAll(ctx, subscriptionPath(subscription, "batch"), events)
}

func (c *Client) publishAll(ctx context.Context, path string, events []Event) ([]Placement, error) {
	if len(events) == 0 {
		return nil, nil
	}
	var enc encoder
	// Growing to a megabyte would copy it about four times.
	const usualFieldBytes = 32
	size := 0
	for i := range events {
		size += len(events[i].Key) + len(events[i].Body) + usualFieldBytes
	}
	body := wire.Begin(make([]byte, 0, size), len(events))
	for i := range events {
		e, err := enc.convert(&events[i])
		if err != nil {
			return nil, fmt.Errorf("event %d: %w", i, err)
		}
		body = wire.AppendEvent(body, e)
	}
	return c.store(ctx, &encodedBatch{path: path, idempotencyKey: rand.Text(), body: body, count: len(events)})
}

// encodedBatch is events that are sent, however often, under one idempotency key.
type encodedBatch struct {
	path, idempotencyKey string
	body                 []byte
	count                int
	// hasFailed is set by a failed attempt, after which the transport may still be reading body.
	hasFailed bool
}

// store sends a batch until it is answered.
func (c *Client) store(ctx context.Context, b *encodedBatch) (placements []Placement, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		placements, err = c.storeAfter(ctx, b, "")
		return err
	})
	return placements, err
}

// storeAfter sends a batch once. If earlierKey is set, it is stored only after the batch that has that idempotency key.
func (c *Client) storeAfter(ctx context.Context, b *encodedBatch, earlierKey string) ([]Placement, error) {
	answer, err := c.send(ctx, request{
		method: http.MethodPost, path: withQuery(b.path, wire.AfterParameter, earlierKey), contentType: wire.MediaType, accept: wire.MediaType,
		idempotencyKey: b.idempotencyKey, body: b.body,
	})
	if err != nil {
		b.hasFailed = true
		return nil, err
	}
	placements, err := wire.ReadPlacements(answer, func(p wire.Placement) Placement { return Placement(p) })
	if err == nil && len(placements) != b.count {
		err = fmt.Errorf("the server placed %d events of %d", len(placements), b.count)
	}
	return placements, err
}

// encoder converts events without allocating, by reusing what it returns.
type encoder struct {
	event event.Event
	bytes []byte
}

// convert also checks the event, so that one which the server would refuse cannot fail the
// others of a shared batch.
func (enc *encoder) convert(e *Event) (*event.Event, error) {
	body, err := wire.Body(e.Body, e.Tombstone)
	if err != nil {
		return nil, err
	}
	enc.bytes = enc.bytes[:0]
	headers := enc.event.Headers[:0]
	for name, value := range e.Headers {
		headers = append(headers, event.Header{Name: name, Value: enc.hold(value)})
	}
	slices.SortFunc(headers, func(a, b event.Header) int { return strings.Compare(a.Name, b.Name) })
	enc.event = event.Event{
		Type: e.Type, Version: e.Version, ContentType: e.ContentType, Headers: headers, Body: body,
		DedupKey: e.DedupKey, Priority: e.Priority, Delay: time.Duration(e.Delay),
	}
	if e.Key != "" {
		enc.event.Key = enc.hold(e.Key)
	}
	if e.TTL != nil {
		enc.event.TTL, enc.event.HasTTL = time.Duration(*e.TTL), true
	}
	if enc.event.Delay < 0 || enc.event.TTL < 0 {
		return nil, errors.New("a delay or a TTL cannot be negative or forever")
	}
	return &enc.event, enc.event.CheckLimits()
}

func (enc *encoder) hold(s string) []byte {
	if s == "" {
		return []byte{}
	}
	enc.bytes = append(enc.bytes, s...)
	return enc.bytes[len(enc.bytes)-len(s):]
}
