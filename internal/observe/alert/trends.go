package alert

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/text/units"
)

// A rise is sustained once this many separate looks within the window have found more.
const sustainedLooks = 3

type classCounts = [ledger.NumClasses]int64

// trends follows one subscription's totals from look to look.
type trends struct {
	id                        uint32
	kept, dropped, duplicates trend
	// old counts the dead letters that were there before the latest ones began to come, and so are no news.
	old classCounts
}

func (t *trends) rising() bool { return len(t.kept.steps) > 0 }

// trendsOf takes in a look. Forwarded dead letters are left out: that is how queues build delays and retry loops.
func (c *subscriptionCheck) trendsOf(s *admin.Standing) *trends {
	stats, t := &s.Stats, c.trends[s.Settings.Name]
	if t == nil || t.id != s.Settings.ID {
		t = &trends{id: s.Settings.ID}
		for class := range t.old {
			t.old[class] = max(0, stats.DeadByClass[class]-stats.Kept[class])
		}
		if r := c.firing(DeadLetters, s.Settings.Name); r != nil {
			copy(t.old[:], r.OldDeadLetters)
		}
		// This total is stored, and the others start with the server.
		if c.trends == nil {
			t.duplicates.total = stats.Duplicates
		}
	}
	t.kept.observe(ledger.Sum(&stats.Kept), stats.At, c.config.Window)
	t.dropped.observe(stats.Dropped, stats.At, c.config.Window)
	t.duplicates.observe(stats.Duplicates, stats.At, c.config.Window)
	return t
}

// recallBurst is for the first look. Dead letters that came just before a restart may have had none, and
// the stored run of failures counts them exactly where each failure was a death.
func (c *subscriptionCheck) recallBurst(ctx context.Context, ns *broker.Namespace, s *admin.Standing, t *trends) error {
	recent := &s.Stats.Recent
	class, began := recent.Failure.Class, commit.TimeOf(recent.Run.Since)
	unseen := min(recent.Run.Events-s.Stats.Kept[class], t.old[class])
	if unseen <= 0 || class.Retryable() || recent.Death.Seq != recent.Failure.Seq || s.Stats.At.Sub(began) >= c.config.Window ||
		c.firing(DeadLetters, s.Settings.Name) != nil {
		return nil
	}
	// If the burst has been repaired, those that are left are older.
	latest, err := ns.Records.Unsettled(ctx, s.Settings.Name, recent.Death.Seq)
	if len(latest) > 0 && latest[0].State == ledger.DeadLettered {
		t.old[class] -= unseen
		t.kept.steps = slices.Insert(t.kept.steps, 0, step{began, unseen})
	}
	if errors.Is(err, errs.ErrNotFound) || errors.Is(err, errs.ErrDamaged) {
		return nil // One subscription must not hold up the alerts of the others.
	}
	return err
}

func (c *subscriptionCheck) appendTrends(conditions []Condition, s *admin.Standing, t *trends) []Condition {
	window := c.config.Window
	if condition, holds := c.newDeadLetters(s, t); holds {
		conditions = append(conditions, condition)
	} else if n := t.dropped.rise(); n >= c.config.DeadLetters && len(t.dropped.steps) >= sustainedLooks {
		what := fmt.Sprintf("%s expired or overflowed in %s, and were discarded", units.Plural(n, "event"), roughly(window))
		conditions = append(conditions, Condition{Alert: alertOn(s, DeadLetters, Warning, t.dropped.steps[0].at, what), Relearn: window})
	}
	if n := t.duplicates.rise(); n >= c.config.Duplicates {
		what := fmt.Sprintf("its receiver suppressed %s in %s", units.Plural(n, "duplicate"), roughly(window))
		conditions = append(conditions, Condition{Alert: alertOn(s, Duplicates, Info, t.duplicates.steps[0].at, what), Relearn: window})
	}
	return conditions
}

// newDeadLetters holds from when enough have come within the window until fewer than that are left unrepaired.
func (c *subscriptionCheck) newDeadLetters(s *admin.Standing, t *trends) (_ Condition, holds bool) {
	firing := c.firing(DeadLetters, s.Settings.Name)
	var fresh classCounts
	for class, held := range s.Stats.DeadByClass {
		if held < t.old[class] || firing == nil && !t.rising() {
			t.old[class] = held
		}
		fresh[class] = held - t.old[class]
	}
	count := ledger.Sum(&fresh)
	if count < c.config.DeadLetters || firing == nil && t.kept.rise() < c.config.DeadLetters {
		return Condition{}, false
	}
	class, ofClass := delivery.Commonest(fresh)
	what := fmt.Sprintf("%s, all %s", units.Plural(count, "new dead letter"), class)
	if ofClass < count {
		what = fmt.Sprintf("%s, %s of them %s", units.Plural(count, "new dead letter"), units.Number(ofClass), class)
	}
	if f := s.Health.Find(admin.AllFailing); f != nil && f.Cause == s.Health.Cause {
		what += "; " + f.Cause
	}
	var since time.Time
	if t.rising() {
		since = t.kept.steps[0].at
	}
	return Condition{Alert: alertOn(s, DeadLetters, Warning, since, what), oldDeadLetters: slices.Clone(t.old[:])}, true
}

// trend follows a running total, and keeps the steps by which it rose within a window.
type trend struct {
	total int64
	steps []step
}

type step struct {
	at time.Time
	by int64
}

func (t *trend) observe(total int64, now time.Time, window time.Duration) {
	if total < t.total {
		t.total = 0 // The namespace has been loaded again.
	}
	if total > t.total {
		t.steps = append(t.steps, step{now, total - t.total})
	}
	t.total = total
	t.steps = slices.DeleteFunc(t.steps, func(s step) bool { return now.Sub(s.at) >= window })
}

func (t *trend) rise() (sum int64) {
	for _, s := range t.steps {
		sum += s.by
	}
	return sum
}
