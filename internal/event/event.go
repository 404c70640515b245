// Package event defines the event, its id, and the chunks in which the log stores it.
package event

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unsafe"
)

// Limits on one event.
const (
	MaxBodyBytes     = 16 << 20
	MaxKeyBytes      = 64 << 10
	MaxLabelBytes    = 1024 // each of type, version, content type and dedup key
	MaxHeaders       = 4096
	MaxMetadataBytes = 1 << 20 // headers, properties and further types together
)

// What an event and a header take in memory, beyond their content.
const (
	StructBytes = int(unsafe.Sizeof(Event{}))
	HeaderBytes = int(unsafe.Sizeof(Header{}))
)

// ErrInvalid is wrapped by every refusal of a request that is wrong and will stay so.
var ErrInvalid = errors.New("invalid")

// ErrTooLarge is wrapped by every refusal of something past a size limit.
var ErrTooLarge = errors.New("too large")

// Protocol is the door an event came through.
type Protocol uint8

// The values are stored.
const (
	HTTP Protocol = iota
	AMQP
	Kafka
	SQS
	// Server marks what the server itself publishes. No door sets it, so no publisher can.
	Server
	SNS
)

// IsAWS reports whether headers have AWS's data types, and properties the form that SQS and SNS share.
func (p Protocol) IsAWS() bool { return p == SQS || p == SNS }

// Header is one name and value. Names may repeat, and their order is kept.
type Header struct {
	Name string
	// Value is what every door shows: text wherever the value has a text form. Nil is not empty.
	Value []byte
	// Type is the value's type in the words of the event's Origin; empty for plain text or bytes.
	Type string
}

// Event is immutable once published: the log, the cache and all its deliveries share it.
type Event struct {
	// ID and Time are set by the broker. Time is in Unix milliseconds on the server's clock.
	ID   ID
	Time int64

	// Key picks the partition and the order. Nil and empty are kept apart, and both mean no key.
	Key         []byte
	Type        string
	Version     string
	ContentType string
	Headers     []Header
	// CaselessHeaders is set if the names came as HTTP headers, whose letter case means nothing.
	CaselessHeaders bool
	// Body is stored as it came. Nil makes the event a tombstone, and empty does not.
	Body []byte

	DedupKey string
	// ProducedAt is the producer's own time in Unix milliseconds, or zero. No rule depends on it.
	ProducedAt int64

	// Delay replaces the subscription's if it is positive or HasDelay is set.
	Delay    time.Duration
	HasDelay bool
	// TTL counts only if HasTTL is set, because zero means "deliver at once or expire".
	TTL      time.Duration
	HasTTL   bool
	Priority uint8

	Origin Protocol
	// Properties is whatever else the Origin door needs for an exact round trip.
	Properties []byte
	// AlsoTypes are further types to route by.
	AlsoTypes []string
	// Deaths is the history of a forwarded dead letter, newest first.
	Deaths []Death
}

// Header returns the value of the last header with that name.
func (e *Event) Header(name string) (value []byte, ok bool) {
	for i := len(e.Headers) - 1; i >= 0; i-- {
		if e.SameHeader(e.Headers[i].Name, name) {
			return e.Headers[i].Value, true
		}
	}
	return nil, false
}

// SameHeader reports whether two names stand for the same header of this event.
func (e *Event) SameHeader(a, b string) bool {
	return a == b || e.CaselessHeaders && strings.EqualFold(a, b)
}

// Size is the number of bytes of content, for limits and for bounding buffers.
func (e *Event) Size() int {
	return len(e.Body) + len(e.Key) + len(e.Type) + len(e.Version) + len(e.ContentType) +
		len(e.DedupKey) + e.metadataBytes()
}

func (e *Event) metadataBytes() int {
	n := len(e.Properties)
	for i := range e.Headers {
		h := &e.Headers[i]
		n += len(h.Name) + len(h.Value) + len(h.Type)
	}
	for _, t := range e.AlsoTypes {
		n += len(t) + 1
	}
	return n
}

// CheckLimits names the first limit that the event exceeds, in an error that wraps ErrTooLarge.
func (e *Event) CheckLimits() error {
	switch {
	case len(e.Body) > MaxBodyBytes:
		return TooLarge("body bytes", len(e.Body), MaxBodyBytes)
	case len(e.Key) > MaxKeyBytes:
		return TooLarge("key bytes", len(e.Key), MaxKeyBytes)
	case len(e.Type) > MaxLabelBytes:
		return TooLarge("type bytes", len(e.Type), MaxLabelBytes)
	case len(e.Version) > MaxLabelBytes:
		return TooLarge("version bytes", len(e.Version), MaxLabelBytes)
	case len(e.ContentType) > MaxLabelBytes:
		return TooLarge("content type bytes", len(e.ContentType), MaxLabelBytes)
	case len(e.DedupKey) > MaxLabelBytes:
		return TooLarge("dedup key bytes", len(e.DedupKey), MaxLabelBytes)
	case len(e.Headers) > MaxHeaders:
		return TooLarge("headers", len(e.Headers), MaxHeaders)
	case e.metadataBytes() > MaxMetadataBytes:
		return TooLarge("bytes of headers and properties", e.metadataBytes(), MaxMetadataBytes)
	}
	return nil
}

// TooLarge reports that there are n of something whose limit is lower.
func TooLarge(what string, n, limit int) error {
	return fmt.Errorf("%w: %d %s, and the limit is %d", ErrTooLarge, n, what, limit)
}

// DeathReason says why a delivery became a dead letter.
type DeathReason uint8

// The values are stored.
const (
	DeathRejected  DeathReason = iota // refused as not worth a retry
	DeathExpired                      // its TTL ran out
	DeathOverflow                     // the subscription was over its length limit
	DeathExhausted                    // its retry budget ran out
)

// Death counts the times an event was forwarded out of one subscription for one reason.
// Every field but Count and LastAt describes the first of those times.
type Death struct {
	Subscription string
	Reason       DeathReason
	Count        int64
	// FirstAt and LastAt are Unix milliseconds.
	FirstAt, LastAt int64
	// Event and PublishedAt are the id and time of the event that died, and Attempts its count of them.
	Event       ID
	PublishedAt int64
	Attempts    uint32
	// Topic is where the event had been published; empty if it was sent straight to a subscription.
	Topic string
	// Types is its type followed by its AlsoTypes.
	Types []string
	// TTL is the one it had, which forwarding removes.
	TTL    time.Duration
	HasTTL bool
}
