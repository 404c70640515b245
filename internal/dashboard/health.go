package dashboard

import (
	"cmp"
	"fmt"
	"strings"

	"waybill/internal/broker"
)

// level is how much a subscription needs an operator. Its name is a class of the style sheet.
type level int

const (
	levelOK level = iota
	levelInfo
	levelWarning
	levelCritical
)

func (l level) String() string { return [...]string{"ok", "info", "warning", "critical"}[l] }

// health is a subscription's stats read as a diagnosis.
type health struct {
	Level level
	// Label is a word or two, Cause a short clause, and Advice what to do next.
	Label, Cause, Advice string
	// Class is the failure that is blamed, if one is.
	Class broker.Class
}

var classAdvice = [broker.NumClasses]string{
	broker.Timeout:        "The subscriber answers too slowly or not at all. Look at its load and at what it depends on. If the work is simply long, raise the timeout.",
	broker.RateLimited:    "The subscriber is asking for less traffic. Raise its quota, or set a rate limit that it can take.",
	broker.Auth:           "The subscriber refuses the credentials. Check the signing secret and the headers on both sides.",
	broker.Unavailable:    "The subscriber cannot be reached, or fails on its side. Deliveries go on by themselves once it is back.",
	broker.Rejected:       "The subscriber refuses these deliveries. Its reply usually says why.",
	broker.WorkerLost:     "Workers die or outlast their lease before they answer. Look for crashes, or lengthen the lease.",
	broker.Gone:           "The endpoint says that it no longer exists. Point the subscription at the new one and resume, or delete it.",
	broker.InvalidPayload: "The subscriber cannot read these events, so they are not retried. Fix it, then redrive them; discard those that are wrong.",
	broker.Expired:        "These events outlived their TTL before a worker took them. Redrive those that still matter.",
	broker.Overflow:       "These events did not fit under the length limit. Add workers or raise the limit, then redrive them.",
}

func late(s *broker.Stats) bool { return s.Objective > 0 && s.OldestPendingAge > s.Objective }

func diagnose(s *broker.Stats, push bool) health {
	h := leadingCause(s, push)
	if late(s) && h.Level < levelCritical {
		h.Level, h.Label = levelCritical, "Late"
	}
	return h
}

// leadingCause tries the causes from the one that stops the most deliveries to the one that stops the fewest.
func leadingCause(s *broker.Stats, push bool) health {
	failure, failing := broker.Commonest(s.PendingByClass)
	death, dead := broker.Commonest(s.DeadByClass)
	unattended := !push && s.Pending > s.Delayed+s.InBackoff && s.InFlight == 0 && s.Consumers+s.Receivers == 0
	switch {
	case s.Gone:
		return health{levelCritical, "Gone", "paused by its endpoint's 410", classAdvice[broker.Gone], broker.Gone}
	case !s.PausedAt.IsZero():
		return health{levelWarning, "Paused", "paused, and still collecting", "Nothing is handed out until someone resumes it.", failure}
	case !s.BreakerOpenedAt.IsZero():
		failure = cmp.Or(failure, broker.Unavailable)
		return health{levelCritical, "Breaker open", fmt.Sprintf("endpoint failing with %s", failure),
			classAdvice[failure] + " Until a probe succeeds, no attempts are spent.", failure}
	case len(s.PausedClasses) > 0:
		return health{levelWarning, "Class paused", "holding what failed with " + classList(s.PausedClasses),
			"Other deliveries flow. Resume the class when its cause is fixed.", s.PausedClasses[0]}
	case s.DeadLettered > 0 && s.DeadLettered >= failing:
		return health{levelWarning, "Dead letters", fmt.Sprintf("%s dead-lettered by %s", number(dead), death), classAdvice[death], death}
	case failing > 0:
		h := health{levelInfo, "Retrying", fmt.Sprintf("%s retrying after %s", number(failing), failure), classAdvice[failure], failure}
		if s.DeadLettered > 0 {
			h.Level, h.Cause = levelWarning, h.Cause+", and "+plural(s.DeadLettered, "dead letter")
		}
		return h
	case s.CatchingUp:
		return health{levelInfo, "Catching up", "reading earlier events from the log", "A replay or a late start is under way.", broker.NoClass}
	case unattended:
		return health{levelInfo, "No workers", "nothing is asking for deliveries", "No worker is connected or waiting at this moment. Check that the subscriber is running.", broker.NoClass}
	case late(s):
		return health{levelInfo, "Late", "no failures: the subscriber is too slow", "Add workers or concurrency. If most records wait on their key, one busy key is the limit.", broker.NoClass}
	}
	return health{Level: levelOK, Label: "Healthy"}
}

func classList(classes []broker.Class) string {
	names := make([]string, len(classes))
	for i, c := range classes {
		names[i] = c.String()
	}
	return strings.Join(names, ", ")
}
