package delivery

import "slices"

// Credit bounds the unsettled deliveries of several consumers together.
type Credit struct {
	workers     Workers
	limit, held int
	// dispatcher is the one whose leases are counted; they do not outlive it.
	dispatcher *Dispatcher
	consumers  []*Consumer
	// last is the consumer that was served last, and freed is set while the credit waits to be dealt.
	last  *Consumer
	freed bool
}

// NewCredit makes one with no limit.
func (ws Workers) NewCredit() *Credit { return &Credit{workers: ws} }

// SetLimit may be called at any time; zero is no limit.
func (c *Credit) SetLimit(limit int) {
	commits := c.workers.Current().commits
	commits.Lock()
	defer commits.Unlock()
	c.limit = limit
	c.free()
}

func (c *Credit) spent() bool { return c != nil && c.limit > 0 && c.held >= c.limit }

func (c *Credit) spend(by *Consumer) {
	if c == nil {
		return
	}
	if c.last = by; !by.AutoAck {
		c.held++
	}
}

// free is for when the credit may have come to have room.
func (c *Credit) free() {
	for _, consumer := range c.consumers {
		c.dispatcher.touch(consumer.subscription)
	}
	if !c.freed && c.limit > 0 && len(c.consumers) > 1 {
		c.freed = true
		c.dispatcher.freed = append(c.dispatcher.freed, c)
	}
}

// dealFreedCredit comes before any subscription is served, since the first of them would take it all.
func (d *Dispatcher) dealFreedCredit() {
	for len(d.freed) > 0 {
		c := d.freed[0]
		if d.freed, c.freed = d.freed[1:], false; !d.commits.Closing() {
			d.dealCredit(c)
		}
	}
}

// dealCredit gives the consumers one record at a time, starting after the one that was served last.
func (d *Dispatcher) dealCredit(c *Credit) {
	next := slices.Index(c.consumers, c.last) + 1
	hungry := slices.Concat(c.consumers[next:], c.consumers[:next])
	for first := true; len(hungry) > 0 && !c.spent(); first = false {
		hungry = slices.DeleteFunc(hungry, func(consumer *Consumer) bool {
			s := consumer.subscription
			if !consumer.hasRoom() || !s.mayServe(consumer) {
				return true
			}
			if d.touch(s); first {
				s.ledger.Advance(d.commits.Now)
			}
			return !s.ledger.HasReady() || !d.leaseNext(consumer)
		})
	}
}

// mayServe reports whether no other consumer of the subscription comes before c.
func (s *subscription) mayServe(c *Consumer) bool {
	if s.SingleActive {
		return s.singleActive() == c
	}
	for i := 0; s.consumers[i].Priority > c.Priority; i++ {
		if s.consumers[i].hasRoom() {
			return false
		}
	}
	return true
}
