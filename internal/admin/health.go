package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/text/units"
)

// Level is how much something needs an operator.
type Level int

// The levels, in rising order.
const (
	OK Level = iota
	Info
	Warning
	Critical
)

func (l Level) String() string { return [...]string{"ok", "info", "warning", "critical"}[l] }

// Health is the part of a diagnosis that the stats alone give, which is cheap enough for a list.
type Health struct {
	State client.Condition
	Level Level
	// Label is a word or two, Cause a short clause, and Advice what to do about it.
	Label, Cause, Advice string
	// Class is the failure that is blamed, if one is.
	Class ledger.Class
}

var classAdvice = [ledger.NumClasses]string{
	ledger.Timeout:        "The subscriber answers too slowly or not at all. Look at its load and at what it depends on. If the work is simply long, raise the timeout.",
	ledger.RateLimited:    "The subscriber is asking for less traffic. Raise its quota, or set a rate limit that it can take.",
	ledger.Auth:           "The subscriber refuses the credentials. Check the signing secret and the headers on both sides.",
	ledger.Unavailable:    "The subscriber cannot be reached, or fails on its side. Deliveries go on by themselves once it is back.",
	ledger.Rejected:       "The subscriber refuses these deliveries. Its reply usually says why.",
	ledger.WorkerLost:     "Workers die or outlast their lease before they answer. Look for crashes, or lengthen the lease.",
	ledger.Gone:           "The endpoint says that it no longer exists. Point the subscription at the new one and resume, or delete it.",
	ledger.InvalidPayload: "The subscriber cannot read these events, so they are not retried. Fix it, then redrive them; discard those that are wrong.",
	ledger.Expired:        "These events outlived their TTL before a worker took them. Redrive those that still matter.",
	ledger.Overflow:       "These events did not fit under the length limit. Add workers or raise the limit, then redrive them.",
}

// HealthOf names the leading cause of a subscription's trouble, if it has any.
func HealthOf(settings *catalog.Subscription, s *delivery.Stats) Health {
	h := leadingCause(settings, s)
	if Late(s) && h.Level < Critical {
		h.Level, h.Label = Critical, "Late"
	}
	return h
}

// leadingCause tries the causes from the one that stops the most deliveries to the one that stops the fewest.
func leadingCause(settings *catalog.Subscription, s *delivery.Stats) Health {
	failure, failing := s.Retrying()
	death, dead := delivery.Commonest(s.DeadByClass)
	signs := signsOf(new(StatsShape(*s)))
	shows := func(sign string) bool { return slices.Contains(signs, sign) }
	switch {
	case shows(gone):
		return Health{client.Paused, Critical, "Gone", "paused by its endpoint's 410", classAdvice[ledger.Gone], ledger.Gone}
	case shows(paused):
		return Health{client.Paused, Warning, "Paused", "paused, and still collecting", "Nothing is handed out until someone resumes it.", failure}
	case shows(breakerOpen):
		failure = cmp.Or(failure, ledger.Unavailable)
		return Health{client.Failing, Critical, "Breaker open", fmt.Sprintf("endpoint failing with %s", failure),
			classAdvice[failure] + " Until a probe succeeds, no attempts are spent.", failure}
	case len(s.PausedClasses) > 0:
		classes := strings.Join(lists.Map(s.PausedClasses, ledger.Class.String), ", ")
		return Health{client.Paused, Warning, "Class paused", "holding what failed with " + classes,
			"Other deliveries flow. Resume the class when its cause is fixed.", s.PausedClasses[0]}
	case shows(deadLetters) && s.DeadLettered >= failing:
		return Health{client.Failing, Warning, "Dead letters", fmt.Sprintf("%s dead-lettered by %s", units.Number(dead), death), classAdvice[death], death}
	case settings.Ordered && s.Pending > 0 && min(s.OpenTransactionAge, s.OldestPendingAge) >= longTransaction:
		return Health{client.Blocked, Warning, "Open transaction", "a Kafka transaction has held its keys for " + units.Roughly(s.OpenTransactionAge, " "),
			"Later events of those keys wait until it ends or times out. If it hangs, the alert transaction_hanging names it: start its producer again, or abort it.", ledger.NoClass}
	case shows(retrying):
		h := Health{client.Failing, Info, "Retrying", fmt.Sprintf("%s retrying after %s", units.Number(failing), failure), classAdvice[failure], failure}
		if shows(deadLetters) {
			h.Level, h.Cause = Warning, h.Cause+", and "+units.Plural(s.DeadLettered, "dead letter")
		}
		return h
	case shows(catchingUp):
		return Health{client.Recovering, Info, "Catching up", "reading earlier events from the log", "A replay or a late start is under way.", ledger.NoClass}
	case settings.Push == nil && s.Pending > s.Delayed+s.InBackoff && idle(s):
		return Health{client.Behind, Info, "No workers", "nothing is asking for deliveries", startAWorker, ledger.NoClass}
	case shows(late):
		return Health{client.Behind, Info, "Late", "no failures: the subscriber is too slow",
			"Add workers or concurrency. If most records wait on their key, one busy key is the limit.", ledger.NoClass}
	}
	return Health{State: client.Healthy, Label: "Healthy"}
}

// longTransaction is how long a transaction and a record must both have waited for one to be blamed for the other.
const longTransaction = 30 * time.Second

const startAWorker = "No worker is connected or waiting at this moment. Check that the subscriber is running."

func idle(s *delivery.Stats) bool { return s.InFlight == 0 && s.Consumers+s.Receivers == 0 }
