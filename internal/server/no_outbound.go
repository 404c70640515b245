package server

import (
	"waybill/internal/admin"
	"waybill/internal/bridge"
)

// outboundWorkers are those that reach other systems. With NoOutbound none runs, so deliveries wait with
// no attempt counted, and nothing is taken from an upstream.
func (s *Server) outboundWorkers(sources *bridge.Sources, to destinations) []namespaceWorker {
	if sources.IsOff = s.Settings.NoOutbound; sources.IsOff {
		s.Logger.Warn("outbound traffic is off: no pushes, sources, alerts sent, traces or archive writes")
		return nil
	}
	return []namespaceWorker{sources.Run, s.pusher(to)}
}

// testPusher is nil if test pushes are to be refused.
func (s *Server) testPusher(to destinations) admin.Pusher {
	if s.Settings.NoOutbound {
		return nil
	}
	return to.sendOnce
}
