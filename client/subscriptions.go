package client

import (
	"context"
	"net/http"
	"time"
)

// Points in a log, for Subscription.Start, Replay and EventQuery.From. Any other is an RFC 3339 time.
const (
	Earliest = "earliest"
	Latest   = "latest"
)

// Hidden is shown in place of a push header's value, a password, a key or a part of a URL. Put back, it keeps them.
const Hidden = "xxxxx"

// Subscription is a set of bindings and the policy for their delivery records. In a put, what is
// left unset takes its default, but for secrets, FairBy, filters and a push's Transform, TLS and
// OAuth2, which stay as they are.
type Subscription struct {
	Name         string    `json:"name,omitempty" readOnly:"true"`
	Bindings     []Binding `json:"bindings,omitzero"`
	Start        string    `json:"start,omitempty" doc:"latest (the default), earliest or an RFC 3339 time. Read only at creation."`
	Order        string    `json:"order,omitempty" enum:"key,none" doc:"key by default."`
	OrderBy      string    `json:"order_by,omitempty" doc:"What counts as the key: key (the default), type or header:NAME."`
	FairBy       string    `json:"fair_by,omitempty" doc:"The field whose values take turns: key, type or header:NAME. Kept if omitted; null removes it."`
	OnDeadLetter string    `json:"on_dead_letter,omitempty" enum:"hold,hold_failures,continue" doc:"Whether a dead letter blocks its key: hold by default. With hold_failures, not if it expired or overflowed."`
	Lease        *Duration `json:"lease,omitempty" doc:"How long a worker has for a delivery: 30s by default."`
	Objective    Duration  `json:"objective,omitempty" doc:"The oldest pending age that raises an alert."`
	Retry        Retry     `json:"retry,omitzero"`
	Push         *Push     `json:"push,omitempty"`

	MaxPriority      *uint8    `json:"max_priority,omitempty" maximum:"255" doc:"Caps events' priorities: 255 by default; 0 ignores them."`
	TTL              *Duration `json:"ttl,omitempty" doc:"How long a delivery may wait before it expires."`
	Limit            *Limit    `json:"limit,omitempty"`
	Forward          *Forward  `json:"forward,omitempty"`
	BriefDeadLetters bool      `json:"brief_dead_letters,omitempty" doc:"Discard what expires or overflows at once, and other dead letters after record_retention."`
	RecordRetention  *Duration `json:"record_retention,omitempty" doc:"The least time a record outlives its settling: 1d by default."`
	Inbox            Inbox     `json:"inbox,omitzero"`
	SingleActive     bool      `json:"single_active,omitempty" doc:"Give everything to one AMQP consumer until it leaves."`
	Transient        bool      `json:"transient,omitempty" doc:"Delete the subscription when the server starts."`
	AutoDelete       bool      `json:"auto_delete,omitempty" doc:"Delete the subscription when its last AMQP consumer leaves."`
	IdleExpiry       Duration  `json:"idle_expiry,omitempty" doc:"Delete the subscription after this long unused."`

	ShareGroup bool `json:"share_group,omitempty" readOnly:"true" doc:"It is a Kafka share group, and takes every record of the topics that it is bound to."`

	MadeBy       string   `json:"made_by,omitempty" readOnly:"true" doc:"The door that made it: amqp, kafka, sqs or sns. Missing if an operator did."`
	DoorSettings []string `json:"door_settings,omitempty" readOnly:"true" doc:"Names the settings that it has and that only a door can express. A put keeps them."`

	CreatedAt time.Time `json:"created_at,omitzero" readOnly:"true"`
	UpdatedAt time.Time `json:"updated_at,omitzero" readOnly:"true"`
	Stats     *Stats    `json:"stats,omitempty" readOnly:"true"`
	Warnings  []string  `json:"warnings,omitempty" readOnly:"true" doc:"In the answer to a put or a patch: settings that will not do what they seem to."`
}

// Retry is the backoff and the retry budget.
type Retry struct {
	Initial     *Duration `json:"initial,omitempty" doc:"The first wait, which then doubles: 1s by default; 0s retries at once."`
	Max         *Duration `json:"max,omitempty" doc:"The longest wait: 1h by default."`
	MaxAttempts int       `json:"max_attempts,omitempty" minimum:"0" doc:"No limit by default."`
	MaxAge      *Duration `json:"max_age,omitempty" doc:"A failure this long after the first attempt makes a dead letter: 3d by default, or forever."`
}

