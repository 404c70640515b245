package server

import (
	"context"

	"waybill/internal/broker"
	"waybill/internal/observe/tracing"
)

// startTracing only warns of variables that it cannot follow. A platform may set them for every
// program that it runs, and that must not keep the broker from starting.
func (s *Server) startTracing(ctx context.Context) {
	if !s.Settings.TraceByEnvironment || s.Settings.NoOutbound {
		return
	}
	var err error
	if s.tracing, err = tracing.FromEnvironment(ctx, s.Settings.Version, s.Logger); err != nil {
		s.Logger.Warn("no traces will be sent", "error", err)
	}
}

// tracerOf is nil while tracing is off.
func (s *Server) tracerOf(namespace string) broker.Tracer {
	if s.tracing == nil {
		return nil
	}
	return s.tracing.Tracer(namespace)
}

func (s *Server) stopTracing() {
	if s.tracing != nil {
		s.tracing.Close()
	}
}
