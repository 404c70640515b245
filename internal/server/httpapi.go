package server

import (
	"net/http"
	"sync"

	"waybill/internal/door/httpapi"
)

var apiServices []func(*Server) any

// provideToAPI gives the API's routes something that they need beyond the broker. provide runs
// after every feature's setup, and may return nil.
func provideToAPI(provide func(*Server) any) { apiServices = append(apiServices, provide) }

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

func (s *Server) httpGuard() httpapi.Guard {
	guard := httpapi.Guard{Directory: s.Directory, Users: s.Users}
	if s.Settings.Advertise != "" {
		guard.Hosts = []string{s.Settings.Advertise}
	}
	return guard
}

// httpAPI must not be called during a feature's setup.
func (s *Server) httpAPI() *httpapi.Server {
	s.api.once.Do(func() {
		config := httpapi.Config{Directory: s.Directory, Users: s.Users, Logger: s.Logger, Hosts: s.httpGuard().Hosts}
		for _, provide := range apiServices {
			config.Services = append(config.Services, provide(s))
		}
		s.api.server = httpapi.New(config)
	})
	return s.api.server
}
