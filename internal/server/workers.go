package server

import (
	"context"
	"sync"

	"waybill/internal/broker"
)

// work runs a background job, and keeps the store open until it has returned. A request can open a
// namespace just as the server stops, so a job that comes too late is left out.
func (s *Server) work(job func()) {
	if s.working.TryRLock() {
		defer s.working.RUnlock()
		job()
	}
}

// background starts a job whose context ends when the server begins to stop.
func (s *Server) background(job func(context.Context)) { go s.work(func() { job(s.life) }) }

// namespaceWorker runs in the background for each namespace that this process comes to serve. Its
// context also ends when the process gives the namespace up.
type namespaceWorker func(context.Context, *broker.Namespace)

// startWorkers is for a storage to call as each namespace opens. One that closes a namespace while
// the server runs calls stop first, which returns once the workers have.
func (s *Server) startWorkers(ns *broker.Namespace) (stop func()) {
	ctx, cancel := context.WithCancel(s.life)
	if err := s.namespaces().RestoreQuota(ctx, ns); err != nil && ctx.Err() == nil {
		s.Logger.Error("a namespace that was made again may lack the quota that it had", "namespace", ns.Name(), "error", err)
	}
	s.createSystemTopic(ctx, ns)
	var running sync.WaitGroup
	for _, worker := range s.namespaceWorkers {
		running.Go(func() { s.work(func() { worker(ctx, ns) }) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
