package client

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"waybill/internal/protocol/wire"
)

// StoredEvent is an event as the log holds it.
type StoredEvent struct {
	ID          string            `json:"id"`
	Topic       string            `json:"topic" doc:"Empty if the event was sent straight to a subscription."`
	Partition   int32             `json:"partition"`
	Offset      int64             `json:"offset"`
	Time        time.Time         `json:"time" doc:"When it was published, by the server's clock."`
	Key         string            `json:"-"`
	Type        string            `json:"type"`
	Version     string            `json:"version"`
	ContentType string            `json:"content_type"`
	Headers     map[string]string `json:"-"`
	Body        []byte            `json:"-"`
	DedupKey    string            `json:"dedup_key,omitempty"`
	Priority    uint8             `json:"priority,omitempty"`
	Delay       Duration          `json:"delay,omitempty"`
	TTL         *Duration         `json:"ttl,omitempty"`
	FromServer  bool              `json:"from_server,omitempty" doc:"The server itself published the event, as it does its alerts. No publisher can set this."`
	Tombstone   bool              `json:"tombstone,omitempty" doc:"The event deletes its key, which an empty body does not."`
}

type (
	storedEventFields StoredEvent
	storedEventJSON   struct {
		*storedEventFields
		wire.Exact
	}
)

// MarshalJSON gives the shape of the HTTP API, in which the key, headers and body are exact.
func (e StoredEvent) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedEventJSON{(*storedEventFields)(&e), wire.ExactOf(e.Key, e.Headers, e.Body)})
}

// UnmarshalJSON is the inverse of MarshalJSON.
func (e *StoredEvent) UnmarshalJSON(b []byte) (err error) {
	shape := storedEventJSON{storedEventFields: (*storedEventFields)(e)}
	if err = json.Unmarshal(b, &shape); err == nil {
		e.Key, e.Headers, e.Body, err = shape.Decode()
	}
	return err
}

// EventQuery selects events of a topic's log. The zero value reads from its start.
type EventQuery struct {
	// The read starts at Cursor if that is set; or else at From (Earliest, Latest or an RFC 3339
	// time); or else at Offset.
	Cursor string
	From   string
	Offset int64
	// Partition is all of them if nil.
	Partition *int32
	Key       string
	DedupKey  string
	// Limit is 100 if zero.
	Limit int
	// Wait is how long to wait at the end of the log for a first event.
	Wait time.Duration
}

// EventPage is events in order of publishing. A search by key may give an empty page with More set.
type EventPage struct {
	Events []StoredEvent `json:"events"`
	Next   string        `json:"next" doc:"The cursor that continues after this page, also at the end of the log."`
	More   bool          `json:"more" doc:"The log already holds more."`
}

// Events reads a page of a topic's log. It takes nothing from any subscription.
func (c *Client) Events(ctx context.Context, topic string, q EventQuery) (EventPage, error) {
	var partition string
	if q.Partition != nil {
		partition = strconv.Itoa(int(*q.Partition))
	}
	return call[EventPage](ctx, c, http.MethodGet, withQuery(topicPath(topic, "events"),
		"cursor", q.Cursor, "from", q.From, "offset", unlessZero(q.Offset), "partition", partition,
		"key", q.Key, "dedup_key", q.DedupKey, "limit", unlessZero(q.Limit), "wait", unlessZero(q.Wait)), nil)
}

// Event looks an event up by its id.
func (c *Client) Event(ctx context.Context, id string) (StoredEvent, error) {
	return call[StoredEvent](ctx, c, http.MethodGet, Path("v1", "events", id), nil)
}
