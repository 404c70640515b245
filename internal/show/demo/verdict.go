package demo

import (
	"fmt"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/base/lists"
)

// Report is what a run of the demo found.
type Report struct {
	Subscribers []Tally `json:"subscribers"`
	// Trace is the delivery record, in each subscription, of the event that met the most trouble.
	Trace    []client.Record `json:"trace"`
	Promises []Promise       `json:"promises"`
}

// Tally is one subscriber's counts. All but DeadLetters are the receiver's own.
type Tally struct {
	Name                 string `json:"name"`
	Delivered            int    `json:"delivered"`
	Retried              int    `json:"retried"`
	DuplicatesSuppressed int    `json:"duplicates_suppressed"`
	DeadLetters          int    `json:"dead_letters"`
}

// Promise is one part of the verdict.
type Promise struct {
	Text string `json:"text"`
	// Broken says how, and is empty if the promise was kept.
	Broken string `json:"broken,omitempty"`
}

// Kept reports whether every promise was.
func (r *Report) Kept() bool {
	return !slices.ContainsFunc(r.Promises, func(p Promise) bool { return p.Broken != "" })
}

// update is a published event.
type update struct {
	id, shipment, body string
	malformed          bool
}

// evidence is everything that one subscriber is judged on.
type evidence struct {
	name string
	// published is in order of publishing.
	published []update
	calls     []call
	// The first duringOutage events were published before the warehouse came back, at outageEnd.
	duringOutage int
	outageEnd    time.Time
	stats        client.Stats
}

// Each rule returns how its promise broke for one subscriber, or "".
var rules = []struct {
	text  string
	check func(evidence) string
}{
	{"Every subscriber applied every valid update exactly once, across the restart.", appliedOnce},
	{"Each shipment's updates were applied in order.", inOrder},
	{"Every retry carried the same idempotency key; every request was signed and intact.", intact},
	{"The warehouse's outage delayed nobody else, and repeated nothing for them.", isolated},
	{"The malformed update became a dead letter at once, and blocked nothing.", deadLettered},
	{"The broker's records agree with what the receivers saw.", agrees},
}

func judge(all []evidence) *Report {
	report := new(Report)
	for _, e := range all {
		report.Subscribers = append(report.Subscribers, Tally{
			Name: e.name, Delivered: len(only(e.calls, applied)),
			Retried:              len(lists.Filter(e.calls, func(c call) bool { return c.attempt > 1 })),
			DuplicatesSuppressed: len(only(e.calls, suppressed)), DeadLetters: int(e.stats.DeadLettered),
		})
	}
	for _, rule := range rules {
		promise := Promise{Text: rule.text}
		for _, e := range all {
			if how := rule.check(e); how != "" {
				promise.Broken = e.name + " " + how
				break
			}
		}
		report.Promises = append(report.Promises, promise)
	}
	return report
}

func callsFor(calls []call, u update) []call {
	return lists.Filter(calls, func(c call) bool { return c.eventID == u.id })
}

func appliedOnce(e evidence) string {
	for _, u := range e.published {
		if n := len(only(callsFor(e.calls, u), applied)); n != 1 && !u.malformed {
			return fmt.Sprintf("applied %s %d times", u.id, n)
		}
	}
	return ""
}

func (e evidence) position(c call) int {
	return slices.IndexFunc(e.published, func(u update) bool { return u.id == c.eventID })
}

func inOrder(e evidence) string {
	latest := map[string]int{}
	for _, c := range only(e.calls, applied) {
		if i := e.position(c); i >= 0 {
			shipment := e.published[i].shipment
			if i < latest[shipment] {
				return fmt.Sprintf("applied %s after a later update of %s", c.eventID, shipment)
			}
			latest[shipment] = i
		}
	}
	return ""
}

func intact(e evidence) string {
	for _, c := range e.calls {
		switch i := e.position(c); {
		case i < 0:
			return fmt.Sprintf("got %q, which was never published", c.eventID)
		case c.idempotencyKey != c.eventID+":"+e.name:
			return fmt.Sprintf("got %s under the key %q", c.eventID, c.idempotencyKey)
		case c.result == refusedAsForged:
			return "got a wrong signature on " + c.eventID
		case c.body != e.published[i].body:
			return "got a changed body for " + c.eventID
		}
	}
	return ""
}

func isolated(e evidence) string {
	if e.name == warehouse {
		return ""
	}
	for i, u := range e.published {
		calls := callsFor(e.calls, u)
		if i < e.duringOutage && (len(calls) == 0 || calls[0].at.After(e.outageEnd)) {
			return "did not get " + u.id + " while the warehouse was down"
		}
		// The email service's repeats come from its own timeouts.
		if len(calls) > 1 && e.name != email {
			return fmt.Sprintf("was sent %s %d times", u.id, len(calls))
		}
	}
	return ""
}

func deadLettered(e evidence) string {
	for _, u := range e.published {
		// If a refusal comes after the email service's short deadline, it is rightly asked again.
		n := len(only(callsFor(e.calls, u), refusedAsMalformed))
		if u.malformed && (n == 0 || n > 1 && e.name != email) {
			return fmt.Sprintf("refused %s %d times", u.id, n)
		}
	}
	if e.stats.DeadLettered != 1 {
		return fmt.Sprintf("has %d dead letters", e.stats.DeadLettered)
	}
	return ""
}

func agrees(e evidence) string {
	appliedCount, repeats := int64(len(only(e.calls, applied))), int64(len(only(e.calls, suppressed)))
	switch s := e.stats; {
	case s.Pending != 0:
		return fmt.Sprintf("still has %d pending", s.Pending)
	case s.Delivered != appliedCount:
		return fmt.Sprintf("applied %d, and the broker counts %d", appliedCount, s.Delivered)
	case s.Duplicates > repeats || s.Duplicates == 0 && repeats > 0:
		return fmt.Sprintf("suppressed %d duplicates, and the broker counts %d", repeats, s.Duplicates)
	}
	return ""
}
