package ledger

import "waybill/internal/event/pack"

// Counters cover all of a subscription's records, in memory or not.
type Counters struct {
	// These count records now, by their last failure. Pending includes InFlight; Dead leaves out
	// what was forwarded.
	Pending, Dead [NumClasses]int64
	InFlight      int64
	// WaitingBytes is the body bytes of the pending records that are not in flight.
	WaitingBytes int64
	// Uncommitted counts the records of open transactions, which are in no other count.
	Uncommitted int64

	// These are totals. Retries counts the attempts that followed a failure.
	Delivered, Discarded, Forwarded, Duplicates, Attempts, Retries, Died int64
	Failures                                                             [NumClasses]int64
	// Unkeyed counts the records made with no key while the policy was ordered.
	Unkeyed int64
}

// Sum adds up counts by class.
func Sum(byClass *[NumClasses]int64) (n int64) {
	for _, v := range byClass {
		n += v
	}
	return n
}

// Waiting is the number of pending records that are not in flight.
func (c *Counters) Waiting() int64 { return Sum(&c.Pending) - c.InFlight }

// Count adds n times a record's share of the counters that count records now.
func (c *Counters) Count(r *Record, n int64) {
	switch {
	case r.InFlight():
		c.Pending[r.Class] += n
		c.InFlight += n
	case r.State == Pending:
		c.Pending[r.Class] += n
		c.WaitingBytes += n * int64(r.BodyBytes)
	case r.State == Uncommitted:
		c.Uncommitted += n
	case !r.Settled():
		c.Dead[r.Class] += n
	}
}

// ParkedCounts counts the parked records by their marks.
type ParkedCounts struct{ Delayed, InBackoff, Behind int64 }

// Count adds n times the share of a record in a parked page.
func (c *ParkedCounts) Count(r *Record, n int64) {
	switch {
	case r.marked(behind):
		c.Behind += n
	case r.marked(asleep) && r.Class == NoClass:
		c.Delayed += n
	case r.marked(asleep):
		c.InBackoff += n
	}
}

// header is the state that no page holds.
type header struct {
	counters Counters
	// pausedAt is when each class was paused, or zero. NoClass stands for the whole subscription.
	pausedAt [NumClasses]int64
	// goneAt is set while the pause is due to a Gone answer.
	goneAt int64
	// pausedFor is how long records of each class had been held, in all, at talliedAt.
	pausedFor [NumClasses]int64
	talliedAt int64

	parked ParkedCounts
	// revisitFrom, unless it is zero, is where the parked pages start that a looser policy has yet to reach.
	revisitFrom uint64
	// outOfOrder is set if a pending record may have a priority or a group. Then any page may hold the
	// next delivery, so none goes out until start-up has loaded them all.
	outOfOrder bool

	recent Recent
}

// eachField visits the fields in their stored order.
func (h *header) eachField(visit func(*int64)) {
	c := &h.counters
	for _, field := range []*int64{
		&c.InFlight, &c.WaitingBytes, &c.Delivered, &c.Discarded, &c.Forwarded, &c.Duplicates,
		&c.Attempts, &c.Retries, &c.Died, &h.goneAt, &h.talliedAt,
	} {
		visit(field)
	}
	for class := range NumClasses {
		for _, byClass := range []*[NumClasses]int64{&c.Pending, &c.Dead, &c.Failures, &h.pausedAt, &h.pausedFor} {
			visit(&byClass[class])
		}
	}
}

func (h *header) encodeHeader(b []byte) []byte {
	start := len(b)
	h.eachField(func(field *int64) { b = pack.Int(b, *field) })
	b = pack.Int(b, h.counters.Unkeyed)
	troubled := h.recent != Recent{}
	if p := h.parked; p != (ParkedCounts{}) || h.revisitFrom != 0 || h.outOfOrder || h.counters.Uncommitted != 0 || troubled {
		b = pack.Uint(pack.Int(pack.Int(pack.Int(b, p.Delayed), p.InBackoff), p.Behind), h.revisitFrom)
		b = pack.Uint(b, bitIf(h.outOfOrder, 1))
	}
	if h.counters.Uncommitted != 0 || troubled {
		b = pack.Int(b, h.counters.Uncommitted)
	}
	if troubled {
		b = h.recent.encode(b)
	}
	return pack.AppendChecksum(b, start)
}

// RestoreHeader reads the row that Effects.Header held.
func (h *header) RestoreHeader(stored []byte) error {
	r := pack.NewCheckedReader(stored)
	h.eachField(func(field *int64) { *field = r.Int() })
	if r.More() { // Format 1 ends before it.
		h.counters.Unkeyed = r.Int()
	}
	if r.More() {
		h.parked, h.revisitFrom, h.outOfOrder = ParkedCounts{r.Int(), r.Int(), r.Int()}, r.Uint(), r.Uint() == 1
	}
	if r.More() {
		h.counters.Uncommitted = r.Int()
	}
	if r.More() {
		h.recent.decode(r)
	}
	return r.Err()
}

// Counters returns the ledger's counters, which the caller must not change.
func (l *Ledger) Counters() *Counters { return &l.counters }

func (l *Ledger) count(r *Record, n int64) {
	l.counters.Count(r, n)
	l.headerChanged = true
	l.Window.countInMemory(r, int(n))
}

// Pause holds the records whose last failure had this class, or all of them for NoClass.
func (l *Ledger) Pause(now int64, class Class) {
	l.tallyPauses(now)
	if l.pausedAt[class] == 0 {
		l.pausedAt[class] = now
	}
}

// Resume lifts the pause of one class, or every pause for NoClass.
func (l *Ledger) Resume(now int64, class Class) {
	l.tallyPauses(now)
	l.pausedAt[class] = 0
	if class == NoClass {
		l.pausedAt, l.goneAt = [NumClasses]int64{}, 0
	}
}

func (l *Ledger) paused(class Class) bool { return l.pausedAt[NoClass] != 0 || l.pausedAt[class] != 0 }

func (l *Ledger) tallyPauses(now int64) {
	l.now, l.headerChanged = now, true
	for class := range NumClasses {
		l.pausedFor[class] = now - l.unpausedClock(class)
	}
	l.talliedAt = now
}

// unpausedClock is a clock that stands still while records of the class are held.
func (l *Ledger) unpausedClock(class Class) int64 {
	if l.paused(class) {
		return l.talliedAt - l.pausedFor[class]
	}
	return l.now - l.pausedFor[class]
}
