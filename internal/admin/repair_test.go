package admin

import (
	"context"
	"testing"
	"time"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/event"
)

func TestWhatArrivesAfterTheCheckIsLeftAlone(t *testing.T) {
	for _, expect := range []int64{0, 3} {
		ns := brokertest.Open(t, broker.Options{})
		send := func(count int64) {
			for range count {
				if _, err := ns.Publish(t.Context(), broker.Publication{Subscription: "jobs", Events: make([]event.Event, 1)}); err != nil {
					t.Fatal(err)
				}
			}
		}
		if _, err := ns.Subscriptions.Put(t.Context(), "jobs", func(*catalog.Subscription, bool) error { return nil }); err != nil {
			t.Fatal(err)
		}
		send(expect)
		discardAsMoreArrive := func(ctx context.Context, name string, f delivery.Filter, dryRun bool) (int64, error) {
			defer send(2)
			return ns.Records.Discard(ctx, name, f, dryRun)
		}
		count, err := Operator{Namespace: ns}.changeRecords(t.Context(), audit.Discard, discardAsMoreArrive, "jobs", delivery.Filter{}, Terms{Expect: &expect})
		if stats, _ := ns.Subscriptions.Stats("jobs"); err != nil || count != expect || stats.Discarded != expect {
			t.Errorf("expecting %d: %d were reported and %d discarded, %v", expect, count, stats.Discarded, err)
		}
	}
}

func TestATypedPoint(t *testing.T) {
	now := time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"Earliest": "earliest", "LATEST": "latest", "1960-01-01T00:00:00Z": "earliest", "0001-01-01T00:00:00Z": "earliest", "1d2h": "2026-02-28T07:00:00Z",
		"2026-01-31t09:00:00.5+01:00": "2026-01-31T08:00:00.5Z", "2026-01-31T09:00:00": "", "forever": "", "-2h": "", "": "",
	} {
		if at, err := ParseTypedPoint(text, now); (err != nil) != (want == "") || err == nil && FormatPoint(at) != want {
			t.Errorf("%q is %s, %v; want %q", text, FormatPoint(at), err, want)
		}
	}
}
