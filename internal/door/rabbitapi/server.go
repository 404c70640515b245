// Package rabbitapi is RabbitMQ's management API, under /api/. It only translates: the rules of
// exchanges, queues and policies are those of package rabbit, which the AMQP door uses too.
//
// A request about one virtual host runs on the node that owns its namespace. One about all of them
// runs anywhere, and puts its answer together from a request about each.
package rabbitapi

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin/accounts"
	"waybill/internal/broker"
	"waybill/internal/buffers"
	"waybill/internal/door/common/httpguard"
)

const prefix = "/api/"

// transferTimeout is how long a body may take to arrive, and an answer to be read.
const transferTimeout = 2 * time.Minute

// Config is what a Server needs.
type Config struct {
	Directory   broker.Directory
	Users       *auth.Users
	Connections *connections.Registry
	Logger      *slog.Logger
	// Buffers is the budget that the door shares with others. Without one it has its own.
	Buffers *buffers.Budget
	// Accounts changes the users. Without it they are fixed.
	Accounts *accounts.Directory
	// Hosts is as in httpguard.Guard.
	Hosts []string
	// Front, in a cluster, is the handler that passes a request to the owner of its namespace.
	Front   http.Handler
	Process Process
}

// Server is the http.Handler of the API.
type Server struct {
	config  Config
	guard   httpguard.Guard
	routes  []route
	sampler sampler
}

// New returns a server. It has rates only while Run runs.
func New(config Config) *Server {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler)).With("door", broker.DoorManagement)
	config.Buffers = cmp.Or(config.Buffers, buffers.New(buffers.Config{}))
	return &Server{
		config: config, routes: routes(),
		guard: httpguard.Guard{Directory: config.Directory, Users: config.Users, Hosts: config.Hosts},
	}
}

// Serves reports whether a request is for this API. An http.ServeMux cannot be asked, because it
// redirects a path with an empty segment, which is how some tools name the default exchange.
func Serves(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, prefix) }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A stand-in for a namespace lasts as long as its context.
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if r.ContentLength != 0 {
		// Only reading a body lifts this, and when it passes the request's context ends.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(transferTimeout))
	}
	c, err := s.admit(r)
	if err != nil {
		s.WriteError(w, r, err)
		return
	}
	share := s.config.Buffers.Share()
	c.ctx, c.share, c.response = ctx, &share, w
	status, body, err := c.answer()
	// A caller that reads slowly must hold none of the budget.
	share.Release()
	if err != nil {
		s.WriteError(w, r, err)
		return
	}
	send(w, status, body)
}

// NamespaceOf names the namespace in which the server would run r. It is false for a request that
// needs none or would be refused, which any node can answer.
func (s *Server) NamespaceOf(r *http.Request) (string, bool) {
	c, err := s.admit(r)
	if err != nil {
		return "", false
	}
	return c.namespace, c.namespace != ""
}
