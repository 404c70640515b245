package rabbit

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

// The queue types.
const (
	classic = "classic"
	quorum  = "quorum"
	stream  = "stream"
)

const (
	argQueueType          = "x-queue-type"
	argDeadLetterExchange = "x-dead-letter-exchange"
	argDeadLetterKey      = "x-dead-letter-routing-key"

	defaultDeliveryLimit = 20
	quorumMaxPriority    = 31
	defaultRetryMax      = time.Hour
)

var (
	classicOnly = []string{classic}
	quorumOnly  = []string{quorum}
	streamOnly  = []string{stream}
	notStream   = []string{classic, quorum}
	notClassic  = []string{quorum, stream}

	readQueueType = oneOf(map[string]string{classic: classic, quorum: quorum, stream: stream})
	readOverflow  = oneOf(map[string]catalog.OverflowMode{
		"drop-head": catalog.DropOldest, "reject-publish": catalog.RejectNew, "reject-publish-dlx": catalog.RejectNewAndForward,
	})
)

// queueSettings is what a queue's arguments add up to. A stream uses only the retention.
type queueSettings struct {
	catalog.Subscription
	limit     catalog.LengthLimit
	retention catalog.Retention
}

// queueArguments are applied in this order.
var queueArguments = arguments[queueSettings]{
	{name: "x-message-ttl", only: notStream, apply: typed(millisecondsFrom(0), func(q *queueSettings, ttl time.Duration) {
		q.TTL, q.HasTTL = ttl, true
	})},
	{name: "x-expires", only: notStream, apply: typed(millisecondsFrom(1), func(q *queueSettings, idle time.Duration) {
		q.IdleExpiry = idle
	})},
	{name: "x-max-length", only: notStream, apply: typed(nonNegative, func(q *queueSettings, n int64) { q.limit.Count = n })},
	{name: "x-max-length-bytes", apply: typed(nonNegative, func(q *queueSettings, n int64) { q.limit.Bytes, q.retention.Bytes = n, n })},
	{name: "x-overflow", only: notStream, apply: typed(readOverflow, func(q *queueSettings, mode catalog.OverflowMode) {
		q.limit.Overflow = mode
	})},
	{name: argDeadLetterExchange, only: notStream, apply: typed(shortText, func(q *queueSettings, name string) {
		q.Forward = &catalog.Forward{Topic: name}
	})},
	{name: argDeadLetterKey, only: notStream, apply: setDeadLetterKey},
	{name: "x-max-priority", only: classicOnly, apply: typed(integerIn(0, math.MaxUint8), func(q *queueSettings, n int64) {
		q.MaxPriority = uint8(n)
	})},
	{name: "x-single-active-consumer", only: notStream, apply: typed(boolean, func(q *queueSettings, on bool) { q.SingleActive = on })},
	// The limit counts the deliveries after the first, and a negative one is none.
	{name: "x-delivery-limit", only: quorumOnly, apply: typed(integerIn(math.MinInt64, math.MaxInt32-1), func(q *queueSettings, n int64) {
		q.Retry.MaxAttempts = int(max(n, -1) + 1)
	})},
	{name: "x-max-age", only: streamOnly, apply: typed(interval, func(q *queueSettings, age time.Duration) { q.retention.Age = age })},

	{name: "x-queue-mode", only: classicOnly, apply: checked[queueSettings](oneOf(map[string]bool{"default": true, "lazy": true}))},
	{name: "x-queue-version", only: classicOnly, apply: checked[queueSettings](integerIn(1, 2))},
	{name: "x-queue-leader-locator", apply: checked[queueSettings](shortText)},
	{name: "x-dead-letter-strategy", only: quorumOnly, apply: checked[queueSettings](oneOf(map[string]bool{"at-most-once": true, "at-least-once": true}))},
	{name: "x-quorum-initial-group-size", only: quorumOnly, apply: checked[queueSettings](nonNegative)},
	{name: "x-max-in-memory-length", only: notStream, apply: checked[queueSettings](nonNegative)},
	{name: "x-max-in-memory-bytes", only: notStream, apply: checked[queueSettings](nonNegative)},
	{name: "x-initial-cluster-size", only: notClassic, apply: checked[queueSettings](nonNegative)},
	{name: "x-stream-max-segment-size-bytes", only: streamOnly, apply: checked[queueSettings](nonNegative)},

	{name: "x-order-by", only: notStream, addition: true, apply: typed(eventField, func(q *queueSettings, by event.Field) {
		q.Ordered, q.OrderBy = true, by
	}), current: func(q *queueSettings) any {
		if !q.Ordered {
			return nil
		}
		return shownField(cmp.Or(q.OrderBy, event.FieldKey))
	}},
	{name: "x-fair-by", only: notStream, addition: true, apply: typed(eventField, func(q *queueSettings, by event.Field) { q.FairBy = by }),
		current: func(q *queueSettings) any { return shownField(q.FairBy) }},
	{name: "x-retry-initial", only: notStream, addition: true, apply: typed(duration, func(q *queueSettings, wait time.Duration) {
		if q.Retry.Initial = wait; q.Retry.Max < wait {
			q.Retry.Max = max(wait, defaultRetryMax)
		}
	}), current: func(q *queueSettings) any { return shownDuration(q.Retry.Initial) }},
	{name: "x-retry-max", only: notStream, addition: true, apply: typed(duration, func(q *queueSettings, wait time.Duration) {
		q.Retry.Max = wait
	}), current: func(q *queueSettings) any { return shownDuration(q.Retry.Max) }},
	{name: "x-retention", only: notStream, addition: true, apply: typed(retention, func(q *queueSettings, age time.Duration) {
		q.Inbox.Age = age
	}), current: func(q *queueSettings) any { return shownDuration(q.Inbox.Age) }},
}

