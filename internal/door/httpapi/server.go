// Package httpapi is the HTTP door: the JSON API, its OpenAPI document, CloudEvents, and the
// binary encoding that the Go client uses on the hot routes. It only translates.
package httpapi

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/admin/accounts"
	"waybill/internal/admin/origins"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/buffers"
	"waybill/internal/door/common/httpguard"
	"waybill/internal/observe/metrics"
)

// Config is what a Server needs.
type Config struct {
	Directory broker.Directory
	Users     *auth.Users
	Logger    *slog.Logger
	// Buffers is the budget that the door shares with others. Without one it has its own.
	Buffers *buffers.Budget
	// Connections is who is connected, by every door.
	Connections *connections.Registry
	// Accounts changes the users. Without it they are fixed.
	Accounts *accounts.Directory
	// Origins may be nil.
	Origins *origins.Registry
	// Hosts is as in httpguard.Guard.
	Hosts []string
	// Metrics and Sources may be nil, in a server that has none running.
	Metrics *metrics.Exporter
	Sources *bridge.Sources
	// Push sends a test push. Without it one is refused.
	Push admin.Pusher
	// Describe, if set, adds what is true of the whole server to a status.
	Describe func(*client.Status)
	// ReadImport reads RabbitMQ's definitions. Without it there is no route that imports them.
	ReadImport func(file []byte) (admin.Import, error)
}

// Server is the http.Handler of the API. A long poll ends when its request's context does.
type Server struct {
	config Config
	guard  httpguard.Guard
	logger *slog.Logger
	mux    *http.ServeMux
	api    huma.API
	routes []Route
}

// New returns a server with every route of this package.
func New(config Config) *Server {
	config.Buffers = cmp.Or(config.Buffers, buffers.New(buffers.Config{}))
	config.Connections = cmp.Or(config.Connections, new(connections.Registry))
	s := &Server{
		config: config,
		guard:  httpguard.Guard{Directory: config.Directory, Users: config.Users, Hosts: config.Hosts},
		logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		mux:    http.NewServeMux(),
	}
	s.api = huma.NewAPI(apiConfig(), adapter{s})
	for _, add := range []func(*Server){
		topicRoutes, subscriptionRoutes, sourceRoutes, importRoute,
		publishRoutes, deliveryRoutes, transactRoute, logRoutes, groupRoutes, kafkaTransactionRoutes,
		statusRoutes, recordRoutes, alertRoutes, operatorRoutes, actionRoutes,
		testPushRoute,
		backupRoute, archiveRoute, originRoutes, clusterRoutes,
		trafficRoutes,
		namespaceRoutes,
		userRoutes,
	} {
		add(s)
	}
	s.serveOpenAPI()
	s.mux.HandleFunc("/", s.noRoute)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if err := s.guard.CheckOrigin(r); err != nil {
		httpguard.WriteError(w, err)
		return
	}
	s.mux.ServeHTTP(w, stillEscaped(r))
}

// stillEscaped returns r with a path that the mux will not unescape, because it would take the
// name "/" for the end of the path. The route unescapes its own wildcards.
func stillEscaped(r *http.Request) *http.Request {
	escaped, u := *r, *r.URL
	u.Path, u.RawPath = r.URL.EscapedPath(), ""
	escaped.URL = &u
	return &escaped
}

// routeOf finds the route of a request that has been through stillEscaped.
func (s *Server) routeOf(r *http.Request) (Route, bool) {
	_, pattern := s.mux.Handler(r)
	method, path, _ := strings.Cut(pattern, " ")
	for _, route := range s.routes {
		if route.Method == method && route.Path == path {
			return route, true
		}
	}
	return Route{}, false
}

// NamespaceOf names the namespace in which the server would run r. It is false for a request that
// needs none or would be refused, which any node can answer.
func (s *Server) NamespaceOf(r *http.Request) (string, bool) {
	route, ok := s.routeOf(stillEscaped(r))
	if !ok || route.Scope != InNamespace || s.guard.CheckOrigin(r) != nil {
		return "", false
	}
	_, name, err := s.guardOf(route).Identify(r, route.Role, "")
	return name, err == nil
}

func (s *Server) noRoute(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodPatch, http.MethodPost, http.MethodDelete} {
		other := *r
		other.Method = method
		if _, pattern := s.mux.Handler(&other); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		httpguard.WriteError(w, refuse(http.StatusNotFound, "there is no such route; /openapi.json lists them, and a / in a name is written %%2F"))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	httpguard.WriteError(w, refuse(http.StatusMethodNotAllowed, "this route takes %s", strings.Join(allowed, ", ")))
}
