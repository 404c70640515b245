package push

import (
	"context"
	"errors"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

// attempt sends one delivery, and returns the next for the same link, if there is one.
func (s *sender) attempt(ctx context.Context, link *link, d *delivery.Delivery, k ticket) (*delivery.Delivery, ticket) {
	deadline, cancel := context.WithTimeout(ctx, link.timeout)
	outcome := link.destination.Send(deadline, d)
	cancel()

	cutOff := outcome.Action == ledger.Nack && ctx.Err() != nil && outcome.Status == 0
	if cutOff {
		// The receiver may have it, so the attempt stays on record; but it is not to blame.
		outcome = ledger.Outcome{Action: ledger.Nack, Class: ledger.WorkerLost, Uncharged: true, Excerpt: "cut off: the sender stopped"}
	} else if outcome.Action == ledger.Nack {
		outcome.Excerpt = link.secrets.hide(outcome.Excerpt)
	}

	// The slot is freed and the outcome reported in one step. Otherwise the next receive could
	// come between them, and pass a 410 that is about to pause the subscription.
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if !cutOff {
		wasOpen := s.throttle.open
		outcome.Uncharged = s.throttle.finish(k, outcome, now)
		if open := s.throttle.open; open != wasOpen {
			s.engine.Subscriptions.SetBreaker(s.name, open)
			s.logBreaker(open, outcome.Class)
		}
	}
	receipt := d.Receipt
	s.releaseShare(receipt)
	s.dropStaleStock(ctx, now)
	if d = nil; !link.retired.Load() {
		d, k = s.takeFromStock(now)
	}
	if d != nil && outcome.Action == ledger.Ack {
		s.holdAck(ctx, outcome, receipt)
	} else {
		s.reportAcks(ctx)
		s.settle(ctx, outcome, receipt)
	}
	if d == nil || len(s.stock.deliveries) <= s.throttle.ahead(now)/2 {
		wait.Wake(s.wake)
	}
	return d, k
}

// releaseShare needs mu.
func (s *sender) releaseShare(receipt delivery.Receipt) {
	if share, holds := s.shares[receipt]; holds {
		share.Release()
		delete(s.shares, receipt)
	}
}

func (s *sender) logBreaker(open bool, class ledger.Class) {
	if open {
		s.logger.Warn("breaker opened", "error_class", class.String())
	} else {
		s.logger.Info("breaker closed")
	}
}

// settle does not wait for the commit: nobody is owed an answer, and the lease of whatever the
// outcome releases is committed after it.
func (s *sender) settle(ctx context.Context, outcome ledger.Outcome, receipts ...delivery.Receipt) {
	_, _, err := s.engine.Workers.BeginSettle(context.WithoutCancel(ctx), s.name, outcome, receipts...)
	if err != nil && !errors.Is(err, errs.ErrUnavailable) && !errors.Is(err, errs.ErrNotFound) {
		s.logger.Error("cannot record the outcome of a push", "error", err)
	}
}

// heldAcks are successes that wait to share the commit of the next receive. They are held only
// while there is stock, and never longer than aheadTime.
type heldAcks struct {
	outcome  ledger.Outcome
	receipts []delivery.Receipt
	timer    *time.Timer
}

// holdAck needs mu.
func (s *sender) holdAck(ctx context.Context, outcome ledger.Outcome, receipt delivery.Receipt) {
	if outcome != s.acks.outcome {
		s.reportAcks(ctx)
	}
	if len(s.acks.receipts) == 0 {
		s.acks.timer = time.AfterFunc(aheadTime, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.reportAcks(ctx)
		})
	}
	s.acks.outcome, s.acks.receipts = outcome, append(s.acks.receipts, receipt)
}

// reportAcks needs mu.
func (s *sender) reportAcks(ctx context.Context) {
	if len(s.acks.receipts) > 0 {
		s.acks.timer.Stop()
		s.settle(ctx, s.acks.outcome, s.acks.receipts...)
		s.acks.receipts = s.acks.receipts[:0]
	}
}
