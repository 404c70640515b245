package ledger

// chain lists, in order of sequence, one key's records in memory that are pending or hold the
// key. Only its head may be handed out, and only while none is in flight, so a key with any
// number of waiting records costs the search for work nothing.
type chain struct {
	head, tail *Record
	// hint is the latest record inserted. A replay inserts in rising order before a long tail,
	// and would otherwise walk the chain for each.
	hint             *Record
	length, inFlight int32
}

// queueID names the one heap, expiry aside, that a record is in.
type queueID uint8

const (
	noQueue queueID = iota
	leaseQueue
	delayQueue
	backoffQueue
	forwardQueue
	// heldQueue holds ready records that were found beyond the horizon.
	heldQueue
	// readyQueue and retryQueue are each the first of one for each class, so pausing a class moves
	// no record. A record that returns from a backoff goes to the second.
	readyQueue
	retryQueue = readyQueue + queueID(NumClasses)
	numQueues  = retryQueue + queueID(NumClasses)
)

// A ready queue's key is the inverse priority above the sequence number, and a retry queue's above the due time.
const seqBits = 56

func (l *Ledger) ordered(r *Record) bool { return l.policy.Ordered && r.KeyHash != 0 }

// withdraw takes a record out of the queues. It keeps its place in its chain until index.
func (l *Ledger) withdraw(r *Record) {
	l.dequeue(r)
	if r.expiring {
		l.expiry.remove(r)
		r.expiring = false
	}
	if r.chained && r.InFlight() {
		l.chains[r.KeyHash].inFlight--
	}
}

// index puts a record that is in no queue where its state says it belongs.
func (l *Ledger) index(r *Record) {
	if r.State == Pending && !r.InFlight() {
		l.waitingFrom = min(l.waitingFrom, r.Event.Seq)
		if r.expiring = r.ExpiresAt != 0; r.expiring {
			l.expiry.push(uint64(r.ExpiresAt), r)
		}
	}
	belongs := l.ordered(r) && (r.State == Pending || r.is(holdsKey))
	if !belongs {
		l.unchain(r)
		l.schedule(r, nil)
		return
	}
	c := l.chains[r.KeyHash]
	if c == nil {
		c = &chain{}
		l.chains[r.KeyHash] = c
	}
	if r.InFlight() {
		c.inFlight++
	}
	formerHead := c.head
	if !r.chained {
		c.insert(r)
	}
	l.schedule(r, c)
	if formerHead != nil && formerHead != r {
		l.schedule(formerHead, c)
	}
}

// unindex forgets a record that is leaving memory.
func (l *Ledger) unindex(r *Record) {
	l.withdraw(r)
	l.unchain(r)
}

func (l *Ledger) unchain(r *Record) {
	if !r.chained {
		return
	}
	c := l.chains[r.KeyHash]
	c.remove(r)
	if c.head == nil {
		delete(l.chains, r.KeyHash)
	} else {
		l.schedule(c.head, c)
	}
}

// schedule moves a record to the right queue. c is its chain, if it is in one.
func (l *Ledger) schedule(r *Record, c *chain) {
	queue, key := l.queueFor(r, c)
	if queue != r.queue {
		l.dequeue(r)
		l.enqueue(r, queue, key)
	}
}

func (l *Ledger) reschedule(r *Record) {
	var c *chain
	if r.chained {
		c = l.chains[r.KeyHash]
	}
	l.schedule(r, c)
}

func (l *Ledger) queueFor(r *Record, c *chain) (queueID, uint64) {
	switch {
	case r.is(forwardDue):
		return forwardQueue, r.Event.Seq
	case r.State != Pending, r.is(volatile):
		return noQueue, 0
	case r.InFlight():
		return leaseQueue, uint64(r.Due)
	case r.Due > l.now && r.Class == NoClass:
		return delayQueue, uint64(r.Due)
	case r.Due > l.now:
		return backoffQueue, uint64(r.Due)
	case c != nil && !c.lets(r):
		return noQueue, 0
	case r.is(backedOff):
		return retryQueue + queueID(r.Class), uint64(^r.Priority)<<seqBits | uint64(r.Due)
	}
	return readyQueue + queueID(r.Class), uint64(^r.Priority)<<seqBits | r.Event.Seq
}

func (l *Ledger) enqueue(r *Record, queue queueID, key uint64) {
	if r.queue = queue; queue != noQueue {
		l.queues[queue].push(key, r)
	}
}

func (l *Ledger) dequeue(r *Record) {
	if r.queue != noQueue {
		l.queues[r.queue].remove(r)
		r.queue = noQueue
	}
}

// lets reports whether key order allows r to be handed out.
func (c *chain) lets(r *Record) bool { return c.head == r && c.inFlight == 0 }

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
