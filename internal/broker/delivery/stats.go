package delivery

import (
	"cmp"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/core/ledger"
)

// Stats is how a subscription stands.
type Stats struct {
	Subscription string
	// At is when it was taken, and StartedAt when the namespace was loaded.
	At, StartedAt time.Time
	// These count records now. Pending includes InFlight, Delayed and InBackoff.
	Pending, InFlight, Delayed, InBackoff, DeadLettered int64
	// PendingByClass is by last failure; index NoClass holds those that have not failed.
	PendingByClass, DeadByClass [ledger.NumClasses]int64
	// These are totals, which only rise and survive restarts. Retries counts attempts that followed
	// a failure, and DeadLetteredTotal every death, whatever became of the dead letter.
	Delivered, Discarded, Forwarded, Duplicates, Attempts, Retries, DeadLetteredTotal int64
	Failures                                                                          [ledger.NumClasses]int64
	// Unkeyed is the total of the events that lacked the field by which the subscription orders.
	Unkeyed int64
	// FilterFailures counts, by reason and since start-up, the events on which a binding's filter failed.
	FilterFailures map[string]int64
	// Of the deaths since start-up that did not lead to a forward, Kept counts by class those that
	// stayed as dead letters, and Dropped those that were discarded at once.
	Kept    [ledger.NumClasses]int64
	Dropped int64
	Recent  ledger.Recent
	// Blockages is as of the latest count; see CountBlockedKeys. Without KeysCounted there has been none, and one is needed.
	Blockages   Blockages
	KeysCounted bool
	// DelayQueue says that events are meant to expire here, and so be forwarded.
	DelayQueue bool
	// WorkerSeenAt is when a worker last asked, answered or left, and ResumedAt when a pause of the
	// whole last ended. Each is zero if that has not happened since start-up.
	WorkerSeenAt, ResumedAt time.Time

	OldestPendingAge time.Duration
	Objective        time.Duration
	// OpenTransactionAge is how long, since start-up, the oldest open transaction has had records here.
	OpenTransactionAge time.Duration
	// PausedAt is zero unless the whole subscription is paused. Gone says that its endpoint's 410 did it.
	PausedAt      time.Time
	Gone          bool
	PausedClasses []ledger.Class
	// BreakerOpenedAt is zero while the breaker is closed.
	BreakerOpenedAt time.Time
	CatchingUp      bool
	Unreadable      Unreadable
	// Consumers counts attached consumers, Receivers the receives that are waiting.
	Consumers, Receivers int
	// InMemory is how many of its records are in memory.
	InMemory int
	// PagesToLoad counts the pages of records that start-up has yet to read.
	PagesToLoad int64
	// Latency is from due to delivered.
	Latency commit.Histogram
}

// LeadingClass is the commonest last failure among pending records, else among dead letters, else NoClass.
// It describes the backlog. Retrying and LatestDeath describe the present.
func (s *Stats) LeadingClass() ledger.Class {
	pending, _ := Commonest(s.PendingByClass)
	dead, _ := Commonest(s.DeadByClass)
	return cmp.Or(pending, dead)
}

// Retrying counts the pending records whose last attempt failed, and gives the class of the latest
// failure among them, or else the commonest. Those that were redriven count once something has failed since.
func (s *Stats) Retrying() (class ledger.Class, count int64) {
	var counts [ledger.NumClasses]int64
	for c := ledger.NoClass + 1; c.Retryable(); c++ {
		counts[c] = s.PendingByClass[c]
	}
	if count = ledger.Sum(&counts); s.Recent.Redriven {
		count = min(count, s.InBackoff)
	}
	if count == 0 {
		return ledger.NoClass, 0
	}
	return latestOrCommonest(s.Recent.Failure.Class, counts), count
}

// LatestDeath is the class of the latest dead letter if any of that class is left, or else the commonest.
func (s *Stats) LatestDeath() ledger.Class {
	return latestOrCommonest(s.Recent.Death.Class, s.DeadByClass)
}

func latestOrCommonest(latest ledger.Class, counts [ledger.NumClasses]int64) ledger.Class {
	if counts[latest] == 0 {
		latest, _ = Commonest(counts)
	}
	return latest
}

// LimitClasses are those that a subscription's own limits give. A pending record that has one
// was redriven, and has not failed since.
var LimitClasses = []ledger.Class{ledger.Expired, ledger.Overflow}

// Commonest gives the class of failure with the highest count, and that count; NoClass if there is none.
func Commonest(counts [ledger.NumClasses]int64) (class ledger.Class, count int64) {
	for c := ledger.NoClass + 1; c < ledger.NumClasses; c++ {
		if counts[c] > count {
			class, count = c, counts[c]
		}
	}
	return class, count
}

// Stats returns a subscription's stats.
func (ss Subscriptions) Stats(name string) (Stats, error) {
	d := ss.Current()
	return view(d, name, func(s *subscription) (Stats, error) { return d.stats(s), nil })
}

// AllStats returns every subscription's stats, by name.
func (ss Subscriptions) AllStats() ([]Stats, error) {
	d := ss.Current()
	return viewAll(d, d.stats)
}

func (d *Dispatcher) stats(s *subscription) Stats {
	c, status := s.ledger.Counters(), s.ledger.Status()
	stats := Stats{
		Subscription: s.Name, Pending: ledger.Sum(&c.Pending), InFlight: c.InFlight, DeadLettered: ledger.Sum(&c.Dead),
		Delayed: status.Delayed, InBackoff: status.InBackoff, PendingByClass: c.Pending, DeadByClass: c.Dead,
		Delivered: c.Delivered, Discarded: c.Discarded, Forwarded: c.Forwarded, Duplicates: c.Duplicates,
		Attempts: c.Attempts, Retries: c.Retries, DeadLetteredTotal: c.Died, Failures: c.Failures, Unkeyed: c.Unkeyed,
		At: commit.TimeOf(d.commits.Now), StartedAt: commit.TimeOf(d.startedAt), WorkerSeenAt: commit.TimeOf(s.workerSeenAt), ResumedAt: commit.TimeOf(s.resumedAt),
		Kept: status.Kept, Dropped: status.Dropped, Recent: *s.ledger.Recent(), DelayQueue: s.delayQueue(), OpenTransactionAge: d.openTransactionAge(s),
		OldestPendingAge: millis(max(0, d.commits.Now-status.OldestSince)), Objective: s.Objective,
		PausedAt: commit.TimeOf(status.PausedAt[ledger.NoClass]), Gone: status.Gone, BreakerOpenedAt: commit.TimeOf(s.breakerOpenedAt), CatchingUp: s.cursor != nil,
		Consumers: len(s.consumers), Receivers: len(s.receivers), InMemory: int(status.InMemory), PagesToLoad: status.Unloaded, Latency: s.latency,
	}
	stats.FilterFailures, stats.Unreadable = s.FilterFailures(), d.unreadable(s)
	stats.Blockages, stats.KeysCounted = s.blockages()
	for class := ledger.NoClass + 1; class < ledger.NumClasses; class++ {
		if status.PausedAt[class] != 0 {
			stats.PausedClasses = append(stats.PausedClasses, class)
		}
	}
	return stats
}
