package broker

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"waybill/internal/ledger"
)

// HistogramBounds are the upper bounds of a Histogram's buckets.
var HistogramBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second, 5 * time.Minute, time.Hour,
}

// Histogram counts durations since start-up. Counts[i] is of those up to HistogramBounds[i] and
// above the bound before; the last is of the rest.
type Histogram struct {
	Counts [len(HistogramBounds) + 1]uint64
	Sum    time.Duration
}

func (h *Histogram) observe(d time.Duration) {
	h.Counts[bucket(HistogramBounds[:], d)]++
	h.Sum += d
}

func bucket[T cmp.Ordered](bounds []T, v T) int {
	i := 0
	for i < len(bounds) && v > bounds[i] {
		i++
	}
	return i
}

// Stats is how a subscription stands.
type Stats struct {
	Subscription string
	// These count records now. Pending includes InFlight, Delayed and InBackoff; the last two see only the window.
	Pending, InFlight, Delayed, InBackoff, DeadLettered int64
	// PendingByClass is by last failure; index NoClass holds those that have not failed.
	PendingByClass, DeadByClass [NumClasses]int64
	// These are totals, which only rise and survive restarts. Retries counts attempts that followed
	// a failure, and DeadLetteredTotal every death, whatever became of the dead letter.
	Delivered, Discarded, Forwarded, Duplicates, Attempts, Retries, DeadLetteredTotal int64
	Failures                                                                          [NumClasses]int64
	// Unkeyed is the total of the events that lacked the field by which the subscription orders.
	Unkeyed int64
	// DiedUnforwarded counts the deaths since start-up that did not lead to a forward.
	DiedUnforwarded int64

	OldestPendingAge time.Duration
	Objective        time.Duration
	// PausedAt is zero unless the whole subscription is paused. Gone says that its endpoint's 410 did it.
	PausedAt      time.Time
	Gone          bool
	PausedClasses []Class
	// BreakerOpenedAt is zero while the breaker is closed.
	BreakerOpenedAt time.Time
	CatchingUp      bool
	// Consumers counts attached consumers, Receivers the receives that are waiting.
	Consumers, Receivers int
	// InMemory is how many of its records are in memory.
	InMemory int
	// Latency is from due to delivered.
	Latency Histogram
}

// LeadingClass is the commonest last failure among pending records, else among dead letters, else NoClass.
func (s *Stats) LeadingClass() Class {
	pending, _ := Commonest(s.PendingByClass)
	dead, _ := Commonest(s.DeadByClass)
	return cmp.Or(pending, dead)
}

// Commonest gives the class of failure with the highest count, and that count; NoClass if there is none.
func Commonest(counts [NumClasses]int64) (class Class, count int64) {
	for c := NoClass + 1; c < NumClasses; c++ {
		if counts[c] > count {
			class, count = c, counts[c]
		}
	}
	return class, count
}

// Stats returns a subscription's stats.
func (n *Namespace) Stats(subscription string) (Stats, error) {
	return view(n, func(e *engine) (Stats, error) {
		s, err := e.subscription(subscription)
		if err != nil {
			return Stats{}, err
		}
		return e.stats(s), nil
	})
}

// AllStats returns every subscription's stats, by name.
func (n *Namespace) AllStats() ([]Stats, error) { return eachSubscription(n, (*engine).stats) }

