package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// Blockage sums up the keys that are blocked by one kind of obstacle. It is zero if there are none.
type Blockage struct {
	// Waiting counts the pending records behind the obstacles, and Due those that wait on nothing else.
	Keys, Waiting, Due int64
	// Head is the obstacle with the oldest record behind it, and the rest describes that one.
	Head  event.ID
	Class ledger.Class
	// Since is when it began to hold a record back, and Until when a delay ends.
	Since, Until time.Time
}

// Blockages is indexed by obstacle.
type Blockages [ledger.NumObstacles]Blockage

// blockageCount is what a subscription's latest survey found. Every survey leaves one, so whoever
// reads the stats agrees with whoever asked for the survey.
type blockageCount struct {
	found Blockages
	// of is how the subscription stood, and is zero before the first count.
	of      tally
	endedAt time.Time
	cost    time.Duration
	// outdated is set once an obstacle that it found has gone by itself.
	outdated bool
}

// tally changes whenever the blocked keys may have.
type tally struct {
	pending, delayed, delivered, failures, dead, repaired, settingsAt int64
}

func (s *subscription) tally() tally {
	c := s.ledger.Counters()
	return tally{
		pending: ledger.Sum(&c.Pending), delayed: s.ledger.Delayed(), delivered: c.Delivered, failures: ledger.Sum(&c.Failures),
		dead: ledger.Sum(&c.Dead), repaired: s.ledger.Repaired(), settingsAt: s.UpdatedAt.UnixMilli(),
	}
}

// mayBlock says which obstacles the counters leave possible.
func (s *subscription) mayBlock() (may [ledger.NumObstacles]bool) {
	c := s.ledger.Counters()
	pending, delayed := ledger.Sum(&c.Pending), s.ledger.Delayed()
	if s.Ordered && pending > c.InFlight {
		may[ledger.DeadLetter] = s.HoldOnDeadLetter && ledger.Sum(&c.Dead) > 0
		may[ledger.Retry] = pending > 1 && pending > c.Pending[ledger.NoClass]
		may[ledger.Delay] = delayed > 0 && pending > delayed+c.InFlight
	}
	return may
}

// blockages leaves out what a repair since the count may have freed. counted is false while a key may be blocked unseen.
func (s *subscription) blockages() (found Blockages, counted bool) {
	may, last := s.mayBlock(), &s.surveys.blockage
	repaired := s.ledger.Repaired() - last.of.repaired
	counted = last.of != tally{} && !last.outdated
	for obstacle, b := range last.found {
		if may[obstacle] && b.Keys > repaired {
			b.Keys -= repaired
			found[obstacle] = b
		} else if may[obstacle] && b.Keys > 0 {
			counted = false
		}
	}
	return found, counted || !slices.Contains(may[:], true)
}

// describeBlockages reads the obstacles that a census names.
func (d *Dispatcher) describeBlockages(ctx context.Context, s *subscription, census *ledger.KeyCensus) (found Blockages, _ error) {
	for obstacle, o := range census.Obstructed {
		if o.Keys == 0 {
			continue
		}
		pages, err := d.pageAt(ctx, s, o.HeadSeq)
		if err != nil {
			return found, err
		}
		for _, page := range pages {
			if r := page.Find(o.HeadSeq); r != nil {
				b := Blockage{Keys: o.Keys, Waiting: o.Waiting, Due: o.Due, Head: r.Event, Class: r.Class}
				// From the first attempt, so that a retry which becomes a dead letter does not start the clock again.
				began := r.FirstAttemptAt
				if began == 0 {
					began = r.EndedAt
				}
				if b.Since = commit.TimeOf(max(began, o.WaitingSince)); ledger.Obstacle(obstacle) == ledger.Delay {
					b.Until = commit.TimeOf(r.Due)
				}
				found[obstacle] = b
			}
		}
	}
	return found, nil
}

