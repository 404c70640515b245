package catalog

import (
	"math"
	"time"

	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// Topics and subscriptions are stored as the JSON of these types, so the tags are part of the
// storage format. Values that the broker returns share their slices and maps with it: replace
// those, never change them in place.

// Forever is a retention or a max_age without end.
const Forever time.Duration = -1

// Retention says how long a log keeps events. An event that an unsettled record needs stays
// whatever this says.
type Retention struct {
	// Age of zero keeps nothing once it is settled, and leaves nothing to read by offset.
	Age time.Duration `json:"age"`
	// Bytes, if positive, bounds each partition.
	Bytes int64 `json:"bytes,omitempty"`
	// DedupWindow is how long a dedup key is remembered.
	DedupWindow time.Duration `json:"dedup_window"`
}

// Topic is a partitioned log and a way of routing.
type Topic struct {
	Name string `json:"name"`
	// UID and CreatedAt are set by the broker. A topic made again under its old name has a new UID.
	UID       [16]byte  `json:"uid"`
	CreatedAt time.Time `json:"created_at"`

	// Routing cannot change, and Partitions can only grow.
	Routing    route.Kind `json:"routing"`
	Partitions int        `json:"partitions"`
	Retention  Retention  `json:"retention"`
	// Compact removes the events that a later one of their key has superseded. Retention applies as well.
	Compact    bool       `json:"compact,omitempty"`
	Compaction Compaction `json:"compaction,omitzero"`
	// LocalRetention is how long a closed stretch of log stays in the store if there is an archive. It may be Forever.
	LocalRetention *time.Duration `json:"local_retention,omitempty"`
	// HashBy is what a hash topic spreads by; the key if empty, or the type of an event with no key.
	HashBy event.Field `json:"hash_by,omitempty"`

	// Bindings draw events from other topics into this topic's routing. The events stay in the
	// log they were published to, unless Collect is set: then this topic logs a copy.
	Bindings []route.Binding `json:"bindings,omitempty"`
	Collect  bool            `json:"collect,omitempty"`
	// Alternate names the topic that routes what matches no binding of this one.
	Alternate string `json:"alternate,omitempty"`
	// Internal topics take events only from other topics.
	Internal bool `json:"internal,omitempty"`
	// AppendTime replaces the producer's time of each new event with the server's.
	AppendTime bool `json:"append_time,omitempty"`

	// Transient topics are deleted at start-up, AutoDelete ones when their last binding goes.
	Transient  bool `json:"transient,omitempty"`
	AutoDelete bool `json:"auto_delete,omitempty"`
	// Notes is for a door's own bookkeeping, under keys that start with its name.
	Notes map[string]string `json:"notes,omitempty"`
}

// DefaultLocalRetention is for a topic that sets none.
const DefaultLocalRetention = 24 * time.Hour

// NewTopic returns a topic with the default settings.
func NewTopic(name string) Topic {
	return Topic{
		Name: name, Routing: route.Topic, Partitions: 1,
		Retention: Retention{Age: 7 * 24 * time.Hour, DedupWindow: 24 * time.Hour},
	}
}

// Subscription is a set of bindings and the policy for their delivery records.
type Subscription struct {
	Name string `json:"name"`
	// ID and the times are set by the broker. An ID is never reused.
	ID        uint32    `json:"id"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`

	Bindings []route.Binding `json:"bindings,omitempty"`
	// Start is read only at creation. Zero takes only new events; otherwise the subscription
	// also gets the retained events published from then on. See Earliest.
	Start time.Time `json:"start,omitzero"`
	// ShareGroup is fixed at creation. Each binding then takes all that its topic's log does and nothing else,
	// so that every record has an offset there, and plays no part in that topic's routing.
	ShareGroup bool `json:"share_group,omitempty"`

	// Ordered keeps each key in order. OrderBy is what counts as the key; the key if empty.
	Ordered bool        `json:"ordered"`
	OrderBy event.Field `json:"order_by,omitempty"`
	// FairBy, if set, has the values of that field take turns. It is fixed for a record when the record is made.
	FairBy event.Field `json:"fair_by,omitempty"`
	// HoldOnDeadLetter makes a dead letter block its key until it is redriven or discarded.
	HoldOnDeadLetter bool `json:"hold_on_dead_letter"`
	// HoldOnlyFailures lets the key go if the dead letter expired or overflowed.
	HoldOnlyFailures bool `json:"hold_only_failures,omitempty"`

	Lease time.Duration `json:"lease"`
	Retry Retry         `json:"retry"`
	// Objective is the oldest pending age past which someone should be told; zero for none.
	Objective time.Duration `json:"objective,omitempty"`
	// MaxPriority caps events' priorities; zero ignores them.
	MaxPriority uint8 `json:"max_priority"`
	// Delay applies to each event that has none of its own.
	Delay time.Duration `json:"delay,omitempty"`
	// TTL counts only if HasTTL is set. It is fixed for a record when the record is made.
	TTL    time.Duration `json:"ttl,omitempty"`
	HasTTL bool          `json:"has_ttl,omitempty"`
	// Limit bounds the pending records that are not in flight.
	Limit *LengthLimit `json:"limit,omitempty"`

	// Forward, if set, publishes each dead letter elsewhere and so settles it.
	Forward *Forward `json:"forward,omitempty"`
	// BriefDeadLetters discards, of what is not forwarded, the expired and overflowed at once and
	// other dead letters after RecordRetention.
	BriefDeadLetters bool `json:"brief_dead_letters,omitempty"`
	// RecordRetention is the least time a record outlives its settling.
	RecordRetention time.Duration `json:"record_retention"`
	// Inbox is the retention of the hidden topic for events sent straight to this subscription.
	Inbox Retention `json:"inbox"`

	// Push, if set, has the server send the deliveries; workers cannot pull them.
	Push *Push `json:"push,omitempty"`
	// SingleActive gives everything to one attached consumer until it leaves.
	SingleActive bool `json:"single_active,omitempty"`
	// Owner, if set, must be named by whoever consumes.
	Owner string `json:"owner,omitempty"`

	// Transient subscriptions are deleted at start-up, AutoDelete ones when their last attached
	// consumer leaves, and those with an IdleExpiry after that long with no consumer, receive or put.
	Transient  bool          `json:"transient,omitempty"`
	AutoDelete bool          `json:"auto_delete,omitempty"`
	IdleExpiry time.Duration `json:"idle_expiry,omitempty"`
	// Notes is for a door's own bookkeeping, under keys that start with its name.
	Notes map[string]string `json:"notes,omitempty"`
}

// Earliest, as a start or a replay point, means every retained event.
var Earliest = time.UnixMilli(0).UTC()

// Retry is the backoff and the retry budget.
type Retry struct {
	// The wait starts at Initial and doubles up to Max, with jitter. An Initial of zero retries at once.
	Initial time.Duration `json:"initial"`
	Max     time.Duration `json:"max"`
	// MaxAttempts of zero is no limit.
	MaxAttempts int `json:"max_attempts,omitempty"`
	// MaxAge dead-letters on a failure that long after the first attempt, paused time left out.
	// It may be Forever.
	MaxAge time.Duration `json:"max_age"`
}

// LengthLimit bounds a backlog by count and by body bytes. A negative bound is no bound.
type LengthLimit struct {
	Count    int64        `json:"count"`
	Bytes    int64        `json:"bytes"`
	Overflow OverflowMode `json:"overflow"`
}

// OverflowMode says which delivery becomes a dead letter when a backlog is over its limit.
type OverflowMode string

const (
	// DropOldest makes room for the new delivery.
	DropOldest OverflowMode = "drop_oldest"
	// RejectNew gives up the new delivery, never forwards it, and reports Placement.Overflowed.
	RejectNew OverflowMode = "reject_new"
	// RejectNewAndForward is RejectNew, but follows the subscription's Forward.
	RejectNewAndForward OverflowMode = "reject_new_forward"
)

// Forward is where dead letters go. A forwarded event is a new one, with no TTL or delay and
// with its Deaths brought up to date. If the target is missing, the dead letter stays as it would
// without a Forward. It skips any subscription that it would circle through with no worker involved.
type Forward struct {
	// At most one of these is set. With neither, the event goes to the subscription named by its type.
	Topic        string `json:"topic,omitempty"`
	Subscription string `json:"subscription,omitempty"`
	// Type, if set, replaces the event's type and AlsoTypes.
	Type *string `json:"type,omitempty"`
	// SkipExpired forwards nothing whose TTL ran out.
	SkipExpired bool `json:"skip_expired,omitempty"`
}

// NewSubscription returns a subscription with the defaults of the HTTP API.
func NewSubscription(name string) Subscription {
	return Subscription{
		Name: name, Ordered: true, HoldOnDeadLetter: true, Lease: 30 * time.Second, MaxPriority: 255,
		Retry:           Retry{Initial: time.Second, Max: time.Hour, MaxAge: 72 * time.Hour},
		RecordRetention: 24 * time.Hour,
		Inbox:           Retention{DedupWindow: 24 * time.Hour},
	}
}

// NewQueue returns a subscription that behaves like a classic queue: no key order, no backoff,
// no priorities, and brief dead letters.
func NewQueue(name string) Subscription {
	s := NewSubscription(name)
	s.Ordered, s.HoldOnDeadLetter, s.MaxPriority = false, false, 0
	s.Retry = Retry{MaxAge: Forever}
	s.BriefDeadLetters = true
	return s
}

// Policy is the part of the settings that the subscription's ledger applies.
func (s *Subscription) Policy() ledger.Policy {
	p := ledger.Policy{
		Ordered: s.Ordered, OrderBy: s.OrderBy, FairBy: s.FairBy, HoldKeys: s.HoldOnDeadLetter, HoldOnlyFailures: s.HoldOnlyFailures,
		MaxPriority: s.MaxPriority, Delay: s.Delay.Milliseconds(), TTL: s.TTL.Milliseconds(), HasTTL: s.HasTTL,
		InitialBackoff: s.Retry.Initial.Milliseconds(), MaxBackoff: s.Retry.Max.Milliseconds(),
		MaxAttempts: uint32(min(s.Retry.MaxAttempts, math.MaxInt32)), MaxAge: s.Retry.MaxAge.Milliseconds(),
		MaxWaiting: -1, MaxWaitingBytes: -1, ByPartition: s.ShareGroup,
		Forward: s.Forward != nil, ForwardExpired: s.Forward != nil && !s.Forward.SkipExpired,
		BriefDeadLetters: s.BriefDeadLetters, RecordRetention: s.RecordRetention.Milliseconds(),
	}
	if s.Retry.MaxAge == Forever {
		p.MaxAge = -1
	}
	if l := s.Limit; l != nil {
		p.MaxWaiting, p.MaxWaitingBytes = l.Count, l.Bytes
		p.RejectNew, p.ForwardRejected = l.Overflow != DropOldest, l.Overflow == RejectNewAndForward
	}
	return p
}
