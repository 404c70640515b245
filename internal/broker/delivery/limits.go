package delivery

import "waybill/internal/core/ledger"

// Records are handed out when a commit is sealed, but a length limit or a TTL of zero cannot wait
// for that: a receive in the same commit would get what should have gone. So a call that passes one
// brings the subscription's turn forward. The workers that were waiting are served, and the rest is shed.

// limited reports whether a new record may be lost for want of a worker with room.
func (s *subscription) limited() bool { return s.Limit != nil || s.HasTTL && s.TTL == 0 }

func (d *Dispatcher) noteOverLimit(s *subscription) {
	if !s.listedOverLimit {
		s.listedOverLimit = true
		d.overLimit = append(d.overLimit, s)
	}
}

// ApplyLimits ends a call that has added or settled records. It reports whether that left dead letters to be forwarded.
func (d *Dispatcher) ApplyLimits() (forwarding bool) {
	for i, s := range d.overLimit {
		d.overLimit[i], s.listedOverLimit = nil, false
		if d.applyLimits(s); s.Forward != nil && s.hasForwards() {
			d.forwarding[s], forwarding = struct{}{}, true
		}
	}
	d.overLimit = d.overLimit[:0]
	return forwarding
}

func (d *Dispatcher) applyLimits(s *subscription) {
	if s.ledger.MustShed() {
		d.touch(s)
		d.serveAndShed(s)
	}
}

func (s *subscription) shedsFirst(o *ledger.Outcome) bool {
	return o.Action == ledger.Nack && o.ShedFirst && s.Limit != nil
}

// beforeSettling keeps what a worker already has room for from pushing out the records that return.
func (d *Dispatcher) beforeSettling(s *subscription, o *ledger.Outcome) {
	if s.shedsFirst(o) {
		d.serve(s)
	}
}

func (d *Dispatcher) afterSettling(s *subscription, o *ledger.Outcome) {
	if d.touch(s); s.shedsFirst(o) {
		s.ledger.Shed()
	}
	if o.Action == ledger.Nack {
		d.noteOverLimit(s)
	}
}
