package alert

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/route"
)

func TestNothingIsKeptForDeletedSubscriptions(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	r := newRig(t, Config{Alertmanagers: []string{server.URL}})
	_, err := r.ns.Subscriptions.Delete(t.Context(), "warehouse", delivery.DeleteGuard{})
	r.must(err)
	check, manager := &subscriptionCheck{config: r.watcher.config, firing: r.watcher.firing}, r.watcher.alertmanagers[0]
	r.watcher.checks = []Check{check.check}

	const rounds, each = 10, 20
	for round := range rounds {
		for i := range each {
			_, err := r.ns.Subscriptions.Put(t.Context(), fmt.Sprint(round, "-", i), func(s *catalog.Subscription, _ bool) error {
				s.Bindings, s.Objective = []route.Binding{{Topic: "shipments"}}, time.Second
				return nil
			})
			r.must(err)
		}
		r.publish(1)
		r.pass(interval)
		r.must(manager.sendAll(t.Context()))
		if len(r.watcher.records) != each || len(manager.records) != each {
			t.Fatalf("round %d: %d records, and %d for Alertmanager", round, len(r.watcher.records), len(manager.records))
		}
		for i := range each {
			_, err := r.ns.Subscriptions.Delete(t.Context(), fmt.Sprint(round, "-", i), delivery.DeleteGuard{})
			r.must(err)
		}
		r.pass(2 * interval)
	}

	r.must(manager.sendAll(t.Context()))
	stored, err := loadRecords(t.Context(), r.ns)
	r.must(err)
	if kept := [...]int{len(stored), len(r.watcher.records), len(r.watcher.holding), len(check.trends), len(manager.records)}; kept != [5]int{} {
		t.Errorf("stored, in memory, holding, trends and for Alertmanager: %v", kept)
	}
}
