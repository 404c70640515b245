// Package history records what clients did and were told while faults struck, and checks that
// record against Waybill's promises. It knows no protocol, and nothing of the server's insides.
//
// Every event has a body that no other has. A key's events are sent one after another, so those
// that were confirmed have an order that the server must keep.
package history

import (
	"sync"
	"sync/atomic"
)

// FinalReader reads the logs once everything has drained.
const FinalReader = "the log in the end"

// Outcome is how an operation ended for its client.
type Outcome int

const (
	// Unknown may have taken effect, or may yet. It is also the outcome of one that never ended.
	Unknown Outcome = iota
	// Done was confirmed.
	Done
	// Failed was refused, and must have no effect.
	Failed
)

// Moment orders what clients did. It is a count, since the test also moves clocks.
type Moment int64

// Span is an operation's extent and its outcome.
type Span struct {
	Began, Ended Moment
	Outcome      Outcome
}

// Publish is every try at sending one event.
type Publish struct {
	Span
	Door, Key, Body string
	// Readers are the subscriptions and logs that must come to hold it.
	Readers []string
	// Compacted says that a later event of its key may take its place in the log. A Tombstone deletes its key.
	Compacted, Tombstone bool
	// transaction is nil unless it is a write of one.
	transaction *Transaction
}

// Delivery is one hand-out of an event.
type Delivery struct {
	Subscription, Body, IdempotencyKey string
	// Attempt is zero where the door does not tell.
	Attempt, Generation uint32
	// Asked is a moment before which the server cannot have decided on it.
	Asked, Received Moment
}

// Ack is a worker's report that it is done with a delivery.
type Ack struct {
	Span
	Of Delivery
}

// Replay is a request to deliver all of a subscription's events again.
type Replay struct {
	Span
	Subscription string
}

// Position is a place in a log.
type Position struct {
	Topic     string
	Partition int32
	Offset    int64
}

// Sighting is anyone being told what a position holds.
type Sighting struct {
	Position
	Body string
	// Reader is empty for a publisher's answer.
	Reader   string
	Received Moment
}

// Record is a delivery record as the server shows it in the end.
type Record struct {
	IdempotencyKey, State string
	Attempt, Generation   uint32
}

// Books are a drained subscription's counters and records.
type Books struct {
	Subscription                               string
	Pending, DeadLettered, Delivered, Attempts int64
	Records                                    []Record
}

// History may be added to concurrently. Its fields may be read once the clients have stopped.
type History struct {
	Publishes    []*Publish
	Deliveries   []Delivery
	Acks         []*Ack
	Replays      []*Replay
	Sightings    []Sighting
	Books        []Books
	Transactions []*Transaction
	Commits      []*OffsetCall
	OffsetReads  []OffsetCall
	Erasures     []*Erasure
	Remnants     []Remnant

	mu    sync.Mutex
	clock atomic.Int64
}

// Now is later than every moment returned before.
func (h *History) Now() Moment { return Moment(h.clock.Add(1)) }

func add[T any](h *History, list *[]T, item T) T {
	h.mu.Lock()
	defer h.mu.Unlock()
	*list = append(*list, item)
	return item
}

// BeginPublish is called before the first byte is sent, as are BeginAck and BeginReplay.
func (h *History) BeginPublish(p Publish) *Publish {
	p.Began = h.Now()
	return add(h, &h.Publishes, &p)
}

// BeginAck records an ack whose outcome is unknown until End.
func (h *History) BeginAck(of Delivery) *Ack {
	return add(h, &h.Acks, &Ack{Span: Span{Began: h.Now()}, Of: of})
}

// BeginReplay records a replay whose outcome is unknown until End.
func (h *History) BeginReplay(subscription string) *Replay {
	return add(h, &h.Replays, &Replay{Span: Span{Began: h.Now()}, Subscription: subscription})
}

// End gives an operation its outcome.
func (h *History) End(s *Span, outcome Outcome) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.Ended, s.Outcome = h.Now(), outcome
}

// Receive records a delivery that has just come.
func (h *History) Receive(d Delivery) Delivery {
	d.Received = h.Now()
	return add(h, &h.Deliveries, d)
}

// See records a sighting. One reader's must be recorded in the order that it had them.
func (h *History) See(s Sighting) {
	s.Received = h.Now()
	add(h, &h.Sightings, s)
}

// Close records a subscription's books.
func (h *History) Close(b Books) { add(h, &h.Books, b) }
