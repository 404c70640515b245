// Package sqs serves Amazon SQS's JSON and Query protocols. A queue is a subscription.
package sqs

import (
	"cmp"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/buffers"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/notification"
)

const (
	// maxRequestBytes leaves room for the largest batch with every character escaped.
	maxRequestBytes           = 8 << 20
	defaultMaxUnverifiedBytes = 256 << 20

	defaultMaxInFlight = 120_000
	// cooldown is how long AWS refuses a second purge, or a deleted queue's name.
	cooldown = time.Minute
)

// Config is what the door needs.
type Config struct {
	Directory broker.Directory
	Users     *auth.Users
	Logger    *slog.Logger
	// Buffers is the budget that the door shares with others. Without one it has its own.
	Buffers *buffers.Budget
	// Signers is shared with the SNS door, for the messages that come from its topics.
	Signers *notification.Signers
	// MaxInFlight bounds the messages of one queue that are received and not deleted. Zero is AWS's limit.
	MaxInFlight int64
	// MaxUnverifiedBytes bounds the large requests that are arriving, together. Zero is 256 MiB.
	MaxUnverifiedBytes int64
}

// Server is the door's http.Handler.
type Server struct {
	Config
	service         *awsapi.Service
	purged, deleted *recent[queueName, struct{}]
	attempts        receiveAttempts
	// moveSignals maps a namespace's name to its *moveSignals.
	moveSignals sync.Map
}

// queueName tells apart the queues of all namespaces.
type queueName struct{ namespace, name string }

// New returns the door. Move tasks make progress only while RunMoves runs for their namespace.
func New(cfg Config) *Server {
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.Buffers = cmp.Or(cfg.Buffers, buffers.New(buffers.Config{}))
	cfg.Signers = cmp.Or(cfg.Signers, &notification.Signers{})
	cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, defaultMaxInFlight)
	cfg.MaxUnverifiedBytes = cmp.Or(cfg.MaxUnverifiedBytes, defaultMaxUnverifiedBytes)
	return &Server{
		Config: cfg,
		service: &awsapi.Service{
			Name: broker.DoorSQS, Kinds: []auth.Kind{auth.Subscription}, Directory: cfg.Directory,
			Users: cfg.Users, Logger: cfg.Logger, Buffers: cfg.Buffers, AsError: asAPIError,
			MaxRequestBytes: maxRequestBytes, MaxMessageBytes: maxMessageBytes, MaxUnverifiedBytes: cfg.MaxUnverifiedBytes,
		},
		purged:   newRecent[queueName, struct{}](cooldown),
		deleted:  newRecent[queueName, struct{}](cooldown),
		attempts: receiveAttempts{newRecent[attemptID, *receiveAttempt](dedupWindow), newRecent[delivery.Receipt, attemptID](dedupWindow)},
	}
}

// NamespaceOf says whose request this seems to be, without reading its body or checking its signature.
func (s *Server) NamespaceOf(r *http.Request) (name string, ok bool) { return s.service.NamespaceOf(r) }

// protocol is one way of spelling the same actions, parameters and answers.
type protocol interface {
	// parse returns the action's name, and a function that fills in its input.
	parse(r *http.Request, body []byte) (action string, decode func(input any) error, err error)
	WriteResult(out *awsapi.Response, action string, result any) error
	WriteError(out *awsapi.Response, e *awsapi.Error)
}

func protocolOf(r *http.Request) protocol {
	if r.Header.Get(awsapi.TargetHeader) != "" {
		return jsonProtocol{}
	}
	return query
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	wire := protocolOf(r)
	s.service.Respond(w, func(out *awsapi.Response) error { return s.serve(w, r, wire, out) }, wire.WriteError)
}

// WriteError refuses a request in the protocol that it came in.
func (s *Server) WriteError(w http.ResponseWriter, r *http.Request, err error) {
	s.service.Respond(w, func(*awsapi.Response) error { return err }, protocolOf(r).WriteError)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, wire protocol, out *awsapi.Response) error {
	caller, err := s.service.Admit(w, r, &out.Share)
	if err != nil {
		return err
	}
	name, decode, err := wire.parse(r, caller.Body)
	if err != nil {
		return err
	}
	act, known := actions[name]
	if !known {
		return awsapi.UnknownAction(name)
	}
	operator, listed, err := s.service.Enter(r, caller.User, act.Needs)
	if err != nil {
		return err
	}
	c := &call{
		Server: s, ctx: r.Context(), request: r, ns: partsOf(operator.Namespace), operator: operator,
		user: caller.User, roles: act.Roles, region: caller.Region, share: &out.Share, listed: listed,
	}
	result, err := act.run(c, decode)
	if err != nil {
		return err
	}
	return wire.WriteResult(out, name, result)
}
