package server

import (
	"net"
	"time"

	"waybill/internal/bridge"
	"waybill/internal/push"
)

const bridgeDialTimeout = 10 * time.Second

// sourceReaders is by kind.
var sourceReaders = map[string]bridge.Reader{}

// guardedDial holds bridges to the addresses that push may reach.
func guardedDial(guard push.Guard) bridge.Dial {
	return (&net.Dialer{Timeout: bridgeDialTimeout, Control: guard.Control}).DialContext
}

func init() {
	provideToAPI(func(s *Server) any { return &s.sources })
	addFeature(func(s *Server) error {
		guard, err := s.dialGuard()
		if err != nil {
			return err
		}
		s.sources.Readers, s.sources.Dial, s.sources.Logger = sourceReaders, guardedDial(guard), s.Logger
		s.EachNamespace(s.sources.Run)
		s.AlertChecks = append(s.AlertChecks, s.sources.Alerts)
		s.Metrics.AddSource(s.sources.Metrics)
		return nil
	})
}
