package broker

import (
	"slices"

	"waybill/internal/ledger"
)

// lease is a claimed delivery whose event is yet to be read.
type lease struct {
	Delivery
	partition *partition
	offset    int64
	bodyBytes uint32
}

// advance is a subscription's turn in the commit being sealed. Handing out comes here, after the
// commit's publishes and acks, so that they and the claims they allow share one sync.
func (e *engine) advance(s *subscription) {
	if s.idleDeadline() <= e.now {
		e.deleteSubscription(s)
	}
	s.ledger.Advance(e.now)
	e.serve(s)
	// What is shed may have stood in the way of others.
	if s.ledger.Shed() {
		e.serve(s)
	}
}

func (e *engine) serve(s *subscription) {
	// The commit that closes the namespace leases nothing, since nobody would be given it.
	if e.stopped == nil && len(s.consumers)+len(s.receivers) > 0 && s.ledger.MayClaim() && s.ledger.HasReady() {
		e.serveConsumers(s)
		e.serveReceivers(s)
	}
}

func (s *subscription) idleDeadline() int64 {
	if s.IdleExpiry == 0 || s.Deleted || len(s.consumers)+len(s.receivers) > 0 {
		return ledger.Never
	}
	return s.usedAt + s.IdleExpiry.Milliseconds()
}

func (c *Consumer) hasRoom() bool {
	return len(c.ready)+len(c.claimed) < consumerBacklog && (c.Prefetch == 0 || c.held < c.Prefetch) && !c.Shared.spent()
}

// serveConsumers deals records out one at a time, in turn, within each priority.
func (e *engine) serveConsumers(s *subscription) {
	if s.SingleActive && len(s.consumers) > 0 {
		// A consumer of higher priority takes over only once the active one has settled all it holds.
		if first := s.consumers[0]; s.active == nil || (s.active.Priority < first.Priority && s.active.held == 0) {
			s.active = first
		}
		for c := s.active; c.Priority == s.consumers[0].Priority && c.hasRoom() && e.claim(c); {
		}
		return
	}
	for start := 0; start < len(s.consumers); {
		end := start + 1
		for end < len(s.consumers) && s.consumers[end].Priority == s.consumers[start].Priority {
			end++
		}
		if !e.deal(s, start, end) {
			return
		}
		start = end
	}
}

// deal serves the consumers from start up to end, and reports whether records may be left.
func (e *engine) deal(s *subscription, start, end int) bool {
	first := s.turn
	if first < start || first >= end {
		first = start
	}
	var hungry []int
	for n := range end - start {
		i := start + (first-start+n)%(end-start)
		if s.consumers[i].hasRoom() {
			if !e.claim(s.consumers[i]) {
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
			if !e.claim(s.consumers[i]) {
				return false
			}
			s.turn, still = i+1, append(still, i)
		}
		hungry = still
	}
	return true
}

// serveReceivers fills waiting receives, oldest first.
func (e *engine) serveReceivers(s *subscription) {
	if s.SingleActive && len(s.consumers) > 0 {
		return
	}
	left := true
	s.receivers = slices.DeleteFunc(s.receivers, func(c *Consumer) bool {
		for left && c.wantsMore() {
			left = e.claim(c)
		}
		if len(c.claimed) > 0 {
			s.usedAt = e.now
		}
		return len(c.claimed) > 0
	})
}

func (c *Consumer) atInFlightLimit() bool {
	return c.maxInFlight > 0 && c.subscription.ledger.Counters().InFlight >= c.maxInFlight
}

func (c *Consumer) wantsMore() bool {
	return len(c.claimed) < c.maxLeases && c.claimedBytes < MaxReceiveBytes && !c.atInFlightLimit()
}

// claim leases the next record to c, with what follows it in its key if c takes runs.
func (e *engine) claim(c *Consumer) bool {
	l := c.subscription.ledger
	r := l.Claim(e.now, &c.terms)
	if r == nil {
		return false
	}
	if len(c.claimed) == 0 {
		e.open.consumers = append(e.open.consumers, c)
	}
	for r != nil {
		e.hand(c, r)
		if !c.keyRuns || !c.wantsMore() {
			break
		}
		r = l.ClaimAfter(r, &c.terms)
	}
	return true
}

func (e *engine) hand(c *Consumer, r *ledger.Record) {
	var p *partition
	if n := len(c.claimed); n > 0 {
		p = c.claimed[n-1].partition
	} else {
		expected := min(c.subscription.ledger.Counters().Waiting()+1, int64(max(c.maxLeases, 16)))
		c.claimed = make([]lease, 0, expected)
	}
	if p == nil || p.topic.id != r.Event.Topic || p.index != r.Event.Partition {
		p = e.partitionOf(r.Event)
	}
	c.claimed = append(c.claimed, lease{
		partition: p, offset: r.Event.Offset, bodyBytes: r.BodyBytes,
		Delivery: Delivery{
			Topic: p.topic.Name, Generation: r.Generation, FirstAttemptAt: r.FirstAttemptAt, LeaseEndsAt: r.Due,
			Receipt: Receipt{Seq: r.Event.Seq, Nonce: r.Event.Nonce, Subscription: c.subscription.id, Attempt: r.Attempt},
		},
	})
	c.claimedBytes += int(r.BodyBytes)
	c.held++
	if c.Shared != nil {
		c.Shared.held++
	}
}
