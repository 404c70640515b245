// Package sns serves Amazon SNS's Query protocol, on the SQS door's port. An SNS topic is a topic. A queue's
// subscription to it is a binding, and an endpoint's is a push subscription with one binding.
package sns

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"
	"sync"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/buffers"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/notification"
)

const (
	// maxRequestBytes leaves room for the largest batch with every character escaped.
	maxRequestBytes    = 4 << 20
	maxUnverifiedBytes = 64 << 20

	wire awsapi.XMLNamespace = "http://sns.amazonaws.com/doc/2010-03-31/"
)

// Config is what the door needs.
type Config struct {
	Directory broker.Directory
	Users     *auth.Users
	Logger    *slog.Logger
	// Buffers and Signers are shared with the SQS door. Without them this one has its own.
	Buffers *buffers.Budget
	Signers *notification.Signers
}

// Server is the door's http.Handler.
type Server struct {
	Config
	service *awsapi.Service
	// editing maps a namespace's name to the *sync.Mutex that admits one change to its SNS subscriptions
	// at a time. Each first looks at the others, which the engine's own lock would not cover.
	editing sync.Map
}

// New returns the door. Endpoints are sent SNS's messages only where pushes go through Composer.
func New(cfg Config) *Server {
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.Buffers = cmp.Or(cfg.Buffers, buffers.New(buffers.Config{}))
	cfg.Signers = cmp.Or(cfg.Signers, &notification.Signers{})
	return &Server{Config: cfg, service: &awsapi.Service{
		Name: "sns", Kinds: []auth.Kind{auth.Topic, auth.Subscription}, Directory: cfg.Directory,
		Users: cfg.Users, Logger: cfg.Logger, Buffers: cfg.Buffers, AsError: asAPIError,
		MaxRequestBytes: maxRequestBytes, MaxMessageBytes: maxMessageBytes, MaxUnverifiedBytes: maxUnverifiedBytes,
	}}
}

// Share sends SNS's requests to one handler and all else to the other, without reading a body.
func Share(sns, other http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isLink(r) || awsapi.SignedFor(r) == "sns" || strings.Contains("&"+r.URL.RawQuery, "&Version="+notification.APIVersion) {
			sns.ServeHTTP(w, r)
		} else {
			other.ServeHTTP(w, r)
		}
	})
}

// NamespaceOf says whose request this seems to be, without reading its body or checking its signature.
func (s *Server) NamespaceOf(r *http.Request) (name string, ok bool) {
	if isLink(r) {
		name, _, ok = parseLink(r)
		return name, ok
	}
	return s.service.NamespaceOf(r)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.service.Respond(w, func(out *awsapi.Response) error {
		if isLink(r) {
			return s.serveLink(r, out)
		}
		return s.serve(w, r, out)
	}, wire.WriteError)
}

// WriteError refuses a request.
func (s *Server) WriteError(w http.ResponseWriter, _ *http.Request, err error) {
	s.service.Respond(w, func(*awsapi.Response) error { return err }, wire.WriteError)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, out *awsapi.Response) error {
	caller, err := s.service.Admit(w, r, &out.Share)
	if err != nil {
		return err
	}
	form, err := awsapi.ParseForm(r.URL.RawQuery + "&" + string(caller.Body))
	if err != nil {
		return err
	}
	name, _ := form.Value("Action")
	act, err := actionNamed(name)
	if err != nil {
		return err
	}
	operator, _, err := s.service.Enter(r, caller.User, act.Needs)
	if err != nil {
		return err
	}
	c := s.newCall(r, operator)
	c.user, c.roles, c.region = caller.User, act.Roles, caller.Region
	result, err := act.run(c, form)
	if err != nil {
		return err
	}
	return wire.WriteResult(out, name, result)
}

func (s *Server) newCall(r *http.Request, operator admin.Operator) *call {
	return &call{Server: s, ctx: r.Context(), baseURL: awsapi.BaseURL(r), ns: operator.Namespace, operator: operator}
}
