package alert

import (
	"context"
	"fmt"
	"time"

	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/text/units"
)

const (
	// A breaker that closes again at its first probes has done its job without anyone's help.
	breakerPatience = 5 * time.Second
	// A breaker starts closed, and needs some failed attempts to open again.
	breakerRelearn = 2 * time.Minute
	// Reads that have failed for a minute are no passing fault.
	unreadablePatience = time.Minute
)

// subscriptionCheck turns the findings of the diagnosis into conditions, once they have lasted.
type subscriptionCheck struct {
	config Config
	// firing returns the record of an alert that is firing, or nil.
	firing func(kind, subscription string) *record
	// trends is nil before the first look.
	trends map[string]*trends
	// A namespace that was calm stays so until its next commit, which spares idle ones the walk.
	calm        bool
	calmCommits int64
}

func (c *subscriptionCheck) check(ctx context.Context, ns *broker.Namespace) ([]Condition, error) {
	commits := ns.Stats().Commits
	if c.calm && commits == c.calmCommits {
		return nil, nil
	}
	all, err := admin.WorthWatching(ctx, ns)
	if err != nil {
		return nil, err
	}

	var conditions []Condition
	current := make(map[string]*trends, len(all))
	calm := true
	for i := range all {
		s := &all[i]
		t := c.trendsOf(s)
		if c.trends == nil {
			if err := c.recallBurst(ctx, ns, s, t); err != nil {
				return nil, err
			}
		}
		current[s.Settings.Name] = t
		conditions = c.appendFindings(conditions, s)
		conditions = c.appendTrends(conditions, s, t)
		calm = calm && s.Stats.Pending == 0 && !s.Stats.CatchingUp && s.Stats.Recent.Streak.Attempts == 0 && !t.rising()
	}
	c.trends, c.calm, c.calmCommits = current, calm && len(conditions) == 0, commits
	return conditions, nil
}

func (c *subscriptionCheck) appendFindings(conditions []Condition, s *admin.Standing) []Condition {
	stats := &s.Stats
	// raise adds the summary of the diagnosis, where that blames something else.
	raise := func(kind string, severity Severity, f *admin.Finding) *Condition {
		what := f.Cause
		if lead := &s.Health; lead.Cause != f.Cause && (f.Class == ledger.NoClass || lead.Class != f.Class) {
			what += "; " + lead.Cause
		}
		conditions = append(conditions, Condition{Alert: alertOn(s, kind, severity, f.Since, what)})
		return &conditions[len(conditions)-1]
	}
	// keep is for an alert that can be neither confirmed nor ruled out yet.
	keep := func(kind string) {
		if r := c.firing(kind, stats.Subscription); r != nil {
			conditions = append(conditions, Condition{Alert: r.Alert})
		}
	}
	if f := s.Health.Find(admin.PastObjective); f != nil {
		raise(OldestPendingAge, Critical, f)
	}
	if f := s.Health.Find(admin.EndpointGone); f != nil {
		raise(EndpointGone, Critical, f)
	}
	if f := s.Health.Find(admin.Unreadable); f != nil {
		condition := raise(BacklogUnreadable, Critical, f)
		condition.For, condition.Relearn = min(unreadablePatience, c.config.StuckAfter), unreadablePatience
		condition.Detail += " " + f.Advice
	}
	if f := s.Health.Find(admin.BreakerOpen); f != nil {
		raise(BreakerOpen, Warning, f).For = breakerPatience
	} else if stats.Recent.Streak.Attempts > 0 && stats.At.Sub(stats.StartedAt) < breakerRelearn {
		keep(BreakerOpen)
	}
	if !stats.PausedAt.IsZero() {
		return conditions
	}

	// Time spent paused is nobody's fault, so a resume starts each clock again.
	lasted := func(since time.Time) bool {
		return min(stats.At.Sub(since), stats.At.Sub(stats.ResumedAt)) >= c.config.StuckAfter
	}

	// Workers need time to come back after a restart, and until they do, nothing shows that they were there before it.
	absent := s.Health.Find(admin.NoConsumer)
	deserted := absent != nil && lasted(absent.Since) && (lasted(stats.StartedAt) || c.firing(NoConsumer, stats.Subscription) != nil)
	if deserted {
		raise(NoConsumer, Warning, absent)
	}
	// Failures that ended within moments, and are not being retried, were a burst of dead letters.
	if f := s.Health.Find(admin.AllFailing); f != nil && lasted(f.Since) && !deserted {
		if _, retrying := stats.Retrying(); retrying > 0 || commit.TimeOf(stats.Recent.Failure.At).Sub(f.Since) >= c.config.StuckAfter/2 {
			raise(AllFailing, Critical, f)
		}
	}
	if f := s.Health.Find(admin.KeyBlocked); f != nil && lasted(f.Since) {
		raise(KeyBlocked, Critical, f)
	} else if !stats.KeysCounted && stats.OldestPendingAge >= c.config.StuckAfter {
		keep(KeyBlocked)
	}
	return conditions
}

func alertOn(s *admin.Standing, kind string, severity Severity, since time.Time, what string) Alert {
	detail := s.Settings.Name + ": " + what + "; " + describeBacklog(&s.Stats, kind == OldestPendingAge) + "."
	return Alert{Kind: kind, Subscription: s.Settings.Name, Severity: severity, Since: since, Detail: detail}
}

func describeBacklog(s *delivery.Stats, withAge bool) string {
	switch {
	case s.Pending == 0:
		return "nothing is pending"
	case withAge:
		return fmt.Sprintf("%s pending, the oldest for %s", units.Number(s.Pending), roughly(s.OldestPendingAge))
	}
	return units.Number(s.Pending) + " pending"
}

// roughly drops the seconds of a long age, so that a stuck alert's text is seldom rewritten.
func roughly(d time.Duration) string {
	if d >= 10*time.Minute {
		d = d.Truncate(time.Minute)
	}
	return units.Roughly(d, "")
}
