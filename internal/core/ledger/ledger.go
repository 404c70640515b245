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

// Policy is the part of a subscription's settings that the ledger applies. Durations are in milliseconds.
type Policy struct {
	Ordered bool
	OrderBy event.Field
	// HoldKeys makes a dead letter block its key; with HoldOnlyFailures, not one that expired or overflowed.
	HoldKeys, HoldOnlyFailures bool

	// MaxPriority caps an event's priority. Delay is for an event that has none of its own.
	MaxPriority uint8
	Delay       int64
	// TTL counts only if HasTTL is set.
	TTL    int64
	HasTTL bool

	InitialBackoff, MaxBackoff int64
	// MaxAttempts of zero and a negative MaxAge are no limit.
	MaxAttempts uint32
	MaxAge      int64

	// MaxWaiting and MaxWaitingBytes bound the pending records not in flight; negative is no bound.
	MaxWaiting, MaxWaitingBytes int64
	// RejectNew gives up the newest record on overflow, not the oldest. Such a record is
	// forwarded only with ForwardRejected.
	RejectNew, ForwardRejected bool

	Forward, ForwardExpired bool
	// BriefDeadLetters discards, where it is not forwarded, what expired or overflowed at once, and
	// other dead letters after RecordRetention. That is also the least time a record outlives its settling.
	BriefDeadLetters bool
	RecordRetention  int64
}

// Ledger is one subscription's records. It is not safe for concurrent use.
//
// Invariants:
//   - Every change to a record lies between beginChange and endChange, which keep the counters, the
//     key chains and the queues true.
//   - Every record in memory is indexed, but only those below horizon are handed out. All active
//     records below it are in memory, which is why key order is exact whatever the backlog.
type Ledger struct {
	Window Window

	policy Policy
	random *rand.Rand
	now    int64

	header
	headerChanged bool

	chains map[uint64]*chain
	queues [numQueues]heap
	expiry heap
	// retriedLast is set while the latest lease was of a record that had returned from a backoff.
	retriedLast bool
	// addedAt is when the first record since the last flush was added, or Never.
	addedAt int64
	// No record in memory below waitingFrom is waiting. It spares each overflow a walk past the
	// dead letters of the earlier ones.
	waitingFrom uint64
	// unforwarded counts the deaths since loading that were not, and will not be, forwarded.
	unforwarded int64
	// lastVersion lets consecutive records share their version.
	lastVersion *string

	// While a cursor walks the log, records from catchUpSeq on wait for it.
	catchUpSeq   uint64
	catchUpSince int64

	effects Effects
	// OnDelivered, if set, is told how long each delivered record had been due.
	OnDelivered func(milliseconds int64)
}

// New returns an empty ledger that keeps up to window active records in memory.
func New(policy Policy, window int, random *rand.Rand) *Ledger {
	l := &Ledger{
		policy: policy, random: random, chains: map[uint64]*chain{},
		expiry: heap{slot: 1}, addedAt: Never, catchUpSeq: math.MaxUint64, catchUpSince: Never,
	}
	l.Window = Window{ledger: l, size: window}
	return l
}

// SetPolicy applies a new policy, to the records that exist as well.
func (l *Ledger) SetPolicy(now int64, p Policy) {
	l.now = now
	old := l.policy
	if old.Ordered != p.Ordered {
		l.Window.each(l.unindex)
		l.policy = p
		l.Window.each(l.index)
	}
	if l.policy = p; old.HoldKeys && old.Ordered && (!p.HoldKeys || !p.Ordered || p.HoldOnlyFailures != old.HoldOnlyFailures) {
		l.Window.each(l.releaseKeyIfAllowed)
	}
}

// Add makes the record of an event that is being published, whose sequence number must be the
// highest yet. It returns false if the length limit rejected it, which leaves it a dead letter.
func (l *Ledger) Add(ev *event.Event) bool {
	l.now = ev.Time
	rejected := l.WouldReject(1, int64(len(ev.Body)))
	r := l.newRecord(ev, l.policy.dueAt(ev))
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
		Since: dueAt, Due: dueAt, ExpiresAt: p.expiry(dueAt, ev), Progress: untouched,
	}
	if ev.Version != "" {
		if l.lastVersion == nil || *l.lastVersion != ev.Version {
			l.lastVersion = new(ev.Version)
		}
		r.version = l.lastVersion
	}
	if p.Ordered && r.KeyHash == 0 {
		l.counters.Unkeyed++
	}
	l.addedAt = min(l.addedAt, l.now)
	return r
}

// dueAt is when an event may first be tried.
func (p *Policy) dueAt(ev *event.Event) int64 {
	if ev.Delay > 0 || ev.HasDelay {
		return ev.Time + ev.Delay.Milliseconds()
	}
	return ev.Time + p.Delay
}

// expiry applies the lower of the subscription's TTL and the event's, if there is an event; zero is never.
func (p *Policy) expiry(dueAt int64, ev *event.Event) int64 {
	switch {
	case ev != nil && ev.HasTTL && (!p.HasTTL || ev.TTL.Milliseconds() < p.TTL):
		return dueAt + ev.TTL.Milliseconds()
	case p.HasTTL:
		return dueAt + p.TTL
	}
	return 0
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
	l.count(r, +1)
	l.index(r)
	l.Window.markChanged(r.page)
}

// Effects is what a ledger's owner must do, in the commit that stores its pages.
type Effects struct {
	Pages []PageWrite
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
	fx := l.effects
	if l.headerChanged {
		start := len(arena)
		arena = l.encodeHeader(arena)
		fx.Header, l.headerChanged = arena[start:], false
	}
	l.effects = Effects{Pages: reuse(fx.Pages), Attempts: reuse(fx.Attempts), Settled: reuse(fx.Settled)}
	l.addedAt = Never
	return fx, arena
}

// reuse empties a buffer, and lets go of one that a burst has made large.
func reuse[T any](buffer []T) []T {
	if cap(buffer) > 4096 {
		return nil
	}
	return buffer[:0]
}
