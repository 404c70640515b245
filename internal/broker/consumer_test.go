package broker_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/event"
)

func (f *fixture) attach(subscription string, opts delivery.ConsumerOptions) *delivery.Consumer {
	f.Helper()
	c, err := f.ns.Workers.Attach(subscription, opts)
	f.ok(err)
	return c
}

func (f *fixture) next(c *delivery.Consumer, want ...string) (all []delivery.Delivery) {
	f.Helper()
	for len(all) < len(want) {
		deliveries, err := c.Next(f.Context())
		f.ok(err)
		all = append(all, deliveries...)
	}
	if got := bodies(all); !slices.Equal(got, want) {
		f.Fatalf("consumed %q, want %q", got, want)
	}
	return all
}

func (f *fixture) fails(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got error %v, want %v", err, want)
	}
}

func TestConsumersTakeTurnsBelowThoseOfHigherPriority(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	one, two := f.attach("s", delivery.ConsumerOptions{}), f.attach("s", delivery.ConsumerOptions{})
	f.publish("a1")
	f.publish("b1", "c1", "d1")
	f.next(one, "a1", "c1")
	f.next(two, "b1", "d1")
	preferred := f.attach("s", delivery.ConsumerOptions{Priority: 1, Prefetch: 2})
	f.publish("e1", "f1", "g1")
	f.next(preferred, "e1", "f1")
	f.next(one, "g1")
}

func TestSharedCreditSpansSubscriptions(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("x", nil)
	f.subscribe("y", nil)
	credit := f.ns.Workers.NewCredit()
	credit.SetLimit(1)
	x := f.attach("x", delivery.ConsumerOptions{Shared: credit})
	f.publish("a1")
	held := f.next(x, "a1")
	y := f.attach("y", delivery.ConsumerOptions{Shared: credit})
	f.advance(0)
	equal(f, "in flight", f.stats("y").InFlight, 0)
	f.ack("x", held...)
	f.next(y, "a1")
}

func TestConsumerThatStopsReadingHoldsLittleAndGivesItBack(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	stuck := f.attach("s", delivery.ConsumerOptions{AutoAck: true})
	f.send(numbered(0, 5000, 0)...)
	equal(f, "in flight", f.stats("s").InFlight, 1024)
	stuck.Detach()
	_, err := stuck.Next(f.Context())
	f.fails(err, errs.ErrUnavailable)
	all := f.drain("s")
	equal(f, "received", len(all), 5000)
	equal(f, "attempt", all[0].Receipt.Attempt, 1)
}

func TestAutoAckSettlesBeforeItReturns(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.publish("a1", "a2")
	f.next(f.attach("s", delivery.ConsumerOptions{AutoAck: true}), "a1")
	f.crash()
	f.expect("s", "a2")
}

func TestSingleActiveAndExclusiveConsumers(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.SingleActive = true })
	one, two := f.attach("s", delivery.ConsumerOptions{}), f.attach("s", delivery.ConsumerOptions{})
	_, err := f.ns.Workers.Attach("s", delivery.ConsumerOptions{Exclusive: true})
	f.fails(err, errs.ErrExclusive)
	f.publish("a1", "b1")
	f.next(one, "a1", "b1")
	one.Detach()
	f.publish("c1")
	f.next(two, "c1")
}

func TestSubscriptionsThatDeleteThemselves(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("auto", func(s *catalog.Subscription) { s.AutoDelete = true })
	f.subscribe("idle", func(s *catalog.Subscription) { s.IdleExpiry = time.Minute })
	f.subscribe("transient", func(s *catalog.Subscription) { s.Transient = true })
	f.topic("t", func(t *catalog.Topic) { t.AutoDelete = true })
	f.publish("a1")
	gone := func(name string, want bool) {
		f.Helper()
		_, err := f.ns.Subscriptions.Get(name)
		equal(f, name+" is gone", errors.Is(err, errs.ErrNotFound), want)
	}
	f.attach("auto", delivery.ConsumerOptions{}).Detach()
	gone("auto", true)
	f.advance(59 * time.Second)
	f.receive("idle", 1)
	f.advance(59 * time.Second)
	gone("idle", false)
	f.advance(time.Second)
	gone("idle", true)
	f.crash()
	gone("transient", true)
	_, err := f.ns.Topics.Get("t")
	f.fails(err, errs.ErrNotFound)
}

func TestARefusedReadTakesItsDeliveriesBack(t *testing.T) {
	f := start(t, broker.Options{})
	_, err := f.ns.Subscriptions.Put(f.Context(), "q", func(*catalog.Subscription, bool) error { return nil })
	f.ok(err)
	_, err = f.ns.Publish(f.Context(), broker.Publication{Subscription: "q", Events: []event.Event{{Body: []byte("one")}, {Body: []byte("three")}}})
	f.ok(err)
	noRoom, asked := errors.New("no room"), 0
	c := f.attach("q", delivery.ConsumerOptions{AutoAck: true, BeforeRead: func(_ context.Context, _, bodyBytes int) error {
		asked = bodyBytes
		return noRoom
	}})
	_, err = c.Next(f.Context())
	f.fails(err, noRoom)
	c.Detach()
	if got := f.next(f.attach("q", delivery.ConsumerOptions{}), "one", "three"); asked != 8 || got[0].Receipt.Attempt != 1 {
		t.Errorf("asked for %d bytes, and then gave attempt %d", asked, got[0].Receipt.Attempt)
	}
}
