package httpguard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/quotas"
	"waybill/internal/core/quota"
	"waybill/internal/protocol/wire"
)

// refusal is an error of a door's own, which already knows its status.
type refusal struct {
	status int
	detail string
}

func (r *refusal) Error() string { return r.detail }

// Refuse returns an error that is answered with that status.
func Refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

var statuses = []struct {
	kind   error
	status int
}{
	{auth.ErrUnauthenticated, http.StatusUnauthorized},
	{auth.ErrForbidden, http.StatusForbidden},
	// This is also an ErrInvalid, so it comes first.
	{errs.ErrReserved, http.StatusForbidden},
	{wire.ErrMalformed, http.StatusBadRequest},
	{errs.ErrTooLarge, http.StatusRequestEntityTooLarge},
	{errs.ErrInvalid, http.StatusUnprocessableEntity},
	{errs.ErrNotFound, http.StatusNotFound},
	{errs.ErrConflict, http.StatusConflict},
	{errs.ErrUnavailable, http.StatusServiceUnavailable},
	{errs.ErrOutcomeUnknown, http.StatusServiceUnavailable},
	// A caller who is still there to read the answer had its context ended by a shutdown.
	{context.Canceled, http.StatusServiceUnavailable},
	{context.DeadlineExceeded, http.StatusServiceUnavailable},
}

// StatusOf is the HTTP status of an error of the broker, the guard or Refuse.
func StatusOf(err error) int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status
	}
	if errors.As(err, new(*quotas.Refusal)) {
		return http.StatusTooManyRequests
	}
	for _, s := range statuses {
		if errors.Is(err, s.kind) {
			return s.status
		}
	}
	return http.StatusInternalServerError
}

// WriteError answers with err as an RFC 9457 problem.
func WriteError(w http.ResponseWriter, err error) {
	problem := ProblemOf(w.Header(), err)
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem) // A failure means that the caller has gone.
}

// ProblemOf describes err, and sets the headers that the status calls for.
func ProblemOf(header http.Header, err error) *huma.ErrorModel {
	status, detail := StatusOf(err), err.Error()
	overQuota, _ := errors.AsType[*quotas.Refusal](err)
	switch {
	case overQuota != nil:
		header.Set("Retry-After", strconv.Itoa(int(math.Ceil(overQuota.Wait.Seconds()))))
		header.Set(wire.QuotaHeader, string(overQuota.Kind))
		if overQuota.Kind == quota.Connections {
			// A client with a pool then comes round to the connections that are counted.
			header.Set("Connection", "close")
		}
	case status == http.StatusUnauthorized:
		header["Www-Authenticate"] = []string{`Basic realm="Waybill", charset="UTF-8"`, `Bearer realm="Waybill"`}
	case status == http.StatusServiceUnavailable, status == http.StatusTooManyRequests:
		header.Set("Retry-After", "1")
	case status == http.StatusInternalServerError && !errors.Is(err, errs.ErrDamaged):
		// An unforeseen error may say anything, such as how to reach the store.
		detail = "the server failed; its log says why"
	}
	return &huma.ErrorModel{Status: status, Title: http.StatusText(status), Detail: detail}
}
