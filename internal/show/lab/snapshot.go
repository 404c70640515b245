package lab

import (
	"context"
	"slices"
	"strings"

	"waybill/internal/base/lists"
)

// Kind names a lane.
type Kind string

// The lanes, in the order of a Snapshot.
const (
	Queue   Kind = "Queue"
	Log     Kind = "Log"
	Waybill Kind = "Waybill"
)

func (k Kind) inSentence() string {
	if k == Waybill {
		return string(k)
	}
	return "the " + strings.ToLower(string(k))
}

// State is what has become of an event in a queue, a subscription or a log.
type State string

// The states of a delivery, then those of an event in a log.
const (
	Ready     State = "ready"
	Unacked   State = "unacked"
	Held      State = "held" // behind an earlier event of its key
	Dead      State = "dead"
	Delivered State = "delivered"
	Deleted   State = "deleted" // delivered, by a queue

	Kept    State = "kept"
	Expired State = "expired"
	Pinned  State = "pinned" // expired, and kept for a delivery that needs it
)

// Snapshot is how things stand after a run's last move.
type Snapshot struct {
	Setup
	// Caption says in one line what that move did.
	Caption string
	Lanes   []LaneView
	// Stuck says that what is left will stay so until an event is mended or redriven.
	Stuck bool
}

// LaneView is one lane. All but its workers and what they handled is read from the engine.
type LaneView struct {
	Kind Kind
	// Copies counts the bodies ever written, and Stored those that are still there.
	Copies, Stored int
	// Partitions is empty for the queue.
	Partitions []Partition
	Services   []ServiceView
}

// Partition holds its events by offset.
type Partition struct{ Cells []Message }

// Message is an event in some state.
type Message struct {
	Label    Label
	State    State
	Attempts int
}

// ServiceView is one service in one lane.
type ServiceView struct {
	Name string
	// A queue or a subscription has Messages; a group has Offsets, by partition.
	Messages []Message
	Offsets  []Offset
	// Backlog counts the events that the service has yet to get, and Missed those it never can.
	Backlog, Missed int
	Workers         []WorkerView
	Handled         []Handling
	// Keys is for Waybill's lane. It lists the events that are being tried, or were sent more than once.
	Keys []SentKey
}

// SentKey is the idempotency key that all the attempts at an event have carried.
type SentKey struct {
	Message
	IdempotencyKey string
}

// Offset is a group's committed position in one partition.
type Offset struct{ Offset, Lag int }

// WorkerView is one worker in one lane.
type WorkerView struct {
	Number int
	// Holds is empty while it has no event.
	Holds              Label
	Slow, Doomed, Down bool
	// Partitions are those it reads, in the log's lane.
	Partitions []int32
	Handled    int
}

// Handling is one run of a service's code that had its effect.
type Handling struct {
	Label Label
	// Early means ahead of an earlier event of the same customer.
	Repeat, Early bool
}

// OrderKept reports whether every service got each customer's events in order.
func (v LaneView) OrderKept() bool { return v.count(func(h Handling) bool { return h.Early }) == 0 }

// Repeats counts the times that a service handled an event again.
func (v LaneView) Repeats() int { return v.count(func(h Handling) bool { return h.Repeat }) }

func (v LaneView) count(matches func(Handling) bool) (n int) {
	for _, s := range v.Services {
		n += len(lists.Filter(s.Handled, matches))
	}
	return n
}

// Missed adds up what the services can never get.
func (v LaneView) Missed() (n int) {
	for _, s := range v.Services {
		n += s.Missed
	}
	return n
}

// Busy reports whether any service has something left to get.
func (s *Snapshot) Busy() bool {
	return slices.ContainsFunc(s.Lanes, func(v LaneView) bool {
		return slices.ContainsFunc(v.Services, func(s ServiceView) bool { return s.Backlog > 0 })
	})
}

// DeadLetters lists the events that some service has as a dead letter.
func (s *Snapshot) DeadLetters() []Label {
	return lists.Filter(s.Published, func(label Label) bool {
		return slices.ContainsFunc(s.Lanes, func(v LaneView) bool {
			return slices.ContainsFunc(v.Services, func(service ServiceView) bool {
				return slices.ContainsFunc(service.Messages, func(m Message) bool { return m.Label == label && m.State == Dead })
			})
		})
	})
}

func (l *lab) snapshot(ctx context.Context) (*Snapshot, error) {
	s := &Snapshot{Setup: l.Setup, Caption: l.caption}
	err := l.eachLane(func(ln *lane) error {
		view := LaneView{Kind: ln.kind}
		for i, c := range ln.pools {
			view.Services = append(view.Services, ServiceView{Name: c.service, Handled: c.handled, Workers: ln.workerViews(c, l.Services[i])})
		}
		err := ln.transport.describe(ctx, &view, len(l.Published))
		s.Lanes = append(s.Lanes, view)
		return err
	})
	s.Stuck = s.Busy() && l.stuck()
	return s, err
}

func (ln *lane) workerViews(c *pool, service Service) []WorkerView {
	views := make([]WorkerView, len(c.workers))
	for i, w := range c.workers {
		views[i] = WorkerView{Number: i + 1, Slow: service.Slow[i], Doomed: w.doomed, Down: w.down, Handled: w.handled}
		if w.holds != nil {
			views[i].Holds = w.holds.label
		}
		if ln.kind == Log {
			views[i].Partitions = c.assigned(w)
		}
	}
	return views
}
