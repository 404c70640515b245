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
	// DiedUnforwarded counts the deaths since start-up that did not lead to a forward.
	DiedUnforwarded int64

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
func (s *Stats) LeadingClass() ledger.Class {
	pending, _ := s.Retrying()
	dead, _ := Commonest(s.DeadByClass)
	return cmp.Or(pending, dead)
}

// Retrying is Commonest for the pending records whose last attempt failed.
func (s *Stats) Retrying() (class ledger.Class, count int64) {
	counts := s.PendingByClass
	for _, limit := range LimitClasses {
		counts[limit] = 0
	}
	return Commonest(counts)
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
		DiedUnforwarded: status.Unforwarded, OpenTransactionAge: d.openTransactionAge(s),
		OldestPendingAge: millis(max(0, d.commits.Now-status.OldestSince)), Objective: s.Objective,
		PausedAt: commit.TimeOf(status.PausedAt[ledger.NoClass]), Gone: status.Gone, BreakerOpenedAt: commit.TimeOf(s.breakerOpenedAt), CatchingUp: s.cursor != nil,
		Consumers: len(s.consumers), Receivers: len(s.receivers), InMemory: int(status.InMemory), PagesToLoad: status.Unloaded, Latency: s.latency,
	}
	stats.FilterFailures = s.FilterFailures()
	for class := ledger.NoClass + 1; class < ledger.NumClasses; class++ {
		if status.PausedAt[class] != 0 {
			stats.PausedClasses = append(stats.PausedClasses, class)
		}
	}
	return stats
}
