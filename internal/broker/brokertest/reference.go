package brokertest

import (
	"slices"
	"time"

	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// The policy of every subscription in the model. The clock moves by nothing or by more than
// backoff, so the reference need not know the jitter.
const (
	lease           = 10 * time.Second
	backoff         = 2 * time.Second
	maxAttempts     = 3
	retention       = 30 * time.Minute
	recordRetention = time.Hour
)

// refEvent is a confirmed event.
type refEvent struct {
	id         event.ID
	key, body  string
	typ        string
	at         time.Time
	delay, ttl time.Duration
	priority   uint8
}

type refRecord struct {
	*refEvent
	state               ledger.State
	class               ledger.Class
	attempt, generation uint32
	failures            int
	since, due, endedAt time.Time
	// leaseEnds is zero for a volatile lease.
	leased    bool
	leaseEnds time.Time
	// voided is set by a replay, until the next attempt.
	voided bool
	// backedOff is set by a failure, until the next attempt.
	backedOff bool
	// holdsKey is for a dead letter, and expiresAt is zero for never.
	holdsKey  bool
	expiresAt time.Time
}

// refSubscription is the plainest statement of the delivery rules: a list, searched from the top.
type refSubscription struct {
	name          string
	pattern       string
	ordered, hold bool
	// fair groups by key, and limit drops the oldest.
	fair      bool
	limit     int64
	paused    [ledger.NumClasses]bool
	records   []*refRecord
	delivered int64
	// retriedLast is set if the latest delivery had returned from a backoff.
	retriedLast bool
}

func (s *refSubscription) wants(ev *refEvent) bool { return s.pattern == "" || s.pattern == ev.typ }

func (s *refSubscription) find(seq uint64) (int, *refRecord) {
	i, found := slices.BinarySearchFunc(s.records, seq, func(r *refRecord, seq uint64) int { return int(r.id.Seq - seq) })
	if !found {
		return i, nil
	}
	return i, s.records[i]
}

// add makes the event pending as of now, as a publish, a late start or a replay does.
func (s *refSubscription) add(ev *refEvent, now time.Time, generation uint32) {
	due := ev.at.Add(ev.delay)
	if due.Before(now) {
		due = now
	}
	var expiresAt time.Time
	if ev.ttl > 0 {
		expiresAt = due.Add(ev.ttl)
	}
	switch i, r := s.find(ev.id.Seq); {
	case r == nil:
		s.records = slices.Insert(s.records, i, &refRecord{refEvent: ev, since: due, due: due, expiresAt: expiresAt, generation: generation})
	case r.state != ledger.Pending:
		*r = refRecord{refEvent: ev, since: due, due: due, expiresAt: expiresAt, attempt: r.attempt, generation: r.generation + 1, voided: true}
	}
}

// free returns the records that key order lets out, due or not.
func (s *refSubscription) free() (free []*refRecord) {
	blocked := map[string]bool{}
	for _, r := range s.records {
		blocked[r.key] = blocked[r.key] || r.leased
	}
	for _, r := range s.records {
		inOrder := s.ordered && r.key != ""
		if r.state == ledger.Pending && !r.leased && (!inOrder || !blocked[r.key]) {
			free = append(free, r)
		}
		blocked[r.key] = blocked[r.key] || r.state == ledger.Pending || (r.state == ledger.DeadLettered && r.holdsKey)
	}
	return free
}

func (s *refSubscription) available(now time.Time) []*refRecord {
	return slices.DeleteFunc(s.free(), func(r *refRecord) bool { return s.isPaused(r) || r.due.After(now) })
}

func (s *refSubscription) isPaused(r *refRecord) bool {
	return s.paused[ledger.NoClass] || s.paused[r.class]
}

func (r *refRecord) waiting() bool { return r.state == ledger.Pending && !r.leased }

func (r *refRecord) asleep(now time.Time) bool { return r.waiting() && r.due.After(now) }

// waits says what each pending record waits on.
func (s *refSubscription) waits(now time.Time) map[*refRecord]ledger.Wait {
	waits := map[*refRecord]ledger.Wait{}
	for _, r := range s.free() {
		waits[r] = ledger.OnWorker
	}
	for _, r := range s.records {
		switch {
		case r.state != ledger.Pending:
		case r.leased:
			waits[r] = ledger.OnInFlight
		case s.isPaused(r):
			waits[r] = ledger.OnPause
		case r.asleep(now) && r.class == ledger.NoClass:
			waits[r] = ledger.OnDelay
		case r.asleep(now):
			waits[r] = ledger.OnBackoff
		case waits[r] != ledger.OnWorker:
			waits[r] = ledger.OnKey
		}
	}
	return waits
}

// shed gives up what has expired or is over the limit, and reports whether there was any.
func (s *refSubscription) shed(now time.Time) (gaveUp bool) {
	over := s.count((*refRecord).waiting) - s.limit
	for _, r := range s.records {
		if r.waiting() && !r.expiresAt.IsZero() && !r.expiresAt.After(now) {
			s.kill(now, r, ledger.Expired)
			gaveUp = true
		} else if r.waiting() && s.limit > 0 && over > 0 {
			s.kill(now, r, ledger.Overflow)
			over, gaveUp = over-1, true
		}
	}
	return gaveUp
}

func (s *refSubscription) kill(now time.Time, r *refRecord, class ledger.Class) {
	r.end(now, ledger.DeadLettered)
	r.class, r.holdsKey = class, s.ordered && s.hold
}

// passedOver returns an available record that priority or age puts before r, or nil.
// Retries have turns of their own, and so have the groups.
func (s *refSubscription) passedOver(r *refRecord, available []*refRecord) *refRecord {
	for _, other := range available {
		older := other.priority == r.priority && other.id.Seq < r.id.Seq && !r.backedOff && (!s.fair || other.key == r.key)
		if !other.backedOff && (other.priority > r.priority || older) {
			return other
		}
	}
	return nil
}

// leastInFlight reports whether no group with an untried record of r's priority has less in flight than r's.
func (s *refSubscription) leastInFlight(r *refRecord, available []*refRecord, inFlight map[string]int) bool {
	return !slices.ContainsFunc(available, func(other *refRecord) bool {
		return !other.backedOff && other.priority == r.priority && inFlight[other.key] < inFlight[r.key]
	})
}

// mayBeNext returns those of the available records whose turn it may be. Retries take every other
// turn, longest due first; jitter decides between those that failed together.
func (s *refSubscription) mayBeNext(available []*refRecord) (retries []*refRecord) {
	var inPlace *refRecord
	for _, r := range available {
		switch {
		case !r.backedOff:
			if inPlace == nil || r.priority > inPlace.priority {
				inPlace = r
			}
		case len(retries) == 0 || r.priority > retries[0].priority || r.priority == retries[0].priority && r.due.Before(retries[0].due):
			retries = []*refRecord{r}
		case r.priority == retries[0].priority && r.due.Equal(retries[0].due):
			retries = append(retries, r)
		}
	}
	if inPlace != nil && (s.retriedLast || len(retries) == 0 || retries[0].priority < inPlace.priority) {
		return []*refRecord{inPlace}
	}
	return retries
}

func (s *refSubscription) fail(now time.Time, r *refRecord, class ledger.Class) {
	r.leased, r.class, r.due, r.backedOff = false, class, now.Add(backoff), true
	if r.failures++; r.failures >= maxAttempts || class == ledger.InvalidPayload {
		s.kill(now, r, class)
	}
}

func (r *refRecord) end(now time.Time, state ledger.State) {
	r.state, r.endedAt, r.leased, r.backedOff = state, now, false, false
}

func (r *refRecord) settled() bool { return r.state == ledger.Delivered || r.state == ledger.Discarded }

// ack reports whether the receipt is honoured.
func (s *refSubscription) ack(now time.Time, r *refRecord, attempt uint32) bool {
	if attempt != r.attempt || r.voided || r.state == ledger.Discarded {
		return false
	}
	if r.state != ledger.Delivered {
		r.end(now, ledger.Delivered)
		r.class = ledger.NoClass
		s.delivered++
	}
	return true
}

func (s *refSubscription) count(matches func(*refRecord) bool) (n int64) {
	for _, r := range s.records {
		if matches(r) {
			n++
		}
	}
	return n
}

func (s *refSubscription) oldestAge(now time.Time) (age time.Duration) {
	for _, r := range s.records {
		if r.state == ledger.Pending {
			age = max(age, now.Sub(r.since))
		}
	}
	return age
}
