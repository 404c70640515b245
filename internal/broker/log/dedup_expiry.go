package log

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"waybill/internal/broker/cleanup"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
)

// A task lists digests. If it ends with the time at which they were all stored, their rows can usually be
// deleted unread, which is what lets clean-up keep up: a row that exists costs far more to read than a
// publisher pays to learn that one does not.
//
// That is safe while the rows are as they were stored. So whoever replaces a row, or deletes one after
// reading it, raises its topic's dedupDisturbedAt to the row's time, and tasks no later than that are read.
const (
	timeBytes = 8
	// taskKeys bounds a task, and so the work of one hold of the lock.
	taskKeys = 2048
)

// queueDigests takes a storedAt of zero for keys that were stored at various times.
func (l *Log) queueDigests(t *Topic, digests []byte, storedAt int64) {
	for detail := range slices.Chunk(digests, taskKeys*digestBytes) {
		if storedAt != 0 {
			detail = binary.BigEndian.AppendUint64(detail, uint64(storedAt))
		}
		l.cleanup.Add(cleanup.Task{
			Due: l.commits.Now + t.Retention.DedupWindow.Milliseconds(), Kind: rows.Dedup, Owner: t.ID, Number: l.commits.Random.Uint64(), Detail: detail,
		})
	}
}

// digestsOf gives a storedAt of zero if the task has none.
func digestsOf(task cleanup.Task) (digests []byte, storedAt int64) {
	if end := len(task.Detail) - timeBytes; len(task.Detail)%digestBytes == timeBytes {
		return task.Detail[:end], int64(binary.BigEndian.Uint64(task.Detail[end:]))
	}
	return task.Detail, 0
}

func (l *Log) noteDisturbed(t *Topic, row dedupEntry) {
	t.dedupDisturbedAt = max(t.dedupDisturbedAt, row.storedAt)
	l.commits.DedupDisturbedAt = max(l.commits.DedupDisturbedAt, row.storedAt)
}

// ReviewDedupKeys deletes those of the tasks' dedup rows whose window has passed.
func (l *Log) ReviewDedupKeys(ctx context.Context, tasks []cleanup.Task) []cleanup.Failure {
	var toRead []cleanup.Task
	err := l.commits.Locked(func() error {
		for _, task := range tasks {
			if !l.expireUnread(task) {
				toRead = append(toRead, task)
			}
		}
		return nil
	})
	if err != nil {
		return []cleanup.Failure{{Task: tasks[0], Err: err}}
	}
	return cleanup.Isolate(ctx, toRead, l.readAndExpire)
}

// expireUnread reports false, and does nothing, if the task's rows must be read.
func (l *Log) expireUnread(task cleanup.Task) bool {
	t := l.topics[task.Owner]
	digests, storedAt := digestsOf(task)
	if t == nil || storedAt <= t.dedupDisturbedAt {
		return false
	}
	l.cleanup.Finish(task)
	if task.Due = storedAt + t.Retention.DedupWindow.Milliseconds(); task.Due > l.commits.Now {
		l.cleanup.Add(task) // The window has grown.
		return true
	}
	for digest := range slices.Chunk(digests, digestBytes) {
		l.commits.Set(dedupID{t.ID, [digestBytes]byte(digest)}.key(), nil)
	}
	return true
}

func (l *Log) readAndExpire(ctx context.Context, tasks []cleanup.Task) error {
	var ids []dedupID
	for _, task := range tasks {
		digests, _ := digestsOf(task)
		if len(digests)%digestBytes != 0 {
			return errs.Damaged("a clean-up task is malformed")
		}
		for digest := range slices.Chunk(digests, digestBytes) {
			ids = append(ids, dedupID{task.Owner, [digestBytes]byte(digest)})
		}
	}
	// In the order of their rows, neighbours share a block of the store.
	slices.SortFunc(ids, func(a, b dedupID) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), bytes.Compare(a.digest[:], b.digest[:]))
	})
	// A task of format 1 can be far larger than one of today.
	for slice := range slices.Chunk(ids, taskKeys) {
		if err := l.readAndExpireKeys(ctx, slice); err != nil {
			return err
		}
	}
	return l.commits.Locked(func() error {
		for _, task := range tasks {
			l.cleanup.Finish(task)
		}
		return nil
	})
}

func (l *Log) readAndExpireKeys(ctx context.Context, ids []dedupID) error {
	session, err := l.holdDedup(ctx, ids)
	if err != nil {
		return err
	}
	return l.commits.Locked(func() error {
		defer session.Close()
		// The window of these has grown, or the key has been used again.
		alive := map[*Topic][]byte{}
		for id, entry := range session.entries {
			t := l.topics[id.topic]
			if t != nil && entry.within(t, l.commits.Now) != nil {
				alive[t] = append(alive[t], id.digest[:]...)
				continue
			}
			if l.commits.Set(id.key(), nil); t != nil {
				l.noteDisturbed(t, entry)
			}
		}
		for t, digests := range alive {
			l.queueDigests(t, digests, 0)
		}
		return nil
	})
}
