package receiver

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"waybill/client"
	"waybill/internal/protocol/webhook"
)

// Endpoint serves pushes with a handler that [client.Client.Consume] could also run. It answers
// the handler's error with the status that gives the delivery record the same class and excerpt.
func (v *Verifier) Endpoint(handle client.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, err := v.Verify(r)
		if err == nil {
			err = handle(r.Context(), d)
		}
		answer(w, err)
	})
}

var statusOfClass = map[client.Class]int{
	client.Timeout:        http.StatusGatewayTimeout,
	client.RateLimited:    http.StatusTooManyRequests,
	client.Auth:           http.StatusUnauthorized,
	client.Unavailable:    http.StatusServiceUnavailable,
	client.Gone:           http.StatusGone,
	client.InvalidPayload: http.StatusUnprocessableEntity,
}

func answer(w http.ResponseWriter, err error) {
	switch {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, client.ErrDuplicate):
		w.Header().Set(webhook.HeaderDuplicate, "true")
		w.WriteHeader(http.StatusNoContent)
	default:
		failure := client.FailureOf(err)
		if wait := time.Duration(failure.RetryAfter); wait > 0 {
			w.Header().Set("Retry-After", strconv.FormatFloat(math.Ceil(wait.Seconds()), 'f', 0, 64))
		}
		// Waybill takes a 409, like any 4xx with no meaning of its own, as rejected.
		http.Error(w, failure.Excerpt, cmp.Or(statusOfClass[failure.Class], http.StatusConflict))
	}
}
