// Package cleanup keeps a stored queue, by time, of rows that may be due for deletion. It lets old
// pages and dedup keys go without any scan of them, and costs nothing while none is due.
package cleanup

import (
	"context"
	"encoding/binary"
	"math"
	"sync/atomic"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/rows"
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

// weight estimates the work that a task is, in rows.
func (t *Task) weight() int { return 32 + len(t.Detail)/16 }

// decodeTask gives only Due, and false, for a malformed key.
func decodeTask(k rows.Key, value []byte) (t Task, wellFormed bool) {
	var due [8]byte
	copy(due[:], k[1:])
	if t.Due = int64(min(binary.BigEndian.Uint64(due[:]), math.MaxInt64)); len(k) != len(t.key()) {
		return t, false
	}
	return Task{t.Due, rows.Kind(k[9]), binary.BigEndian.Uint32(k[10:]), k.Last64(), value}, true
}

// Queue is the tasks of one namespace.
type Queue struct {
	commits *commit.Pipeline
	// from is a time before which the stored queue is empty.
	from int64
	// added is the weight of the tasks that have come since WorkOff last waited for a commit.
	added atomic.Int64
}

// NewQueue reads nothing until it is worked off.
func NewQueue(commits *commit.Pipeline) *Queue { return &Queue{commits: commits} }

// Add stores a task with the open commit.
func (q *Queue) Add(t Task) {
	q.commits.Set(t.key(), append([]byte{}, t.Detail...))
	q.from = min(q.from, t.Due)
	q.added.Add(int64(t.weight()))
}

// Finish deletes a task with the open commit.
func (q *Queue) Finish(t Task) { q.commits.Set(t.key(), nil) }

// Check verifies that every task decodes.
func (q *Queue) Check(ctx context.Context) error {
	return q.commits.Store.Decode(ctx, rows.Cleanup, func(rows.Key, []byte) error { return nil })
}
