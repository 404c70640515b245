package ledger

import "fmt"

// Audit holds a subscription's stored pages to each other and to its header.
type Audit struct {
	header
	ordered bool

	counted       Counters
	countedParked ParkedCounts
	lastSeq       uint64
	// relays holds the keys of which a record so far would fetch one that is parked as behind.
	relays map[uint64]bool
}

// NewAudit returns one that needs RestoreHeader first, and then every page in order.
func NewAudit(policy Policy) *Audit {
	return &Audit{ordered: policy.Ordered, relays: map[uint64]bool{}}
}

// Add checks the next page.
func (a *Audit) Add(p Page) error {
	if len(p.Records) == 0 || p.First <= a.lastSeq {
		return fmt.Errorf("page %d is empty or overlaps the one before", p.First)
	}
	a.lastSeq = p.Last()
	for _, r := range p.Records {
		a.counted.Count(r, 1)
		a.countedParked.Count(r, 1)
		if p.Parked && r.is(inFlight|releasing) {
			return fmt.Errorf("page %d is parked with a record that must be in memory", p.First)
		}
		if r.marked(behind) && a.revisitFrom == 0 && (!a.ordered || !a.relays[r.KeyHash]) {
			return fmt.Errorf("the record of event %s is parked behind nothing", r.Event)
		}
		if a.parked.Behind > 0 && (r.TakesKey() || r.is(releasing)) && (!p.Parked || r.marked(followed)) {
			a.relays[r.KeyHash] = true
		}
	}
	return nil
}

// Finish returns what was counted, if the header agrees.
func (a *Audit) Finish() (Counters, error) {
	stored, counted := &a.counters, &a.counted
	if stored.Pending != counted.Pending || stored.Dead != counted.Dead || stored.InFlight != counted.InFlight ||
		stored.WaitingBytes != counted.WaitingBytes || stored.Uncommitted != counted.Uncommitted || a.parked != a.countedParked {
		return a.counted, fmt.Errorf("its counters say %d pending and %d dead, parked %+v, and its records %d and %d, parked %+v",
			Sum(&stored.Pending), Sum(&stored.Dead), a.parked, Sum(&counted.Pending), Sum(&counted.Dead), a.countedParked)
	}
	return a.counted, nil
}
