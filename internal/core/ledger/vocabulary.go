package ledger

import (
	"fmt"
	"slices"
	"strings"

	"waybill/internal/event"
)

// State is where a delivery stands.
type State uint8

// The values are stored.
const (
	Pending State = iota
	Delivered
	DeadLettered
	Discarded
	// A record is in these two while its transaction is open, and if that aborts. See Hidden.
	Uncommitted
	Aborted
)

var stateNames = []string{"pending", "delivered", "dead_lettered", "discarded", "uncommitted", "aborted"}

func (s State) String() string { return stateNames[s] }

// ParseState is the inverse of String, for the states that are shown.
func ParseState(name string) (State, error) {
	return parseName[State]("state", stateNames[:Uncommitted], name)
}

// Class is the kind of a failure.
type Class uint8

// The values are stored.
const (
	NoClass Class = iota
	Timeout
	RateLimited
	Auth
	Unavailable
	Rejected
	WorkerLost
	Gone
	InvalidPayload
	Expired
	Overflow
	// NumClasses sizes arrays indexed by Class.
	NumClasses
)

var classNames = []string{
	"", "timeout", "rate_limited", "auth", "unavailable", "rejected",
	"worker_lost", "gone", "invalid_payload", "expired", "overflow",
}

func (c Class) String() string { return classNames[c] }

// Retryable reports whether a failure of this class is worth another attempt.
func (c Class) Retryable() bool { return c < InvalidPayload }

// ParseClass is the inverse of String; the empty name is NoClass.
func ParseClass(name string) (Class, error) { return parseName[Class]("error class", classNames, name) }

// MarshalText gives the class's name.
func (c Class) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText takes a class's name.
func (c *Class) UnmarshalText(name []byte) (err error) {
	*c, err = ParseClass(string(name))
	return err
}

// Wait is what a pending delivery is waiting on.
type Wait uint8

// NotWaiting is the Wait of a delivery that is not pending.
const (
	NotWaiting Wait = iota
	OnWorker
	OnInFlight
	OnDelay
	OnBackoff
	OnKey
	OnPause
	OnBreaker
	OnCatchUp
	// NumWaits sizes arrays indexed by Wait.
	NumWaits
)

var waitNames = []string{"", "worker", "in_flight", "delay", "backoff", "key", "pause", "breaker", "catch_up"}

func (w Wait) String() string { return waitNames[w] }

func parseName[T ~uint8](what string, names []string, name string) (T, error) {
	i := slices.Index(names, name)
	if i < 0 {
		known := strings.TrimPrefix(strings.Join(names, ", "), ", ")
		return 0, fmt.Errorf("%w: unknown %s %q: use one of %s", event.ErrInvalid, what, name, known)
	}
	return T(i), nil
}
