package admin

import (
	"cmp"
	"slices"
	"strings"

	"waybill/client"
	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// Late reports whether the oldest pending record has waited longer than the objective.
func Late(s *delivery.Stats) bool { return s.Objective > 0 && s.OldestPendingAge > s.Objective }

// The signs that a subscription is out of the ordinary. Each paused class is one more.
const (
	late        = "late"
	gone        = "endpoint gone"
	paused      = "paused"
	breakerOpen = "breaker open"
	deadLetters = "dead letters"
	retrying    = "retrying"
	catchingUp  = "catching up"
)

// signsOf takes the API's shape, which is all that the command line has. A diagnosis blames one of the signs.
func signsOf(s *client.Stats) (signs []string) {
	note := func(holds bool, sign string) {
		if holds {
			signs = append(signs, sign)
		}
	}
	note(s.Late, late)
	note(s.Gone, gone)
	note(s.Paused, paused)
	for _, class := range s.PausedClasses {
		note(true, string(class)+" "+paused)
	}
	note(!s.BreakerOpenedAt.IsZero(), breakerOpen)
	note(s.DeadLettered > 0, deadLetters)
	note(s.PendingByClass[s.LeadingClass] > 0 && !FromLimit(s.LeadingClass) && !s.Paused, retrying)
	note(s.CatchingUp, catchingUp)
	return signs
}

// FromLimit reports whether the class is one of delivery.LimitClasses.
func FromLimit(class client.Class) bool {
	return slices.ContainsFunc(delivery.LimitClasses, func(limit ledger.Class) bool { return limit.String() == string(class) })
}

// DescribeSigns lists all that is out of the ordinary, or says "ok".
func DescribeSigns(s *client.Stats) string {
	return cmp.Or(strings.Join(signsOf(s), ", "), string(client.Healthy))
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
