package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/protocol/wire"
)

// Error is a refusal by the server: an RFC 9457 problem.
type Error struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail"`

	retryAfter time.Duration
	// paced marks a refusal by the namespace's rate, which waiting is sure to end.
	paced bool
}

func (e *Error) Error() string {
	return cmp.Or(e.Detail, fmt.Sprintf("the server answered %d %s", e.Status, e.Title))
}

// StatusOf returns the HTTP status of a refusal by the server, and zero for any other error.
func StatusOf(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	return 0
}

// IsNotFound reports whether err says that a topic, subscription or event does not exist.
func IsNotFound(err error) bool { return StatusOf(err) == http.StatusNotFound }

// IsRetryable reports whether the same request may work later. It may also have worked already.
func IsRetryable(err error) bool {
	switch StatusOf(err) {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusBadGateway,
		http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	_, inTransit := errors.AsType[*transportError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return inTransit && !untrusted && !errors.Is(err, context.Canceled)
}

// transportError means that no whole answer came.
type transportError struct{ error }

func (e *transportError) Unwrap() error { return e.error }

const maxProblemBytes = 64 << 10

func readError(resp *http.Response) *Error {
	e := new(Error)
	// A proxy's answer need not be a problem; then the status is all there is to say.
	_ = json.NewDecoder(io.LimitReader(resp.Body, maxProblemBytes)).Decode(e)
	e.Status, e.Title = resp.StatusCode, http.StatusText(resp.StatusCode)
	e.paced = resp.Header.Get(wire.QuotaHeader) == "publish_bytes_per_second"
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
		e.retryAfter = time.Duration(seconds) * time.Second
	}
	return e
}

const (
	firstBackoff = 25 * time.Millisecond
	maxBackoff   = 2 * time.Second
	// attemptTimeout ends an attempt on a connection that died without a word.
	attemptTimeout = time.Minute
)

// backoff spaces the retries of one request. The zero value is ready.
type backoff struct{ ceiling time.Duration }

// wait sleeps before the retry that follows err, and reports whether ctx is still live.
func (b *backoff) wait(ctx context.Context, err error) bool {
	b.ceiling = min(max(2*b.ceiling, firstBackoff), maxBackoff)
	pause := b.ceiling/2 + rand.N(b.ceiling/2)
	if e, ok := errors.AsType[*Error](err); ok {
		pause = max(pause, min(e.retryAfter, maxBackoff))
	}
	return wait.Sleep(ctx, pause)
}

// retry repeats an attempt that is safe to repeat, for as long as Options.RetryFor allows.
func (c *Client) retry(ctx context.Context, attempt func(context.Context) error) error {
	var pause backoff
	var giveUpAt time.Time
	for {
		attemptCtx, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := attempt(attemptCtx)
		cancel()
		if err == nil || !IsRetryable(err) || ctx.Err() != nil {
			return err
		}
		if refusal, refused := errors.AsType[*Error](err); giveUpAt.IsZero() || refused && refusal.paced {
			giveUpAt = time.Now().Add(c.opts.RetryFor)
		}
		if c.opts.RetryFor < 0 || time.Now().After(giveUpAt) {
			return err
		}
		if !pause.wait(ctx, err) {
			return fmt.Errorf("%w, after: %w", ctx.Err(), err)
		}
	}
}
