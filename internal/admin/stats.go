package admin

import (
	"slices"

	"waybill/client"
	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// Late reports whether the oldest pending record has waited longer than the objective.
func Late(s *delivery.Stats) bool { return s.Objective > 0 && s.OldestPendingAge > s.Objective }

// FromLimit reports whether the class is one of delivery.LimitClasses.
func FromLimit(class client.Class) bool {
	return slices.ContainsFunc(delivery.LimitClasses, func(limit ledger.Class) bool { return limit.String() == string(class) })
}

// StatsShape gives the stats as the API shows them.
func StatsShape(s delivery.Stats) client.Stats {
	classes := lists.Map(s.PausedClasses, func(class ledger.Class) client.Class { return client.Class(class.String()) })
	return client.Stats{
		Pending: s.Pending, InFlight: s.InFlight, Delayed: s.Delayed, InBackoff: s.InBackoff,
		Delivered: s.Delivered, DeadLettered: s.DeadLettered,
		OldestPendingAgeSeconds: s.OldestPendingAge.Seconds(), ObjectiveSeconds: s.Objective.Seconds(), Late: Late(&s),
		Discarded: s.Discarded, Forwarded: s.Forwarded, Duplicates: s.Duplicates,
		Attempts: s.Attempts, Retries: s.Retries, DeadLetteredTotal: s.DeadLetteredTotal, Unkeyed: s.Unkeyed,
		LeadingClass: client.Class(s.LeadingClass().String()), PendingByClass: byClass(s.PendingByClass),
		DeadByClass: byClass(s.DeadByClass), Failures: byClass(s.Failures),
		Paused: !s.PausedAt.IsZero(), PausedAt: s.PausedAt.UTC(), PausedClasses: classes,
		Gone: s.Gone, BreakerOpenedAt: s.BreakerOpenedAt.UTC(), CatchingUp: s.CatchingUp,
		Consumers: s.Consumers, Receivers: s.Receivers, FilterFailures: s.FilterFailures,
	}
}

func byClass(counts [ledger.NumClasses]int64) map[client.Class]int64 {
	shape := map[client.Class]int64{}
	for class := ledger.NoClass + 1; class < ledger.NumClasses; class++ {
		if counts[class] > 0 {
			shape[client.Class(class.String())] = counts[class]
		}
	}
	return shape
}
