package client

import (
	"context"
	"encoding/base64"
	"net/http"
	"strconv"
	"time"
)

// State is where a delivery stands.
type State string

// The states of a delivery.
const (
	Pending      State = "pending"
	Delivered    State = "delivered"
	DeadLettered State = "dead_lettered"
	Discarded    State = "discarded"
)

// Class is the kind of a failure.
type Class string

// The error classes. The last three make a dead letter at once, and Gone pauses the subscription.
const (
	Timeout        Class = "timeout"
	RateLimited    Class = "rate_limited"
	Auth           Class = "auth"
	Unavailable    Class = "unavailable"
	Rejected       Class = "rejected"
	WorkerLost     Class = "worker_lost"
	Gone           Class = "gone"
	InvalidPayload Class = "invalid_payload"
	Expired        Class = "expired"
	Overflow       Class = "overflow"
)

// Record is the delivery record of one event for one subscription.
type Record struct {
	EventID        string `json:"event_id"`
	Subscription   string `json:"subscription"`
	IdempotencyKey string `json:"idempotency_key"`
	Topic          string `json:"topic,omitempty"`
	State          State  `json:"state" enum:"pending,delivered,dead_lettered,discarded"`
	WaitingOn      string `json:"waiting_on,omitempty" enum:"worker,in_flight,delay,backoff,key,pause,breaker,catch_up"`
	Forwarded      bool   `json:"forwarded,omitempty" doc:"The dead letter was settled by publishing it elsewhere."`
	Attempt        uint32 `json:"attempt"`
	Generation     uint32 `json:"generation"`
	ErrorClass     Class  `json:"error_class,omitempty"`
	Key            string `json:"key,omitempty"`
	KeyBase64      []byte `json:"key_base64,omitempty" doc:"Stands in for a key that is not UTF-8."`
	Type           string `json:"type,omitempty"`
	Version        string `json:"version,omitempty"`

	DueAt          time.Time `json:"due_at,omitzero"`
	FirstAttemptAt time.Time `json:"first_attempt_at,omitzero"`
	LastAttemptAt  time.Time `json:"last_attempt_at,omitzero"`
	NextAttemptAt  time.Time `json:"next_attempt_at,omitzero"`
	LeaseEndsAt    time.Time `json:"lease_ends_at,omitzero"`
	EndedAt        time.Time `json:"ended_at,omitzero"`
	Attempts       []Attempt `json:"attempts" doc:"The first and the latest 19."`

	Corrections []Correction `json:"corrections,omitempty" doc:"The latest 20 times that it was redriven with another body, oldest first."`
}

// Attempt is one line of a record's history.
type Attempt struct {
	Number     uint32    `json:"number"`
	Generation uint32    `json:"generation"`
	Time       time.Time `json:"time"`
	EndedAt    time.Time `json:"ended_at,omitzero"`
	Outcome    string    `json:"outcome" enum:"in_flight,delivered,duplicate,failed"`
	Class      Class     `json:"class,omitempty"`
	Status     int       `json:"status,omitempty"`
	Excerpt    string    `json:"excerpt,omitempty"`
	Uncharged  bool      `json:"uncharged,omitempty" doc:"The attempt spent nothing of max_attempts."`
}

// RecordPage is one page of a list of records. It may be short or empty before the end.
type RecordPage struct {
	Deliveries []Record `json:"deliveries"`
	Next       string   `json:"next" doc:"The cursor of the next page; empty after the last."`
}

// Filter selects records. Every field that is set must match.
type Filter struct {
	State     State    `json:"state,omitempty"`
	Class     Class    `json:"class,omitempty" doc:"The class of the last failure."`
	Key       string   `json:"key,omitempty"`
	KeyBase64 []byte   `json:"key_base64,omitempty" doc:"Stands in for a key that is not UTF-8."`
	EventID   string   `json:"event_id,omitempty"`
	OlderThan Duration `json:"older_than,omitempty" doc:"Measured from when the record first became due."`
	NewerThan Duration `json:"newer_than,omitempty"`
	From      string   `json:"from,omitempty" doc:"Published at or after this: earliest or an RFC 3339 time."`
	To        string   `json:"to,omitempty" doc:"Published before this RFC 3339 time."`
	Type      string   `json:"type,omitempty" doc:"The event's type, exactly."`
	Version   string   `json:"version,omitempty" doc:"The event's version, exactly."`
}

// Selection is what to redrive or discard: a Filter or All, never neither.
type Selection struct {
	Filter
	All    bool `json:"all,omitempty"`
	DryRun bool `json:"dry_run,omitempty" doc:"Only count."`
	// Expect is a pointer because zero means none, and nil no limit.
	Expect *int64 `json:"expect,omitempty" minimum:"0" doc:"If more than this many match, the answer is 409 and nothing changes. No more are ever touched."`
	Mark   uint64 `json:"mark,omitempty" doc:"The mark that a dry run gave. Records of events published since are left out."`
}

