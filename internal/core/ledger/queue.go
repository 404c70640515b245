package ledger

// queueID names the one queue, expiry aside, that a record is in. The values of those that have a lane are stored.
type queueID uint8

const (
	noQueue queueID = iota
	// These four have only a lane. They list the parked pages: all by their last sequence number, and
	// those with a pending record by their first, by their oldest record, and by their next timer.
	pagesLane
	waitingLane
	ageLane
	timerLane
	// forwardQueue has a lane too.
	forwardQueue
	leaseQueue
	delayQueue
	backoffQueue
	// heldQueue holds the records that would be ready if they were below the horizon.
	heldQueue
	numSharedQueues

	// Each group has its own ready and retry queues, and each has a lane. The class is added to the id,
	// so pausing one moves no record. A record that returns from a backoff goes to a retry queue.
	readyQueue queueID = 64
	retryQueue queueID = 128
)

func (id queueID) class() Class { return Class(id % readyQueue) }

// offersWork reports whether the records in the queue could be handed out or forwarded.
func (id queueID) offersWork() bool { return id >= readyQueue || id == forwardQueue || id == heldQueue }

// A ready queue's key is the inverse priority above the sequence number, and a retry queue's above the due time.
const seqBits = 56

// readyPlace is where a record stands once nothing holds it back.
func readyPlace(r *Record) (queueID, uint64) {
	if r.is(backedOff) {
		return retryQueue + queueID(r.Class), uint64(^r.Priority)<<seqBits | uint64(r.Due)
	}
	return readyQueue + queueID(r.Class), uint64(^r.Priority)<<seqBits | r.Event.Seq
}

// queue is a heap of records in memory, and the head of the lane in which it goes on among the parked pages.
type queue struct {
	heap
	// head is the lane's first entry, if parked is set. Its Lane is always set.
	head                Entry
	parked, headChanged bool
	// demanded is set from when a worker's turn falls on a first record that cannot be handed out
	// without a read, until that read is done. asked is that record's page, if it is in memory.
	demanded bool
	asked    *page
}

// first returns the queue's lowest key, and its record unless that is parked.
func (q *queue) first(horizon uint64) (key uint64, r *Record, ok bool) {
	switch {
	case q.parked && q.head.First < horizon && (q.len() == 0 || q.head.Key < q.topKey()):
		return q.head.Key, nil, true
	case q.len() > 0:
		return q.topKey(), q.top(), true
	}
	return 0, nil, false
}

// queueOf returns a queue that may then be changed.
func (l *Ledger) queueOf(id queueID, groupID uint16) *queue {
	if id < numSharedQueues {
		return &l.queues[id]
	}
	g := l.turns.changing(groupID)
	for _, q := range g.queues {
		if q.head.Lane.queue() == id {
			return q
		}
	}
	q := &queue{head: Entry{Lane: laneOf(id, groupID)}}
	g.queues = append(g.queues, q)
	return q
}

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
	if !l.belongsInChain(r) {
		r.marks &^= behind
		l.unchain(r)
		l.schedule(r, nil)
		return
	}
	c := l.chains[r.KeyHash]
	if c == nil {
		c = &chain{clearTo: l.Window.frontier()}
		l.chains[r.KeyHash] = c
		l.mostChains = max(l.mostChains, len(l.chains))
	}
	if r.InFlight() {
		c.inFlight++
	}
	formerHead := c.head
	if !r.chained {
		c.insert(r)
	}
	// Whatever has come before a record may be what it was behind.
	if r.next != nil {
		r.next.marks &^= behind
	}
	if r.prev != nil {
		r.marks &^= behind
	}
	l.schedule(r, c)
	if formerHead != nil && formerHead != r {
		l.schedule(formerHead, c)
	}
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
	id, key := l.queueFor(r, c)
	if id == r.queue {
		return
	}
	l.dequeue(r)
	if r.queue = id; id != noQueue {
		l.queueOf(id, r.Group).push(key, r)
	}
	if id.offersWork() {
		r.page.work++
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
	case r.State != Pending, r.is(volatile) && r.Due == 0:
		return noQueue, 0
	case r.InFlight():
		return leaseQueue, uint64(r.Due)
	case r.Due > l.now && r.Class == NoClass:
		return delayQueue, uint64(r.Due)
	case r.Due > l.now:
		return backoffQueue, uint64(r.Due)
	case c != nil && !c.lets(r):
		return noQueue, 0
	case r.Event.Seq >= l.horizon():
		return heldQueue, r.Event.Seq
	}
	return readyPlace(r)
}

func (l *Ledger) dequeue(r *Record) {
	if r.queue.offersWork() {
		r.page.work--
	}
	if r.queue != noQueue {
		l.queueOf(r.queue, r.Group).remove(r)
		r.queue = noQueue
	}
}
