// Package cleanup keeps a stored queue, by time, of rows that may be due for deletion. It lets old
// pages and dedup keys go without any scan of them, and costs nothing while none is due.
package cleanup

import (
	"context"
	"encoding/binary"
	"errors"
	"math"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/store"
)

// Task is only a reminder: whoever reviews it decides by what they find.
type Task struct {
	Due int64
	// Kind and Owner say which rows to review, and Number and Detail mean what their owner likes.
	Kind   rows.Kind
	Owner  uint32
	Number uint64
	Detail []byte
}

func (t *Task) key() rows.Key {
	return append(rows.Cleanup.All().Add64(uint64(t.Due)), byte(t.Kind)).Add32(t.Owner).Add64(t.Number)
}

// decodeTask gives a malformed row no Kind.
func decodeTask(k rows.Key, value []byte) (t Task) {
	if len(k) == len(t.key()) {
		t = Task{int64(binary.BigEndian.Uint64(k[1:])), rows.Kind(k[9]), binary.BigEndian.Uint32(k[10:]), k.Last64(), value}
	}
	return t
}

// Queue is the tasks of one namespace.
type Queue struct {
	commits *commit.Pipeline
	// from is a time before which the stored queue is empty.
	from int64
}

// NewQueue reads nothing until it is worked off.
func NewQueue(commits *commit.Pipeline) *Queue { return &Queue{commits: commits} }

// Add stores a task with the open commit.
func (q *Queue) Add(t Task) {
	q.commits.Set(t.key(), append([]byte{}, t.Detail...))
	q.from = min(q.from, t.Due)
}

// Finish deletes a task with the open commit.
func (q *Queue) Finish(t Task) { q.commits.Set(t.key(), nil) }

// Reviewers holds, for each kind of task, what acts on one and finishes it.
type Reviewers map[rows.Kind]func(context.Context, Task) error

// rounds bounds one pass, so that a long queue does not keep retention waiting.
const rounds = 64

// WorkOff reviews the tasks that are due. One call runs at a time.
func (q *Queue) WorkOff(ctx context.Context, reviewers Reviewers) error {
	for range rounds {
		var from, now int64
		err := q.commits.Locked(func() error {
			if from, now = q.from, q.commits.Now; from <= now {
				q.from = math.MaxInt64
			}
			return nil
		})
		if err != nil || from > now {
			return err
		}
		next, err := q.reviewSome(ctx, reviewers, from, now)
		q.commits.Lock()
		q.from = min(q.from, next)
		q.commits.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// reviewSome returns a time before which it has left no task.
func (q *Queue) reviewSome(ctx context.Context, reviewers Reviewers, from, now int64) (next int64, _ error) {
	const limit = 256
	if err := q.commits.Barrier(ctx); err != nil {
		return from, err
	}
	found, err := q.commits.Store.Scan(ctx, store.Range{From: rows.Cleanup.All().Add64(uint64(from)), To: rows.Cleanup.All().End(), MaxRows: limit})
	if err != nil {
		return from, err
	}
	for _, row := range found {
		task := decodeTask(row.Key, row.Value)
		switch review := reviewers[task.Kind]; {
		case review == nil:
			err = errs.Damaged("a clean-up task is malformed")
		case task.Due > now:
			return task.Due, nil
		default:
			err = review(ctx, task)
		}
		if err != nil && !errors.Is(err, errs.ErrNotFound) {
			return from, err
		}
		from = task.Due
	}
	if len(found) == limit {
		return from, nil
	}
	return math.MaxInt64, nil
}

// Check verifies that every task decodes.
func (q *Queue) Check(ctx context.Context) error {
	return q.commits.Store.Decode(ctx, rows.Cleanup, func(rows.Key, []byte) error { return nil })
}
