// Package txn decides the course of Kafka's transactions: who may write under a transactional id,
// and when its transaction begins, commits and aborts. It does no I/O, and times are Unix milliseconds.
//
// A transaction ends in one commit with all its markers, so Kafka's states between the decision
// and the last marker do not exist here, and no call is ever told to wait for them.
package txn

import (
	"errors"
	"math"
)

// MaxTimeoutMillis is the longest that a transaction may ask to stay open.
const MaxTimeoutMillis = 15 * 60 * 1000

// lastEpoch is the highest that a producer is given. It leaves one for the markers that fence it.
const lastEpoch = math.MaxInt16 - 1

// The refusals. A call that gives one has changed nothing.
var (
	// ErrFenced means that a newer producer has the id, or that the caller's transaction was aborted for it.
	ErrFenced = errors.New("the transactional id has a newer epoch")
	// ErrUnknownProducer means that the id has been forgotten, or never was this producer's.
	ErrUnknownProducer = errors.New("the producer does not hold the transactional id")
	// ErrState means that the call does not follow from the earlier ones.
	ErrState = errors.New("the transaction is not in a state that allows this")
	// ErrNotAdded means that a partition or offsets were written before they were added to the transaction.
	ErrNotAdded = errors.New("this was not added to the transaction")
	// ErrTimeout is for a timeout that is not allowed.
	ErrTimeout = errors.New("a transaction's timeout must be from 1 ms to 15 minutes")
)

// Producer is one incarnation of a transactional id.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer is what a producer that has only just started claims to be.
var NoProducer = Producer{-1, -1}

// State is where the latest transaction of an id stands.
type State uint8

// The values are stored.
const (
	Empty State = iota
	Open
	Committed
	Aborted
)

// Transactor is a transactional id, with its producer and its latest transaction.
type Transactor struct {
	Producer
	State         State
	TimeoutMillis int64
	// StartedAt is when the latest transaction began, and ChangedAt when the state last changed.
	StartedAt, ChangedAt int64

	// The rest describes the open transaction. Number is unique in the namespace.
	Number uint64
	// TakesOffsets is set once a group has been added.
	TakesOffsets bool
	// Offsets is replaced, never changed in place.
	Offsets []Offset

	// previous is who the producer was before its epoch was last raised for it. It may repeat the
	// call that did so, whose answer it may have lost. A producer that a rival has replaced is not kept.
	previous Producer
	// abandoned is set if the producer did not ask for the latest abort.
	abandoned bool
}

// Ending is what must be stored along with the transactor when its transaction ends.
type Ending struct {
	// Marker is the producer that the markers name.
	Marker Producer
	Number uint64
	Commit bool
}

// NewID gives a producer id that has never been given.
type NewID func() int64

// CheckTimeout comes before New and Restart.
func CheckTimeout(millis int64) error {
	if millis <= 0 || millis > MaxTimeoutMillis {
		return ErrTimeout
	}
	return nil
}

// New is an id that its first producer has just asked for.
func New(now, timeoutMillis int64, newID NewID) Transactor {
	return Transactor{Producer: Producer{ID: newID()}, TimeoutMillis: timeoutMillis, ChangedAt: now, previous: NoProducer}
}

// Restart gives the id a new epoch, and aborts what the last one left open. A producer that claims
// to be the present one is recovering from an error. One that claims nothing fences the present one.
func (t *Transactor) Restart(now, timeoutMillis int64, claim Producer, newID NewID) (*Ending, error) {
	if claim != NoProducer && claim != t.Producer && claim != t.previous {
		return nil, ErrFenced
	}
	ending := t.Abandon(now, newID)
	if claim == NoProducer || claim != t.previous {
		t.raiseEpoch(newID)
		t.previous = claim
	}
	t.State, t.TimeoutMillis, t.StartedAt, t.ChangedAt = Empty, timeoutMillis, 0, now
	return ending, nil
}

func (t *Transactor) raiseEpoch(newID NewID) {
	if t.previous = t.Producer; t.Epoch < lastEpoch {
		t.Epoch++
	} else {
		t.Producer = Producer{ID: newID()}
	}
}

// Check says whether a producer may add to the id's transaction, or begin one.
func (t *Transactor) Check(from Producer) error {
	switch {
	case from == t.Producer:
		return nil
	case from.ID == t.ID, from.ID == t.previous.ID && t.previous != NoProducer:
		return ErrFenced
	}
	return ErrUnknownProducer
}

// Begin opens a transaction, for a producer that has passed Check and has none open.
func (t *Transactor) Begin(now int64, number uint64) {
	t.State, t.StartedAt, t.ChangedAt, t.Number = Open, now, now, number
	t.previous, t.abandoned = NoProducer, false
}

// End commits or aborts. With newEpoch, as KIP-890 has it, the producer's epoch rises, so that a
// batch which is still on its way cannot slip into the next transaction. The ending is nil if no
// transaction was open, as when the call is a repeat.
func (t *Transactor) End(now int64, from Producer, commit, newEpoch bool, newID NewID) (*Ending, error) {
	outcome := outcomeOf(commit)
	if newEpoch && from == t.previous && from != NoProducer && t.State != Empty {
		switch {
		case t.State == outcome:
			return nil, nil
		case t.abandoned:
			return nil, ErrFenced
		}
		return nil, ErrState
	}
	if err := t.Check(from); err != nil {
		return nil, err
	}
	switch {
	case t.State == Open, newEpoch && !commit:
		// With no transaction open, an abort still fences a first batch that is on its way.
		return t.end(now, commit, newEpoch, newID), nil
	case t.State == outcome && !newEpoch:
		return nil, nil
	}
	return nil, ErrState
}

func outcomeOf(commit bool) State {
	if commit {
		return Committed
	}
	return Aborted
}

func (t *Transactor) end(now int64, commit, newEpoch bool, newID NewID) (ending *Ending) {
	marker := t.Producer
	if newEpoch {
		marker.Epoch++
		t.raiseEpoch(newID)
	}
	if t.State == Open {
		ending = &Ending{Marker: marker, Number: t.Number, Commit: commit}
	}
	t.State, t.ChangedAt, t.abandoned = outcomeOf(commit), now, false
	t.Number, t.TakesOffsets, t.Offsets = 0, false, nil
	return ending
}

// Abandon aborts the open transaction, if there is one, without its producer. The epoch rises, or
// the producer would go on writing and commit only the second half of its work.
func (t *Transactor) Abandon(now int64, newID NewID) *Ending {
	if t.State != Open {
		return nil
	}
	ending := t.end(now, false, true, newID)
	t.abandoned = true
	return ending
}

// Deadline is when the open transaction is to be abandoned.
func (t *Transactor) Deadline() int64 { return t.StartedAt + t.TimeoutMillis }
