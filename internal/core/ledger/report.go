package ledger

import (
	"strings"
	"time"

	"waybill/internal/event/pack"
)

// Report applies a worker's outcome to the attempt with that number.
func (l *Ledger) Report(now int64, r *Record, attempt uint32, o *Outcome) Verdict {
	l.now = now
	if o.Action == Forward {
		return l.settleForwarded(r)
	}
	// A newer attempt may belong to another worker, whose work a late report must not settle.
	if attempt == 0 || attempt != r.Attempt || r.is(voided) {
		return Stale
	}
	if o.MaxHold > 0 && o.Lease > 0 && time.Duration((now-r.LastAttemptAt)/1000)*time.Second+o.Lease > o.MaxHold {
		return TooLong
	}
	if !r.InFlight() {
		return l.reportLate(r, o)
	}
	l.beginChange(r)
	switch o.Action {
	case Ack:
		l.deliver(r, o)
	case Nack:
		l.fail(r, o)
	case Extend:
		l.extend(r, o)
	case Unsent:
		l.unlease(r)
	}
	l.endChange(r)
	return Accepted
}

// reportLate handles the receipt of an attempt that has ended, with no newer one started.
func (l *Ledger) reportLate(r *Record, o *Outcome) Verdict {
	// Only if the lease ran out does the report tell anything new about a failure.
	ranOut := r.State == Pending && r.Class == WorkerLost
	switch {
	case r.State == Delivered && o.Action == Ack:
	case o.OnlyInFlight && (!o.OrRanOut || !ranOut):
		return Lapsed
	case r.Settled():
		return Stale
	case o.Action == Ack:
		l.beginChange(r)
		l.deliver(r, o)
		l.endChange(r)
	case o.Action == Nack && ranOut && !o.Class.Retryable():
		l.beginChange(r)
		l.fail(r, o)
		l.endChange(r)
	case o.Action == Nack:
	case o.Action == Extend && ranOut && l.inSight(r) && (!r.chained || l.chains[r.KeyHash].lets(r)):
		if o.Lease > 0 {
			l.beginChange(r)
			r.flags |= inFlight
			r.failures -= min(r.failures, 1)
			l.extend(r, o)
			l.endChange(r)
		}
	case o.OrRanOut && ranOut: // It cannot be leased out of its turn, and waits for that.
	default:
		return Stale
	}
	return Accepted
}

func (l *Ledger) deliver(r *Record, o *Outcome) {
	l.noteDelivery(r)
	l.settle(r, Delivered)
	r.Class, r.Status = NoClass, uint16(o.Status)
	l.counters.Delivered++
	if o.Duplicate {
		r.flags |= duplicate
		l.counters.Duplicates++
	}
	if l.OnDelivered != nil {
		l.OnDelivered(l.now - r.Since)
	}
}

func (l *Ledger) settle(r *Record, state State) {
	l.endLease(r)
	r.flags &^= deadLetterFlags
	r.State, r.EndedAt = state, l.now
	l.effects.Settled = append(l.effects.Settled, r.Event)
}

func (l *Ledger) extend(r *Record, o *Outcome) {
	switch lease := o.Lease.Milliseconds(); {
	case lease <= 0:
		l.fail(r, &leaseRanOut)
	case !r.is(volatile) || r.Due != 0:
		r.Due = l.now + lease
	}
}

func (l *Ledger) unlease(r *Record) {
	l.endLease(r)
	r.flags |= voided
	if r.failures == 0 {
		r.flags &^= budgeted
	}
	if r.Attempt--; r.Attempt == 0 {
		r.FirstAttemptAt, r.LastAttemptAt = 0, 0
	}
}

var leaseRanOut = Outcome{Action: Nack, Class: WorkerLost}

