package rabbitapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/buffers"
	"waybill/internal/door/common/httpguard"
	"waybill/internal/door/common/rabbit"
)

// reply is an answer whose status is not 200. Its body may be nil.
type reply struct {
	status int
	body   object
}

var done = reply{status: http.StatusNoContent}

// stored is the answer to a PUT.
func stored(created bool) reply {
	if created {
		return reply{status: http.StatusCreated}
	}
	return done
}

// answer runs the call, and encodes its result. The body is nil if there is none.
func (c *call) answer() (status int, body *buffers.Spool, err error) {
	result, err := c.run()
	if err != nil {
		return 0, nil, err
	}
	status = http.StatusOK
	switch r := result.(type) {
	case reply:
		if status, result = r.status, r.body; r.body == nil {
			return status, nil, nil
		}
	case object:
		if _, isPage := r["page_count"]; !isPage {
			result = parseColumns(c.request.URL.Query().Get("columns")).of(r)
		}
	}
	text, err := json.Marshal(result)
	if err != nil {
		return 0, nil, err
	}
	return status, c.config.Buffers.Outgoing(nil, text), nil
}

func describe(w http.ResponseWriter, bodyBytes int) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(bodyBytes))
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
}

func send(w http.ResponseWriter, status int, body *buffers.Spool) {
	if body == nil {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
		w.WriteHeader(status)
		return
	}
	defer body.Close()
	describe(w, body.Len())
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // A failure means that the caller has gone.
}

// failure is an error as RabbitMQ answers it.
type failure struct {
	status int
	Kind   string `json:"error"`
	Reason string `json:"reason"`
	allow  []string
}

func (f *failure) Error() string { return f.Reason }

var errNotFound = &failure{status: http.StatusNotFound, Kind: "Object Not Found", Reason: "Not Found"}

func badRequest(format string, args ...any) error {
	return &failure{status: http.StatusBadRequest, Kind: "bad_request", Reason: fmt.Sprintf(format, args...)}
}

func wrongMethod(allowed []string) error {
	return &failure{http.StatusMethodNotAllowed, "method_not_allowed", "this path takes " + strings.Join(allowed, ", "), allowed}
}

// orNotFound is for an error in finding what the path names.
func orNotFound(err error) error {
	// A change that only a stand-in refuses is run again, and must be known for what it is.
	if err != nil && rabbit.UnlessNotFound(err) == nil && !errors.Is(err, broker.ErrStandIn) {
		return errNotFound
	}
	return err
}

// missing is how RabbitMQ words a 404 to a request that has a body.
func missing(kind string) error {
	return &failure{status: http.StatusNotFound, Kind: "not_found", Reason: kind + "_not_found"}
}

func orMissing(kind string, err error) error {
	if isNotFound(err) {
		return missing(kind)
	}
	return err
}

func isNotFound(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.status == http.StatusNotFound
}

// failureOf follows RabbitMQ, which answers 401 also to a known user who lacks a right.
func failureOf(header http.Header, err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	refusal, refused := rabbit.RefusalOf(err)
	switch {
	case errors.Is(err, auth.ErrUnauthenticated):
		header.Set("Www-Authenticate", `Basic realm="Waybill", charset="UTF-8"`)
		return &failure{status: http.StatusUnauthorized, Kind: "not_authorized", Reason: "Not_Authorized"}
	case errors.Is(err, auth.ErrForbidden):
		return &failure{status: http.StatusUnauthorized, Kind: "not_authorised", Reason: err.Error()}
	case refused && refusal.Code == rabbit.AccessRefused:
		return &failure{status: http.StatusUnauthorized, Kind: "not_authorised", Reason: refusal.Text}
	case refused && refusal.Code == rabbit.NotFound:
		return &failure{status: http.StatusNotFound, Kind: "not_found", Reason: refusal.Text}
	case refused:
		return &failure{status: http.StatusBadRequest, Kind: "bad_request", Reason: refusal.Text}
	}
	problem := httpguard.ProblemOf(header, err)
	return &failure{status: problem.Status, Kind: strings.ReplaceAll(strings.ToLower(problem.Title), " ", "_"), Reason: problem.Detail}
}

// WriteError answers with err in RabbitMQ's form.
func (s *Server) WriteError(w http.ResponseWriter, r *http.Request, err error) {
	f := failureOf(w.Header(), err)
	if f.status == http.StatusInternalServerError {
		s.config.Logger.Error("a request failed", "method", r.Method, "path", r.URL.EscapedPath(), "error", err)
	}
	if f.allow != nil {
		w.Header().Set("Allow", strings.Join(f.allow, ", "))
	} else if f.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	text, _ := json.Marshal(f) // It holds only strings.
	describe(w, len(text))
	w.WriteHeader(f.status)
	_, _ = w.Write(text)
}

// headerWarning carries what an answer with no body has to say.
const headerWarning = "Waybill-Warning"

// warn also logs, because RabbitMQ's tools show no headers.
func (c *call) warn(warnings []string) {
	const maxRunes = 200
	for _, warning := range warnings {
		c.config.Logger.Warn("part of a request has no effect", "namespace", c.namespace, "user", c.user.Name, "warning", warning)
		c.addWarningHeader(fmt.Sprintf("%+.*q", maxRunes, warning))
	}
}

func (c *call) addWarningHeader(quoted string) {
	const maxHeaders = 20
	if header := c.response.Header(); len(header.Values(headerWarning)) < maxHeaders {
		header.Add(headerWarning, quoted)
	}
}
