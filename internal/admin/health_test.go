package admin

import (
	"testing"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

func TestWhatALimitGaveUpIsNotRetryingOnceRedriven(t *testing.T) {
	type counts = [ledger.NumClasses]int64
	for _, c := range []struct {
		pending, dead counts
		cause, signs  string
	}{
		{counts{ledger.Expired: 9, ledger.Overflow: 9}, counts{}, "", "ok"},
		{counts{ledger.Expired: 9, ledger.Timeout: 2}, counts{}, "2 retrying after timeout", "retrying"},
		{counts{ledger.Expired: 9}, counts{ledger.Expired: 1}, "1 dead-lettered by expired", "dead letters"},
	} {
		s := delivery.Stats{Pending: ledger.Sum(&c.pending), PendingByClass: c.pending, DeadLettered: ledger.Sum(&c.dead), DeadByClass: c.dead, Consumers: 1}
		cause, signs := HealthOf(&catalog.Subscription{}, &s).Cause, DescribeSigns(new(StatsShape(s)))
		if cause != c.cause || signs != c.signs {
			t.Errorf("got %q and %q, want %q and %q", cause, signs, c.cause, c.signs)
		}
	}
}
