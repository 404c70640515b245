package cleanup

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/store"
)

// Reviewers holds, for each kind of task, what acts on some and finishes them. It does not wait for
// room in a commit, since WorkOff paces it.
type Reviewers map[rows.Kind]func(context.Context, []Task) []Failure

// Failure is a task that was left as it was.
type Failure struct {
	Task Task
	Err  error
}

// Isolate has review take the tasks together. If that meets damage, it narrows the damage down, so
// that only the tasks which touch it fail.
func Isolate(ctx context.Context, tasks []Task, review func(context.Context, []Task) error) []Failure {
	if len(tasks) == 0 {
		return nil
	}
	err := review(ctx, tasks)
	switch half := len(tasks) / 2; {
	case err == nil:
		return nil
	case half > 0 && errors.Is(err, errs.ErrDamaged):
		return append(Isolate(ctx, tasks[:half], review), Isolate(ctx, tasks[half:], review)...)
	}
	return []Failure{{tasks[0], err}}
}

const (
	// A batch is bounded by both of these.
	batchTasks = 512
	batchBytes = 32 << 10
	// commitWeight is how much more clean-up a commit takes than has been queued meanwhile. So clean-up
	// gains on any publisher, and a long queue still makes no huge commit.
	commitWeight = 16 << 10
	// retryAfter is how long a task that met damage is put off.
	retryAfter = 10 * time.Minute
)

// WorkOff reviews the tasks that are due. If that is not done within about the given time, it stops
// and reports that more are. One call runs at a time.
func (q *Queue) WorkOff(ctx context.Context, reviewers Reviewers, within time.Duration) (more bool, _ error) {
	pass := pass{Queue: q, reviewers: reviewers, until: time.Now().Add(within)}
	err := q.commits.Locked(func() error { pass.now = q.commits.Now; return nil })
	// A review can queue a task that is due at once.
	for err == nil {
		q.commits.Lock()
		from := q.from
		if more = from <= pass.now; !more || pass.over() {
			q.commits.Unlock()
			break
		}
		q.from = math.MaxInt64
		q.commits.Unlock()

		from, err = pass.reviewFrom(ctx, from)
		q.commits.Lock()
		q.from = min(q.from, from)
		q.commits.Unlock()
	}
	return more && err == nil, err
}

// pass is one call of WorkOff.
type pass struct {
	*Queue
	reviewers Reviewers
	// now is by the namespace's clock, and until by the machine's steady one.
	now   int64
	until time.Time
}

func (p *pass) over() bool { return time.Now().After(p.until) }

// reviewFrom returns a time before which it has left no task.
func (p *pass) reviewFrom(ctx context.Context, from int64) (next int64, _ error) {
	keys := store.Range{From: rows.Cleanup.All().Add64(uint64(from)), To: rows.Cleanup.All().End(), MaxRows: batchTasks, MaxBytes: batchBytes}
	// It begins with a wait too, so that the scan finds every task that has been added.
	for spent := int64(math.MaxInt64); ; {
		if spent >= commitWeight+p.added.Load() {
			spent = 0
			p.added.Store(0)
			if err := p.commits.Barrier(ctx); err != nil {
				return from, err
			}
		}
		found, err := p.commits.Store.Scan(ctx, keys)
		if err != nil {
			return from, err
		}
		due, later, reachedLater := map[rows.Kind][]Task{}, int64(math.MaxInt64), len(found) == 0
		for _, row := range found {
			task, wellFormed := decodeTask(row.Key, row.Value)
			if task.Due > p.now {
				later, reachedLater = task.Due, true
				break
			}
			if keys.From, next = rows.Key(row.Key).Next(), task.Due; !wellFormed {
				p.commits.Logger.Error("clean-up passed over a task whose key is malformed", "key", fmt.Sprintf("%x", row.Key))
				continue
			}
			due[task.Kind], spent = append(due[task.Kind], task), spent+int64(task.weight())
		}
		if err := p.review(ctx, due); err != nil {
			return from, err
		}
		if reachedLater {
			return later, nil
		}
		if from = next; p.over() {
			return from, nil
		}
	}
}

// review puts off the tasks that meet damage. Any other failure ends the pass.
func (p *pass) review(ctx context.Context, due map[rows.Kind][]Task) error {
	var failures []Failure
	for kind, tasks := range due {
		if review := p.reviewers[kind]; review != nil {
			failures = append(failures, review(ctx, tasks)...)
			continue
		}
		for _, task := range tasks {
			failures = append(failures, Failure{task, errs.Damaged("a clean-up task is of no known kind")})
		}
	}
	for _, f := range failures {
		if !errors.Is(f.Err, errs.ErrDamaged) {
			return f.Err
		}
		p.commits.Logger.Error("clean-up met damage, and will try that task again later", "error", f.Err, "owner", f.Task.Owner)
		err := p.commits.Locked(func() error {
			p.Finish(f.Task)
			f.Task.Due = p.commits.Now + retryAfter.Milliseconds()
			p.Add(f.Task)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
