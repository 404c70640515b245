package bridge

import (
	"strings"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/core/quota"
)

func TestASourceSlowsDownToItsNamespacesRateWithoutFailing(t *testing.T) {
	clock := brokertest.NewClock()
	r := newRig(t, broker.Options{Now: clock.Now})
	sure(r.ns.SetQuota(t.Context(), quota.Amounts{quota.PublishRate: 100}))
	s, stored := r.start("in"), make(chan error, 1)
	r.check(s.Store(s.ctx, []Message{text(strings.Repeat("a", 500))}))
	go func() { stored <- s.Store(s.ctx, []Message{text("b")}) }()
	for r.ns.Quotas.Refusals(quota.PublishRate).Count < 2 {
		time.Sleep(time.Millisecond)
	}
	if s.Status().State == Failing || len(stored) > 0 {
		t.Errorf("got %+v while it is over the rate", s.Status())
	}
	clock.Advance(time.Minute)
	r.check(<-stored)
	if got := r.received("all"); len(got) != 2 {
		t.Errorf("got %q", got)
	}
}