// fail ends a changing record's attempt, and either schedules the next or makes it a dead letter.
func (l *Ledger) fail(r *Record, o *Outcome) {
	class := o.Class
	if class == NoClass {
		class = Rejected
	}
	// Gone says something of the endpoint and nothing of the delivery.
	charged := !o.Uncharged && class != Gone
	if charged {
		r.failures++
	}
	spent := l.endAttempt(r, class)
	p := &l.policy
	// An attempt that the server itself cut short is no failure to die of.
	cutOff := o.Uncharged && class == WorkerLost
	if !cutOff {
		l.recent.noteFailure(l.now, r, o.Status)
	}
	switch {
	case class == Gone:
		l.Pause(l.now, NoClass)
		l.goneAt = l.now
	case !class.Retryable():
		l.kill(r, class, true)
	case charged && p.MaxAttempts > 0 && r.failures >= p.MaxAttempts, !cutOff && p.MaxAge >= 0 && spent >= p.MaxAge:
		l.kill(r, class, true)
		r.flags |= exhausted
	default:
		r.Due = l.now + max(l.backoff(r.failures), min(o.RetryAfter, MaxRetryAfter).Milliseconds())
		if r.Due > l.now {
			r.flags |= backedOff
		}
	}
	excerpt := strings.ToValidUTF8(o.Excerpt[:min(len(o.Excerpt), MaxExcerptBytes)], "?")
	l.noteFailure(r, Attempt{Status: o.Status, Excerpt: excerpt, Uncharged: !charged})
}

// endAttempt gives the record its new class, and returns how much of max_age it has spent.
func (l *Ledger) endAttempt(r *Record, class Class) (spent int64) {
	l.endLease(r)
	spent = l.unpausedClock(r.Class) - r.budgetStart
	r.Class, r.budgetStart = class, l.unpausedClock(class)-spent
	l.counters.Failures[class]++
	return spent
}

func (l *Ledger) noteFailure(r *Record, a Attempt) {
	a.Number, a.Generation, a.Class = r.Attempt, r.Generation, r.Class
	a.StartedAt, a.EndedAt = r.LastAttemptAt, l.now
	l.noteAttempt(r, a)
}

func (l *Ledger) noteAttempt(r *Record, a Attempt) {
	r.flags |= hasHistory
	l.effects.Attempts = append(l.effects.Attempts, EndedAttempt{
		Attempt: a, Event: r.Event, Version: r.Version(), State: r.State, NextAttemptAt: r.Due,
	})
}

// backoff is between half of the doubled, capped wait and all of it. Jitter only shortens, so
// the cap is a true bound and retries still spread out at it.
func (l *Ledger) backoff(failures uint32) int64 {
	wait := l.policy.InitialBackoff
	if wait <= 0 {
		return 0
	}
	for n := uint32(1); n < failures && wait < l.policy.MaxBackoff; n++ {
		wait *= 2
	}
	wait = min(wait, l.policy.MaxBackoff)
	return wait - l.random.Int64N(wait/2+1)
}

// KeptAttempts is how many of the latest attempts a history keeps, beside the first.
const KeptAttempts = 19

// Encode appends the attempt's stored form.
func (a *Attempt) Encode(b []byte) []byte {
	var marks uint8
	if a.Duplicate {
		marks |= 1
	}
	if a.Uncharged {
		marks |= 2
	}
	b = pack.Uint(pack.Uint(b, a.Number), a.Generation)
	b = pack.Int(pack.Int(b, a.StartedAt), a.EndedAt)
	b = pack.Uint(pack.Uint(b, a.Class), a.Status)
	return pack.Uint(pack.String(b, a.Excerpt), marks)
}

// DecodeAttempt is the inverse of Encode.
func DecodeAttempt(stored []byte) (Attempt, error) {
	r := pack.NewReader(stored)
	a := Attempt{
		Number: uint32(r.Uint()), Generation: uint32(r.Uint()), StartedAt: r.Int(), EndedAt: r.Int(),
		Class: Class(r.Uint()), Status: int(r.Uint()), Excerpt: r.Text(),
	}
	marks := r.Uint()
	a.Duplicate, a.Uncharged = marks&1 != 0, marks&2 != 0
	if a.Class >= NumClasses {
		r.Fail()
	}
	return a, r.Err()
}
