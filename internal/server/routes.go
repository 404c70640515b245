package server

import (
	"fmt"
	"net/http"
	"sync"

	"waybill/internal/admin"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/cluster"
	"waybill/internal/door/common/httpguard"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/door/dashboard"
	"waybill/internal/door/httpapi"
	"waybill/internal/observe/metrics"
)

// routes is everything behind the HTTP door: the API, the metrics, the dashboard and the probes.
func (s *Server) routes(sources *bridge.Sources, exporter *metrics.Exporter, testPush admin.Pusher) http.Handler {
	guard := httpguard.Guard{Directory: s.Directory, Users: s.Users}
	if s.Settings.Advertise != "" {
		guard.Hosts = []string{s.Settings.Advertise}
	}
	// Deriving the API's schemas takes time and memory, and a server for other protocols may never need them.
	api := lazyAPI(sync.OnceValue(func() *httpapi.Server {
		return httpapi.New(httpapi.Config{
			Directory: s.Directory, Users: s.Users, Logger: s.Logger, Hosts: guard.Hosts, Buffers: s.memory.buffers,
			Metrics: exporter, Sources: sources, ReadImport: rabbit.ReadImport,
			Push: testPush, Connections: &s.connections, Accounts: s.accounts,
			Describe: s.describe, Origins: s.origins,
		})
	}))
	writeProblem := func(w http.ResponseWriter, _ *http.Request, err error) { httpguard.WriteError(w, err) }
	pages := dashboard.New(dashboard.Config{Directory: s.Directory, Users: s.Users, Accounts: s.accounts, Logger: s.Logger, Hosts: guard.Hosts, Sources: sources, Push: testPush, Connections: &s.connections, NoOutbound: s.Settings.NoOutbound})
	s.background(pages.Run)

	mux := http.NewServeMux()
	mux.Handle("/v1/", s.forwarding(cluster.Frontage{Door: broker.DoorHTTP, NamespaceOf: api.NamespaceOf, WriteError: writeProblem}, api))
	mux.Handle("/openapi.json", api)
	mux.Handle("/metrics", api)
	mux.Handle("/", s.forwarding(cluster.Frontage{Door: broker.DoorHTTP, NamespaceOf: pages.NamespaceOf, WriteError: pages.WriteError}, pages))
	// The probes need no credentials, so they say nothing about what is wrong; the log does.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s.Ready() != nil {
			writeUnavailable(w, "the server is stopping, or its store is unavailable")
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return guard.Protect(mux)
}

// lazyAPI is an HTTP API that its first request builds.
type lazyAPI func() *httpapi.Server

func (api lazyAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) { api().ServeHTTP(w, r) }

func (api lazyAPI) NamespaceOf(r *http.Request) (string, bool) { return api().NamespaceOf(r) }
