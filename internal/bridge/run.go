package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker"
)

// The wait before a reader is called again doubles from the first to the longest.
const (
	firstBackoff   = 250 * time.Millisecond
	longestBackoff = 5 * time.Second
)

// supervisor runs the readers of one namespace.
type supervisor struct {
	// editing is held while settings change and while readers start or stop, so a source never has two.
	editing sync.Mutex
	// match, set while Run runs, starts the readers that the stored sources lack.
	match func() error
	// stale asks Run to call match.
	stale chan struct{}
	// running holds the workers by source. It is replaced while editing is held, and never changed.
	running atomic.Value
}

func (c *supervisor) workers() map[string]*worker {
	workers, _ := c.running.Load().(map[string]*worker)
	return workers
}

type worker struct {
	*Sink
	cancel  context.CancelFunc
	running sync.WaitGroup
	stopped bool
}

func (w *worker) stop() {
	w.cancel()
	w.running.Wait()
	w.stopped = true
}

// lockSupervisor returns a namespace's supervisor with editing held. unlock forgets a supervisor that is not running,
// because a request may name any namespace.
func (s *Sources) lockSupervisor(namespace string) (_ *supervisor, unlock func()) {
	for {
		found, _ := s.supervisors.LoadOrStore(namespace, &supervisor{stale: make(chan struct{}, 1)})
		c := found.(*supervisor)
		c.editing.Lock()
		if current, _ := s.supervisors.Load(namespace); current == found {
			return c, func() {
				if c.match == nil {
					s.supervisors.Delete(namespace)
				}
				c.editing.Unlock()
			}
		}
		c.editing.Unlock()
	}
}

// Run reads the namespace's sources. It returns when ctx has ended and the readers have stopped.
func (s *Sources) Run(ctx context.Context, ns *broker.Namespace) {
	defer s.stopAll(ns.Name())
	for {
		c, unlock := s.lockSupervisor(ns.Name())
		c.match = func() error { return s.match(ctx, ns, c) }
		err := c.match()
		unlock()

		var retry <-chan time.Time
		if err != nil {
			retry = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.stale:
		case <-retry:
		}
	}
}

func (s *Sources) stopAll(namespace string) {
	c, unlock := s.lockSupervisor(namespace)
	defer unlock()
	for _, w := range c.workers() {
		w.stop()
	}
	c.match = nil
}

// rewrite changes what is stored of a source while its reader is stopped, and then has the readers
// match whatever the store holds. The caller holds editing.
func (c *supervisor) rewrite(name string, write func() error) error {
	if w := c.workers()[name]; w != nil {
		w.stop()
	}
	err := write()
	if c.match != nil && c.match() != nil {
		wait.Wake(c.stale)
	}
	return err
}

// match relies on rewrite, which has stopped the reader of any source that changed or went.
func (s *Sources) match(ctx context.Context, ns *broker.Namespace, c *supervisor) error {
	all, err := s.List(ctx, ns)
	if err != nil {
		return err
	}
	workers := make(map[string]*worker, len(all))
	for _, source := range all {
		w := c.workers()[source.Name]
		if w == nil || w.stopped {
			sink := NewSink(ns, source, s.Logger)
			sink.buffers = s.Buffers
			w = s.start(ctx, sink, w)
		}
		workers[source.Name] = w
	}
	c.running.Store(workers)
	return nil
}

func (s *Sources) start(ctx context.Context, sink *Sink, old *worker) *worker {
	w := &worker{Sink: sink}
	if old != nil {
		was := old.Status()
		w.status.Published, w.status.Duplicates, w.status.LastMessageAt = was.Published, was.Duplicates, was.LastMessageAt
	}
	ctx, w.cancel = context.WithCancel(ctx)
	w.running.Go(func() { s.keepReading(ctx, w.Sink) })
	return w
}

func (s *Sources) keepReading(ctx context.Context, sink *Sink) {
	for backoff := firstBackoff; ; backoff = min(2*backoff, longestBackoff) {
		began, published := time.Now(), sink.Status().Published
		err := sink.loadTally(ctx)
		if err == nil && sink.source.Paused {
			return
		}
		if err == nil {
			err = s.read(ctx, sink)
		}
		if ctx.Err() != nil {
			return
		}
		sink.Failing(cmp.Or(err, errors.New("the connection ended")))
		// Connecting is no proof of health: what fails may come right after it, every time.
		if sink.Status().Published > published || time.Since(began) > time.Minute {
			backoff = firstBackoff
		}
		if !wait.Sleep(ctx, backoff/2+rand.N(backoff/2)) {
			return
		}
	}
}

func (s *Sources) read(ctx context.Context, sink *Sink) error {
	kind := sink.source.Upstream().Kind()
	if s.Readers[kind] == nil {
		return fmt.Errorf("this server cannot read %s sources", kind)
	}
	return s.Readers[kind](ctx, sink.source, sink, s.Dial)
}
