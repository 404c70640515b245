package delivery

import (
	"slices"

	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
)

// lease is a leased delivery whose event is yet to be read.
type lease struct {
	Delivery
	partition *log.Partition
	offset    int64
	bodyBytes uint32
	corrected bool
}

// advance is a subscription's turn in the commit being sealed. Handing out comes here, after the
// commit's publishes and acks, so that they and the leases they allow share one sync.
func (d *Dispatcher) advance(s *subscription) {
	if s.Forward != nil && s.idleDeadline(d.commits.Now) <= d.commits.Now {
		// A late turn finds both due: records whose TTL has run out, and the subscription. They put its end off.
		d.serveAndShed(s)
	}
	if s.idleDeadline(d.commits.Now) <= d.commits.Now {
		d.delete(s)
	}
	d.serveAndShed(s)
	s.noteDecided()
}

func (d *Dispatcher) serveAndShed(s *subscription) {
	s.ledger.Advance(d.commits.Now)
	d.serve(s)
	// What is shed may have stood in the way of others.
	if s.ledger.Shed() {
		d.serve(s)
	}
}

func (d *Dispatcher) serve(s *subscription) {
	d.dealFreedCredit()
	// The commit that closes the namespace leases nothing, since nobody would be given it.
	if !d.commits.Closing() && len(s.consumers)+len(s.receivers) > 0 && s.ledger.HasReady() {
		d.serveConsumers(s)
		d.serveReceivers(s)
	}
}

func (s *subscription) idleDeadline(now int64) int64 {
	if s.IdleExpiry == 0 || s.Deleted || len(s.consumers)+len(s.receivers) > 0 || s.isForwarding(now) {
		return ledger.Never
	}
	return s.usedAt + s.IdleExpiry.Milliseconds()
}

func (c *Consumer) backlog() int { return len(c.ready) + len(c.syncing) + len(c.open) }

func (c *Consumer) hasRoom() bool {
	return c.backlog() < consumerBacklog && (c.Prefetch == 0 || c.held < c.Prefetch) && !c.Shared.spent()
}

// serveConsumers deals records out one at a time, in turn, within each priority.
func (d *Dispatcher) serveConsumers(s *subscription) {
	if s.SingleActive && len(s.consumers) > 0 {
		for c := s.singleActive(); c != nil && c.hasRoom() && d.leaseNext(c); {
		}
		return
	}
	for start := 0; start < len(s.consumers); {
		end := start + 1
		for end < len(s.consumers) && s.consumers[end].Priority == s.consumers[start].Priority {
			end++
		}
		if !d.deal(s, start, end) {
			return
		}
		start = end
	}
}

// singleActive is nil while a consumer of higher priority waits for the active one to settle all it holds.
func (s *subscription) singleActive() *Consumer {
	first := s.consumers[0]
	if s.active == nil || (s.active.Priority < first.Priority && s.active.held == 0) {
		s.active = first
	}
	if s.active.Priority != first.Priority {
		return nil
	}
	return s.active
}

// deal serves the consumers from start up to end, and reports whether records may be left.
func (d *Dispatcher) deal(s *subscription, start, end int) bool {
	first := s.turn
	if first < start || first >= end {
		first = start
	}
	var hungry []int
	for n := range end - start {
		i := start + (first-start+n)%(end-start)
		if s.consumers[i].hasRoom() {
			if !d.leaseNext(s.consumers[i]) {
				return false
			}
			s.turn, hungry = i+1, append(hungry, i)
		}
	}
	for len(hungry) > 0 {
		still := hungry[:0]
		for _, i := range hungry {
			if !s.consumers[i].hasRoom() {
				continue
			}
			if !d.leaseNext(s.consumers[i]) {
				return false
			}
			s.turn, still = i+1, append(still, i)
		}
		hungry = still
	}
	return true
}

// serveReceivers fills waiting receives, oldest first.
func (d *Dispatcher) serveReceivers(s *subscription) {
	if s.SingleActive && len(s.consumers) > 0 {
		return
	}
	left := true
	s.receivers = slices.DeleteFunc(s.receivers, func(c *Consumer) bool {
		for more := left; more && c.wantsMore(); {
			more = d.leaseNext(c)
			// What lies outside one receive's scope may be inside the next one's.
			left = more || c.terms.Scope != nil
		}
		if len(c.open) > 0 {
			s.usedAt = d.commits.Now
		}
		return len(c.open) > 0
	})
}

func (c *Consumer) atInFlightLimit() bool {
	return c.maxInFlight > 0 && c.subscription.ledger.Counters().InFlight >= c.maxInFlight
}

func (c *Consumer) wantsMore() bool {
	return len(c.open) < c.maxLeases && c.openBytes < MaxReceiveBytes && (c.maxBytes <= 0 || c.openBytes < c.maxBytes) && !c.atInFlightLimit()
}

// leaseNext leases the next record to c, with what follows it in its key if c takes runs.
func (d *Dispatcher) leaseNext(c *Consumer) bool {
	l := c.subscription.ledger
	r := l.Lease(d.commits.Now, &c.terms)
	if r == nil {
		return false
	}
	if len(c.open) == 0 {
		d.served = append(d.served, c)
		c.subscription.workerSeenAt = d.commits.Now
	}
	for r != nil {
		d.hand(c, r)
		if !c.keyRuns || !c.wantsMore() {
			break
		}
		r = l.LeaseAfter(r, &c.terms)
	}
	return true
}

func (d *Dispatcher) hand(c *Consumer, r *ledger.Record) {
	var p *log.Partition
	if n := len(c.open); n > 0 {
		p = c.open[n-1].partition
	} else {
		expected := min(c.subscription.ledger.Window.Active(), max(c.maxLeases, 16))
		c.open = make([]lease, 0, expected)
	}
	if p == nil || !p.Has(r.Event) {
		p = d.log.PartitionOf(r.Event)
	}
	c.open = append(c.open, lease{
		partition: p, offset: r.Event.Offset, bodyBytes: r.BodyBytes, corrected: r.Corrected(),
		Delivery: Delivery{
			Topic: p.Topic.Name, Generation: r.Generation, FirstAttemptAt: r.FirstAttemptAt, LeaseEndsAt: r.Due,
			Receipt: c.subscription.receipt(r), Failures: r.Failures(), Limited: c.subscription.limited(),
		},
	})
	c.openBytes += int(r.BodyBytes)
	c.held++
	c.Shared.spend(c)
}
