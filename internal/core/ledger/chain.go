package ledger

import "maps"

// chain lists, in order of sequence, one key's records in memory that are pending or hold the
// key. Only its head may be handed out, and only while none is in flight, so a key with any
// number of waiting records costs the search for work nothing.
type chain struct {
	head, tail *Record
	// hint is the latest record inserted. A replay inserts in rising order before a long tail,
	// and would otherwise walk the chain for each.
	hint             *Record
	length, inFlight int32
	// None of the key's records below clearTo is parked.
	clearTo uint64
}

func (l *Ledger) ordered(r *Record) bool { return l.policy.Ordered && r.KeyHash != 0 }

func (l *Ledger) belongsInChain(r *Record) bool {
	return l.ordered(r) && (r.TakesKey() || r.is(releasing))
}

// shrinkChains gives back the memory of a map that a burst has made large, which Go never does.
func (l *Ledger) shrinkChains() {
	if n := len(l.chains); l.mostChains > 8*PageRecords && n < l.mostChains/8 && n <= 4*sliceRecords {
		chains := make(map[uint64]*chain, n)
		maps.Copy(chains, l.chains)
		l.chains, l.mostChains = chains, n
	}
}

// lets reports whether key order allows r to be handed out, as far as is known without a look-up.
func (c *chain) lets(r *Record) bool { return c.head == r && c.inFlight == 0 && !r.marked(behind) }

func (c *chain) insert(r *Record) {
	seq := r.Event.Seq
	before := c.tail
	if before != nil && before.Event.Seq > seq {
		if c.head.Event.Seq > seq {
			before = nil
		} else if c.hint != nil && c.hint.Event.Seq < seq {
			before = c.hint
		}
		for before != nil && before.Event.Seq > seq {
			before = before.prev
		}
		for before != nil && before.next.Event.Seq < seq {
			before = before.next
		}
		c.hint = r
	}
	r.prev, r.chained = before, true
	if before == nil {
		r.next, c.head = c.head, r
	} else {
		r.next, before.next = before.next, r
	}
	if r.next == nil {
		c.tail = r
	} else {
		r.next.prev = r
	}
	c.length++
}

func (c *chain) remove(r *Record) {
	if c.hint == r {
		c.hint = r.prev
	}
	if r.prev == nil {
		c.head = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next == nil {
		c.tail = r.prev
	} else {
		r.next.prev = r.prev
	}
	r.prev, r.next, r.chained = nil, nil, false
	c.length--
}
