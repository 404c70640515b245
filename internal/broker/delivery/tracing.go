package delivery

import (
	"slices"

	"waybill/internal/broker/commit"
	"waybill/internal/core/ledger"
)

// maxTraced bounds the attempts of a namespace that are traced at one time. Further ones are not.
const maxTraced = 8192

// Tracer is told of attempts. It must not wait for anything.
type Tracer interface {
	// Attempting is called, without the lock, as a delivery is handed to a worker or a pusher. It returns
	// nil if it does not want to know how the attempt ends.
	Attempting(subscription string, pushed bool, d *Delivery) (ended func(AttemptEnd))
	// Later runs f on another goroutine. It is called under the lock.
	Later(f func())
}

// AttemptEnd is how an attempt ended. One that is given back unsent was none, and has no end.
type AttemptEnd struct {
	// State is the record's afterwards, and Class is set if the attempt failed.
	State ledger.State
	Class ledger.Class
	// Status is that of an endpoint's reply, if there was one.
	Status int
}

type tracedAttempt struct {
	receipt Receipt
	ended   func(AttemptEnd)
	end     AttemptEnd
}

// traces is a subscription's attempts that the tracer follows.
type traces struct {
	// open is by sequence number. ending holds those whose leases have ended in the open commit.
	open   map[uint64]tracedAttempt
	ending []tracedAttempt
}

// trace takes the lock, but leaves it for the tracer's work.
func (d *Dispatcher) trace(c *Consumer, deliveries []Delivery) {
	s, room := c.subscription, 0
	name, _ := commit.View(d.commits, func() (string, error) { room = maxTraced - d.traced; return s.Name, nil })
	var begun []tracedAttempt
	for i := 0; i < len(deliveries) && len(begun) < room; i++ {
		if ended := d.opts.Tracer.Attempting(name, c.forPush, &deliveries[i]); ended != nil {
			begun = append(begun, tracedAttempt{receipt: deliveries[i].Receipt, ended: ended})
		}
	}
	if len(begun) == 0 {
		return
	}
	// A pipeline that has stopped takes its attempts with it.
	_ = d.commits.Locked(func() error {
		var lapsed []tracedAttempt
		for _, a := range begun {
			r := s.ledger.Window.Find(a.receipt.Seq)
			if r == nil || !r.InFlight() || s.receipt(r) != a.receipt {
				// A short lease, or a purge, has ended it while its event was being read.
				a.end = AttemptEnd{State: ledger.Pending, Class: ledger.WorkerLost}
				if r != nil {
					a.end.State = r.State
				}
				lapsed = append(lapsed, a)
				continue
			}
			if s.traces.open == nil {
				s.traces.open = map[uint64]tracedAttempt{}
				s.ledger.OnLeaseEnded = func(seq uint64) { d.leaseEnded(s, seq) }
			}
			s.traces.open[a.receipt.Seq] = a
			d.traced++
		}
		d.reportTraces(lapsed)
		return nil
	})
}

func (d *Dispatcher) leaseEnded(s *subscription, seq uint64) {
	if a, traced := s.traces.open[seq]; traced {
		delete(s.traces.open, seq)
		s.traces.ending = append(s.traces.ending, a)
		d.traced--
	}
}

// readEnds comes before a flush, after which the records may have left memory.
func (s *subscription) readEnds() {
	for i := range s.traces.ending {
		a := &s.traces.ending[i]
		if r := s.ledger.Window.Find(a.receipt.Seq); r != nil {
			if a.end.State = r.State; r.State == ledger.Delivered {
				a.end.Status = int(r.Status)
			}
		}
	}
}

// sealTraces adds the flush's failures to the ends, and has them reported once the commit is durable.
func (d *Dispatcher) sealTraces(s *subscription, attempts []ledger.EndedAttempt) {
	ending := s.traces.ending
	if len(ending) == 0 {
		return
	}
	s.traces.ending = nil
	failed := make(map[[2]uint64]*ledger.EndedAttempt, len(attempts))
	for i := range attempts {
		if a := &attempts[i]; a.Class != ledger.NoClass {
			failed[[2]uint64{a.Event.Seq, uint64(a.Number)}] = a
		}
	}
	for i := range ending {
		a := &ending[i]
		if f := failed[[2]uint64{a.receipt.Seq, uint64(a.receipt.Attempt)}]; f != nil {
			a.end = AttemptEnd{State: f.State, Class: f.Class, Status: f.Status}
		}
	}
	ending = slices.DeleteFunc(ending, func(a tracedAttempt) bool { return a.end == AttemptEnd{State: ledger.Pending} })
	d.commits.Open().OnDurable(func() { d.reportTraces(ending) })
}

func (d *Dispatcher) reportTraces(attempts []tracedAttempt) {
	if len(attempts) > 0 {
		d.opts.Tracer.Later(func() {
			for _, a := range attempts {
				a.ended(a.end)
			}
		})
	}
}
