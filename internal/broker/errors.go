package broker

import (
	"errors"
	"fmt"

	"waybill/internal/event"
)

// Every error of this package wraps one of these, or a context's. Each door maps them to its
// own codes in one place.
var (
	// ErrInvalid means the request is wrong and will stay so.
	ErrInvalid = errors.New("invalid")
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
	ErrDiskShort        = fmt.Errorf("%w: the disk is nearly full, so publishes are refused until it has room", ErrUnavailable)
	ErrOffsetOutOfRange = fmt.Errorf("%w: the offset is outside the retained log", ErrInvalid)
	ErrSequenceGap      = fmt.Errorf("%w: the producer's sequence number is out of order", ErrConflict)
	ErrProducerFenced   = fmt.Errorf("%w: the producer has a newer epoch", ErrConflict)
	ErrExclusive        = fmt.Errorf("%w: the subscription is in exclusive use", ErrConflict)
	ErrInFlightLimit    = fmt.Errorf("%w: the subscription has as many deliveries in flight as the receive allows", ErrConflict)
	ErrReserved         = fmt.Errorf("%w: the topic takes only the server's own events", ErrInvalid)
	ErrInUse            = fmt.Errorf("%w: in use", ErrConflict)
	ErrNotEmpty         = fmt.Errorf("%w: not empty", ErrConflict)
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func notFound(kind, name string) error { return fmt.Errorf("%s %q %w", kind, name, ErrNotFound) }

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

func conflict(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrConflict, fmt.Sprintf(format, args...))
}

func unavailable(reason string) error { return fmt.Errorf("%w: %s", ErrUnavailable, reason) }

func notFoundPartition(t *topicState, index int32) error {
	return fmt.Errorf("partition %d of topic %q %w", index, t.Name, ErrNotFound)
}
