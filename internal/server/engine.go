package server

import "waybill/internal/broker"

// brokerOptions are those that every kind of storage gives its namespaces.
func (s *Server) brokerOptions() broker.Options {
	return broker.Options{Window: s.Settings.window(), CacheBytes: s.Settings.cacheBytes(), Now: s.Settings.Clock, Logger: s.Logger}
}
