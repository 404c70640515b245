package commit

import (
	"context"
	"fmt"
	"time"

	"waybill/internal/broker/errs"
	"waybill/internal/store"
)

// Stages is what the parts do for each commit, in order. All but Encode run under the lock. One
// commit at a time is between Seal and Reveal. Rows may be appended to arena, which is reused
// afterwards and so stays out of the heap's churn.
type Stages struct {
	// Timers acts on what is due, and returns when something next is.
	Timers func() (next int64)
	// Seal adds the last rows to the open commit.
	Seal func(arena []byte) []byte
	// Encode adds the rows that take too long to make under the lock.
	Encode func(batch *store.Batch, arena []byte) []byte
	// Reveal shows the durable commit to readers and consumers.
	Reveal func()
}

// Run persists commits until closing is closed or one fails, and then fails whatever still waits.
// No timer delays a commit: each holds whatever came while the one before it was syncing.
func (p *Pipeline) Run(ctx context.Context, closing <-chan struct{}, stages Stages) error {
	defer p.halt()
	alarm := time.NewTimer(time.Hour)
	defer alarm.Stop()
	var arena []byte
	for {
		last := false
		select {
		case <-closing:
			last = true
		default:
		}
		c, idle := p.seal(&stages, &arena, last)
		if c == nil {
			if cap(arena) > 2*MaxBytes {
				arena = nil
			}
			alarm.Reset(idle)
			select {
			case <-p.wake:
			case <-alarm.C:
			case <-closing:
			}
			continue
		}
		if err := p.persist(ctx, c, &stages, &arena); err != nil || last {
			return err
		}
	}
}

// seal takes the open commit. If there is nothing to commit it returns how long that will stay so.
func (p *Pipeline) seal(stages *Stages, arena *[]byte, last bool) (*Commit, time.Duration) {
	p.Lock()
	defer p.Unlock()
	p.Now = p.lock.clock.now()
	if last {
		p.stopped = errs.ErrClosed
	}
	next := stages.Timers()
	c := p.open
	if !c.wanted && !last {
		return nil, time.Duration(min(next-p.Now, time.Hour.Milliseconds())) * time.Millisecond
	}
	*arena = stages.Seal((*arena)[:0])
	if !c.batch.Empty() {
		p.SaveCounters()
	}
	p.open = newCommit(c.Number + 1)
	p.sealed.Broadcast()
	return c, 0
}

func (p *Pipeline) persist(ctx context.Context, c *Commit, stages *Stages, arena *[]byte) (err error) {
	started := time.Now()
	*arena = stages.Encode(&c.batch, *arena)
	if !c.batch.Empty() {
		err = p.store.Commit(ctx, &c.batch)
	}
	took := time.Since(started)
	p.Lock()
	defer p.Unlock()
	if err != nil {
		// Stopping first means that no caller who hears of the failure can act on this memory.
		p.stopped = errs.Unavailable("the namespace is reloading after a failed commit")
		c.finish(fmt.Errorf("%w: %w", errs.ErrOutcomeUnknown, err))
		return err
	}
	p.durable = c.Number
	if stats := &p.lock.stats; !c.batch.Empty() {
		stats.Commits++
		stats.CommitBytes += int64(c.Bytes)
		stats.CommitLatency.Observe(took)
	}
	stages.Reveal()
	for _, f := range c.onDurable {
		f()
	}
	if c.Announce {
		p.lock.announce()
	}
	c.finish(nil)
	return nil
}

func (p *Pipeline) halt() {
	p.Lock()
	defer p.Unlock()
	p.open.finish(p.stopped)
	close(p.done)
	p.sealed.Broadcast()
	p.lock.announce()
}

// CommitOffline stores the open commit of a pipeline that is not running, and reports whether it held anything.
func (p *Pipeline) CommitOffline(ctx context.Context) (changed bool, _ error) {
	c := p.open
	if c.batch.Empty() {
		return false, nil
	}
	p.SaveCounters()
	p.open = newCommit(c.Number + 1)
	return true, p.store.Commit(ctx, &c.batch)
}
