package broker_test

import (
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

func TestHoldingOnlyFailuresLetsAnExpiredEventsKeyGo(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.send(event.Event{Key: []byte("a"), Body: []byte("a1"), TTL: time.Second, HasTTL: true})
	f.publish("a2", "b1", "b2")
	f.advance(time.Second)
	f.nack("s", ledger.InvalidPayload, f.expect("s", "b1")...)
	f.expect("s")

	f.subscribe("s", func(s *catalog.Subscription) { s.HoldOnlyFailures = true })
	f.ack("s", f.expect("s", "a2")...)
	f.send(event.Event{Key: []byte("a"), Body: []byte("a3"), HasTTL: true})
	f.publish("a4")
	f.crash()
	f.expect("s", "a4")
	equal(f, "dead letters", f.stats("s").DeadLettered, 3)
}

func TestSubscriptionsDelayAppliesToEventsWithNoneOfTheirOwn(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Delay = time.Minute })
	f.send(
		event.Event{Body: []byte("plain")},
		event.Event{Body: []byte("at once"), HasDelay: true},
		event.Event{Body: []byte("soon"), Delay: time.Second},
	)
	f.ack("s", f.expect("s", "at once")...)
	f.advance(time.Second)
	f.ack("s", f.expect("s", "soon")...)
	f.advance(59 * time.Second)
	f.expect("s", "plain")
}

func TestInFlightLimitIsTakenWithTheLease(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.publish("a1", "b1", "c1")
	limited := delivery.ReceiveOptions{Max: 10, MaxInFlight: 2}
	got, err := f.ns.Workers.Receive(f.Context(), "s", limited)
	f.ok(err)
	equal(f, "deliveries", len(got), 2)
	_, err = f.ns.Workers.Receive(f.Context(), "s", limited)
	f.fails(err, errs.ErrInFlightLimit)
	f.expect("s", "c1")
}

func TestOnlyItsOwnerConsumesASubscription(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Owner = "me" })
	f.publish("a1")
	_, err := f.ns.Workers.Receive(f.Context(), "s", delivery.ReceiveOptions{})
	f.fails(err, errs.ErrExclusive)
	_, err = f.ns.Workers.Attach("s", delivery.ConsumerOptions{Owner: "another"})
	f.fails(err, errs.ErrExclusive)
	_, err = f.ns.Subscriptions.Put(f.Context(), "s", func(s *catalog.Subscription, _ bool) error {
		s.Push = &catalog.Push{URL: "http://example.test"}
		return nil
	})
	f.fails(err, errs.ErrExclusive)
	f.next(f.attach("s", delivery.ConsumerOptions{Owner: "me"}), "a1")
}

func TestCaselessHeadersOrderAndRouteInAnyCase(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("by header", func(t *catalog.Topic) { t.Routing, t.Bindings = route.Headers, []route.Binding{{Topic: "t"}} })
	f.subscribe("ordered", func(s *catalog.Subscription) { s.OrderBy = "header:Customer" })
	f.subscribe("bound", func(s *catalog.Subscription) {
		s.Bindings = []route.Binding{{Topic: "by header", Headers: []route.HeaderMatch{{Name: "Customer", Value: []byte("7")}}}}
	})
	headers := []event.Header{{Name: "customer", Value: []byte("7")}}
	f.send(
		event.Event{Body: []byte("first"), Headers: headers, CaselessHeaders: true},
		event.Event{Body: []byte("second"), Headers: headers, CaselessHeaders: true},
		event.Event{Body: []byte("exact"), Headers: headers},
	)
	f.crash()
	equal(f, "events with no key to order by", f.stats("ordered").Unkeyed, 1)
	f.expect("ordered", "first", "exact")
	f.ack("bound", f.expect("bound", "first", "second")...)
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "bound", delivery.Replay{From: catalog.Earliest}))
	f.expect("bound", "first", "second")
}

func TestReservedTopicTakesOnlyTheServersEvents(t *testing.T) {
	f := start(t, broker.Options{ReservedTopics: []string{"alerts"}})
	f.topic("alerts", func(t *catalog.Topic) { t.Bindings = []route.Binding{{Topic: "t"}} })
	f.topic("spare", func(t *catalog.Topic) { t.Alternate = "alerts" })
	f.subscribe("pager", func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "alerts"}} })
	f.subscribe("s", func(s *catalog.Subscription) { s.Forward = &catalog.Forward{Topic: "alerts"} })
	publish := func(topic string, ev event.Event) error {
		_, err := f.ns.Publish(f.Context(), broker.Publication{Topic: topic, Events: []event.Event{ev}})
		return err
	}
	f.fails(publish("alerts", event.Event{Body: []byte("forged")}), errs.ErrReserved)
	f.ok(publish("spare", event.Event{Body: []byte("by an alternate")}))
	f.ok(publish("t", event.Event{Body: []byte("by a binding, then forwarded")}))
	f.nack("s", ledger.InvalidPayload, f.receive("s", 1)...)
	f.ok(publish("alerts", event.Event{Body: []byte("true"), Origin: event.Server}))
	f.advance(0)
	f.expect("pager", "true")
}

func TestRepairChangesNoMoreThanItWasAllowed(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.send(numbered(0, 300, 0)...)
	for _, atMost := range []int64{0, 3, 200} {
		count, err := f.ns.Records.Discard(f.Context(), "s", delivery.Filter{AtMost: atMost, HasAtMost: true}, false)
		f.ok(err)
		equal(f, "discarded", count, atMost)
	}
	equal(f, "pending", f.stats("s").Pending, 97)
}
