package server

import "waybill/internal/broker"

// brokerOptions are those that every kind of storage gives its namespaces.
func (s *Server) brokerOptions() broker.Options {
	return broker.Options{
		Window: s.Settings.window(), CacheBytes: s.Settings.cacheBytes(), Now: s.Settings.Clock,
		ReservedTopics: Alerts.Of(s.Settings).reservedTopics(),
		// The engine has a limit for each subscription, so that one's storm hides no other's failures.
		Logger: s.unlimitedLogger, FailureLogRate: s.Settings.Log.FailureRate,
	}
}
