package server

import (
	"context"
	"sync"

	"waybill/internal/broker"
)

// workerGroup is a WaitGroup that may be added to while it is awaited: a request can open a
// namespace just as the server stops.
type workerGroup struct {
	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

// start reports whether it did.
func (g *workerGroup) start(work func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.stopped {
		g.running.Go(work)
	}
	return !g.stopped
}

func (g *workerGroup) wait() {
	g.mu.Lock()
	g.stopped = true
	g.mu.Unlock()
	g.running.Wait()
}

// background runs work in the background. Its context ends when the server begins to stop, and the store
// stays open until it has returned.
func (s *Server) background(work func(context.Context)) {
	s.workers.start(func() { work(s.life) })
}

// namespaceWorker runs in the background for each namespace that this process comes to serve. Its
// context also ends when the process gives the namespace up.
type namespaceWorker func(context.Context, *broker.Namespace)

// startWorkers is for a storage to call as each namespace opens. One that closes a namespace while
// the server runs calls stop first, which returns once the workers have.
func (s *Server) startWorkers(ns *broker.Namespace) (stop func()) {
	ctx, cancel := context.WithCancel(s.life)
	s.createSystemTopic(ctx, ns)
	var running sync.WaitGroup
	for _, work := range s.namespaceWorkers {
		running.Add(1)
		if !s.workers.start(func() { defer running.Done(); work(ctx, ns) }) {
			running.Done()
		}
	}
	return func() {
		cancel()
		running.Wait()
	}
}
