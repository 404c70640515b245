package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/quotas"
	"waybill/internal/core/quota"
)

// refusedPause is the wait before a publish that the namespace refused is tried again.
const refusedPause = 250 * time.Millisecond

// AwaitReady returns once it is worth taking messages: a commit of this sink has succeeded, if only
// one with no events, and it is holding none. A reader calls it first where upstream counts each
// delivery, and gives up on a message after a few.
func (k *Sink) AwaitReady(ctx context.Context) error {
	if !k.committed.Load() {
		if err := k.finish(ctx, k.writeOf(nil, nil)); err != nil {
			return err
		}
	}
	for k.held.Load() > 0 {
		if !wait.Sleep(ctx, refusedPause) {
			return ctx.Err()
		}
	}
	return nil
}

// keepTrying gives up only when ctx ends, or on what is too large ever to succeed. A reader that
// gave up would give its messages back, which uses up their deliveries upstream.
func (k *Sink) keepTrying(ctx context.Context, commit func() error) error {
	backoff := firstBackoff
	for held := false; ; held = true {
		err := commit()
		if err == nil || errors.Is(err, errs.ErrTooLarge) || errors.Is(err, errs.ErrNoKey) || ctx.Err() != nil {
			return err
		}
		if !held {
			k.held.Add(1)
			defer k.held.Add(-1)
		}
		pause := refusedPause
		if refusal, ok := errors.AsType[*quotas.Refusal](err); ok && refusal.Kind == quota.PublishRate {
			// A source that is only slowed down is not failing.
			pause = min(refusal.Wait, refusedPause)
		} else {
			k.Failing(fmt.Errorf("waiting to publish: %w", err))
		}
		// A refusal costs nothing, but a failed commit makes the namespace reload for all its clients.
		if errors.Is(err, errs.ErrOutcomeUnknown) {
			pause, backoff = backoff, min(2*backoff, longestBackoff)
		}
		if !wait.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}
