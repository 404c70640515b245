package commit

import (
	"context"
	crand "crypto/rand"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"

	"waybill/internal/base/wait"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/event/pack"
	"waybill/internal/store"
)

// Pipeline is the commits of one load of a namespace, until one fails or the namespace closes.
// A call with several steps keeps to the pipeline of its first, because what it learned there may
// be untrue after a reload.
type Pipeline struct {
	Store  rows.Reader
	Logger *slog.Logger

	// The lock guards the rest. Now is the time of the call that holds it, in Unix milliseconds.
	Now    int64
	Random *rand.Rand
	Counters

	lock  *Lock
	store store.Store
	// stopped is why the pipeline takes no more calls. done is closed when its last commit has ended.
	stopped error
	done    chan struct{}
	open    *Commit
	durable uint64
	// sealed is signalled when the open commit is replaced, and wake when it has something in it.
	sealed *sync.Cond
	wake   chan struct{}
	// oversized admits one change at a time of those that run alone, and is taken before the lock. reserved is
	// set while that one waits for an empty commit. lastExclusive is the number of the last commit to hold one.
	oversized     sync.Mutex
	reserved      bool
	lastExclusive uint64
}

// Counters are stored with each commit.
type Counters struct {
	NextSeq uint64
	// NextID is shared by topics and subscriptions: a hidden topic has its subscription's id.
	NextID     uint32
	ProducerID int64
	// Epoch numbers this load.
	Epoch int32
	// DedupDisturbedAt is the latest time of any dedup row that has been replaced, or read and deleted.
	DedupDisturbedAt int64
}

// Load reads the counters from a store, which becomes the pipeline's.
func Load(ctx context.Context, lock *Lock, s store.Store, logger *slog.Logger) (*Pipeline, error) {
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // never fails
	p := &Pipeline{
		Store: rows.NewReader(s), Logger: logger, Random: rand.New(rand.NewChaCha8(seed)), Counters: Counters{NextSeq: 1, NextID: 1},
		lock: lock, store: s, done: make(chan struct{}), open: newCommit(1), sealed: sync.NewCond(lock), wake: make(chan struct{}, 1),
	}
	err := p.Store.Decode(ctx, rows.Meta, func(_ rows.Key, value []byte) error {
		r := pack.NewReader(value)
		p.NextSeq, p.NextID, p.ProducerID, p.Now = r.Uint(), uint32(r.Uint()), r.Int(), r.Int()
		if r.More() { // Format 1 ends before it.
			p.Epoch = int32(r.Int())
		}
		if r.More() {
			p.DedupDisturbedAt = r.Int()
		}
		return r.Err()
	})
	lock.Lock()
	defer lock.Unlock()
	lock.clock.notBefore(p.Now)
	p.Now = lock.clock.now()
	return p, err
}

// Lock takes the namespace's lock, also when the pipeline has stopped.
func (p *Pipeline) Lock() { p.lock.Lock() }

// Unlock releases it.
func (p *Pipeline) Unlock() { p.lock.Unlock() }

// Locked runs f under the lock, unless the pipeline has stopped.
func (p *Pipeline) Locked(f func() error) error {
	p.Lock()
	defer p.Unlock()
	if p.stopped != nil {
		return p.stopped
	}
	p.Now = p.lock.clock.now()
	return f()
}

// View is Locked with a result.
func View[T any](p *Pipeline, read func() (T, error)) (result T, _ error) {
	err := p.Locked(func() (err error) { result, err = read(); return err })
	return result, err
}

// Update is View for a small change. It returns once all that change did or saw is durable.
func Update[T any](ctx context.Context, p *Pipeline, change func() (T, error)) (T, error) {
	var c *Commit
	result, err := View(p, func() (T, error) { c = p.Open(); return change() })
	if err == nil {
		err = c.Wait(ctx)
	}
	return result, err
}

// Apply is Begin and the wait.
func (p *Pipeline) Apply(ctx context.Context, change func() error) error {
	c, err := p.Begin(change)
	if err != nil {
		return err
	}
	return c.Wait(ctx)
}

// Barrier returns once all that has been decided so far is durable. Before a read of the store
// it makes the read complete; after one, it makes what was read safe to show.
func (p *Pipeline) Barrier(ctx context.Context) error {
	_, err := Update(ctx, p, func() (struct{}, error) { return struct{}{}, nil })
	return err
}

// Err is nil until the pipeline stops.
func (p *Pipeline) Err() error {
	p.Lock()
	defer p.Unlock()
	return p.stopped
}

// Done is closed when the last commit has ended.
func (p *Pipeline) Done() <-chan struct{} { return p.done }

// Wake has the timers looked at. The pipeline sleeps by a steady clock, and would miss a jump of the wall clock.
func (p *Pipeline) Wake() { wait.Wake(p.wake) }

// Complain logs an error of background work, unless it only says that the pipeline is stopping.
func (p *Pipeline) Complain(ctx context.Context, message string, err error) {
	if ctx.Err() == nil && !errors.Is(err, errs.ErrNotFound) && p.Err() == nil {
		p.Logger.Error(message, "error", err)
	}
}

// The methods from here on need the lock held.

// Start tells those who watch the namespace that this load is the one that serves.
func (p *Pipeline) Start() {
	if p.lock.loaded {
		p.lock.stats.Reloads++
	}
	p.lock.loaded = true
	p.lock.announce()
}

// Open returns the open commit, and sees to it that it will be sealed.
func (p *Pipeline) Open() *Commit {
	if !p.open.wanted {
		p.open.wanted = true
		p.Wake()
	}
	return p.open
}

// Set adds a write to the open commit, or a delete if value is nil.
func (p *Pipeline) Set(k rows.Key, value []byte) {
	if c := p.Open(); value == nil {
		c.batch.Delete(k)
	} else {
		c.batch.Set(k, value)
		c.Bytes += len(value)
	}
}

// DeleteRange removes rows that earlier commits wrote; it does not reach the open commit's.
func (p *Pipeline) DeleteRange(from, to rows.Key) { p.Open().batch.DeleteRange(from, to) }

// DeleteOwned is DeleteRange for all rows of some kinds that belong to one topic or subscription.
func (p *Pipeline) DeleteOwned(owner uint32, kinds ...rows.Kind) {
	for _, kind := range kinds {
		p.DeleteRange(kind.Of(owner), kind.Of(owner).End())
	}
}

// SaveCounters is for a change to the counters alone. Any other write stores them too.
func (p *Pipeline) SaveCounters() {
	row := pack.Int(pack.Uint(pack.Uint(nil, p.NextSeq), p.NextID), p.ProducerID)
	p.Set(rows.Meta.All(), pack.Int(pack.Int(pack.Int(row, p.Now), p.Epoch), p.DedupDisturbedAt))
}

// Durable is the number of the last commit that is.
func (p *Pipeline) Durable() uint64 { return p.durable }

// Closing reports whether the open commit is the last.
func (p *Pipeline) Closing() bool { return p.stopped != nil }
