package broker_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// fixture is a namespace with a topic "t", a clock to move and a disk that can lose power.
type fixture struct {
	*testing.T
	ns    *broker.Namespace
	clock *brokertest.Clock
	disk  brokertest.Disk
	opts  broker.Options
}

func start(t *testing.T, opts broker.Options) *fixture {
	t.Parallel()
	f := &fixture{T: t, clock: brokertest.NewClock(), disk: brokertest.NewCrashableDisk(t), opts: opts}
	f.opts.Now = f.clock.Now
	f.open()
	f.topic("t", nil)
	return f
}

func (f *fixture) open() {
	ns, err := broker.Open(f.Context(), "default", f.disk.Open, f.opts)
	f.ok(err)
	f.ns = ns
	f.Cleanup(func() { _ = ns.Close() })
}

func (f *fixture) crash() {
	old := f.ns
	f.disk.PowerLoss()
	f.ok(old.Close())
	f.open()
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) advance(d time.Duration) {
	f.Helper()
	f.clock.Advance(d)
	f.ok(f.ns.Tick(f.Context()))
}

func (f *fixture) topic(name string, edit func(*catalog.Topic)) {
	f.Helper()
	_, err := f.ns.Topics.Put(f.Context(), name, func(t *catalog.Topic, _ bool) error {
		if edit != nil {
			edit(t)
		}
		return nil
	})
	f.ok(err)
}

// subscribe binds a new subscription to all of "t", unless edit says otherwise.
func (f *fixture) subscribe(name string, edit func(*catalog.Subscription)) {
	f.Helper()
	_, err := f.ns.Subscriptions.Put(f.Context(), name, func(s *catalog.Subscription, exists bool) error {
		if !exists {
			s.Bindings = []route.Binding{{Topic: "t"}}
		}
		if edit != nil {
			edit(s)
		}
		return nil
	})
	f.ok(err)
}

func (f *fixture) send(events ...event.Event) []broker.Placement {
	f.Helper()
	placements, err := f.ns.Publish(f.Context(), broker.Publication{Topic: "t", Events: events})
	f.ok(err)
	return placements
}

// publish sends bodies such as "a1", whose first letter is the key.
func (f *fixture) publish(bodies ...string) []broker.Placement {
	f.Helper()
	events := make([]event.Event, len(bodies))
	for i, body := range bodies {
		events[i] = event.Event{Key: []byte(body[:1]), Body: []byte(body)}
	}
	return f.send(events...)
}

// numbered returns events whose bodies count from first, spread over that many keys.
func numbered(first, count, keys int) []event.Event {
	events := make([]event.Event, count)
	for i := range events {
		events[i].Body = fmt.Append(nil, first+i)
		if keys > 0 {
			events[i].Key = fmt.Append(nil, "k", (first+i)%keys)
		}
	}
	return events
}

func (f *fixture) receive(subscription string, limit int) []delivery.Delivery {
	f.Helper()
	deliveries, err := f.ns.Workers.Receive(f.Context(), subscription, delivery.ReceiveOptions{Max: limit})
	f.ok(err)
	return deliveries
}

// expect receives all that is available, which must be exactly these bodies.
func (f *fixture) expect(subscription string, want ...string) []delivery.Delivery {
	f.Helper()
	deliveries := f.receive(subscription, 1000)
	if got := bodies(deliveries); !slices.Equal(got, want) {
		f.Fatalf("%s received %q, want %q", subscription, got, want)
	}
	return deliveries
}

func bodies(deliveries []delivery.Delivery) (all []string) {
	for _, d := range deliveries {
		all = append(all, string(d.Event.Body))
	}
	return all
}

func (f *fixture) settle(subscription string, outcome ledger.Outcome, want ledger.Verdict, deliveries ...delivery.Delivery) {
	f.Helper()
	receipts := make([]delivery.Receipt, len(deliveries))
	for i, d := range deliveries {
		receipts[i] = d.Receipt
	}
	verdicts, err := f.ns.Workers.Settle(f.Context(), subscription, outcome, receipts...)
	f.ok(err)
	for i, got := range verdicts {
		if got != want {
			f.Fatalf("verdict on %s is %v, want %v", deliveries[i].Event.Body, got, want)
		}
	}
}

func (f *fixture) ack(subscription string, deliveries ...delivery.Delivery) {
	f.Helper()
	f.settle(subscription, ledger.Outcome{Action: ledger.Ack}, ledger.Accepted, deliveries...)
}

func (f *fixture) nack(subscription string, class ledger.Class, deliveries ...delivery.Delivery) {
	f.Helper()
	f.settle(subscription, ledger.Outcome{Action: ledger.Nack, Class: class}, ledger.Accepted, deliveries...)
}

// drain acks everything that can be received, and returns it.
func (f *fixture) drain(subscription string) (all []delivery.Delivery) {
	f.Helper()
	for {
		f.advance(0)
		deliveries := f.receive(subscription, 2000)
		if len(deliveries) == 0 {
			return all
		}
		f.ack(subscription, deliveries...)
		all = append(all, deliveries...)
	}
}

func (f *fixture) stats(subscription string) delivery.Stats {
	f.Helper()
	stats, err := f.ns.Subscriptions.Stats(subscription)
	f.ok(err)
	return stats
}

func (f *fixture) record(subscription string, id event.ID) delivery.Record {
	f.Helper()
	records, _, err := f.ns.Records.List(f.Context(), subscription, delivery.Filter{Event: &id}, 0, 0)
	f.ok(err)
	if len(records) != 1 {
		f.Fatalf("%s has %d records of %s", subscription, len(records), id)
	}
	return records[0]
}

func equal[T comparable](f *fixture, what string, got, want T) {
	f.Helper()
	if got != want {
		f.Fatalf("%s is %v, want %v", what, got, want)
	}
}
