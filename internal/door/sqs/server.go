// Package sqs serves Amazon SQS's JSON and Query protocols. A queue is a subscription.
package sqs

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
)

const (
	// maxRequestBytes leaves room for the largest batch with every character escaped.
	maxRequestBytes = 8 << 20
	// maxParameters bounds what a request is decoded into. The largest batch has about 400.
	maxParameters = 2000
	// trustedLengthBytes is how much is allocated on the word of Content-Length alone.
	trustedLengthBytes = 64 << 10
	// bodyCopies is how many times over a message is in memory while it is decoded or encoded.
	bodyCopies = 5
	// transferTimeout bounds the reading of a request and the writing of its answer, each.
	transferTimeout = time.Minute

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
	// MaxInFlight bounds the messages of one queue that are received and not deleted. Zero is AWS's limit.
	MaxInFlight int64
	// MaxUnverifiedBytes bounds the large requests that are arriving, together. Zero is 256 MiB.
	MaxUnverifiedBytes int64
}

// Server is the door's http.Handler.
type Server struct {
	Config
	purged, deleted *recent[queueName, struct{}]
	attempts        receiveAttempts
	// moveSignals maps a namespace's name to its *moveSignals.
	moveSignals sync.Map
	// unverifiedBytes is what MaxUnverifiedBytes bounds.
	unverifiedBytes atomic.Int64
}

// queueName tells apart the queues of all namespaces.
type queueName struct{ namespace, name string }

// New returns the door. Move tasks make progress only while RunMoves runs for their namespace.
func New(cfg Config) *Server {
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.Buffers = cmp.Or(cfg.Buffers, buffers.New(buffers.Config{}))
	cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, defaultMaxInFlight)
	cfg.MaxUnverifiedBytes = cmp.Or(cfg.MaxUnverifiedBytes, defaultMaxUnverifiedBytes)
	return &Server{
		Config:   cfg,
		purged:   newRecent[queueName, struct{}](cooldown),
		deleted:  newRecent[queueName, struct{}](cooldown),
		attempts: receiveAttempts{newRecent[attemptID, *receiveAttempt](dedupWindow), newRecent[delivery.Receipt, attemptID](dedupWindow)},
	}
}

// NamespaceOf says whose request this seems to be, without reading its body or checking its signature.
func (s *Server) NamespaceOf(r *http.Request) (name string, ok bool) {
	caller, err := s.identify(r)
	if err == nil {
		name, err = caller.user.Resolve("")
	}
	return name, err == nil
}

// protocol is one way of spelling the same actions, parameters and answers.
type protocol interface {
	// parse returns the action's name, and a function that fills in its input.
	parse(r *http.Request, body []byte) (action string, decode func(input any) error, err error)
	writeResult(out *response, action string, result any) error
	writeError(out *response, e *apiError)
}

// response is an answer while it is being put together.
type response struct {
	header    http.Header
	body      bytes.Buffer
	requestID string
	// share is what the request holds of the budget for buffers, until its answer is built.
	share buffers.Share
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.respond(w, r, func(wire protocol, out *response) error { return s.serve(w, r, wire, out) })
}

// WriteError refuses a request in the protocol that it came in.
func (s *Server) WriteError(w http.ResponseWriter, r *http.Request, err error) {
	s.respond(w, r, func(protocol, *response) error { return err })
}

func (s *Server) respond(w http.ResponseWriter, r *http.Request, answer func(protocol, *response) error) {
	var wire protocol = queryProtocol{}
	if r.Header.Get(targetHeader) != "" {
		wire = jsonProtocol{}
	}
	out := &response{header: w.Header(), requestID: rand.Text(), share: s.Buffers.Share()}
	defer out.share.Release()
	status := http.StatusOK
	if err := answer(wire, out); err != nil {
		refusal := asAPIError(err)
		if refusal.errorKind == internalFailure {
			s.Logger.Error("SQS request failed", "request_id", out.requestID, "error", err)
		}
		status = refusal.status
		out.body.Reset()
		wire.writeError(out, refusal)
	}
	out.header.Set("X-Amzn-Requestid", out.requestID)
	out.header.Set("X-Content-Type-Options", "nosniff")
	out.header.Set("Content-Length", strconv.Itoa(out.body.Len()))
	body := s.Buffers.Outgoing(nil, out.body.Bytes())
	defer body.Close()
	out.body = bytes.Buffer{}
	out.share.Release()
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
	w.WriteHeader(status)
	_, _ = body.WriteTo(w)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, wire protocol, out *response) error {
	caller, err := s.identify(r)
	if err != nil {
		return err
	}
	body, err := s.verifiedBody(w, r, &caller, &out.share)
	if err != nil {
		return err
	}
	name, decode, err := wire.parse(r, body)
	if err != nil {
		return err
	}
	act, known := actions[name]
	if !known {
		return invalidAction.errorf("The action %s is not valid for this endpoint.", quoted(name))
	}
	if err := caller.user.Require(act.roles); err != nil {
		return err
	}
	namespaceName, err := caller.user.Resolve("")
	if err != nil {
		return err
	}
	find := s.Directory.Peek
	if name == "CreateQueue" {
		// Every other action reads, or needs a queue that exists.
		find = s.Directory.Namespace
	}
	ns, err := find(r.Context(), namespaceName)
	if err != nil {
		return err
	}
	c := &call{Server: s, ctx: r.Context(), request: r, ns: partsOf(ns), user: caller.user, region: caller.region, share: &out.share}
	c.operator = admin.Operator{Namespace: ns, Via: broker.DoorSQS, Logger: s.Logger}
	if !s.Users.Open() {
		c.operator.User = c.user.Name
	}
	result, err := act.run(c, decode)
	if err != nil {
		return err
	}
	return wire.writeResult(out, name, result)
}

func (s *Server) verifiedBody(w http.ResponseWriter, r *http.Request, c *authorization, share *buffers.Share) ([]byte, error) {
	arriving := &unverifiedBody{ReadCloser: r.Body, held: &s.unverifiedBytes, limit: s.MaxUnverifiedBytes}
	defer arriving.release()
	body, err := readBody(w, r, arriving, share)
	if err == nil && !s.Users.Open() {
		err = c.verify(r, body)
	}
	return body, err
}

func readBody(w http.ResponseWriter, r *http.Request, from io.ReadCloser, share *buffers.Share) ([]byte, error) {
	tooLarge := func() error {
		return requestTooLarge.errorf("A request must be at most %d bytes, and a message or batch at most %d.", maxRequestBytes, maxMessageBytes)
	}
	if r.ContentLength > maxRequestBytes {
		return nil, tooLarge()
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(transferTimeout))
	size := int(r.ContentLength)
	if size > trustedLengthBytes {
		size = -1
	}
	body, err := share.Read(r.Context(), http.MaxBytesReader(w, from, maxRequestBytes), size, func(body []byte) int { return bodyCopies * len(body) })
	if err != nil {
		if errors.Is(err, buffers.ErrNoRoom) || errors.Is(err, errs.ErrUnavailable) {
			return nil, serviceUnavailable.errorf("The request could not be taken: %v.", err)
		}
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return nil, tooLarge()
		}
		if _, coded := errors.AsType[*apiError](err); coded {
			return nil, err
		}
		return nil, malformedInput.errorf("The request's body could not be read: %v.", err)
	}
	// Left in place, the deadline would cancel a long poll.
	_ = control.SetReadDeadline(time.Time{})
	return body, nil
}
