package log

import (
	"context"
	"time"
)

// awaitedKey is the key of a publication that has not come. A batch and its retry may both be waiting for it.
type awaitedKey struct {
	arrived chan struct{}
	waiters int
}

// AwaitPublication reports whether a publication to the topic was given that dedup key, and waits up to
// patience for one. It may not be durable yet. But commits end in order, and none follows one that fails,
// so whatever this log takes from then on is stored only if that publication is.
func (l *Log) AwaitPublication(ctx context.Context, topic uint32, dedupKey string, patience time.Duration) (taken bool, _ error) {
	id := newDedupID(topic, WholePublication, dedupKey)
	var awaited *awaitedKey
	err := l.commits.Locked(func() error {
		if t := l.topics[topic]; t == nil || t.Retention.DedupWindow == 0 {
			patience = 0
		}
		if _, taken = l.unrevealedKeys[id]; !taken {
			if awaited = l.awaitedKeys[id]; awaited == nil {
				awaited = &awaitedKey{arrived: make(chan struct{})}
				l.awaitedKeys[id] = awaited
			}
			awaited.waiters++
		}
		return nil
	})
	if taken || err != nil {
		return taken, err
	}
	defer l.stopAwaiting(id, awaited)
	if stored, err := l.readDedup(ctx, []dedupID{id}); len(stored) > 0 || err != nil {
		return err == nil, err
	}
	select {
	case <-awaited.arrived:
		return true, nil
	case <-time.After(patience):
		return false, nil
	case <-l.commits.Done():
		return false, l.commits.Err()
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (l *Log) stopAwaiting(id dedupID, awaited *awaitedKey) {
	l.commits.Lock()
	defer l.commits.Unlock()
	if awaited.waiters--; awaited.waiters == 0 && l.awaitedKeys[id] == awaited {
		delete(l.awaitedKeys, id)
	}
}

// notePublication is for a key that has just been written in the open commit.
func (l *Log) notePublication(id dedupID) {
	l.unrevealedKeys[id] = struct{}{}
	if awaited := l.awaitedKeys[id]; awaited != nil {
		delete(l.awaitedKeys, id)
		close(awaited.arrived)
	}
}
