package ledger

import "waybill/internal/event/pack"

// Recent is how the latest attempts went, which counts of records cannot tell: a thousand that last
// failed one way say nothing of how the endpoint answers now. No delivery rule reads it. Times are
// Unix milliseconds.
type Recent struct {
	// Failure is the latest failed attempt, and Death the latest dead letter that was not forwarded.
	Failure, Death Mishap
	// Streak is the failures since the last delivery, and Run the latest of them with Failure's class and status.
	Streak, Run Streak
	// Redriven is set from a redrive until the next failure, which alone can show that it was in vain.
	Redriven bool
	Recovery Recovery

	// afterOutage is set from the end of an outage until one of its failures is delivered, or something fails.
	afterOutage bool
}

// Mishap is a failure or a death of the record with a sequence number. Its Class is NoClass if there is none.
type Mishap struct {
	At     int64
	Seq    uint64
	Class  Class
	Status int
}

// Streak is failed attempts in a row.
type Streak struct {
	Since, Attempts int64
	// Events counts an event again only if another failed in between.
	Events int64
}

// OutageAttempts is the fewest failures in a row that are more than bad luck.
const OutageAttempts = 3

// Recovery follows the records that were waiting at a redrive, or at the end of an outage. Later
// ones are left out, so that steady traffic does not pass for progress.
type Recovery struct {
	// Since is zero if there is none. The records are those that were due by DueBy.
	Since, DueBy int64
	ByRedrive    bool
	// Left may be too high, because it falls only by deliveries.
	Left, Delivered, Failed int64
	// MovedAt is the time of the latest redrive or delivery.
	MovedAt int64

	// The rate is measured from older, which takes newer's place every rateMillis.
	older, newer milestone
}

type milestone struct{ at, delivered int64 }

const (
	rateMillis = 10_000
	// StalledMillis is how long a recovery may stand still and yet be one.
	StalledMillis = 60_000
	// forgottenMillis is past the longest default backoff.
	forgottenMillis = 2 * 3_600_000
)

// PerSecond is the rate of its latest deliveries.
func (c *Recovery) PerSecond(now int64) float64 {
	if c.older.at == 0 {
		return 0
	}
	return float64(c.Delivered-c.older.delivered) * 1000 / float64(max(now-c.older.at, 1000))
}

func (c *Recovery) noteDelivery(now int64) {
	if c.older.at == 0 || now-c.MovedAt > StalledMillis {
		c.older = milestone{now, c.Delivered}
		c.newer = c.older
	} else if now-c.newer.at >= rateMillis {
		c.older, c.newer = c.newer, milestone{now, c.Delivered}
	}
	if c.Left, c.Delivered, c.MovedAt = c.Left-1, c.Delivered+1, now; c.Left <= 0 {
		*c = Recovery{}
	}
}

func (s *Streak) add(now int64, anotherEvent bool) {
	if s.Attempts == 0 {
		s.Since, anotherEvent = now, true
	}
	if s.Attempts++; anotherEvent {
		s.Events++
	}
}

func (t *Recent) noteFailure(now int64, r *Record, status int) {
	if r.Class != t.Failure.Class || status != t.Failure.Status {
		t.Run = Streak{}
	}
	t.Streak.add(now, r.Event.Seq != t.Failure.Seq)
	t.Run.add(now, r.Event.Seq != t.Failure.Seq)
	t.Failure, t.Redriven, t.afterOutage = Mishap{now, r.Event.Seq, r.Class, status}, false, false
	if r.Since <= t.Recovery.DueBy {
		t.Recovery.Failed++
	}
}

// noteDelivery takes a changing record, before it loses its class.
func (l *Ledger) noteDelivery(r *Record) {
	t := &l.recent
	if t.Streak.Attempts > 0 {
		t.afterOutage = t.Streak.Attempts >= OutageAttempts && !t.Redriven
		t.Streak, t.Run = Streak{}, Streak{}
	}
	// Only an event that failed can show that the outage is over, and was not those events' own fault.
	if t.afterOutage && r.Class != NoClass {
		t.afterOutage, t.Recovery = false, Recovery{Since: l.now, DueBy: l.now, Left: l.dueCount() + 1}
	}
	if r.Since <= t.Recovery.DueBy {
		t.Recovery.noteDelivery(l.now)
	}
}

// noteRedrive joins the redrive to a recovery that is going well, since a large one comes in slices.
func (l *Ledger) noteRedrive() {
	l.repaired++
	c := &l.recent.Recovery
	if c.Failed > 0 || l.now-c.MovedAt > StalledMillis {
		*c = Recovery{Since: l.now}
	}
	c.DueBy, c.MovedAt, c.Left, c.ByRedrive, l.recent.Redriven = l.now, l.now, l.dueCount(), true, true
}

func (l *Ledger) dueCount() int64 { return Sum(&l.counters.Pending) - l.Delayed() }

// forgetSettled drops what no record bears out any longer, so that a subscription that is well again
// stores none of it. A streak outlives dead letters that are forwarded, or it could never grow.
func (l *Ledger) forgetSettled() {
	t, c := &l.recent, &l.counters
	if *t == (Recent{}) {
		return
	}
	pending, dead := Sum(&c.Pending), Sum(&c.Dead)
	if pending == 0 || l.now-t.Recovery.MovedAt > forgottenMillis {
		t.Recovery = Recovery{}
	}
	if dead == 0 && pending == c.Pending[NoClass] && (t.Streak.Attempts == 0 || !l.policy.Forward) {
		*t = Recent{Recovery: t.Recovery}
	}
}

func (t *Recent) numbers() []*int64 {
	c := &t.Recovery
	return []*int64{
		&t.Streak.Since, &t.Streak.Attempts, &t.Streak.Events, &t.Run.Since, &t.Run.Attempts, &t.Run.Events,
		&c.Since, &c.DueBy, &c.Left, &c.Delivered, &c.Failed, &c.MovedAt,
	}
}

func (t *Recent) encode(b []byte) []byte {
	for _, m := range []*Mishap{&t.Failure, &t.Death} {
		b = pack.Uint(pack.Uint(pack.Uint(pack.Int(b, m.At), m.Seq), m.Class), m.Status)
	}
	for _, n := range t.numbers() {
		b = pack.Int(b, *n)
	}
	return pack.Uint(b, bitIf(t.Redriven, 1)|bitIf(t.Recovery.ByRedrive, 2))
}

func (t *Recent) decode(r *pack.Reader) {
	for _, m := range []*Mishap{&t.Failure, &t.Death} {
		if *m = (Mishap{r.Int(), r.Uint(), Class(r.Uint()), int(r.Uint())}); m.Class >= NumClasses {
			r.Fail()
		}
	}
	for _, n := range t.numbers() {
		*n = r.Int()
	}
	bits := r.Uint()
	t.Redriven, t.Recovery.ByRedrive = bits&1 != 0, bits&2 != 0
}
