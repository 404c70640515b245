package kafka

import (
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// Limits on share sessions.
const (
	maxShareSessionsEach      = 64 // of one connection
	maxShareSessionPartitions = 1 << 15
)

type shareSessionKey struct {
	group  groupKey
	member string
}

// sharePartition is a partition as share requests name it.
type sharePartition struct {
	topic [16]byte
	index int32
}

// shareSession is what one member fetches from, and the receipts of what it has been given, since it
// acknowledges by offset. It ends with the connection that opened it, so a worker that dies gives its
// records back at once.
type shareSession struct {
	key     shareSessionKey
	workers delivery.Workers

	mu sync.Mutex
	// opener is nil once the session has ended.
	opener *conn
	// epoch is what the next request must have.
	epoch int32
	// fetches is replaced, never changed, because the engine reads it while a fetch waits.
	fetches map[ledger.Partition]sharePartition
	// topicIDs has the engine's id of each topic in fetches.
	topicIDs map[[16]byte]uint32

	held map[sharePartition]map[int64]shareHold
	// heldSinceSweep counts the holds added since those that had run out were dropped, which left sweptTo.
	heldSinceSweep, sweptTo int
}

type shareHold struct {
	receipt delivery.Receipt
	// endsAt is in Unix milliseconds. It only says when the hold may be forgotten: the engine decides whether it still counts.
	endsAt int64
}

// enterShareSession checks a request's epoch, and returns its session, locked.
func (r *request) enterShareSession(group, member string, epoch int32) (*shareSession, error) {
	key := shareSessionKey{r.shareKey(group), member}
	if epoch == shareOpens {
		return r.openShareSession(key)
	}
	r.shares.mu.Lock()
	s := r.shares.sessions[key]
	r.shares.mu.Unlock()
	if s == nil {
		return nil, kerr.ShareSessionNotFound
	}
	s.mu.Lock()
	switch {
	case s.opener == nil:
		s.mu.Unlock()
		return nil, kerr.ShareSessionNotFound
	case epoch != s.epoch && epoch != shareCloses:
		s.mu.Unlock()
		return nil, kerr.InvalidShareSessionEpoch
	}
	s.epoch = s.epoch%math.MaxInt32 + 1
	return s, nil
}

// openShareSession starts again any session that the member has, which keeps what it holds.
func (r *request) openShareSession(key shareSessionKey) (*shareSession, error) {
	r.shareSessions = slices.DeleteFunc(r.shareSessions, func(s *shareSession) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.opener != r.conn || s.key == key
	})
	if len(r.shareSessions) >= maxShareSessionsEach {
		return nil, refuse(kerr.ShareSessionLimitReached, "a connection has at most %d share sessions", maxShareSessionsEach)
	}
	for {
		r.shares.mu.Lock()
		s := r.shares.sessions[key]
		if s == nil {
			s = &shareSession{key: key, workers: r.ns.Workers, opener: r.conn, held: map[sharePartition]map[int64]shareHold{}}
			r.shares.sessions[key] = s
		}
		r.shares.mu.Unlock()

		if s.mu.Lock(); s.opener != nil {
			s.opener, s.epoch, s.fetches, s.topicIDs = r.conn, 1, nil, map[[16]byte]uint32{}
			r.shareSessions = append(r.shareSessions, s)
			return s, nil
		}
		s.mu.Unlock()
	}
}

// endShareSession takes a locked session, and fails the attempts that it still holds.
func (c *conn) endShareSession(s *shareSession, why ledger.Outcome) {
	c.shares.mu.Lock()
	delete(c.shares.sessions, s.key)
	c.shares.mu.Unlock()
	var receipts []delivery.Receipt
	for _, holds := range s.held {
		for _, h := range holds {
			receipts = append(receipts, h.receipt)
		}
	}
	s.opener, s.held = nil, nil
	why.Action, why.Class, why.OnlyInFlight = ledger.Nack, ledger.WorkerLost, true
	for some := range slices.Chunk(receipts, delivery.MaxSettle) {
		// If this fails the leases have ended with their subscription or engine, or will run out.
		_, _, _ = s.workers.BeginSettle(c.working, s.key.group.name, why, some...)
	}
}

// endShareSessions is for a connection whose last request is done.
func (c *conn) endShareSessions() {
	why := ledger.Outcome{Excerpt: "the share consumer's connection closed"}
	if c.accepting.Err() != nil {
		why = ledger.Outcome{Excerpt: "the server stopped", Uncharged: true}
	}
	for _, s := range c.shareSessions {
		if s.mu.Lock(); s.opener == c {
			c.endShareSession(s, why)
		}
		s.mu.Unlock()
	}
}

func (s *shareSession) isFetching(p sharePartition) bool {
	id, known := s.topicIDs[p.topic]
	_, fetching := s.fetches[ledger.Partition{Topic: id, Index: p.index}]
	return known && fetching
}

// change adds partitions, and then forgets others.
func (s *shareSession) change(added map[ledger.Partition]sharePartition, forgotten []sharePartition) {
	if len(added)+len(forgotten) == 0 {
		return
	}
	maps.Copy(added, s.fetches)
	s.fetches = added
	s.noteTopics()
	for _, p := range forgotten {
		delete(s.fetches, ledger.Partition{Topic: s.topicIDs[p.topic], Index: p.index})
	}
	s.noteTopics()
}

func (s *shareSession) noteTopics() {
	clear(s.topicIDs)
	for id, p := range s.fetches {
		s.topicIDs[p.topic] = id.Topic
	}
}

func (s *shareSession) hold(p sharePartition, deliveries []delivery.Delivery) {
	holds := s.held[p]
	if holds == nil {
		holds = make(map[int64]shareHold, len(deliveries))
		s.held[p] = holds
	}
	for i := range deliveries {
		d := &deliveries[i]
		holds[d.Event.ID.Offset] = shareHold{d.Receipt, d.LeaseEndsAt}
	}
	s.heldSinceSweep += len(deliveries)
}

// sweep keeps a member that never acknowledges from growing its session without end.
func (s *shareSession) sweep(now int64) {
	if s.heldSinceSweep < s.sweptTo+delivery.MaxReceive {
		return
	}
	s.heldSinceSweep, s.sweptTo = 0, 0
	for p, holds := range s.held {
		maps.DeleteFunc(holds, func(_ int64, h shareHold) bool { return h.endsAt < now })
		if s.sweptTo += len(holds); len(holds) == 0 {
			delete(s.held, p)
		}
	}
}
