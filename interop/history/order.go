package history

import "slices"

// checkKeyOrder compares each event with the confirmed one before it in its key. One whose
// outcome is unknown binds nothing after it, since it may have been stored late.
func (c *checker) checkKeyOrder() {
	type lane struct{ reader, key string }
	ahead := map[lane]*Publish{}
	for _, p := range c.Publishes {
		for _, reader := range p.Readers {
			if first := ahead[lane{reader, p.Key}]; first != nil && first.Ended < p.Began {
				c.checkPair(addressed{reader, first.Body}, addressed{reader, p.Body})
			}
			if p.Outcome == Done {
				ahead[lane{reader, p.Key}] = p
			}
		}
	}
}

func (c *checker) checkPair(first, second addressed) {
	if !c.has(first) {
		return // It is reported as lost.
	}
	if at, seen := c.seenAt[second]; seen {
		if before := c.seenAt[first]; before.Partition != at.Partition || before.Offset > at.Offset {
			c.report(OutOfOrder, "%s is at %v, and the later %s at %v", first.body, before, second.body, at)
		}
	}
	erasure := c.erasures[c.published[first.body].Key]
	for _, d := range c.deliveries[second] {
		if erasure != nil && erasure.Began < d.Received {
			continue // The erasure may have discarded the first.
		}
		// An ack whose outcome is unknown may have settled it, so it is enough that one had begun.
		since := c.pendingSince(first, d.Asked)
		mayBeSettled := func(a *Ack) bool { return a.Outcome != Failed && since < a.Began && a.Began < d.Received }
		if !slices.ContainsFunc(c.acks[first], mayBeSettled) {
			c.report(OutOfOrder, "%s got %s while %s was unsettled", d.Subscription, second.body, first.body)
		}
	}
}

// pendingSince is the start of the last replay that surely made a settled event pending again
// before a moment, or zero. Acks from before it no longer count.
func (c *checker) pendingSince(e addressed, before Moment) Moment {
	for _, r := range slices.Backward(c.Replays) {
		if r.Subscription == e.reader && r.Outcome == Done && r.Ended < before && c.settledAt(e, r.Began) {
			return r.Began
		}
	}
	return 0
}

// settledAt reports whether an event's latest hand-out before a moment had its ack answered by then.
func (c *checker) settledAt(e addressed, at Moment) bool {
	var latest Moment
	for _, d := range c.deliveries[e] {
		if d.Received < at {
			latest = max(latest, d.Received)
		}
	}
	return slices.ContainsFunc(c.acks[e], func(a *Ack) bool {
		return a.Of.Received == latest && a.Outcome == Done && a.Ended < at
	})
}
