package broker_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/event"
)

func (f *fixture) attach(subscription string, opts broker.ConsumerOptions) *broker.Consumer {
	f.Helper()
	c, err := f.ns.Attach(subscription, opts)
	f.ok(err)
	return c
}

func (f *fixture) next(c *broker.Consumer, want ...string) (all []broker.Delivery) {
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
	one, two := f.attach("s", broker.ConsumerOptions{}), f.attach("s", broker.ConsumerOptions{})
	f.publish("a1")
	f.publish("b1", "c1", "d1")
	f.next(one, "a1", "c1")
	f.next(two, "b1", "d1")
	preferred := f.attach("s", broker.ConsumerOptions{Priority: 1, Prefetch: 2})
	f.publish("e1", "f1", "g1")
	f.next(preferred, "e1", "f1")
	f.next(one, "g1")
}

func TestSharedCreditSpansSubscriptions(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("x", nil)
	f.subscribe("y", nil)
	credit := f.ns.NewCredit()
	credit.SetLimit(1)
	x := f.attach("x", broker.ConsumerOptions{Shared: credit})
	f.publish("a1")
	held := f.next(x, "a1")
	y := f.attach("y", broker.ConsumerOptions{Shared: credit})
	f.advance(0)
	equal(f, "in flight", f.stats("y").InFlight, 0)
	f.ack("x", held...)
	f.next(y, "a1")
}

func TestConsumerThatStopsReadingHoldsLittleAndGivesItBack(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	stuck := f.attach("s", broker.ConsumerOptions{AutoAck: true})
	f.send(numbered(0, 5000, 0)...)
	equal(f, "in flight", f.stats("s").InFlight, 1024)
	stuck.Detach()
	_, err := stuck.Next(f.Context())
	f.fails(err, broker.ErrUnavailable)
	all := f.drain("s")
	equal(f, "received", len(all), 5000)
	equal(f, "attempt", all[0].Receipt.Attempt, 1)
}

func TestAutoAckSettlesBeforeItReturns(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.publish("a1", "a2")
	f.next(f.attach("s", broker.ConsumerOptions{AutoAck: true}), "a1")
	f.crash()
	f.expect("s", "a2")
}

func TestSingleActiveAndExclusiveConsumers(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *broker.Subscription) { s.SingleActive = true })
	one, two := f.attach("s", broker.ConsumerOptions{}), f.attach("s", broker.ConsumerOptions{})
	_, err := f.ns.Attach("s", broker.ConsumerOptions{Exclusive: true})
	f.fails(err, broker.ErrExclusive)
	f.publish("a1", "b1")
	f.next(one, "a1", "b1")
	one.Detach()
	f.publish("c1")
	f.next(two, "c1")
}

func TestSubscriptionsThatDeleteThemselves(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("auto", func(s *broker.Subscription) { s.AutoDelete = true })
	f.subscribe("idle", func(s *broker.Subscription) { s.IdleExpiry = time.Minute })
	f.subscribe("transient", func(s *broker.Subscription) { s.Transient = true })
	f.topic("t", func(t *broker.Topic) { t.AutoDelete = true })
	f.publish("a1")
	gone := func(name string, want bool) {
		f.Helper()
		_, err := f.ns.Subscription(name)
		equal(f, name+" is gone", errors.Is(err, broker.ErrNotFound), want)
	}
	f.attach("auto", broker.ConsumerOptions{}).Detach()
	gone("auto", true)
	f.advance(59 * time.Second)
	f.receive("idle", 1)
	f.advance(59 * time.Second)
	gone("idle", false)
	f.advance(time.Second)
	gone("idle", true)
	f.crash()
	gone("transient", true)
	_, err := f.ns.Topic("t")
	f.fails(err, broker.ErrNotFound)
}

func TestARefusedReadTakesItsDeliveriesBack(t *testing.T) {
	f := start(t, broker.Options{})
	_, err := f.ns.PutSubscription(f.Context(), "q", func(*broker.Subscription, bool) error { return nil })
	f.ok(err)
	_, err = f.ns.Publish(f.Context(), broker.Publication{Subscription: "q", Events: []event.Event{{Body: []byte("one")}, {Body: []byte("three")}}})
	f.ok(err)
	noRoom, asked := errors.New("no room"), 0
	c := f.attach("q", broker.ConsumerOptions{AutoAck: true, BeforeRead: func(_ context.Context, bodyBytes int) error {
		asked = bodyBytes
		return noRoom
	}})
	_, err = c.Next(f.Context())
	f.fails(err, noRoom)
	c.Detach()
	if got := f.next(f.attach("q", broker.ConsumerOptions{}), "one", "three"); asked != 8 || got[0].Receipt.Attempt != 1 {
		t.Errorf("asked for %d bytes, and then gave attempt %d", asked, got[0].Receipt.Attempt)
	}
}
