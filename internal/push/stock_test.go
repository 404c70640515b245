package push

import (
	"context"
	"sync/atomic"
	"testing"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// stalling takes its first deliveries at once, and then none until release is closed.
type stalling struct {
	quick   int64
	sends   atomic.Int64
	release chan struct{}
}

func (s *stalling) Send(ctx context.Context, _ *delivery.Delivery) ledger.Outcome {
	if s.sends.Add(1) > s.quick {
		select {
		case <-s.release:
		case <-ctx.Done():
			return ledger.Outcome{Action: ledger.Nack, Class: ledger.Timeout}
		}
	}
	return ledger.Outcome{Action: ledger.Ack}
}

func (*stalling) Close() {}

func TestWhatWasLeasedAheadIsNotSentAfterAPause(t *testing.T) {
	const quick, slots, events = 2000, 4, 4000
	r, to := newRig(t), &stalling{quick: quick, release: make(chan struct{})}
	r.reconfigure(func(c *Config) { c.Open = func(catalog.Subscription) (Destination, error) { return to, nil } })
	r.subscribe("s", catalog.Push{URL: "http://127.0.0.1/unused", Concurrency: slots})
	r.publish(numbered(events, 0)...)

	// Acks that were held are reported although every slot has stalled.
	r.await("s", func(s delivery.Stats) bool {
		return s.Delivered == quick && s.InFlight > slots && to.sends.Load() == quick+slots
	})
	r.must(r.ns.Subscriptions.Pause(t.Context(), "s", ledger.NoClass))
	close(to.release)
	stats := r.await("s", func(s delivery.Stats) bool { return s.InFlight == 0 })
	if sends := to.sends.Load(); sends != quick+slots || stats.Delivered != sends {
		t.Fatalf("%d sent and %d delivered, want %d", sends, stats.Delivered, quick+slots)
	}
	records, _, err := r.ns.Records.List(t.Context(), "s", delivery.Filter{States: []ledger.State{ledger.Pending}}, 0, 1)
	r.must(err)
	if records[0].Attempt != 0 {
		t.Errorf("a delivery that was never sent is at attempt %d", records[0].Attempt)
	}
}
