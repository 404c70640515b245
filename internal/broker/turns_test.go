package broker_test

import (
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
)

func TestRetriesDoNotStarveHealthyKeys(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Retry.Max = 2 * time.Second })
	const failing, healthy = 300, 100
	firstHealthy := f.send(numbered(0, failing+healthy, failing+healthy)...)[failing].ID.Seq
	tries := map[uint64]int{}
	work := func(turns int) {
		for range turns {
			got := f.receive("s", 1)
			if tries[got[0].Receipt.Seq]++; got[0].Receipt.Seq < firstHealthy {
				f.nack("s", ledger.Unavailable, got...)
			} else {
				f.ack("s", got...)
			}
			f.clock.Advance(20 * time.Millisecond)
		}
	}
	work(2 * (failing + healthy))
	equal(f, "healthy events delivered", f.stats("s").Delivered, healthy)

	clear(tries)
	work(failing + failing/2)
	equal(f, "failing events that had another turn", len(tries), failing)
}

func TestRequeueWithNoBackoffKeepsItsPlace(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Retry.Initial = 0 })
	f.publish("a1", "b1", "c1")
	f.nack("s", ledger.Rejected, f.receive("s", 2)...)
	f.expect("s", "a1", "b1", "c1")
}
