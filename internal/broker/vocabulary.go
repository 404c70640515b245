package broker

import "waybill/internal/ledger"

// The ledger's words are the broker's too, so that its callers need not import the ledger.
type (
	// State is where a delivery stands.
	State = ledger.State
	// Class is the kind of a failure.
	Class = ledger.Class
	// Wait is what a pending delivery is waiting on.
	Wait = ledger.Wait
	// Outcome is a worker's report on one or more leases.
	Outcome = ledger.Outcome
	// Verdict is the answer for one receipt.
	Verdict = ledger.Verdict
	// Attempt is one line of a record's history.
	Attempt = ledger.Attempt
)

// States.
const (
	Pending      = ledger.Pending
	Delivered    = ledger.Delivered
	DeadLettered = ledger.DeadLettered
	Discarded    = ledger.Discarded
)

// Classes.
const (
	NoClass        = ledger.NoClass
	Timeout        = ledger.Timeout
	RateLimited    = ledger.RateLimited
	Auth           = ledger.Auth
	Unavailable    = ledger.Unavailable
	Rejected       = ledger.Rejected
	WorkerLost     = ledger.WorkerLost
	Gone           = ledger.Gone
	InvalidPayload = ledger.InvalidPayload
	Expired        = ledger.Expired
	Overflow       = ledger.Overflow
	NumClasses     = ledger.NumClasses
)

// Waits.
const (
	NotWaiting = ledger.NotWaiting
	OnWorker   = ledger.OnWorker
	OnInFlight = ledger.OnInFlight
	OnDelay    = ledger.OnDelay
	OnBackoff  = ledger.OnBackoff
	OnKey      = ledger.OnKey
	OnPause    = ledger.OnPause
	OnBreaker  = ledger.OnBreaker
	OnCatchUp  = ledger.OnCatchUp
	NumWaits   = ledger.NumWaits
)

// Actions of an Outcome.
const (
	Ack    = ledger.Ack
	Nack   = ledger.Nack
	Extend = ledger.Extend
	Unsent = ledger.Unsent
)

// Verdicts.
const (
	Accepted = ledger.Accepted
	Stale    = ledger.Stale
	Lapsed   = ledger.Lapsed
	Foreign  = ledger.Foreign
)

// ParseState takes a state's name.
func ParseState(name string) (State, error) { return asInvalid(ledger.ParseState(name)) }

// ParseClass takes a class's name; the empty name is NoClass.
func ParseClass(name string) (Class, error) { return asInvalid(ledger.ParseClass(name)) }

func asInvalid[T any](v T, err error) (T, error) {
	if err != nil {
		return v, invalid("%v", err)
	}
	return v, nil
}