func (e *engine) stats(s *subscription) Stats {
	c := s.ledger.Counters()
	delayed, inBackoff := s.ledger.Sleeping()
	pausedAt, gone := s.ledger.Pauses()
	stats := Stats{
		Subscription: s.Name, Pending: ledger.Sum(&c.Pending), InFlight: c.InFlight, DeadLettered: ledger.Sum(&c.Dead),
		Delayed: int64(delayed), InBackoff: int64(inBackoff), PendingByClass: c.Pending, DeadByClass: c.Dead,
		Delivered: c.Delivered, Discarded: c.Discarded, Forwarded: c.Forwarded, Duplicates: c.Duplicates,
		Attempts: c.Attempts, Retries: c.Retries, DeadLetteredTotal: c.Died, Failures: c.Failures, Unkeyed: c.Unkeyed,
		DiedUnforwarded:  s.ledger.Unforwarded(),
		OldestPendingAge: millis(max(0, e.now-s.ledger.OldestSince())), Objective: s.Objective,
		PausedAt: timeOf(pausedAt[NoClass]), Gone: gone, BreakerOpenedAt: timeOf(s.breakerOpenedAt), CatchingUp: s.cursor != nil,
		Consumers: len(s.consumers), Receivers: len(s.receivers), InMemory: s.ledger.InMemory(), Latency: s.latency,
	}
	for class := NoClass + 1; class < NumClasses; class++ {
		if pausedAt[class] != 0 {
			stats.PausedClasses = append(stats.PausedClasses, class)
		}
	}
	return stats
}

// NamespaceStats counts since start-up.
type NamespaceStats struct {
	Commits, CommitBytes, Reloads int64
	CommitLatency                 Histogram
}

// NamespaceStats returns the namespace's own counters.
func (n *Namespace) NamespaceStats() NamespaceStats {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.stats
}

// The upper bounds of a Backlog's buckets.
var (
	BacklogAgeBounds     = [...]time.Duration{10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 24 * time.Hour}
	BacklogAttemptBounds = [...]uint32{0, 1, 2, 5, 20}
)

const blockedKeysShown = 20

// Backlog breaks down the pending records. Buckets work as in Histogram.
type Backlog struct {
	ByAge      [len(BacklogAgeBounds) + 1]int64
	ByAttempts [len(BacklogAttemptBounds) + 1]int64
	ByWait     [NumWaits]int64
	// BeyondWindow counts the pending records that are only on disk; they are in no bucket.
	BeyondWindow int64
	// BlockedKeys holds the 20 keys with the most records behind a failed or dead-lettered one.
	BlockedKeys []BlockedKey
}

// BlockedKey is a key whose first record has failed.
type BlockedKey struct {
	// Head is the record that the others wait for; its Key is the key.
	Head    Record
	Waiting int64
}

// Backlog walks the window in slices, so it does not stall deliveries.
func (n *Namespace) Backlog(ctx context.Context, name string) (backlog Backlog, _ error) {
	e, s, err := n.find(name)
	if err != nil {
		return backlog, err
	}
	var heads []foundRecord
	var waiting []int
	visit := func(r *ledger.Record) {
		if r.State == Pending {
			backlog.ByAge[bucket(BacklogAgeBounds[:], millis(e.now-r.Since))]++
			backlog.ByAttempts[bucket(BacklogAttemptBounds[:], r.Attempt)]++
			backlog.ByWait[s.waitOf(e.now, r)]++
		}
		if behind := s.ledger.Blocks(r); behind > 0 && (len(waiting) < blockedKeysShown || behind > waiting[blockedKeysShown-1]) {
			at := 0
			for at < len(waiting) && waiting[at] >= behind {
				at++
			}
			keep := min(len(waiting)+1, blockedKeysShown)
			heads, waiting = slices.Insert(heads, at, foundRecord{s, r.Snapshot()})[:keep], slices.Insert(waiting, at, behind)[:keep]
		}
	}
	for from := uint64(0); from != math.MaxUint64 && err == nil; {
		err = cmp.Or(ctx.Err(), e.locked(func() error {
			from = s.ledger.Walk(from, math.MaxUint64, visit)
			backlog.BeyondWindow = s.ledger.Shelved()
			return nil
		}))
	}
	if err != nil {
		return backlog, err
	}
	records, err := e.describe(ctx, heads)
	for i, head := range records {
		backlog.BlockedKeys = append(backlog.BlockedKeys, BlockedKey{head, int64(waiting[i])})
	}
	return backlog, err
}
