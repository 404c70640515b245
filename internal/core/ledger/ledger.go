// Package ledger holds one subscription's delivery records, and every rule about them: leases,
// key order, retries, dead letters, pauses and limits. It does no I/O and starts no goroutine.
// Time and randomness are arguments, and Flush returns what must be stored.
package ledger

import (
	"math"
	"math/rand/v2"

	"waybill/internal/event"
)

// Never is a time that does not come.
const Never = math.MaxInt64

// Ledger is one subscription's records. It is not safe for concurrent use.
//
// Invariants:
//   - Every change to a record lies between beginChange and endChange, which keep the counters, the
//     key chains and the queues true.
//   - Every active record is in memory and indexed, or parked and reached through a lane or its key,
//     or beyond the horizon. So every rule sees the whole backlog.
type Ledger struct {
	Window Window

	policy Policy
	random *rand.Rand
	now    int64

	header
	headerChanged bool

	chains map[uint64]*chain
	// mostChains is how many the map has had to hold.
	mostChains int
	keys       keys
	queues     [numSharedQueues]queue
	turns      turns
	expiry     heap
	// While reindexing, the policy has yet to reach the pages in memory from reindexFrom on.
	// revisitRestarted tells a read that is under way not to move revisitFrom.
	reindexing, revisitRestarted bool
	reindexFrom                  uint64
	// searchUnfinished is set if the last search for work ended only because it had done a slice, and
	// overflowed if the last Shed left the backlog over its limit.
	searchUnfinished, overflowed bool
	// addedAt is when the first record since the last flush was added, or Never.
	addedAt int64
	// No record in memory below waitingFrom is waiting. It spares each overflow a walk past the
	// dead letters of the earlier ones.
	waitingFrom uint64
	// Of the deaths since loading that were not forwarded, kept counts by class those that stayed, and
	// dropped those that were discarded at once.
	kept    [NumClasses]int64
	dropped int64
	// repaired counts the records redriven or discarded since loading.
	repaired int64
	// lastVersion lets consecutive records share their version.
	lastVersion *string

	// While a cursor walks the log, records from catchUpSeq on wait for it.
	catchUpSeq   uint64
	catchUpSince int64

	effects Effects
	// OnDelivered, if set, is told how long each delivered record had been due.
	OnDelivered func(milliseconds int64)
	// OnLeaseEnded, if set, is told of each record that stops being in flight, before its new state is decided.
	OnLeaseEnded func(seq uint64)
}

// New returns an empty ledger that keeps up to window records in memory, and no more than the pool allows.
func New(policy Policy, window int, pool *Pool, random *rand.Rand) *Ledger {
	l := &Ledger{
		policy: policy, random: random, chains: map[uint64]*chain{}, turns: turns{groups: map[uint16]*group{}},
		expiry: heap{slot: 1}, addedAt: Never, catchUpSeq: math.MaxUint64, catchUpSince: Never,
	}
	l.Window = Window{ledger: l, size: window, pool: pool, unloadedSince: Never}
	for id := range numSharedQueues {
		l.queues[id].head.Lane = laneOf(id, 0)
	}
	return l
}

// Add makes the record of an event that is being published, whose sequence number must be the
// highest yet. It returns false if the length limit rejected it, which leaves it a dead letter.
func (l *Ledger) Add(ev *event.Event) bool {
	l.now = ev.Time
	rejected := l.WouldReject(1, int64(len(ev.Body)))
	r := l.newRecord(ev, l.policy.dueAt(ev))
	l.countIfUnkeyed(r)
	l.Window.append(r)
	l.endChange(r)
	if rejected {
		l.beginChange(r)
		l.kill(r, Overflow, l.policy.ForwardRejected)
		l.endChange(r)
	}
	return !rejected
}

// WouldReject reports whether the length limit leaves no room for that many new records and bytes.
func (l *Ledger) WouldReject(records, bodyBytes int64) bool {
	return l.policy.RejectNew && l.overLimit(records, bodyBytes)
}

func (l *Ledger) newRecord(ev *event.Event, dueAt int64) *Record {
	p := &l.policy
	r := &Record{
		Event: ev.ID, KeyHash: event.HashKey(p.OrderBy.Of(ev)), BodyBytes: uint32(len(ev.Body)), Priority: min(ev.Priority, p.MaxPriority),
		Since: dueAt, Due: dueAt, ExpiresAt: p.expiry(dueAt, ev), Progress: untouched, Group: p.groupOf(ev),
	}
	if ev.Version != "" {
		if l.lastVersion == nil || *l.lastVersion != ev.Version {
			l.lastVersion = new(ev.Version)
		}
		r.version = l.lastVersion
	}
	l.addedAt = min(l.addedAt, l.now)
	return r
}

func (l *Ledger) countIfUnkeyed(r *Record) {
	if l.policy.Ordered && r.KeyHash == 0 {
		l.counters.Unkeyed++
	}
}

// beginChange takes a record out of the books, so that it can be changed.
func (l *Ledger) beginChange(r *Record) {
	if r.Progress == untouched {
		r.Progress = &Progress{}
	}
	l.count(r, -1)
	l.withdraw(r)
}

// endChange puts a new or changed record into the books.
func (l *Ledger) endChange(r *Record) {
	if r.marked(followed) {
		l.handOn(r)
	}
	l.count(r, +1)
	l.index(r)
	l.Window.markChanged(r.page)
}

// Effects is what a ledger's owner must do, in the commit that stores its pages.
type Effects struct {
	Pages []PageWrite
	// Entries are to be applied in order.
	Entries []EntryWrite
	Heads   []Head
	// Header is the new row of counters and pauses, or nil if it has not changed.
	Header []byte
	// Attempts are to be added to their records' histories.
	Attempts []EndedAttempt
	// Forgotten holds the ranges of sequence numbers whose histories are to be deleted.
	Forgotten [][2]uint64
	// Settled holds the event of each record that has stopped needing it.
	Settled []event.ID
}

// EndedAttempt is a history row, with what became of its record.
type EndedAttempt struct {
	Attempt
	Event         event.ID
	Version       string
	State         State
	NextAttemptAt int64
}

// Flush returns the effects of all that has happened since the last flush, to be stored by the
// commit with that number. They are valid until the ledger is next used. Rows are appended to
// arena, which is returned.
func (l *Ledger) Flush(commit uint64, arena []byte) (Effects, []byte) {
	arena = l.Window.flush(commit, arena)
	l.rerank()
	fx := l.effects
	if l.headerChanged {
		start := len(arena)
		l.outOfOrder = l.outOfOrder && Sum(&l.counters.Pending) > 0
		l.forgetSettled()
		arena = l.encodeHeader(arena)
		fx.Header, l.headerChanged = arena[start:], false
	}
	l.effects = Effects{Pages: reuse(fx.Pages), Attempts: reuse(fx.Attempts), Settled: reuse(fx.Settled)}
	l.addedAt = Never
	return fx, arena
}

// reuse empties a buffer, and lets go of one that a burst has made large.
func reuse[T any](buffer []T) []T {
	if cap(buffer) > 8*PageRecords {
		return nil
	}
	return buffer[:0]
}
