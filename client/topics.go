package client

import (
	"context"
	"net/http"
	"time"
)

// Topic is a partitioned log and a way of routing. In a put, what is left unset takes its
// default, but for Routing, Partitions, LocalRetention and the settings of compaction, which stay as they are.
type Topic struct {
	Name           string    `json:"name,omitempty" readOnly:"true"`
	Routing        string    `json:"routing,omitempty" enum:"topic,direct,fanout,headers,hash" doc:"How bindings match: topic by default. It cannot change."`
	Partitions     int       `json:"partitions,omitempty" minimum:"1" doc:"1 by default. It can only grow."`
	Retention      *Duration `json:"retention,omitempty" doc:"How long events are kept: 7d by default, 0s to delete on ack, or forever, which is the default of a compacted topic."`
	RetentionBytes int64     `json:"retention_bytes,omitempty" minimum:"0" doc:"Bounds each partition."`
	DedupWindow    *Duration `json:"dedup_window,omitempty" doc:"How long a dedup key is remembered: 1d by default."`
	HashBy         string    `json:"hash_by,omitempty" doc:"What a hash topic spreads by: key, type or header:NAME."`
	Bindings       []Binding `json:"bindings,omitempty" doc:"Draw events from other topics into this one's routing."`
	Collect        bool      `json:"collect,omitempty" doc:"Log a copy of the events that the bindings draw."`
	Alternate      string    `json:"alternate,omitempty" doc:"The topic that routes what matches no binding of this one."`
	Internal       bool      `json:"internal,omitempty" doc:"Take events only from other topics."`
	Transient      bool      `json:"transient,omitempty" doc:"Delete the topic when the server starts."`
	AutoDelete     bool      `json:"auto_delete,omitempty" doc:"Delete the topic when the last binding to it goes."`

	Compact            *bool     `json:"compact,omitempty" doc:"Remove each event that a later one of its key has superseded. Events then need keys."`
	TombstoneRetention *Duration `json:"tombstone_retention,omitempty" doc:"How long a tombstone outlives the older events of its key: 1d by default."`
	MinCompactionLag   *Duration `json:"min_compaction_lag,omitempty" doc:"How long an event is safe from compaction."`
	MaxCompactionLag   *Duration `json:"max_compaction_lag,omitempty" doc:"How old an event may be before it starts a compaction, however little there is to gain."`

	LocalRetention *Duration `json:"local_retention,omitempty" doc:"On a server with an archive, how long a closed stretch of log also stays in the store: 1d by default, or forever."`

	MadeBy       string   `json:"made_by,omitempty" readOnly:"true" doc:"The door that made it: amqp, kafka, sqs or sns. Missing if an operator did."`
	DoorSettings []string `json:"door_settings,omitempty" readOnly:"true" doc:"Names the settings that it has and that only a door can express. A put keeps them."`

	CreatedAt time.Time   `json:"created_at,omitzero" readOnly:"true"`
	Stats     *TopicStats `json:"stats,omitempty" readOnly:"true"`
	Warnings  []string    `json:"warnings,omitempty" readOnly:"true" doc:"In the answer to a put or a patch: settings that will not do what they seem to."`
}

// TopicStats describes what a topic's log retains.
type TopicStats struct {
	Events     int64       `json:"events"`
	Bytes      int64       `json:"bytes"`
	Partitions []Partition `json:"partitions"`

	FilterFailures map[string]int64 `json:"filter_failures,omitempty" doc:"Events on which a filter of this topic's own bindings failed, by reason, since the server started."`
}

// Partition holds the offsets from Start up to, not including, End.
type Partition struct {
	Partition int32 `json:"partition"`
	Start     int64 `json:"start"`
	End       int64 `json:"end"`
	Bytes     int64 `json:"bytes"`

	Compaction       string `json:"compaction,omitempty" doc:"In a compacted topic: done, due, failing, or waiting_for_ changes, deliveries, replay or transaction."`
	UncompactedBytes int64  `json:"uncompacted_bytes,omitempty" doc:"Size of the events that compaction has yet to look at."`
}

