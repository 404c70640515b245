package ledger

import "waybill/internal/event"

// EventLost is the outcome of a delivery whose event has been lost to damage.
var EventLost = Outcome{Action: Nack, Class: InvalidPayload, Excerpt: "the event is lost: its stored data was damaged"}

const recordLostExcerpt = "the delivery's stored record was damaged; the event is whole, and may have been delivered already"

// InPlaceOfLost returns a dead letter that stands in for an event's lost record, and its one attempt.
// It is in no ledger. It is never forwarded, because only an operator can tell whether it is still wanted.
func (l *Ledger) InPlaceOfLost(now int64, ev *event.Event) (*Record, Attempt) {
	r := l.newRecord(ev, l.policy.dueAt(ev))
	r.Progress = &Progress{Attempt: 1, FirstAttemptAt: now, LastAttemptAt: now, EndedAt: now}
	r.State, r.Class, r.Due, r.flags = DeadLettered, InvalidPayload, 0, hasHistory|voided
	if l.holdsKey(r) {
		r.flags |= holdsKey
	}
	return r, Attempt{Number: 1, StartedAt: now, EndedAt: now, Class: r.Class, Excerpt: recordLostExcerpt}
}

// NewPage is the write of a page of records that are in no ledger.
func (l *Ledger) NewPage(p Page) *PageWrite {
	after := p.Summary()
	return &PageWrite{First: p.First, Value: p.encode(nil), After: after, ReviewAt: l.policy.reviewAt(Summary{}, after)}
}

// Recount makes a subscription's header agree with the pages that are left. It takes RestoreHeader, if
// there is a header, and every page.
type Recount struct {
	header
	counted       Counters
	countedParked ParkedCounts
}

// Add counts a page.
func (c *Recount) Add(p Page) {
	for _, r := range p.Records {
		c.counted.Count(r, 1)
		c.countedParked.Count(r, 1)
		c.outOfOrder = c.outOfOrder || r.State == Pending && (r.Priority != 0 || r.Group != 0)
	}
}

// AddNew counts a page of dead letters that stand in for lost records.
func (c *Recount) AddNew(p Page) {
	c.Add(p)
	c.counters.Died += int64(len(p.Records))
}

// Missing is how many more unsettled records the header has than the pages.
func (c *Recount) Missing() int64 {
	unsettled := func(c *Counters) int64 { return Sum(&c.Pending) + Sum(&c.Dead) + c.Uncommitted }
	return unsettled(&c.counters) - unsettled(&c.counted)
}

// Header returns the new row, or nil if the stored one will do. A lost record may have been the one to
// fetch those that are parked behind it, so after a loss every parked page is visited again.
func (c *Recount) Header(afterLoss bool) []byte {
	was, now := c.counters, &c.counters
	now.Pending, now.Dead, now.InFlight = c.counted.Pending, c.counted.Dead, c.counted.InFlight
	now.WaitingBytes, now.Uncommitted = c.counted.WaitingBytes, c.counted.Uncommitted
	if *now == was && c.parked == c.countedParked && !afterLoss {
		return nil
	}
	if c.parked = c.countedParked; c.parked.Behind > 0 {
		c.revisitFrom = 1
	}
	return c.encodeHeader(nil)
}
