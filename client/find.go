package client

import (
	"context"
	"encoding/json"
	"net/http"

	"waybill/internal/protocol/wire"
)

// Search selects the events of one key, or of one dedup key, in all topics.
type Search struct {
	// One of Key and DedupKey must be set.
	Key      string
	DedupKey string
	// Topic is all of them if empty.
	Topic string
	// From and To are RFC 3339 times, or empty. From is included and To is not.
	From, To string
	// Cursor is empty at first, and then the Next of the page before. Limit is 100 if zero.
	Cursor string
	Limit  int
}

// FoundEvent is an event with what became of it.
type FoundEvent struct {
	StoredEvent
	Deliveries []Record `json:"deliveries" doc:"Its record in each subscription that has one."`
}

type foundEventJSON struct {
	storedEventJSON
	Deliveries []Record `json:"deliveries"`
}

// MarshalJSON gives the shape of a StoredEvent, with one more field.
func (e FoundEvent) MarshalJSON() ([]byte, error) {
	stored := storedEventJSON{(*storedEventFields)(&e.StoredEvent), wire.ExactOf(e.Key, e.Headers, e.Body)}
	return json.Marshal(foundEventJSON{stored, e.Deliveries})
}

// UnmarshalJSON is the inverse of MarshalJSON.
func (e *FoundEvent) UnmarshalJSON(b []byte) (err error) {
	shape := foundEventJSON{storedEventJSON: storedEventJSON{storedEventFields: (*storedEventFields)(&e.StoredEvent)}}
	if err = json.Unmarshal(b, &shape); err == nil {
		e.Deliveries = shape.Deliveries
		e.Key, e.Headers, e.Body, err = shape.Decode()
	}
	return err
}

// FoundEvents is one page of a search, newest first. It may be short or empty before the end.
type FoundEvents struct {
	Events []FoundEvent `json:"events"`
	Next   string       `json:"next" doc:"The cursor of the next page; empty after the last."`
}

// FindEvents returns a page of the events that a topic retains or a subscription still owes.
func (c *Client) FindEvents(ctx context.Context, s Search) (FoundEvents, error) {
	return call[FoundEvents](ctx, c, http.MethodGet, withQuery(Path("v1", "events"),
		"key", s.Key, "dedup_key", s.DedupKey, "topic", s.Topic, "from", s.From, "to", s.To,
		"cursor", s.Cursor, "limit", unlessZero(s.Limit)), nil)
}