// Push has the server send the deliveries to one of an HTTP endpoint, Kafka, RabbitMQ and SQS.
type Push struct {
	URL      string               `json:"url,omitempty"`
	Kafka    *KafkaDestination    `json:"kafka,omitempty"`
	RabbitMQ *RabbitMQDestination `json:"rabbitmq,omitempty"`
	SQS      *SQSDestination      `json:"sqs,omitempty"`

	Secret          string            `json:"secret,omitempty" writeOnly:"true" doc:"Signs each request. Kept if omitted; null removes it."`
	PreviousSecret  string            `json:"previous_secret,omitempty" writeOnly:"true" doc:"Also signs, during a rotation. Kept if omitted; null removes it."`
	Headers         map[string]string `json:"headers,omitzero" doc:"Sent with each request. Values are shown as xxxxx. Kept if omitted; null removes it."`
	Concurrency     int               `json:"concurrency,omitempty" minimum:"0"`
	RatePerSecond   float64           `json:"rate_per_second,omitempty" minimum:"0" doc:"No limit by default."`
	Timeout         Duration          `json:"timeout,omitempty" doc:"The deadline for a whole attempt."`
	StatusClasses   map[string]Class  `json:"status_classes,omitempty" doc:"Moves status codes to other error classes."`
	BreakerFailures int               `json:"breaker_failures,omitempty" doc:"How many deliveries must fail in a row to open the breaker; negative turns it off."`

	Transform string  `json:"transform,omitempty" doc:"CEL over key, event_type, version, headers and body, which gives the body to send: a string as it is, anything else as JSON. Kept if omitted; null removes it."`
	TLS       *TLS    `json:"tls,omitempty" doc:"For an https URL. Kept if omitted; null removes it."`
	OAuth2    *OAuth2 `json:"oauth2,omitempty" doc:"Sends a bearer token with each request. Kept if omitted; null removes it."`

	HasSecret         bool `json:"has_secret,omitempty" readOnly:"true"`
	HasPreviousSecret bool `json:"has_previous_secret,omitempty" readOnly:"true"`
}

// OAuth2 is how a push gets its tokens, by the client credentials grant.
type OAuth2 struct {
	TokenURL     string   `json:"token_url,omitempty"`
	ClientID     string   `json:"client_id,omitempty"`
	ClientSecret string   `json:"client_secret,omitempty" doc:"Shown as xxxxx; kept if omitted, while the token URL and the client id stay."`
	Scopes       []string `json:"scopes,omitempty"`
}

// Limit bounds the pending deliveries that are not in flight.
type Limit struct {
	Count    *int64 `json:"count,omitempty" minimum:"0"`
	Bytes    *int64 `json:"bytes,omitempty" minimum:"0"`
	Overflow string `json:"overflow,omitempty" enum:"drop_oldest,reject_new,reject_new_forward" doc:"Which delivery becomes a dead letter: drop_oldest by default."`
}

// Forward publishes each dead letter to a topic or a subscription; with neither, to the
// subscription named by the event's type.
type Forward struct {
	Topic        string  `json:"topic,omitempty"`
	Subscription string  `json:"subscription,omitempty"`
	Type         *string `json:"type,omitempty" doc:"Replaces the event's type."`
	SkipExpired  bool    `json:"skip_expired,omitempty" doc:"Do not forward what only expired."`
}

// Inbox is the retention of the events sent straight to a subscription.
type Inbox struct {
	Retention      Duration  `json:"retention,omitempty" doc:"By default they are deleted on ack."`
	RetentionBytes int64     `json:"retention_bytes,omitempty" minimum:"0"`
	DedupWindow    *Duration `json:"dedup_window,omitempty" doc:"1d by default."`
}

// SubscriptionPage is one page of the list of subscriptions.
type SubscriptionPage struct {
	Subscriptions []Subscription `json:"subscriptions"`
	Next          string         `json:"next" doc:"The cursor of the next page; empty after the last."`
}

func subscriptionPath(name string, rest ...string) string {
	return Path("v1", "subscriptions", name) + Path(rest...)
}

// PutSubscription creates the subscription s.Name or replaces its settings.
func (c *Client) PutSubscription(ctx context.Context, s Subscription) (Subscription, error) {
	return call[Subscription](ctx, c, http.MethodPut, subscriptionPath(s.Name), s)
}

// PlanSubscription says what PutSubscription would change. The put may still be refused.
func (c *Client) PlanSubscription(ctx context.Context, s Subscription) (Plan, error) {
	return call[Plan](ctx, c, http.MethodPost, subscriptionPath(s.Name, "plan"), s)
}

// PatchSubscription applies a JSON merge patch: a Subscription with only the changes set, or a
// map, in which nil restores a default or removes a secret.
func (c *Client) PatchSubscription(ctx context.Context, name string, patch any) (Subscription, error) {
	return call[Subscription](ctx, c, http.MethodPatch, subscriptionPath(name), patch)
}

// RotateSecret makes secret the push secret, and the present one the previous secret.
func (c *Client) RotateSecret(ctx context.Context, name, secret string) (Subscription, error) {
	return call[Subscription](ctx, c, http.MethodPost, subscriptionPath(name, "rotate-secret"), map[string]string{"secret": secret})
}

// Subscription returns a subscription's settings, without secrets, and its stats.
func (c *Client) Subscription(ctx context.Context, name string) (Subscription, error) {
	return call[Subscription](ctx, c, http.MethodGet, subscriptionPath(name), nil)
}

// Subscriptions lists every subscription, by name, with its stats.
func (c *Client) Subscriptions(ctx context.Context) ([]Subscription, error) {
	return listAll(ctx, c, "/v1/subscriptions", func(p SubscriptionPage) ([]Subscription, string) { return p.Subscriptions, p.Next })
}

// DeleteSubscription removes a subscription and its delivery records.
func (c *Client) DeleteSubscription(ctx context.Context, name string) error {
	return c.Do(ctx, http.MethodDelete, subscriptionPath(name), nil, nil)
}
