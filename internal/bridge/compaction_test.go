package bridge

import (
	"fmt"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

func TestAMessageWithNoKeyForACompactedTopicIsSetAside(t *testing.T) {
	r := newRig(t, broker.Options{})
	sure(r.ns.Topics.Put(t.Context(), "orders", func(t *catalog.Topic, _ bool) error { t.Compact = true; return nil }))
	s := r.start("mirror")
	r.check(s.Store(t.Context(), []Message{
		{Event: event.Event{Key: []byte("a"), Body: []byte("1")}},
		{Event: event.Event{Body: []byte("2")}},
		{Event: event.Event{Body: []byte("2")}},
		{Event: event.Event{Key: []byte("b"), Body: []byte("3")}},
	}))
	if got, aside := fmt.Sprintf("%s", r.received("all")), s.Status().SetAside; got != "[1 3]" || aside.Count != 2 {
		t.Errorf("%s arrived, and %+v was set aside", got, aside)
	}
}
