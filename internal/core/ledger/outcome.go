package ledger

import "time"

// Action is what a worker does with a lease.
type Action uint8

const (
	// Ack settles the delivery as delivered.
	Ack Action = iota
	// Nack records a failed attempt, which is retried or dead-lettered by its class and the policy.
	Nack
	// Extend makes the lease end Outcome.Lease from now. Zero ends it at once.
	Extend
	// Unsent takes back a delivery that never left the server, as if it had not been leased.
	Unsent
	// Forward settles a dead letter that was due to be forwarded, and has been published elsewhere.
	Forward
)

// Outcome is a worker's report on one or more leases.
type Outcome struct {
	Action Action
	// Duplicate marks an Ack as a repeat that the receiver suppressed.
	Duplicate bool
	// Class is a Nack's class; Rejected if none is given.
	Class Class
	// Uncharged makes a Nack spend nothing of max_attempts. The attempt is still recorded.
	Uncharged bool
	// ShedFirst has a Nack's record count against the length limit before it is offered to a waiting worker.
	ShedFirst bool
	// RetryAfter is a floor on the wait after a Nack, capped at MaxRetryAfter.
	RetryAfter time.Duration
	// Status and Excerpt describe the receiver's reply. Excerpt is cut to MaxExcerptBytes.
	Status  int
	Excerpt string
	Lease   time.Duration
	// MaxHold, if positive, refuses with TooLong an Extend to more than that after the attempt
	// began. The time held so far counts in whole seconds.
	MaxHold time.Duration
	// OnlyInFlight refuses, with Lapsed, a receipt whose attempt has ended, but for a repeated ack.
	OnlyInFlight bool
	// OrRanOut lets it pass all the same if the lease ran out, and no attempt has begun since.
	OrRanOut bool
}

// Bounds on an Outcome.
const (
	MaxRetryAfter   = 24 * time.Hour
	MaxExcerptBytes = 256
)

// Verdict is the answer for one receipt.
type Verdict uint8

const (
	// Accepted means the outcome took effect, now or on an earlier call.
	Accepted Verdict = iota
	// Stale means a newer attempt has started, or the record is settled otherwise or gone.
	Stale
	// Lapsed is given only with OnlyInFlight.
	Lapsed
	// Foreign means the receipt is from another subscription.
	Foreign
	// TooLong is given only with MaxHold.
	TooLong
)

// Attempt is one line of a record's history.
type Attempt struct {
	Number     uint32
	Generation uint32
	// StartedAt and EndedAt are Unix milliseconds. EndedAt is zero while the attempt is in flight.
	StartedAt, EndedAt int64
	// Class is NoClass if the attempt succeeded or is in flight.
	Class     Class
	Status    int
	Excerpt   string
	Duplicate bool
	Uncharged bool
}

// Result names how the attempt ended: in_flight, delivered, duplicate or failed.
func (a Attempt) Result() string {
	switch {
	case a.EndedAt == 0:
		return "in_flight"
	case a.Class != NoClass:
		return "failed"
	case a.Duplicate:
		return "duplicate"
	}
	return "delivered"
}
