// Package awsapi holds what the SQS and SNS doors share: the check of a request's signature, the Query
// protocol, errors, ARNs, and the mapping between message attributes and events.
package awsapi

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
)

const (
	// MaxParameters bounds what a request is decoded into. SQS's largest batch has about 400.
	MaxParameters = 2000
	// BodyCopies is how many times over a message is in memory while it is decoded or encoded.
	BodyCopies = 5
	// TargetHeader names the action in the JSON protocol.
	TargetHeader = "X-Amz-Target"

	// trustedLengthBytes is how much is allocated on the word of Content-Length alone.
	trustedLengthBytes = 64 << 10
	// transferTimeout bounds the reading of a request and the writing of its answer, each.
	transferTimeout = time.Minute
)

// Service takes in the requests of one AWS service, and sends out their answers.
type Service struct {
	// Name is the service's in a signature's scope, and in the action log.
	Name string
	// Kinds are what its actions are about.
	Kinds     []auth.Kind
	Directory broker.Directory
	Users     *auth.Users
	Logger    *slog.Logger
	Buffers   *buffers.Budget
	// MaxRequestBytes bounds a request. MaxMessageBytes is only quoted in the refusal of a larger one.
	MaxRequestBytes, MaxMessageBytes int64
	// MaxUnverifiedBytes bounds the large requests that are arriving, together.
	MaxUnverifiedBytes int64
	// AsError gives any error its code.
	AsError func(error) *Error

	unverifiedBytes atomic.Int64
}

// Response is an answer while it is being put together.
type Response struct {
	Header    http.Header
	Body      *bytes.Buffer
	RequestID string
	// Share is what the request holds of the budget for buffers, until its answer is built.
	Share buffers.Share
}

// Request is one whose signature has been checked.
type Request struct {
	User   *auth.User
	Region string
	Body   []byte
}

// NamespaceOf says whose request this seems to be, without reading its body or checking its signature.
func (s *Service) NamespaceOf(r *http.Request) (name string, ok bool) {
	caller, err := s.identify(r)
	if err == nil {
		name, err = caller.user.Resolve("")
	}
	return name, err == nil
}

// Respond sends what answer writes or, if that fails, what writeError does.
func (s *Service) Respond(w http.ResponseWriter, answer func(*Response) error, writeError func(*Response, *Error)) {
	buffer := responseBuffers.Get().(*bytes.Buffer)
	out := &Response{Header: w.Header(), Body: buffer, RequestID: rand.Text(), Share: s.Buffers.Share()}
	defer out.Share.Release()
	status := http.StatusOK
	if err := answer(out); err != nil {
		refusal := s.AsError(err)
		if refusal.ErrorKind == internalFailure {
			s.Logger.Error(strings.ToUpper(s.Name)+" request failed", "request_id", out.RequestID, "error", err)
		}
		status = refusal.Status
		out.Body.Reset()
		writeError(out, refusal)
	}
	out.Header.Set("X-Amzn-Requestid", out.RequestID)
	out.Header.Set("X-Content-Type-Options", "nosniff")
	out.Header.Set("Content-Length", strconv.Itoa(out.Body.Len()))
	body := s.Buffers.Outgoing(func() { recycle(buffer) }, buffer.Bytes())
	defer body.Close()
	out.Body = nil
	out.Share.Release()
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
	w.WriteHeader(status)
	_, _ = body.WriteTo(w)
}

var responseBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func recycle(buffer *bytes.Buffer) {
	if buffer.Reset(); buffer.Cap() <= buffers.Allowance {
		responseBuffers.Put(buffer)
	}
}

// Admit reads a request, and checks its signature.
func (s *Service) Admit(w http.ResponseWriter, r *http.Request, share *buffers.Share) (Request, error) {
	caller, err := s.identify(r)
	if err != nil {
		if s.AsError(err).ErrorKind == invalidClientToken {
			s.Users.Attempted(r, nil)
		}
		return Request{}, err
	}
	arriving := &unverifiedBody{ReadCloser: r.Body, held: &s.unverifiedBytes, limit: s.MaxUnverifiedBytes}
	body, err := s.readBody(w, r, arriving, share)
	if err != nil {
		arriving.release()
		return Request{}, err
	}
	if !s.Users.Open() {
		err = caller.verify(s.Users, r, body)
	}
	// A stranger holds no memory while they wait for their refusal.
	if arriving.release(); err != nil {
		body = nil
		share.Release()
	}
	s.Users.Attempted(r, caller.user)
	return Request{caller.user, caller.region, body}, err
}

func (s *Service) readBody(w http.ResponseWriter, r *http.Request, from io.ReadCloser, share *buffers.Share) ([]byte, error) {
	tooLarge := func() error {
		return requestTooLarge.Errorf("A request must be at most %d bytes, and a message or batch at most %d.", s.MaxRequestBytes, s.MaxMessageBytes)
	}
	if r.ContentLength > s.MaxRequestBytes {
		return nil, tooLarge()
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(transferTimeout))
	size := int(r.ContentLength)
	if size > trustedLengthBytes {
		size = -1
	}
	body, err := share.Read(r.Context(), http.MaxBytesReader(w, from, s.MaxRequestBytes), size, func(body []byte) int { return BodyCopies * len(body) })
	if err != nil {
		if errors.Is(err, buffers.ErrNoRoom) || errors.Is(err, errs.ErrUnavailable) {
			return nil, ServiceUnavailable.Errorf("The request could not be taken: %v.", err)
		}
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return nil, tooLarge()
		}
		if _, coded := errors.AsType[*Error](err); coded {
			return nil, err
		}
		return nil, MalformedInput.Errorf("The request's body could not be read: %v.", err)
	}
	// Left in place, the deadline would cancel a long poll.
	_ = control.SetReadDeadline(time.Time{})
	return body, nil
}

// BaseURL is the scheme and host by which a client reached the door.
func BaseURL(r *http.Request) string {
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}
