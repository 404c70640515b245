package admin

import (
	"context"
	"errors"
	"testing"
	"time"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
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
		done, err := Operator{Namespace: ns}.changeRecords(t.Context(), audit.Action{Verb: audit.Discard, Subscription: "jobs"}, discardAsMoreArrive, delivery.Filter{}, Terms{Expect: &expect})
		if stats, _ := ns.Subscriptions.Stats("jobs"); err != nil || done.Count != expect || stats.Discarded != expect {
			t.Errorf("expecting %d: %d were reported and %d discarded, %v", expect, done.Count, stats.Discarded, err)
		}
	}
}

func TestADeletionOfMoreThanExpectedSaysSo(t *testing.T) {
	ns := brokertest.Open(t, broker.Options{})
	if _, err := ns.Subscriptions.Put(t.Context(), "jobs", func(*catalog.Subscription, bool) error { return nil }); err != nil {
		t.Fatal(err)
	}
	if _, err := ns.Publish(t.Context(), broker.Publication{Subscription: "jobs", Events: make([]event.Event, 2)}); err != nil {
		t.Fatal(err)
	}
	_, byGuard := ns.Subscriptions.Delete(t.Context(), "jobs", delivery.DeleteGuard{AtMost: new(int64(1))})
	_, byOperator := Operator{Namespace: ns}.DeleteSubscription(t.Context(), "jobs", delivery.DeleteGuard{}, new(int64(1)))
	if !errors.Is(byGuard, errs.ErrMoreThanExpected) || !errors.Is(byOperator, errs.ErrMoreThanExpected) {
		t.Errorf("the guard said %v, and the operator was told %v", byGuard, byOperator)
	}
	if stats, err := (Operator{Namespace: ns}).DeleteSubscription(t.Context(), "jobs", delivery.DeleteGuard{}, new(int64(2))); err != nil || stats.Pending != 2 {
		t.Errorf("expecting both records: %d were deleted, %v", stats.Pending, err)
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
