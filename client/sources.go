package client

import (
	"context"
	"net/http"
	"time"
)

// Source has the server read from one of Kafka, RabbitMQ, SQS and an outbox table, and publish
// what it reads to a topic.
type Source struct {
	Name   string `json:"name,omitempty" readOnly:"true"`
	Topic  string `json:"topic,omitempty" doc:"Where the messages are published. It must exist."`
	Paused bool   `json:"paused,omitempty" doc:"Disconnect, and leave messages upstream."`
	MaxLag int64  `json:"max_lag,omitempty" minimum:"0" doc:"Raise an alert when more messages than this wait upstream."`

	Kafka    *KafkaSource    `json:"kafka,omitempty"`
	RabbitMQ *RabbitMQSource `json:"rabbitmq,omitempty"`
	SQS      *SQSSource      `json:"sqs,omitempty"`
	Outbox   *OutboxSource   `json:"outbox,omitempty"`

	CreatedAt time.Time    `json:"created_at,omitzero" readOnly:"true"`
	Stats     *SourceStats `json:"stats,omitempty" readOnly:"true"`
	// Warnings is nil if there are none. It is a pointer so that sources can be compared with ==.
	Warnings *[]string `json:"warnings,omitempty" readOnly:"true" doc:"In the answer to a put or a patch: settings that will not do what they seem to."`
}

// SourceStats is how a source is doing.
type SourceStats struct {
	Upstream      string    `json:"upstream" doc:"What is read, in words."`
	State         string    `json:"state" enum:"connecting,running,failing,paused"`
	Since         time.Time `json:"since,omitzero" doc:"When it entered that state."`
	Lag           *int64    `json:"lag,omitempty" doc:"Messages waiting upstream, as last measured."`
	Published     int64     `json:"published" doc:"Since the server started."`
	Duplicates    int64     `json:"duplicates" doc:"Messages read again and not published again, since the server started."`
	SetAside      int64     `json:"set_aside" doc:"Messages that went to the topic waybill.set-aside instead, ever."`
	LastSetAside  string    `json:"last_set_aside,omitempty" doc:"Where the last of those was, and why it was set aside."`
	LastMessageAt time.Time `json:"last_message_at,omitzero"`
	LastError     string    `json:"last_error,omitempty"`
	LastErrorAt   time.Time `json:"last_error_at,omitzero"`
}

// SourcePage is one page of the list of sources.
type SourcePage struct {
	Sources []Source `json:"sources"`
	Next    string   `json:"next" doc:"The cursor of the next page; empty after the last."`
}

func sourcePath(name string, rest ...string) string {
	return Path("v1", "sources", name) + Path(rest...)
}

// PutSource creates the source s.Name or replaces its settings. It does not wait for a
// connection: Stats says how that goes.
func (c *Client) PutSource(ctx context.Context, s Source) (Source, error) {
	return call[Source](ctx, c, http.MethodPut, sourcePath(s.Name), s)
}

// PlanSource says what PutSource would change. The put may still be refused.
func (c *Client) PlanSource(ctx context.Context, s Source) (Plan, error) {
	return call[Plan](ctx, c, http.MethodPost, sourcePath(s.Name, "plan"), s)
}

// PatchSource applies a JSON merge patch: a Source with only the changes set, or a map, in which
// nil restores a default.
func (c *Client) PatchSource(ctx context.Context, name string, patch any) (Source, error) {
	return call[Source](ctx, c, http.MethodPatch, sourcePath(name), patch)
}

// Source returns a source's settings, without secrets, and its stats.
func (c *Client) Source(ctx context.Context, name string) (Source, error) {
	return call[Source](ctx, c, http.MethodGet, sourcePath(name), nil)
}

// Sources lists every source, by name, with its stats.
func (c *Client) Sources(ctx context.Context) ([]Source, error) {
	return listAll(ctx, c, "/v1/sources", func(p SourcePage) ([]Source, string) { return p.Sources, p.Next })
}

// DeleteSource stops a source and removes it. Its events, and whatever is upstream, stay.
func (c *Client) DeleteSource(ctx context.Context, name string) error {
	return c.Do(ctx, http.MethodDelete, sourcePath(name), nil, nil)
}
