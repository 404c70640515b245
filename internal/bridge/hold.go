package bridge

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/quotas"
	"waybill/internal/core/quota"
	"waybill/internal/event"
)

// refusedPause is the wait before a publish that the namespace refused is tried again.
const refusedPause = 250 * time.Millisecond

// AwaitReady returns once it is worth taking messages: a commit of this sink has succeeded, if only
// one with no events, and it is holding none. A reader calls it first where upstream counts each
// delivery, and gives up on a message after a few.
func (k *Sink) AwaitReady(ctx context.Context) error {
	if !k.committed.Load() {
		if _, err := k.publish(ctx, func() broker.Publication { return broker.Publication{Topic: k.source.Topic} }, nil); err != nil {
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

// publish commits what build returns and the checkpoints, once, however many tries that takes. build is called for
// each, because the broker keeps what it is given.
//
// A commit that failed may have happened, and not every message has a dedup key. So each commit
// also writes a random mark over the source's last one, and finding it there settles the doubt.
// Another call may have written over it, but only a reader with dedup keys makes several at once.
func (k *Sink) publish(ctx context.Context, build func() broker.Publication, checkpoints []documents.Document) (placements []broker.Placement, err error) {
	mark, inDoubt := []byte(rand.Text()), false
	err = k.keepTrying(ctx, func() error {
		if inDoubt {
			if last, err := k.documents.Get(ctx, markKind, k.source.Name); err != nil || bytes.Equal(last, mark) {
				return err
			}
			inDoubt = false
		}
		pub, share := build(), k.buffers.Share()
		defer share.Release()
		if err := share.Reserve(ctx, k.footprint(pub.Events)); err != nil {
			return err
		}
		placed, commit, err := k.ns.Begin(ctx, broker.Step{
			Publications: []broker.Publication{pub},
			Documents:    append(slices.Clip(checkpoints), documents.Document{Kind: markKind, Name: k.source.Name, Value: mark}),
		})
		if err != nil {
			return err
		}
		err = commit.Wait(context.WithoutCancel(ctx))
		placements, inDoubt = placed, errors.Is(err, errs.ErrOutcomeUnknown)
		return err
	})
	if err == nil {
		k.committed.Store(true)
	}
	return placements, err
}

// footprint counts the content twice: as it was read, and as it is written.
func (k *Sink) footprint(events []event.Event) int {
	bytes := k.ns.PublishFootprint(k.source.Topic, len(events))
	for i := range events {
		bytes += 2 * events[i].Size()
	}
	return bytes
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
