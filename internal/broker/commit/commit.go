// Package commit is a namespace's one lock and one line of commits.
//
// A call decides, under the lock, by changing memory and adding to the open commit. One goroutine
// seals that commit and persists it while the next fills. Replies and deliveries are revealed when
// their commit is durable. The store is never read or written under the lock.
package commit

import (
	"context"

	"waybill/internal/store"
)

// A commit that has reached any cap takes no more publishes or slices of background work.
const (
	MaxBytes = 4 << 20
	maxRows  = 32 << 10
	// maxRecords bounds the time that sealing holds the lock.
	maxRecords = 4 << 10
)

// Commit is a group of changes on its way to disk. Commits of one namespace finish in order.
// Its fields are for the parts, which change them under the lock while it is open.
type Commit struct {
	Number uint64
	// Bytes and Records estimate the work in it.
	Bytes, Records int
	// Announce has Lock.Changed closed once the commit is durable.
	Announce bool

	batch store.Batch
	// wanted is set once someone waits for the commit or has added to it.
	wanted bool
	// exclusive is set if it holds an oversized change. extras counts the small ones that it took when full.
	exclusive bool
	extras    int
	onDurable []func()
	done      chan struct{}
	err       error
}

func newCommit(number uint64) *Commit { return &Commit{Number: number, done: make(chan struct{})} }

// OnDurable has f run, under the lock, when the commit is revealed.
func (c *Commit) OnDurable(f func()) { c.onDurable = append(c.onDurable, f) }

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

// Failed reports whether the commit has ended with an error.
func (c *Commit) Failed() bool {
	select {
	case <-c.done:
		return c.err != nil
	default:
		return false
	}
}

func (c *Commit) full() bool {
	return c.Bytes >= MaxBytes || len(c.batch.Writes) >= maxRows || c.Records >= maxRecords
}

// finish lets go of the content, because a door may keep a Commit for long.
func (c *Commit) finish(err error) {
	c.batch, c.onDurable, c.err = store.Batch{}, nil, err
	close(c.done)
}
