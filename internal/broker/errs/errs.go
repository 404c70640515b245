// Package errs holds the errors that every part of the broker gives.
package errs

import (
	"errors"
	"fmt"

	"waybill/internal/event"
)

// Every error of the broker wraps one of these, or a context's. Each door maps them to its
// own codes in one place.
var (
	// ErrInvalid means the request is wrong and will stay so.
	ErrInvalid = event.ErrInvalid
	// ErrNotFound means the named thing does not exist, or no longer does.
	ErrNotFound = errors.New("not found")
	// ErrConflict means the request is at odds with what exists now.
	ErrConflict = errors.New("conflict")
	// ErrTooLarge means a documented limit was passed; the message names it.
	ErrTooLarge = event.ErrTooLarge
	// ErrUnavailable means nothing was done, and a retry may work.
	ErrUnavailable = errors.New("unavailable")
	// ErrOutcomeUnknown means the write may have committed. Retry with the same dedup key.
	ErrOutcomeUnknown = errors.New("commit outcome unknown")
	// ErrDamaged means stored data failed its checksum or is missing; the message says which.
	ErrDamaged = errors.New("stored data is damaged")
)

// Refinements, for doors whose protocol has a code of its own for them.
var (
	ErrClosed           = Unavailable("the namespace is closed")
	ErrDiskShort        = fmt.Errorf("%w: the disk is nearly full, so publishes are refused until it has room", ErrUnavailable)
	ErrOffsetOutOfRange = fmt.Errorf("%w: the offset is outside the retained log", ErrInvalid)
	ErrSequenceGap      = fmt.Errorf("%w: the producer's sequence number is out of order", ErrConflict)
	ErrProducerFenced   = fmt.Errorf("%w: the producer has a newer epoch", ErrConflict)
	ErrExclusive        = fmt.Errorf("%w: the subscription is in exclusive use", ErrConflict)
	ErrInFlightLimit    = fmt.Errorf("%w: the subscription has as many deliveries in flight as the receive allows", ErrConflict)
	ErrReserved         = fmt.Errorf("%w: the topic takes only the server's own events", ErrInvalid)
	ErrNoKey            = fmt.Errorf("%w: an event has no key", ErrInvalid)
	ErrInUse            = fmt.Errorf("%w: in use", ErrConflict)
	ErrNotEmpty         = fmt.Errorf("%w: not empty", ErrConflict)
	// ErrMoreThanExpected means that an action should be counted and confirmed again.
	ErrMoreThanExpected = fmt.Errorf("%w: nothing was changed", ErrConflict)
)

// Invalid words an ErrInvalid.
func Invalid(format string, args ...any) error { return worded(ErrInvalid, format, args...) }

// Conflict words an ErrConflict.
func Conflict(format string, args ...any) error { return worded(ErrConflict, format, args...) }

// Damaged words an ErrDamaged.
func Damaged(format string, args ...any) error { return worded(ErrDamaged, format, args...) }

// Unavailable words an ErrUnavailable.
func Unavailable(reason string) error { return worded(ErrUnavailable, "%s", reason) }

// NotFound is the ErrNotFound of a named thing.
func NotFound(kind, name string) error { return fmt.Errorf("%s %q %w", kind, name, ErrNotFound) }

// MoreThanExpected words an ErrMoreThanExpected.
func MoreThanExpected(count, expected int64) error {
	return fmt.Errorf("%w, because the count is now %d and at most %d was expected", ErrMoreThanExpected, count, expected)
}

// NoKey words an ErrNoKey.
func NoKey(topic string) error {
	return fmt.Errorf("%w, and topic %q is compacted, so each needs one", ErrNoKey, topic)
}

// NoPartition is the ErrNotFound of a partition.
func NoPartition(topic string, index int32) error {
	return NotFound(fmt.Sprintf("partition %d of topic", index), topic)
}

func worded(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
}