func setDeadLetterKey(q *queueSettings, v wire.Value) error {
	key, err := shortText(v)
	if err != nil {
		return err
	}
	if q.Forward == nil {
		return fmt.Errorf("it needs %s", argDeadLetterExchange)
	}
	q.Forward.Type = &key
	return nil
}

func eventField(v wire.Value) (event.Field, error) {
	text, err := shortText(v)
	header, isHeader := strings.CutPrefix(text, string(event.FieldHeader))
	switch {
	case err != nil:
		return "", err
	case text == "routing-key":
		return event.FieldType, nil
	case text == "key", isHeader && header == headerKey:
		return event.FieldKey, nil
	case isHeader && header != "":
		return event.Field(text), nil
	}
	return "", fmt.Errorf("'%s' is not routing-key, key or header:NAME", text)
}

// shownField is the reverse of eventField.
func shownField(f event.Field) any {
	if f == event.FieldType {
		return "routing-key"
	}
	return unlessZero(string(f))
}

// settings gives what the declaration asks for, before any policy.
func (spec QueueSpec) settings(r Resource, defaultType string) (q queueSettings, err error) {
	queueType := classic
	if spec.temporaryFlag() == "" {
		queueType = cmp.Or(defaultType, classic)
	}
	if v, given := lookUp(spec.Arguments, argQueueType); given {
		if queueType, err = readQueueType(v); err != nil {
			return q, PreconditionFailed.Because("invalid arg '%s' for %v: %v", argQueueType, r, err)
		}
	}
	if flag := spec.temporaryFlag(); flag != "" && queueType != classic {
		return q, PreconditionFailed.Because("invalid property '%s' for %v", flag, r)
	}
	q = newQueueSettings(spec.Name, queueType)
	q.Transient, q.AutoDelete = !spec.Durable || spec.Exclusive, spec.AutoDelete
	known, err := queueArguments.forQueueType(queueType, spec.Arguments, r)
	if err != nil {
		return q, err
	}
	if err := known.apply(&q, spec.Arguments, r); err != nil {
		return q, err
	}
	q.Notes = known.notes(spec.Arguments.Without(func(name string) bool { return name == argQueueType }))
	q.Notes[notePrefix+argQueueType] = queueType
	q.storeLimit()
	return q, nil
}

// newQueueSettings is a queue with no arguments.
func newQueueSettings(name, queueType string) queueSettings {
	q := queueSettings{
		Subscription: catalog.NewQueue(name),
		limit:        catalog.LengthLimit{Count: -1, Bytes: -1, Overflow: catalog.DropOldest},
		retention:    catalog.NewTopic("").Retention,
	}
	if q.retention.Age = catalog.Forever; queueType == quorum {
		q.Retry.MaxAttempts, q.MaxPriority = defaultDeliveryLimit+1, quorumMaxPriority
	}
	return q
}

func (q *queueSettings) storeLimit() {
	if q.Limit = nil; q.limit.Count >= 0 || q.limit.Bytes >= 0 {
		q.Limit = new(q.limit)
	}
}

// temporaryFlag names a flag that only classic queues may have.
func (spec QueueSpec) temporaryFlag() string {
	switch {
	case spec.AutoDelete:
		return "auto-delete"
	case spec.Exclusive:
		return "exclusive-owner"
	case !spec.Durable:
		return "non-durable"
	case spec.ServerNamed:
		return "server-named"
	}
	return ""
}
