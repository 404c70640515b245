package alert

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/text/units"
)

const (
	// A breaker that closes again at its first probes has done its job without anyone's help.
	breakerPatience = 5 * time.Second
	// A breaker starts closed, and needs some failed attempts to open again.
	breakerRelearn = 2 * time.Minute
	// A rise is sustained once this many separate looks within the window have found more.
	sustainedLooks = 3
)

// subscriptionCheck finds the conditions that show in a subscription's stats.
type subscriptionCheck struct {
	config Config
	trends map[string]*trends
	// A namespace that was calm stays so until its next commit, which spares idle ones the walk.
	calm        bool
	calmCommits int64
}

type trends struct{ deadLetters, duplicates trend }

func (c *subscriptionCheck) check(_ context.Context, ns *broker.Namespace) ([]Condition, error) {
	commits := ns.Stats().Commits
	if c.calm && commits == c.calmCommits {
		return nil, nil
	}
	all, err := ns.Subscriptions.AllStats()
	if err != nil {
		return nil, err
	}

	now := ns.Now()
	var conditions []Condition
	current := make(map[string]*trends, len(all))
	calm := true
	for i := range all {
		s := &all[i]
		t := c.trends[s.Subscription]
		if t == nil {
			t = new(trends)
		}
		current[s.Subscription] = t
		// Forwarding is how queues build delays and retry loops, so it is no sign of trouble.
		t.deadLetters.observe(s.DiedUnforwarded, now, c.config.Window)
		t.duplicates.observe(s.Duplicates, now, c.config.Window)
		conditions = c.appendConditions(conditions, s, t, now)
		calm = calm && (s.Objective == 0 || s.Pending == 0 && !s.CatchingUp)
	}
	c.trends, c.calm, c.calmCommits = current, calm && len(conditions) == 0, commits
	return conditions, nil
}

func (c *subscriptionCheck) appendConditions(conditions []Condition, s *delivery.Stats, t *trends, now time.Time) []Condition {
	alert := func(kind string, severity Severity, since time.Time, what string) Alert {
		detail := s.Subscription + ": " + what + "; " + describeBacklog(s) + "."
		return Alert{Kind: kind, Subscription: s.Subscription, Severity: severity, Since: since, Detail: detail}
	}
	window := c.config.Window

	if admin.Late(s) {
		what := "past its objective of " + roughly(s.Objective)
		conditions = append(conditions, Condition{Alert: alert(OldestPendingAge, Critical, now.Add(s.Objective-s.OldestPendingAge), what)})
	}
	if s.Gone {
		what := "its endpoint answered that it is gone"
		conditions = append(conditions, Condition{Alert: alert(EndpointGone, Critical, s.PausedAt, what)})
	}
	if !s.BreakerOpenedAt.IsZero() {
		what := "its breaker is open, so only probes are sent"
		conditions = append(conditions, Condition{
			Alert: alert(BreakerOpen, Warning, s.BreakerOpenedAt, what), For: breakerPatience, Relearn: breakerRelearn,
		})
	}
	if n := t.deadLetters.rise(); n >= c.config.DeadLetters && len(t.deadLetters.steps) >= sustainedLooks {
		what := fmt.Sprintf("%d new dead letters in %s", n, roughly(window))
		if class, _ := delivery.Commonest(s.DeadByClass); class != ledger.NoClass {
			what += ", mostly " + class.String()
		}
		conditions = append(conditions, Condition{Alert: alert(DeadLetters, Warning, t.deadLetters.steps[0].at, what), Relearn: window})
	}
	if n := t.duplicates.rise(); n >= c.config.Duplicates {
		what := fmt.Sprintf("its receiver suppressed %d duplicates in %s", n, roughly(window))
		conditions = append(conditions, Condition{Alert: alert(Duplicates, Info, t.duplicates.steps[0].at, what), Relearn: window})
	}
	return conditions
}

func describeBacklog(s *delivery.Stats) string {
	parts := []string{"nothing is pending"}
	if s.Pending > 0 {
		parts[0] = fmt.Sprintf("%d pending, the oldest for %s", s.Pending, roughly(s.OldestPendingAge))
	}
	if class := s.LeadingClass(); class != ledger.NoClass {
		parts = append(parts, "the leading error class is "+class.String())
	} else if s.Pending > 0 {
		parts = append(parts, "none has failed")
	}
	if !s.PausedAt.IsZero() {
		parts = append(parts, "it is paused")
	}
	return strings.Join(parts, "; ")
}

// roughly drops the seconds of a long age, so that a stuck alert's text is seldom rewritten.
func roughly(d time.Duration) string {
	if d >= 10*time.Minute {
		d = d.Truncate(time.Minute)
	}
	return units.Roughly(d, "")
}

// trend follows a running total, and keeps the steps by which it rose within a window.
type trend struct {
	started bool
	total   int64
	steps   []step
}

type step struct {
	at time.Time
	by int64
}

func (t *trend) observe(total int64, now time.Time, window time.Duration) {
	if t.started && total > t.total {
		t.steps = append(t.steps, step{now, total - t.total})
	}
	t.started, t.total = true, total
	t.steps = slices.DeleteFunc(t.steps, func(s step) bool { return now.Sub(s.at) >= window })
}

func (t *trend) rise() (sum int64) {
	for _, s := range t.steps {
		sum += s.by
	}
	return sum
}
