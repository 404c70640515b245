package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"strings"
	"time"
)

// Handler does the work of one delivery. Nil acks it, and so does ErrDuplicate. Any other error,
// or a panic, nacks it with the class that ClassOf gives.
type Handler func(ctx context.Context, d *Delivery) error

// ErrDuplicate is what a handler returns for a repeat that it recognised and did not apply again.
var ErrDuplicate = errors.New("a duplicate delivery")

type classifiedError struct {
	error
	class      Class
	retryAfter time.Duration
}

func (e *classifiedError) Unwrap() error { return e.error }

// Fail gives a handler's error a class. InvalidPayload makes a dead letter at once.
func Fail(class Class, err error) error { return FailFor(0, class, err) }

// FailFor is Fail, and has the next attempt wait at least that long.
func FailFor(wait time.Duration, class Class, err error) error {
	if err == nil {
		err = errors.New(string(class))
	}
	return &classifiedError{err, class, max(wait, 0)}
}

// ClassOf is the class given to Fail; or else Timeout for a deadline, Unavailable for another
// network error, and Rejected for the rest.
func ClassOf(err error) Class {
	if e, ok := errors.AsType[*classifiedError](err); ok {
		return e.class
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return Timeout
	}
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return Unavailable
	}
	return Rejected
}

const maxExcerptBytes = 256

// FailureOf is what Consume reports for a handler's error.
func FailureOf(err error) Failure {
	excerpt := err.Error()
	f := Failure{Class: ClassOf(err), Excerpt: strings.ToValidUTF8(excerpt[:min(len(excerpt), maxExcerptBytes)], "")}
	if e, ok := errors.AsType[*classifiedError](err); ok {
		f.RetryAfter = Duration(e.retryAfter)
	}
	return f
}

// call turns a panic into an error, and tells onError where it happened.
func (p Processor) call(ctx context.Context, d *Delivery, out *Output, onError func(error)) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
			onError(fmt.Errorf("handling %s: %w\n%s", d.EventID, err, debug.Stack()))
		}
	}()
	if err = p(ctx, d, out); err == nil && out.err != nil {
		err = fmt.Errorf("its results cannot be published: %w", out.err)
	}
	return err
}

// ConsumeOption tunes Consume or Process.
type ConsumeOption func(*consumeOptions)

type consumeOptions struct {
	concurrency, prefetch, maxDeliveries int
	lease, grace                         time.Duration
	onError                              func(error)
}

// Concurrency is how many handlers run at once: 1 by default. Key order holds with any number.
func Concurrency(n int) ConsumeOption { return func(o *consumeOptions) { o.concurrency = n } }

// Prefetch is how many deliveries may be leased at once, handled or not: by default 16 for each
// handler. More is faster for quick handlers; fewer leaves more for other workers.
func Prefetch(n int) ConsumeOption { return func(o *consumeOptions) { o.prefetch = n } }

// MaxDeliveries makes Consume return once it has handled that many, having leased no more.
func MaxDeliveries(n int) ConsumeOption { return func(o *consumeOptions) { o.maxDeliveries = n } }

// Lease replaces the subscription's. Leases are extended, so it is only how soon a dead worker is noticed.
func Lease(d time.Duration) ConsumeOption { return func(o *consumeOptions) { o.lease = d } }

// Grace is how long running handlers have, once Consume's context has ended, before theirs does:
// 30 s by default.
func Grace(d time.Duration) ConsumeOption { return func(o *consumeOptions) { o.grace = d } }

// OnError is told, from any goroutine, of what Consume survives: a failed request, a lost lease,
// a panic. By default these go to slog.
func OnError(report func(error)) ConsumeOption { return func(o *consumeOptions) { o.onError = report } }
