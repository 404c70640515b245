package broker_test

import (
	"fmt"
	"runtime"
	"testing"
	"weak"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/event"
)

// Each object holds an event that nothing else refers to, so the collector tells
// whether the engine has let go of it.
func TestDeletedObjectsLeaveNothingInMemory(t *testing.T) {
	f := start(t, broker.Options{})
	var kept []weak.Pointer[byte]
	tracked := func() []byte {
		b := make([]byte, 64)
		kept = append(kept, weak.Make(&b[0]))
		return b
	}
	for i := range 200 {
		name := fmt.Sprint("churn", i)
		f.topic(name, nil)
		f.subscribe(name, func(s *catalog.Subscription) { s.Bindings[0].Topic = name })
		_, err := f.ns.Publish(f.Context(),
			broker.Publication{Topic: name, Events: []event.Event{{Body: tracked()}}},
			broker.Publication{Subscription: name, Events: []event.Event{{Body: tracked()}}})
		f.ok(err)
		_, err = f.ns.Subscriptions.Delete(f.Context(), name, delivery.DeleteGuard{})
		f.ok(err)
		f.ok(f.ns.Logs.DeleteTopic(f.Context(), name, false, nil))
	}
	for range 3 {
		f.advance(0)
	}
	runtime.GC()
	alive := 0
	for _, body := range kept {
		if body.Value() != nil {
			alive++
		}
	}
	// The scratch space of routing may still point at the latest.
	if alive > 2 {
		t.Errorf("%d of %d events of deleted topics and subscriptions are still in memory", alive, len(kept))
	}
}
