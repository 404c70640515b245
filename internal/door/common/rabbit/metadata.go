package rabbit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/protocol/amqp/wire"
)

const maxMetadataBytes = 64 << 10

// Metadata is a virtual host's own settings.
type Metadata struct {
	Description string `json:"description,omitempty"`
	Tags        Tags   `json:"tags,omitempty"`
	// DefaultQueueType is that of a durable queue that is declared with none. Empty means classic.
	DefaultQueueType string `json:"default_queue_type,omitempty"`
}

// Tags are labels, which RabbitMQ takes as a list or as one string with commas.
type Tags []string

// UnmarshalJSON takes both forms.
func (t *Tags) UnmarshalJSON(text []byte) error {
	var joined string
	if json.Unmarshal(text, &joined) != nil {
		return json.Unmarshal(text, (*[]string)(t))
	}
	*t = strings.FieldsFunc(joined, func(r rune) bool { return r == ',' || r == ' ' })
	return nil
}

// Metadata returns the virtual host's.
func (v Vhost) Metadata(ctx context.Context) (m Metadata, _ error) {
	err := v.withRules(ctx, func(r *rules) error { m = r.metadata; return nil })
	return m, err
}

// PutMetadata changes it. Queues that exist keep their type. An edit that changes nothing takes no role.
func (v Vhost) PutMetadata(ctx context.Context, edit func(*Metadata)) error {
	book := broker.Shared[rulebook](v.ns())
	return book.change(ctx, v.ns(), func(r rules) error {
		before, _ := json.Marshal(r.metadata) // it holds only strings
		m := &r.metadata
		// RabbitMQ exports this word for a type that was never set.
		if edit(m); m.DefaultQueueType == "undefined" {
			m.DefaultQueueType = ""
		}
		queueType, err := readQueueType(wire.String(cmp.Or(m.DefaultQueueType, classic)))
		after, _ := json.Marshal(m)
		switch {
		case err != nil:
			return PreconditionFailed.Because("invalid default queue type: %v", err)
		case len(after) > maxMetadataBytes:
			return PreconditionFailed.Because("the description and tags have %d bytes, and the limit is %d", len(after), maxMetadataBytes)
		case bytes.Equal(before, after):
			return nil
		}
		if err := v.User.Require(auth.Admin); err != nil {
			return err
		}
		return book.store(ctx, v.ns(), r, []documents.Document{{Kind: documentKind, Name: metadataDocument, Value: after}}, nil, func() {
			v.Operator.Record(ctx, audit.Action{Verb: audit.Update, Subject: "virtual host " + v.ns().Name(), Detail: "default queue type " + queueType})
		})
	})
}
