package broker

import (
	"context"
	crand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"waybill/internal/store"
)

// engine is a namespace's memory, from one load until a commit fails or the namespace closes.
// Methods that take a context take the lock themselves; the others need it held.
type engine struct {
	rows
	ns *Namespace
	mu *sync.Mutex
	// stopped is why the engine takes no more calls. done is closed when its last commit has ended.
	stopped error
	done    chan struct{}
	// now is the time of the call that holds the lock, in Unix milliseconds.
	now int64
	// publishedAt is the last publish by the machine's steady clock, which only paces repairs.
	publishedAt time.Time

	meta
	// nonce is the random part of the ids that this engine gives.
	nonce  uint64
	random *rand.Rand

	// The maps by id also hold what is hidden, and what is deleted but not yet cleared away.
	topics            map[string]*topicState
	topicsByID        map[uint32]*topicState
	topicsByUID       map[[16]byte]*topicState
	subscriptions     map[string]*subscription
	subscriptionsByID map[uint32]*subscription

	open *Commit
	// durable is the number of the last commit that is.
	durable uint64
	// sealed is signalled when the open commit is replaced, and wake when it has something in it.
	sealed *sync.Cond
	wake   chan struct{}
	// touched and touchedPartitions are what the next commit must look at.
	touched           []*subscription
	touchedPartitions []*partition
	alarms            alarms

	router     router
	cache      *chunkCache
	dedupLocks map[dedupID]chan struct{}
	failureLog failureLog

	chores     []*subscription
	choresWake chan struct{}
	// housekeeping admits one pass of retention and the agenda at a time.
	housekeeping sync.Mutex
	// tended holds the topics that housekeeping may have work on, so that idle ones cost nothing.
	tended map[*topicState]none
	// agendaFrom is a time before which the stored agenda is empty.
	agendaFrom int64
}

func newEngine(n *Namespace, s store.Store) *engine {
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // never fails
	e := &engine{
		rows: rows{s}, ns: n, mu: &n.mu, done: make(chan struct{}), random: rand.New(rand.NewChaCha8(seed)),
		meta:   meta{nextSeq: 1, nextID: 1},
		topics: map[string]*topicState{}, topicsByID: map[uint32]*topicState{}, topicsByUID: map[[16]byte]*topicState{},
		subscriptions: map[string]*subscription{}, subscriptionsByID: map[uint32]*subscription{},
		open: newCommit(1), sealed: sync.NewCond(&n.mu), wake: make(chan struct{}, 1),
		cache: newChunkCache(n.opts.CacheBytes), dedupLocks: map[dedupID]chan struct{}{},
		choresWake: make(chan struct{}, 1), tended: map[*topicState]none{},
		failureLog: failureLog{logger: n.log, rate: n.opts.FailureLogRate, counts: map[string]lineCount{}, wake: make(chan struct{}, 1)},
	}
	e.nonce = e.random.Uint64N(1 << 49) // seven bytes as a varint
	return e
}

// locked runs f under the lock, unless the engine has stopped.
func (e *engine) locked(f func() error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped != nil {
		return e.stopped
	}
	e.now = e.ns.clock.now()
	return f()
}

// begin is locked for a change that can make a commit large. It waits until the open commit has
// room, and returns the commit that holds the change.
func (e *engine) begin(change func() error) (*Commit, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.stopped == nil && e.open.full() {
		e.sealed.Wait()
	}
	if e.stopped != nil {
		return nil, e.stopped
	}
	e.now = e.ns.clock.now()
	return e.pending(), change()
}

// commit is begin and the wait.
func (e *engine) commit(ctx context.Context, change func() error) error {
	c, err := e.begin(change)
	if err != nil {
		return err
	}
	return c.Wait(ctx)
}

// barrier returns once all that has been decided so far is durable. Before a read of the store
// it makes the read complete; after one, it makes what was read safe to show.
func (e *engine) barrier(ctx context.Context) error {
	return e.commit(ctx, func() error { return nil })
}

// pending returns the open commit, and sees to it that it will be sealed.
func (e *engine) pending() *Commit {
	if !e.open.wanted {
		e.open.wanted = true
		signal(e.wake)
	}
	return e.open
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// closeGrace is how long a closing namespace waits for a store that does not answer.
const closeGrace = 5 * time.Second

// run serves until ctx ends or a commit fails, and then closes the store.
func (e *engine) run(ctx context.Context) error {
	background, stopBackground := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	workers.Go(func() { e.doChores(background) })
	workers.Go(func() { e.keepHouse(background) })
	workers.Go(func() { e.failureLog.run(background) })
	workers.Go(func() {
		select {
		case <-background.Done():
			return
		case <-ctx.Done():
		}
		select {
		case <-background.Done():
		case <-time.After(closeGrace):
			stopBackground()
		}
	})

	err := e.commitUntil(background, ctx.Done())
	stopBackground()
	e.halt(err)
	workers.Wait()
	_ = e.store.Close() // every commit has had its answer
	return err
}

// halt fails whatever still waits on the engine.
func (e *engine) halt(cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if cause != nil {
		e.stopped = fmt.Errorf("%w: the namespace is reloading after a failed commit", ErrUnavailable)
	}
	e.open.finish(e.stopped)
	close(e.done)
	e.sealed.Broadcast()
	for _, t := range e.topics {
		t.wakeWatchers()
	}
	e.ns.announceChange()
}