func (s Selection) exact() Selection {
	s.Key, s.KeyBase64 = exactKey(s.Key, s.KeyBase64)
	return s
}

// Affected is the answer to a redrive, a discard or a replay.
type Affected struct {
	Count  int64  `json:"count"`
	DryRun bool   `json:"dry_run"`
	Mark   uint64 `json:"mark,omitempty" doc:"How far the dry run of a redrive or a discard counted. Send it back with the action."`
}

// Records returns a page of a subscription's records, in order of publishing. The cursor is empty
// at first, and a limit of zero means 100.
func (c *Client) Records(ctx context.Context, subscription string, f Filter, cursor string, limit int) (RecordPage, error) {
	return call[RecordPage](ctx, c, http.MethodGet, withQuery(subscriptionPath(subscription, "deliveries"),
		"state", string(f.State), "class", string(f.Class), "event_id", f.EventID,
		"key", f.Key, "key_base64", base64.StdEncoding.EncodeToString(f.KeyBase64),
		"older_than", unlessZero(f.OlderThan), "newer_than", unlessZero(f.NewerThan),
		"from", f.From, "to", f.To, "type", f.Type, "version", f.Version,
		"cursor", cursor, "limit", unlessZero(limit)), nil)
}

// Trace returns an event's record in each subscription that has one.
func (c *Client) Trace(ctx context.Context, eventID string) ([]Record, error) {
	page, err := call[RecordPage](ctx, c, http.MethodGet, Path("v1", "events", eventID, "deliveries"), nil)
	return page.Deliveries, err
}

// Pause stops handing out a subscription's deliveries: all of them if class is empty, and
// otherwise those whose last failure had it.
func (c *Client) Pause(ctx context.Context, subscription string, class Class) error {
	return c.Do(ctx, http.MethodPost, subscriptionPath(subscription, "pause"), map[string]Class{"class": class}, nil)
}

// Resume ends the pause of a class or, if class is empty, every pause.
func (c *Client) Resume(ctx context.Context, subscription string, class Class) error {
	return c.Do(ctx, http.MethodPost, subscriptionPath(subscription, "resume"), map[string]Class{"class": class}, nil)
}

// Redrive makes the selected dead letters pending again, and counts them.
func (c *Client) Redrive(ctx context.Context, subscription string, s Selection) (int64, error) {
	return c.affect(ctx, subscriptionPath(subscription, "redrive"), s.exact())
}

// Discard settles the selected pending records and dead letters as discarded, and counts them.
func (c *Client) Discard(ctx context.Context, subscription string, s Selection) (int64, error) {
	return c.affect(ctx, subscriptionPath(subscription, "discard"), s.exact())
}

// CountRedrive is a dry run of Redrive. To keep to what it counted, put the answer's Count and Mark
// into the Selection, as Expect and Mark. A server that gives no Mark knows neither field.
func (c *Client) CountRedrive(ctx context.Context, subscription string, s Selection) (Affected, error) {
	s.DryRun = true
	return call[Affected](ctx, c, http.MethodPost, subscriptionPath(subscription, "redrive"), s.exact())
}

// CountDiscard is to Discard what CountRedrive is to Redrive.
func (c *Client) CountDiscard(ctx context.Context, subscription string, s Selection) (Affected, error) {
	s.DryRun = true
	return call[Affected](ctx, c, http.MethodPost, subscriptionPath(subscription, "discard"), s.exact())
}

// Replay delivers again the retained events from a point on: Earliest or an RFC 3339 time.
// It counts the events that it looks at, whether they match the bindings or not.
func (c *Client) Replay(ctx context.Context, subscription, from string, dryRun bool) (int64, error) {
	return c.affect(ctx, subscriptionPath(subscription, "replay"), map[string]any{"from": from, "dry_run": dryRun})
}

// ReplayAtMost is Replay, unless that would look at more than expect events: then it is refused with 409.
func (c *Client) ReplayAtMost(ctx context.Context, subscription, from string, expect int64, dryRun bool) (int64, error) {
	return c.affect(ctx, subscriptionPath(subscription, "replay"), map[string]any{"from": from, "dry_run": dryRun, "expect": expect})
}

// DeleteSubscriptionAtMost is refused with 409 if there are more than expect pending records and dead letters.
func (c *Client) DeleteSubscriptionAtMost(ctx context.Context, name string, expect int64) error {
	return c.Do(ctx, http.MethodDelete, withQuery(subscriptionPath(name), "expect", strconv.FormatInt(expect, 10)), nil, nil)
}

// DeleteTopicAtMost is refused with 409 if the topic's log holds more than expect events.
func (c *Client) DeleteTopicAtMost(ctx context.Context, name string, expect int64) error {
	return c.Do(ctx, http.MethodDelete, withQuery(topicPath(name), "expect", strconv.FormatInt(expect, 10)), nil, nil)
}

func (c *Client) affect(ctx context.Context, path string, in any) (int64, error) {
	affected, err := call[Affected](ctx, c, http.MethodPost, path, in)
	return affected.Count, err
}
