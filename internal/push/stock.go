package push

import (
	"context"
	"time"

	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// stock is the deliveries that are leased and not started. It is empty unless an attempt is in flight.
type stock struct {
	deliveries []delivery.Delivery
	// They may wait only until either is closed, since a pause or a new URL must take effect at once.
	changed, stopping <-chan struct{}
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// startStock starts as many attempts as there is room for. It needs mu.
func (s *sender) startStock(ctx context.Context, now time.Time) {
	link := s.link
	for {
		d, k := s.takeFromStock(now)
		if d == nil {
			return
		}
		link.attempts.Go(func() {
			for d != nil {
				d, k = s.attempt(ctx, link, d, k)
			}
		})
	}
}

// takeFromStock returns nil if there is no delivery or no room. It needs mu.
func (s *sender) takeFromStock(now time.Time) (*delivery.Delivery, ticket) {
	if room, _ := s.throttle.room(now); room == 0 || len(s.stock.deliveries) == 0 {
		return nil, ticket{}
	}
	d := s.stock.deliveries[0]
	s.stock.deliveries[0], s.stock.deliveries = delivery.Delivery{}, s.stock.deliveries[1:]
	return &d, s.throttle.start(d.Receipt.Seq, len(d.Event.Body), now)
}

// dropStaleStock needs mu.
func (s *sender) dropStaleStock(ctx context.Context, now time.Time) {
	if len(s.stock.deliveries) > 0 && (s.throttle.ahead(now) == 0 || closed(s.stock.changed) || closed(s.stock.stopping)) {
		s.giveBack(ctx, s.stock.deliveries)
		s.stock = stock{}
	}
}

// giveBack needs mu.
func (s *sender) giveBack(ctx context.Context, deliveries []delivery.Delivery) {
	if len(deliveries) == 0 {
		return
	}
	receipts := make([]delivery.Receipt, len(deliveries))
	for i := range deliveries {
		receipts[i] = deliveries[i].Receipt
		s.releaseShare(receipts[i])
	}
	s.settle(ctx, ledger.Outcome{Action: ledger.Unsent}, receipts...)
}
