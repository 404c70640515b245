package ledger

import "waybill/internal/event"

// Record is the delivery record of one event. Times are Unix milliseconds, and zero when unset.
// Only the ledger changes a record.
type Record struct {
	Event event.ID
	// KeyHash stands for the key; zero is no key. Two keys that collide are ordered as one,
	// which costs concurrency and never order.
	KeyHash uint64
	// Since is when the record first became due.
	Since int64
	// Due is when its lease ends if it is in flight, and otherwise when it may next be tried. An
	// Uncommitted record has no use for it, and keeps its Transaction here.
	Due       int64
	ExpiresAt int64
	// Progress is never nil. Until something happens to the record it is the shared, read-only
	// untouched, so a backlog does not pay for it.
	*Progress
	version *string

	page       *page
	prev, next *Record // in its key's chain

	// BodyBytes counts against length limits and receive sizes.
	BodyBytes uint32
	// slots holds its place in the queue that queue names, and in the expiry heap.
	slots [2]int32
	// Group stands for the value of the FairBy field when the record was made; zero is none.
	Group    uint16
	flags    flags
	marks    marks
	State    State
	Class    Class
	Priority uint8
	queue    queueID
	chained  bool
	expiring bool
}

// Progress is what has been done about a record.
type Progress struct {
	Attempt    uint32
	Generation uint32
	// failures is how much of max_attempts is spent.
	failures uint32
	// Status is the receiver's on a successful attempt; failed ones have rows of their own.
	Status uint16

	FirstAttemptAt, LastAttemptAt int64
	// EndedAt is when it was delivered, dead-lettered, forwarded or discarded.
	EndedAt int64
	// budgetStart is when the current retry budget began, on the unpaused clock of its Class.
	budgetStart int64
	holder      Holder
}

var untouched = &Progress{}

// Holder is told when a lease that it took ends, however it ends.
type Holder interface{ LeaseEnded() }

// The values are stored.
type flags uint16

const (
	inFlight flags = 1 << iota
	// volatile marks a lease that ends with the process.
	volatile
	// budgeted is set once budgetStart is.
	budgeted
	duplicate
	// voided refuses the receipt of the latest attempt. Without it, repeating an old ack would
	// cancel a replay.
	voided
	// holdsKey, forwardDue, forwarded and exhausted describe a dead letter.
	holdsKey
	forwardDue
	forwarded
	exhausted
	hasHistory
	// backedOff marks a pending record that has had to wait since its last failure.
	backedOff
	// releasing marks a record that has let its key go, and keeps it until the key's next record is found.
	releasing
	// corrected marks a record that is delivered with a body of its own, which its owner stores.
	corrected

	deadLetterFlags = holdsKey | forwardDue | forwarded | exhausted
)

func (r *Record) is(f flags) bool { return r.flags&f != 0 }

// marks say how a record stands among the parked ones. Only a parked page stores them, with these values.
type marks uint8

const (
	// asleep is for a record that was not due when it was parked.
	asleep marks = 1 << iota
	// behind is for one that waits for an earlier record of its key, which is followed. In memory only
	// the head of a chain has it, and then that record is parked.
	behind
	// followed says that a later record of the key may be parked as behind.
	followed
)

func (r *Record) marked(m marks) bool { return r.marks&m != 0 }

// TakesKey reports whether, under key order, later records of the key wait for this one.
func (r *Record) TakesKey() bool {
	return r.State == Pending || r.State == Uncommitted || r.is(holdsKey)
}

// PageFirst is where the page of a record in memory starts.
func (r *Record) PageFirst() uint64 { return r.page.first }

// InFlight reports whether the record is leased.
func (r *Record) InFlight() bool { return r.is(inFlight) }

// Forwarded reports whether the record is a dead letter that was published elsewhere.
func (r *Record) Forwarded() bool { return r.is(forwarded) }

// Corrected reports whether the record has a body of its own, in place of its event's.
func (r *Record) Corrected() bool { return r.is(corrected) }

// ForwardDue reports whether the record is a dead letter that has yet to be forwarded.
func (r *Record) ForwardDue() bool { return r.is(forwardDue) }

// Settled reports whether the record no longer needs its event.
func (r *Record) Settled() bool {
	return r.State == Delivered || r.State == Discarded || r.State == Aborted || r.is(forwarded)
}

// active reports whether the record bears on what is handed out, and so must be in memory or parked.
func (r *Record) active() bool { return r.TakesKey() || r.is(forwardDue|releasing) }

// unwanted reports whether the subscription's own limits gave the record up, with no attempt to blame.
func (r *Record) unwanted() bool { return r.Class == Expired || r.Class == Overflow }

// Version is the event's payload version, which the record keeps because it outlives the event.
func (r *Record) Version() string {
	if r.version == nil {
		return ""
	}
	return *r.version
}

// DeathReason says why a dead letter is one.
func (r *Record) DeathReason() event.DeathReason {
	switch {
	case r.is(exhausted):
		return event.DeathExhausted
	case r.Class == Expired:
		return event.DeathExpired
	case r.Class == Overflow:
		return event.DeathOverflow
	}
	return event.DeathRejected
}

// Current is the attempt that has no history row, because it is in flight or succeeded.
func (r *Record) Current() (a Attempt, ok bool) {
	a = Attempt{Number: r.Attempt, Generation: r.Generation, StartedAt: r.LastAttemptAt}
	if r.State == Delivered {
		a.EndedAt, a.Status, a.Duplicate = r.EndedAt, int(r.Status), r.is(duplicate)
	}
	return a, r.State == Delivered || r.InFlight()
}

// HasHistory reports whether any of the record's attempts may have a row of its own.
func (r *Record) HasHistory() bool { return r.is(hasHistory) }

// AwaitsAck reports whether an ack of the attempt with that number would be the one that settles the
// record. That outlasts the lease, as it does in Report.
func (r *Record) AwaitsAck(attempt uint32) bool {
	return attempt != 0 && attempt == r.Attempt && !r.is(voided) && !r.Settled()
}
