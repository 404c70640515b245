package broker

import (
	"context"
	"fmt"
	"time"

	"waybill/internal/store"
	"waybill/internal/topic"
)

// A commit that has reached either cap takes no more publishes or slices of background work.
const (
	commitBytes = 4 << 20
	commitRows  = 32 << 10
)

// Commit is a group of changes on its way to disk. Commits of one namespace finish in order.
type Commit struct {
	number uint64
	batch  store.Batch
	// chunks are encoded after sealing, outside the lock.
	chunks []*openChunk
	// wanted is set once someone waits for the commit or has added to it.
	wanted bool
	// bytes and records estimate the work in it.
	bytes, records int

	// The rest is what to reveal.
	ends          []partitionEnd
	subscriptions []*subscription
	consumers     []*Consumer
	dedupIDs      []dedupID
	failures      []failedAttempt
	changed       bool

	done chan struct{}
	err  error
}

type partitionEnd struct {
	*partition
	end topic.Position
}

func newCommit(number uint64) *Commit { return &Commit{number: number, done: make(chan struct{})} }

// Done is closed when the commit has ended, well or not.
func (c *Commit) Done() <-chan struct{} { return c.done }

// Wait returns nil once the commit is durable, ErrOutcomeUnknown if it failed, ErrUnavailable if
// it was never tried, or ctx's error.
func (c *Commit) Wait(ctx context.Context) error {
	select {
	case <-c.done:
		return c.err
	default:
	}
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Commit) full() bool {
	return c.bytes >= commitBytes || len(c.batch.Writes)+c.records/16 >= commitRows
}

// finish lets go of the content, because a door may keep a Commit for long.
func (c *Commit) finish(err error) {
	c.batch, c.chunks, c.ends, c.subscriptions, c.consumers, c.failures = store.Batch{}, nil, nil, nil, nil, nil
	c.err = err
	close(c.done)
}

// set adds a write to the open commit, or a delete if value is nil.
func (e *engine) set(k key, value []byte) {
	if c := e.pending(); value == nil {
		c.batch.Delete(k)
	} else {
		c.batch.Set(k, value)
		c.bytes += len(value)
	}
}

// deleteRange removes rows that earlier commits wrote; it does not reach the open commit's.
func (e *engine) deleteRange(from, to key) { e.pending().batch.DeleteRange(from, to) }

// commitUntil is the goroutine that persists. No timer delays a commit: each holds whatever
// came while the one before it was syncing.
func (e *engine) commitUntil(ctx context.Context, closing <-chan struct{}) error {
	alarm := time.NewTimer(time.Hour)
	defer alarm.Stop()
	// arena holds the rows of the commit being written. Reusing it keeps them out of the heap's churn.
	var arena []byte
	for {
		last := false
		select {
		case <-closing:
			last = true
		default:
		}
		c, idle := e.seal(&arena, last)
		if c == nil {
			if cap(arena) > 2*commitBytes {
				arena = nil
			}
			alarm.Reset(idle)
			select {
			case <-e.wake:
			case <-alarm.C:
			case <-closing:
			}
			continue
		}
		if err := e.persist(ctx, c, &arena); err != nil || last {
			return err
		}
	}
}

// seal runs what is due, hands out what can be, and takes the open commit. If there is nothing
// to commit it returns how long that will stay so.
func (e *engine) seal(arena *[]byte, last bool) (*Commit, time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.now = e.ns.clock.now()
	if last {
		e.stopped = errClosed
	}
	next := e.ringAlarms()
	c := e.open
	if !c.wanted && !last {
		return nil, millis(min(next-e.now, time.Hour.Milliseconds()))
	}

	*arena = (*arena)[:0]
	// Advancing one subscription can touch another, by freeing credit that they share.
	for i := 0; i < len(e.touched); i++ {
		s := e.touched[i]
		s.touched = false
		e.advance(s)
		*arena = e.flushSubscription(s, *arena)
	}
	c.subscriptions, e.touched = e.touched, nil
	for _, p := range e.touchedPartitions {
		e.flushPartition(p)
	}
	e.touchedPartitions = nil
	if !c.batch.Empty() {
		e.saveMeta()
	}
	e.open = newCommit(c.number + 1)
	e.sealed.Broadcast()
	return c, 0
}

func (e *engine) persist(ctx context.Context, c *Commit, arena *[]byte) error {
	started := time.Now()
	for _, chunk := range c.chunks {
		start := len(*arena)
		*arena = chunk.Encode(*arena)
		c.batch.Set(chunk.partition.key(chunkRow, chunk.End()-1), (*arena)[start:])
		c.batch.Set(chunk.partition.key(entryRow, chunk.End()-1), chunk.entry.Encode(nil))
		e.cache.add(chunk.partition, &chunk.Chunk)
	}
	if !c.batch.Empty() {
		if err := e.store.Commit(ctx, &c.batch); err != nil {
			e.mu.Lock()
			// Stopping first means that no caller who hears of the failure can act on this memory.
			e.stopped = fmt.Errorf("%w: a commit failed", ErrUnavailable)
			e.mu.Unlock()
			c.finish(fmt.Errorf("%w: %w", ErrOutcomeUnknown, err))
			return err
		}
	}
	e.failureLog.add(c.failures)
	e.reveal(c, time.Since(started))
	return nil
}

// reveal shows a durable commit to readers, consumers and callers.
func (e *engine) reveal(c *Commit, took time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.durable = c.number
	if stats := &e.ns.stats; !c.batch.Empty() {
		stats.Commits++
		stats.CommitBytes += int64(c.bytes)
		stats.CommitLatency.observe(took)
	}
	for _, p := range c.ends {
		p.reveal(p.end)
	}
	for _, consumer := range c.consumers {
		consumer.reveal()
	}
	for _, s := range c.subscriptions {
		e.dropIfCleared(s)
		e.trim(s)
	}
	e.unlockDedup(c.dedupIDs)
	if c.changed {
		e.ns.announceChange()
	}
	c.finish(nil)
}
