package delivery

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

const (
	// smallBacklog is the most records that are counted for every call.
	smallBacklog = 20_000
	// A survey of more is reused for reuseFactor times as long as it took, which bounds the share of a core that polling takes.
	reuseFactor = 4
	// surveyPatience is how long after asking for such a survey QuickBacklog stops waiting for it.
	surveyPatience = time.Second
)

// smallSurveys lets the callers who arrive during one survey share the next.
type smallSurveys struct {
	begun atomic.Uint64
	// turn guards latest, which is the result of the survey numbered latestNumber.
	turn         sync.Mutex
	latest       *survey
	latestNumber uint64
}

// largeSurvey runs in the background. The rest is set, under the namespace's lock, before done is closed.
type largeSurvey struct {
	askedAt time.Time
	done    chan struct{}

	result  *survey
	err     error
	cost    time.Duration
	staleAt time.Time
}

// surveys is a subscription's part. The namespace's lock guards all but small.
type surveys struct {
	small             smallSurveys
	running, finished *largeSurvey
	blockage          blockageCount
	// checkedAt is when CountBlockedKeys last came to it.
	checkedAt time.Time
}

// Backlog counts all of a subscription's pending records. The count of a large backlog is shared
// between callers, and reused for a time in proportion to its cost.
func (ss Subscriptions) Backlog(ctx context.Context, name string) (Backlog, error) {
	return ss.Current().backlog(ctx, name, false)
}

// QuickBacklog is Backlog for a caller who cannot wait for a long count, and gets the one before, if any.
func (ss Subscriptions) QuickBacklog(ctx context.Context, name string) (Backlog, error) {
	return ss.Current().backlog(ctx, name, true)
}

func (d *Dispatcher) backlog(ctx context.Context, name string, quick bool) (Backlog, error) {
	calledAt := time.Now()
	var running, finished *largeSurvey
	var fairBy event.Field
	s, err := view(d, name, func(s *subscription) (*subscription, error) {
		running, finished = d.largeSurveys(s)
		fairBy = s.FairBy
		return s, nil
	})
	if err != nil {
		return Backlog{}, err
	}
	if running == nil && finished == nil {
		v, err := d.smallSurvey(ctx, s)
		if err != nil {
			return Backlog{}, err
		}
		return d.show(ctx, s, v)
	}
	if running != nil && (!quick || finished == nil || finished.cost < surveyPatience) {
		var impatient <-chan time.Time
		if quick {
			impatient = time.After(surveyPatience - time.Since(running.askedAt))
		}
		select {
		case <-running.done:
			finished = running
		case <-impatient:
		case <-d.commits.Done():
			return Backlog{}, d.commits.Err()
		case <-ctx.Done():
			return Backlog{}, ctx.Err()
		}
	}
	if finished == nil {
		return Backlog{}, nil
	} else if finished.err != nil {
		return Backlog{}, finished.err
	}
	backlog, err := d.show(ctx, s, finished.result)
	backlog.Reused = finished.askedAt.Before(calledAt)
	if finished.result.fairBy != fairBy {
		backlog.Groups = nil
	}
	return backlog, err
}

func (d *Dispatcher) smallSurvey(ctx context.Context, s *subscription) (*survey, error) {
	small := &s.surveys.small
	tooOld := small.begun.Load()
	small.turn.Lock()
	defer small.turn.Unlock()
	if small.latestNumber <= tooOld {
		number := small.begun.Add(1)
		v, err := d.survey(ctx, s, ledger.KeyList{}, leastCensusKeys)
		if err != nil {
			return nil, err
		}
		small.latest, small.latestNumber = v, number
	}
	return small.latest, nil
}

// largeSurveys asks for a survey unless the last still serves. It returns neither for a small backlog.
func (d *Dispatcher) largeSurveys(s *subscription) (running, finished *largeSurvey) {
	its := &s.surveys
	if s.surveySize() <= smallBacklog {
		its.finished = nil
		return nil, nil
	}
	if now := time.Now(); its.running == nil && (its.finished == nil || now.After(its.finished.staleAt)) {
		its.running = &largeSurvey{askedAt: now, done: make(chan struct{})}
		d.toSurvey = append(d.toSurvey, s)
		wait.Wake(d.surveysWake)
	}
	return its.running, its.finished
}

func (d *Dispatcher) doSurveys(ctx context.Context) {
	for {
		select {
		case <-d.surveysWake:
		case <-ctx.Done():
			return
		}
		d.commits.Lock()
		asked := d.toSurvey
		d.toSurvey = nil
		d.commits.Unlock()
		for _, s := range asked {
			censusKeys, giveBack, err := d.borrowForCensus(ctx, s)
			if err != nil {
				return
			}
			began := time.Now()
			result, err := d.survey(ctx, s, ledger.KeyList{}, censusKeys)
			cost := time.Since(began)
			giveBack()

			d.commits.Lock()
			large := s.surveys.running
			large.result, large.err, large.cost, large.staleAt = result, err, cost, time.Now().Add(reuseFactor*cost)
			// The error would only be ctx's. Those who wait get the pipeline's.
			if d.commits.Closing() {
				d.commits.Unlock()
				return
			}
			s.surveys.running, s.surveys.finished = nil, large
			d.commits.Unlock()
			close(large.done)
		}
	}
}
