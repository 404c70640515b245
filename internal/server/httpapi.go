package server

import (
	"net/http"
	"sync"

	"waybill/internal/door/amqp"
	"waybill/internal/door/httpapi"
	"waybill/internal/door/httpguard"
)

// lazyAPI is built at the first request, when every feature has been set up.
type lazyAPI struct {
	once   sync.Once
	server *httpapi.Server
}

func init() {
	addFeature(func(s *Server) error {
		s.Mux.Handle("/v1/", s.forwarding(s.apiFrontage(), http.HandlerFunc(s.serveAPI)))
		s.Mux.HandleFunc("/openapi.json", s.serveAPI)
		s.WrapHandler(httpDoorName, s.httpGuard().Protect)
		return nil
	})
}

func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request) { s.httpAPI().ServeHTTP(w, r) }

func (s *Server) httpGuard() httpguard.Guard {
	guard := httpguard.Guard{Directory: s.Directory, Users: s.Users}
	if s.Settings.Advertise != "" {
		guard.Hosts = []string{s.Settings.Advertise}
	}
	return guard
}

// httpAPI must not be called during a feature's setup.
func (s *Server) httpAPI() *httpapi.Server {
	s.api.once.Do(func() {
		s.api.server = httpapi.New(httpapi.Config{
			Directory: s.Directory, Users: s.Users, Logger: s.Logger, Hosts: s.httpGuard().Hosts,
			Metrics: &s.Metrics, Sources: &s.sources, ReadImport: amqp.ReadImport,
		})
	})
	return s.api.server
}