const (
	// recountBudget is how long one call of CountBlockedKeys goes on to further subscriptions, and
	// recountTimeout how long it waits for a slow store.
	recountBudget  = 100 * time.Millisecond
	recountTimeout = 5 * time.Second
	// A large backlog is counted unasked for at most a part in recountFactor of the time, and only once
	// something in it has waited for recountAge. All together get a part in sharedRecountFactor.
	recountFactor       = 50
	sharedRecountFactor = 4
	recountAge          = 10 * time.Second
)

// CountBlockedKeys brings the stats' Blockages up to date. It passes over the subscriptions whose counters
// rule a blocked key out or have not changed, takes those checked longest ago first, and leaves large backlogs
// to the background. So it is quick, and regular calls reach them all.
func (ss Subscriptions) CountBlockedKeys(ctx context.Context) error {
	d, began := ss.Current(), time.Now()
	type stale struct {
		*subscription
		checkedAt time.Time
		small     bool
	}
	var large int64
	list, err := viewSome(d, func(s *subscription) (stale, bool) {
		may, last := s.mayBlock(), &s.surveys.blockage
		if !slices.Contains(may[:], true) || s.tally() == last.of {
			return stale{}, false
		}
		small := s.surveySize() <= smallBacklog
		if !small {
			if large++; d.wantsRecount(s) {
				d.largeSurveys(s)
			}
		}
		return stale{s, s.surveys.checkedAt, small}, small || last.found[ledger.Retry].Keys+last.found[ledger.Delay].Keys > 0
	})
	d.largeBacklogs.Store(large)
	slices.SortStableFunc(list, func(a, b stale) int { return a.checkedAt.Compare(b.checkedAt) })
	patient, cancel := context.WithTimeout(ctx, recountTimeout)
	defer cancel()
	for i := 0; i < len(list) && err == nil && (i == 0 || time.Since(began) < recountBudget); i++ {
		// Damage in one subscription must not keep the others from being counted. Its own diagnosis reports it.
		s := list[i].subscription
		if list[i].small {
			_, _ = d.smallSurvey(patient, s)
		} else {
			_ = d.confirmBlockages(patient, s)
		}
		err = d.commits.Locked(func() error { s.surveys.checkedAt = time.Now(); return nil })
	}
	return errors.Join(err, ctx.Err())
}

// confirmBlockages drops a retry or a delay that has ended since a large count, which may be minutes old.
func (d *Dispatcher) confirmBlockages(ctx context.Context, s *subscription) error {
	for _, obstacle := range []ledger.Obstacle{ledger.Retry, ledger.Delay} {
		head, err := commit.View(d.commits, func() (event.ID, error) { return s.surveys.blockage.found[obstacle].Head, nil })
		if err != nil || head == (event.ID{}) {
			continue
		}
		pages, err := d.pageAt(ctx, s, head.Seq)
		if err != nil {
			return err
		}
		err = d.commits.Locked(func() error {
			last, rules := &s.surveys.blockage, s.ledger.Rules(d.commits.Now)
			stands := func(page ledger.Page) bool {
				r := page.Find(head.Seq)
				return r != nil && rules.ObstacleOf(r) == obstacle
			}
			if last.found[obstacle].Head == head && !slices.ContainsFunc(pages, stands) {
				last.found[obstacle], last.outdated = Blockage{}, true
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *Dispatcher) wantsRecount(s *subscription) bool {
	last, now := &s.surveys.blockage, s.tally()
	switch keys := last.found[ledger.DeadLetter].Keys; {
	case millis(d.commits.Now-s.ledger.Status().OldestSince) < recountAge:
		return false
	case last.outdated || now.repaired != last.of.repaired || now.settingsAt != last.of.settingsAt:
		return true
	case keys > 0 && keys == now.dead && now.pending == last.of.pending && now.failures == last.of.failures:
		return false // Each dead letter blocks its key, and will until it is repaired. Nor has anything come to wait.
	}
	return time.Since(last.endedAt) > time.Duration(max(recountFactor, sharedRecountFactor*d.largeBacklogs.Load()))*last.cost
}