// Binding asks for the events of a topic that match it.
type Binding struct {
	Topic    string        `json:"topic" required:"true"`
	Pattern  string        `json:"pattern,omitempty" doc:"Matches the event's type; on a hash topic it is a weight. None means everything."`
	Exact    bool          `json:"exact,omitempty" doc:"Make an empty pattern match only events with no type."`
	Headers  []HeaderMatch `json:"headers,omitempty" doc:"Conditions, for a headers topic."`
	MatchAny bool          `json:"match_any,omitempty" doc:"One condition is enough."`
	Tag      string        `json:"tag,omitempty" doc:"Tells apart bindings that match alike."`
	Filter   string        `json:"filter,omitempty" doc:"CEL over key, event_type, version, headers and body, which an event must also pass. A put that omits it keeps that of the binding which is otherwise the same; null removes it."`
	SNS      *SNSBinding   `json:"sns,omitempty" readOnly:"true" doc:"Set if the binding is an SNS subscription. A put that keeps the binding's topic and tag keeps it."`
}

// SNSBinding is what an SNS subscription adds to its binding. Only SNS's own actions change it.
type SNSBinding struct {
	FilterPolicy string `json:"filter_policy,omitempty"`
	FilterBody   bool   `json:"filter_body,omitempty" doc:"The policy is on the body, and not on the attributes."`
	Raw          bool   `json:"raw,omitempty" doc:"Messages are delivered without SNS's envelope."`
	Pending      bool   `json:"pending,omitempty" doc:"The endpoint has not confirmed, so the binding matches nothing."`
}

// HeaderMatch is a condition on one header.
type HeaderMatch struct {
	Name        string `json:"name" required:"true"`
	Value       string `json:"value,omitempty"`
	ValueBase64 []byte `json:"value_base64,omitempty" doc:"Stands in for a value that is not UTF-8."`
	Type        string `json:"type,omitempty" doc:"Must equal the header's type, where it has one."`
	Present     bool   `json:"present,omitempty" doc:"Match any value."`
}

// TopicPage is one page of the list of topics.
type TopicPage struct {
	Topics []Topic `json:"topics"`
	Next   string  `json:"next" doc:"The cursor of the next page; empty after the last."`
}

// Plan says what a put would do.
type Plan struct {
	Action   string   `json:"action" enum:"create,update,none"`
	Fields   []string `json:"fields" doc:"The settings that an update would change, such as retry.max."`
	Warnings []string `json:"warnings,omitempty" doc:"Settings that would not do what they seem to."`
	Trials   []Trial  `json:"trials,omitempty" doc:"What the filters and the transform would make of recent events."`
}

// Trial is one filter or transform, run on the latest events in the logs of the topics that it draws from.
type Trial struct {
	Field    string         `json:"field" doc:"Such as bindings[0].filter or push.transform."`
	Tried    int            `json:"tried" doc:"The recent events that got as far as the expression."`
	Passed   int            `json:"passed" doc:"Those that the filter matched, or that the transform made a body of."`
	Failures map[string]int `json:"failures,omitempty" doc:"Those on which it failed, by reason."`
	Example  string         `json:"example,omitempty" doc:"The start of one body that the transform made."`
}

func topicPath(name string, rest ...string) string {
	return Path("v1", "topics", name) + Path(rest...)
}

// PutTopic creates the topic t.Name or replaces its settings.
func (c *Client) PutTopic(ctx context.Context, t Topic) (Topic, error) {
	return call[Topic](ctx, c, http.MethodPut, topicPath(t.Name), t)
}

// PlanTopic says what PutTopic would change. The put may still be refused.
func (c *Client) PlanTopic(ctx context.Context, t Topic) (Plan, error) {
	return call[Plan](ctx, c, http.MethodPost, topicPath(t.Name, "plan"), t)
}

// PatchTopic applies a JSON merge patch: a Topic with only the changes set, or a map, in which
// nil restores a default.
func (c *Client) PatchTopic(ctx context.Context, name string, patch any) (Topic, error) {
	return call[Topic](ctx, c, http.MethodPatch, topicPath(name), patch)
}

// Topic returns a topic's settings and stats.
func (c *Client) Topic(ctx context.Context, name string) (Topic, error) {
	return call[Topic](ctx, c, http.MethodGet, topicPath(name), nil)
}

// Topics lists every topic, by name.
func (c *Client) Topics(ctx context.Context) ([]Topic, error) {
	return listAll(ctx, c, "/v1/topics", func(p TopicPage) ([]Topic, string) { return p.Topics, p.Next })
}

// DeleteTopic removes a topic and the bindings to it. Unsettled deliveries keep their events.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	return c.Do(ctx, http.MethodDelete, topicPath(name), nil, nil)
}
