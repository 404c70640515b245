package outbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"waybill/internal/bridge"
	"waybill/internal/event"
)

// row has the columns of selectSQL, in order.
type row struct {
	ID    int64
	Bytes int64
	// The rest is empty in a row that is too large to read.
	DedupKey, Type, Version, ContentType string
	Key, Headers, Body, BodyBytes        []byte
	CreatedAt                            pgtype.Timestamptz
}

func (r *row) tooLargeToRead() bool { return r.Bytes > maxRowBytes }

// message keeps all that the row holds even where it is unfit, since the row will be deleted.
func (r *row) message(table string) bridge.Message {
	m := bridge.Message{
		Position: fmt.Sprintf("%s id %d", table, r.ID),
		Event: event.Event{
			Key: r.Key, Type: r.Type, Version: r.Version, ContentType: r.ContentType, Body: r.Body, DedupKey: r.DedupKey,
		},
	}
	e := &m.Event
	if r.CreatedAt.Valid && r.CreatedAt.InfinityModifier == pgtype.Finite {
		e.ProducedAt = r.CreatedAt.Time.UnixMilli()
	}
	if e.Headers, m.Unfit = headersOf(r.Headers); m.Unfit != nil {
		e.Headers = []event.Header{{Name: "headers", Value: r.Headers}}
	}
	switch {
	case r.Body == nil:
		// To a Kafka consumer a nil body would be a tombstone.
		if e.Body = r.BodyBytes; e.Body == nil {
			e.Body = []byte{}
		}
	case r.BodyBytes != nil:
		e.Headers = append(e.Headers, event.Header{Name: "body_bytes", Value: r.BodyBytes})
		m.Unfit = errors.New("the row has both body and body_bytes")
	}
	if r.tooLargeToRead() {
		m.Unfit = fmt.Errorf("the row was left in the table: %w", event.TooLarge("bytes to read", int(r.Bytes), maxRowBytes))
	} else if r.DedupKey == "" {
		m.Unfit = errors.New("the row has no dedup_key, so a crash could publish it twice")
	}
	return m
}

// headersOf takes a string as its text, and any other value but null as its JSON.
func headersOf(object []byte) (headers []event.Header, _ error) {
	if len(object) > event.MaxMetadataBytes {
		return nil, event.TooLarge("bytes of headers", len(object), event.MaxMetadataBytes)
	}
	var members map[string]json.RawMessage
	if object != nil && json.Unmarshal(object, &members) != nil {
		return nil, errors.New("headers is not a JSON object")
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		var text *string
		if json.Unmarshal(members[name], &text) != nil {
			headers = append(headers, event.Header{Name: name, Value: members[name]})
		} else if text != nil {
			headers = append(headers, event.Header{Name: name, Value: []byte(*text)})
		}
	}
	return headers, nil
}
