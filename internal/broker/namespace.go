// Package broker is the engine of one namespace, and the API that every door calls.
//
// A call decides, under the namespace's lock, by changing memory and adding to the open commit.
// One goroutine persists commits, one at a time, while the next fills. Replies and deliveries
// are revealed when their commit is durable. The store is never read or written under the lock.
package broker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"waybill/internal/store"
)

// Defaults of Options.
const (
	DefaultWindow         = 1_000_000
	DefaultCacheBytes     = 48 << 20
	DefaultFailureLogRate = 100
)

// Options tune a namespace. The zero value gives the defaults.
type Options struct {
	// Window is how many of a subscription's unsettled records are kept in memory.
	Window int
	// CacheBytes bounds the chunk cache.
	CacheBytes int
	// Now is the wall clock. A test that moves it calls Tick afterwards.
	Now func() time.Time
	// DiskShort, while true, refuses publishes with ErrDiskShort. It must be cheap.
	DiskShort func() bool
	// Logger gets a line for each failed attempt, with the record's fields. Nil discards.
	Logger *slog.Logger
	// FailureLogRate is how many such lines a subscription may have in a second. Past it, they
	// are counted instead. Negative is no limit.
	FailureLogRate int
	// ReservedTopics take only events whose origin is the server.
	ReservedTopics []string
}

// Namespace is one separate set of topics and subscriptions. All its methods may be called
// concurrently. A method that changes something returns once that is durable.
type Namespace struct {
	name string
	opts Options
	log  *slog.Logger

	// mu guards the fields below and all of the engine's state. It is taken after an engine's
	// housekeeping and a subscription's reading locks, and before the cache's.
	mu      sync.Mutex
	engine  *engine
	clock   clock
	stats   NamespaceStats
	changed chan struct{}

	groups groupState

	stop    context.CancelFunc
	stopped chan struct{}
}

var errClosed = fmt.Errorf("%w: the namespace is closed", ErrUnavailable)

// Open loads a namespace. After a failed commit it calls open again and reloads by itself;
// meanwhile its methods give ErrUnavailable.
func Open(ctx context.Context, name string, open store.Opener, opts Options) (*Namespace, error) {
	opts.Window = cmp.Or(opts.Window, DefaultWindow)
	opts.CacheBytes = cmp.Or(opts.CacheBytes, DefaultCacheBytes)
	opts.FailureLogRate = cmp.Or(opts.FailureLogRate, DefaultFailureLogRate)
	if opts.Now == nil {
		opts.Now = time.Now
	}
	n := &Namespace{
		name: name, opts: opts, clock: clock{wall: opts.Now},
		log:     cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("namespace", name),
		changed: make(chan struct{}), stopped: make(chan struct{}),
	}
	if err := n.load(ctx, open); err != nil {
		return nil, fmt.Errorf("open namespace %q: %w", name, err)
	}
	ctx, n.stop = context.WithCancel(context.Background())
	go n.supervise(ctx, open)
	return n, nil
}

// supervise runs one engine after another. Once a commit has failed, memory may be ahead of the
// store, so the only safe state is the one that start-up would build.
func (n *Namespace) supervise(ctx context.Context, open store.Opener) {
	defer close(n.stopped)
	const firstPause, longestPause = 10 * time.Millisecond, time.Second
	for {
		err := n.engine.run(ctx)
		if ctx.Err() != nil {
			return
		}
		for pause := firstPause; err != nil; pause = min(2*pause, longestPause) {
			n.log.Error("the namespace is reloading from its store", "error", err)
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			err = n.load(ctx, open)
		}
	}
}

// Close stores what has been accepted, ends consumers and waiting receives, and closes the store.
func (n *Namespace) Close() error {
	n.stop()
	<-n.stopped
	return nil
}

// Name is the namespace's name.
func (n *Namespace) Name() string { return n.name }

// Now is the namespace's clock, which never runs backwards.
func (n *Namespace) Now() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return time.UnixMilli(n.clock.now())
}

// Err is nil while the namespace is serving.
func (n *Namespace) Err() error {
	_, err := n.current()
	return err
}

// DiskShort reports whether publishes are being refused for lack of disk.
func (n *Namespace) DiskShort() bool { return n.opts.DiskShort != nil && n.opts.DiskShort() }

// Changed is closed at the next durable change to any topic's or subscription's settings or
// pauses, and when the namespace stops or reloads.
func (n *Namespace) Changed() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.changed
}

func (n *Namespace) announceChange() {
	close(n.changed)
	n.changed = make(chan struct{})
}

// current returns the engine that is serving. A call with several steps keeps to the engine of
// its first, because what it learned there may be untrue after a reload.
func (n *Namespace) current() (*engine, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.engine, n.engine.stopped
}

// view runs read under the lock.
func view[T any](n *Namespace, read func(e *engine) (T, error)) (T, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.engine.stopped; err != nil {
		var none T
		return none, err
	}
	n.engine.now = n.clock.now()
	return read(n.engine)
}

// update runs change under the lock, and returns once all that it did or saw is durable.
func update[T any](ctx context.Context, n *Namespace, change func(e *engine) (T, error)) (T, error) {
	var commit *Commit
	result, err := view(n, func(e *engine) (T, error) {
		commit = e.pending()
		return change(e)
	})
	if err == nil {
		err = commit.Wait(ctx)
	}
	return result, err
}

// none is the result of a view or update that has none.
type none struct{}
