package ledger

import "cmp"

// group is the records that share a value of the policy's FairBy field. Those without one are group zero.
// Two values that collide share their turns.
type group struct {
	id       uint16
	queues   []*queue
	inFlight int
	// servedAt numbers the group's latest lease.
	servedAt uint64
	// retriedLast is set while that lease was of a record that had returned from a backoff.
	retriedLast bool

	// next is the queue that its next delivery comes from, or nil. With key and rank it is as of the last rerank.
	next *queue
	key  uint64
	rank rank
	slot int

	sighted sighting

	isChanged, isIdle bool
}

// rank is a copy of what orders the groups, so that a group's state can change while it is in the ranking.
type rank struct {
	priority uint8
	// starved is set while the next record is being read. The group's equals go on meanwhile.
	starved  bool
	inFlight int
	servedAt uint64
}

func (g *group) rankSlot() *int { return &g.slot }

func (g *group) outranks(other *group) bool {
	a, b := g.rank, other.rank
	if a.priority == b.priority && a.starved != b.starved {
		return b.starved
	}
	return cmp.Or(
		cmp.Compare(b.priority, a.priority), cmp.Compare(a.inFlight, b.inFlight), cmp.Compare(a.servedAt, b.servedAt), cmp.Compare(g.key, other.key),
	) < 0
}

func priorityOf(key uint64) uint8 { return ^uint8(key >> seqBits) }

// rememberedGroups is how many groups with nothing to deliver keep their place in the turns.
const rememberedGroups = 64

// turns decides which group the next delivery comes from.
type turns struct {
	ungrouped group
	groups    map[uint16]*group
	// ranked holds the groups that have something to deliver, once changed has been worked off.
	ranked  ranking[*group]
	changed []*group
	idle    []*group
	// horizon and paused are what the ranks were computed under.
	horizon uint64
	paused  [NumClasses]int64

	leases uint64
	// forgottenAt is the latest servedAt of a forgotten group. A new group starts there and not at
	// zero, or a stream of new ones would starve the rest.
	forgottenAt uint64
}

// changing returns a group, which will be ranked again.
func (t *turns) changing(id uint16) *group {
	g := &t.ungrouped
	if id != 0 {
		if g = t.groups[id]; g == nil {
			g = &group{id: id, servedAt: t.forgottenAt}
			t.groups[id] = g
		}
	}
	if !g.isChanged {
		g.isChanged = true
		t.changed = append(t.changed, g)
	}
	return g
}

func (t *turns) served(r *Record) {
	g := t.changing(r.Group)
	t.leases++
	g.servedAt, g.retriedLast = t.leases, r.is(backedOff)
}

// rerank brings the ranking up to date.
func (l *Ledger) rerank() {
	t := &l.turns
	stale := t.paused != l.pausedAt || t.horizon != l.horizon() && l.Window.HasParked()
	if t.horizon = l.horizon(); stale {
		t.paused = l.pausedAt
		t.changing(0)
		for id := range t.groups {
			t.changing(id)
		}
	}
	for _, g := range t.changed {
		g.isChanged = false
		if g.next, g.key = l.nextQueue(g); g.next != nil {
			g.rank = rank{priorityOf(g.key), g.next.demanded, g.inFlight, g.servedAt}
			t.ranked.put(g)
			continue
		}
		if t.ranked.remove(g); g.id != 0 && !g.isIdle && g.empty() {
			g.isIdle = true
			t.idle = append(t.idle, g)
		}
	}
	clear(t.changed)
	t.changed = reuse(t.changed)
	for ; len(t.idle) > rememberedGroups; t.idle = deleteAt(t.idle, 0) {
		g := t.idle[0]
		if g.isIdle = false; g.empty() {
			t.forgottenAt = max(t.forgottenAt, g.servedAt)
			delete(t.groups, g.id)
		}
	}
}

func (g *group) empty() bool {
	for _, q := range g.queues {
		if q.len() > 0 || q.parked || q.demanded {
			return false
		}
	}
	return g.inFlight == 0
}

// nextQueue picks among a group's queues. Retries take every other turn at most, or records that
// always fail would starve the rest, and one that is being read holds up nothing of its priority.
func (l *Ledger) nextQueue(g *group) (*queue, uint64) {
	var ready, retry *queue
	var readyKey, retryKey uint64
	for _, q := range g.queues {
		id := q.head.Lane.queue()
		switch key, _, ok := q.first(l.turns.horizon); {
		case !ok || l.paused(id.class()):
		case id < retryQueue && (ready == nil || key < readyKey):
			ready, readyKey = q, key
		case id >= retryQueue && (retry == nil || key < retryKey):
			retry, retryKey = q, key
		}
	}
	if ready == nil {
		return retry, retryKey
	}
	if retry != nil && !g.retriedLast {
		if order := cmp.Compare(priorityOf(retryKey), priorityOf(readyKey)); order > 0 || order == 0 && !retry.demanded {
			return retry, retryKey
		}
	}
	return ready, readyKey
}

// whoseTurn returns the queue that the next delivery comes from, or nil.
func (l *Ledger) whoseTurn(terms *Terms) *queue {
	if terms.Scope != nil {
		return l.whoseTurnIn(terms.Scope)
	}
	l.rerank()
	for i := 0; terms.PreferUntried && i < len(l.turns.ranked); i++ {
		for _, q := range l.turns.ranked[i].queues {
			if _, _, ok := q.first(l.turns.horizon); ok && q.head.Lane.queue() == readyQueue {
				return q
			}
		}
	}
	if len(l.turns.ranked) == 0 {
		return nil
	}
	return l.turns.ranked[0].next
}
