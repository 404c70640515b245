package alert

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// newUntunedRig has no objective, as a subscription has none by default.
func newUntunedRig(t *testing.T) *rig {
	r := newRig(t, Config{})
	r.change(func(s *catalog.Subscription) { s.Objective = 0 })
	return r
}

func (r *rig) change(edit func(*catalog.Subscription)) {
	_, err := r.ns.Subscriptions.Put(r.t.Context(), "warehouse", func(s *catalog.Subscription, _ bool) error { edit(s); return nil })
	r.must(err)
}

func (r *rig) publishKeys(keys ...string) {
	var events []event.Event
	for _, key := range keys {
		events = append(events, event.Event{Key: []byte(key)})
	}
	_, err := r.ns.Publish(r.t.Context(), broker.Publication{Topic: "shipments", Events: events})
	r.must(err)
}

// work is pass with a worker that answers all that is due, at each look.
func (r *rig) work(d time.Duration, outcome ledger.Outcome) {
	for ; d > 0; d -= interval {
		r.handle(outcome)
		r.pass(interval)
	}
}

func (r *rig) redrive(f delivery.Filter) {
	_, err := r.ns.Records.Redrive(r.t.Context(), "warehouse", f, false)
	r.must(err)
}

func (r *rig) wantDetail(a Alert, severity Severity, phrase string) {
	r.t.Helper()
	if a.Severity != severity || !strings.Contains(a.Detail, phrase) {
		r.t.Errorf("got %+v, want %s and %q", a, severity, phrase)
	}
}

func TestABlockedKeyAlertsOnceAcrossARestart(t *testing.T) {
	r := newUntunedRig(t)
	r.publishKeys("a")
	r.handle(nack(ledger.InvalidPayload))
	r.pass(6 * time.Minute)
	r.wantFiring()

	r.publishKeys("a", "b")
	r.work(5*time.Minute-interval, ack)
	r.wantFiring()
	r.pass(interval)
	r.wantDetail(r.wantFiring(KeyBlocked)[0], Critical, "warehouse: 1 key waits behind a dead letter (invalid_payload); 1 pending.")
	r.reload()
	r.work(time.Minute, ack)
	r.redrive(delivery.Filter{})
	r.work(2*interval, ack)
	r.wantEvents("alert.firing.critical.key_blocked", "alert.resolved.critical.key_blocked")
}

func TestAKeyBehindAnEventThatKeepsFailingAlerts(t *testing.T) {
	r := newUntunedRig(t)
	r.publishKeys("a", "a")
	for range 6 {
		r.handle(nack(ledger.Rejected))
		r.publishKeys("b")
		r.handle(ack)
		r.pass(time.Minute)
	}
	r.wantDetail(r.wantFiring(KeyBlocked)[0], Critical, "an event that keeps failing (rejected)")
}

func TestAllFailingAtOneEventAMinute(t *testing.T) {
	for name, c := range map[string]struct {
		outcome ledger.Outcome
		edit    func(*catalog.Subscription)
	}{
		"retried":   {nack(ledger.Auth), func(*catalog.Subscription) {}},
		"dead":      {ledger.Outcome{Action: ledger.Nack, Class: ledger.InvalidPayload, Status: 400}, func(*catalog.Subscription) {}},
		"forwarded": {nack(ledger.Rejected), func(s *catalog.Subscription) { s.Retry.MaxAttempts, s.Forward = 1, &catalog.Forward{Topic: Topic} }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newUntunedRig(t)
			r.config.DeadLetters = 100
			r.change(c.edit)
			began := r.ns.Now()
			for minute := range 5 {
				r.wantFiring()
				if r.publish(1); minute%2 == 0 {
					r.reload()
				}
				r.work(time.Minute, c.outcome)
			}
			a := r.wantFiring(AllFailing)[0]
			if r.wantDetail(a, Critical, "every "); !a.Since.Equal(began) {
				t.Errorf("it began at %v, and not %v", a.Since, began)
			}
			r.reload()
			r.work(4*interval, c.outcome)
			r.wantFiring(AllFailing)
			r.publish(1)
			r.work(2*interval, ack)
			r.wantFiring()
		})
	}
}

func TestNoConsumerWaitsForWorkersAfterARestart(t *testing.T) {
	r := newUntunedRig(t)
	r.pass(6 * time.Minute)
	r.publish(3)
	r.pass(4 * time.Minute)
	r.reload()
	r.pass(4 * time.Minute)
	r.wantFiring()
	r.pass(time.Minute)
	r.wantDetail(r.wantFiring(NoConsumer)[0], Warning, "warehouse: nothing is asking for deliveries; 3 pending.")
	r.reload()
	r.pass(time.Minute)

	// A worker that takes one now and then is slow, and not missing.
	for range 2 {
		_, err := r.ns.Workers.Receive(t.Context(), "warehouse", delivery.ReceiveOptions{AutoAck: true})
		r.must(err)
		r.pass(2 * interval)
		r.wantFiring()
		r.pass(4 * time.Minute)
	}
	r.wantEvents("alert.firing.warning.no_consumer", "alert.resolved.warning.no_consumer")
}

func TestAfterARestartABreakersAlertLastsUntilADelivery(t *testing.T) {
	r := newUntunedRig(t)
	r.publish(5)
	r.handle(nack(ledger.Unavailable))
	r.ns.Subscriptions.SetBreaker("warehouse", true)
	r.pass(2 * interval)
	r.reload()
	r.pass(30 * time.Second)
	r.wantFiring(BreakerOpen)
	r.work(2*interval, ack)
	r.wantEvents("alert.firing.warning.breaker_open", "alert.resolved.warning.breaker_open")
}

func TestAPausedSubscriptionRaisesNoStall(t *testing.T) {
	r := newUntunedRig(t)
	r.publishKeys("a", "a")
	r.handle(nack(ledger.InvalidPayload))
	r.publishKeys("b")
	r.work(6*time.Minute, nack(ledger.Auth))
	r.wantFiring(AllFailing, KeyBlocked)

	r.must(r.ns.Subscriptions.Pause(t.Context(), "warehouse", ledger.NoClass))
	r.publishKeys("c")
	r.pass(2 * interval)
	r.wantFiring()
	r.pass(6 * time.Minute)
	r.wantFiring()
	r.must(r.ns.Subscriptions.Resume(t.Context(), "warehouse", ledger.NoClass))
	r.pass(4 * time.Minute)
	r.wantFiring()
	r.pass(time.Minute)
	r.wantFiring(KeyBlocked, NoConsumer)
}

func TestOneBurstOfDeadLettersAlertsUntilItIsRepaired(t *testing.T) {
	r := newUntunedRig(t)
	kill := func(count int, class ledger.Class) {
		r.publish(count)
		r.handle(nack(class))
		r.pass(interval)
	}
	r.change(func(s *catalog.Subscription) { s.Retry.MaxAttempts = 1 })
	for range 2 {
		kill(4, ledger.Timeout)
		r.publish(1)
		r.work(6*time.Minute, ack)
	}
	r.wantEvents()

	kill(5000, ledger.InvalidPayload)
	r.wantDetail(r.wantFiring(DeadLetters)[0], Warning, "warehouse: 5,000 new dead letters, all invalid_payload;")
	r.reload()
	r.pass(6 * time.Minute)
	r.wantDetail(r.wantFiring(DeadLetters)[0], Warning, "5,000 new dead letters")
	r.redrive(delivery.Filter{Class: ledger.InvalidPayload})
	r.work(2*interval, ack)
	r.wantEvents("alert.firing.warning.dead_letters", "alert.resolved.warning.dead_letters")
}

func TestABurstJustBeforeARestartAlerts(t *testing.T) {
	r := newUntunedRig(t)
	for range 2 {
		r.publish(4)
		r.handle(nack(ledger.InvalidPayload))
		r.publish(1)
		r.work(6*time.Minute, ack)
	}
	r.publish(50)
	r.handle(nack(ledger.InvalidPayload))
	r.reload()
	r.pass(interval)
	r.wantDetail(r.wantFiring(DeadLetters)[0], Warning, "warehouse: 50 new dead letters, all invalid_payload")

	// The eight older ones are not taken for the burst once that has gone.
	_, err := r.ns.Records.Discard(t.Context(), "warehouse", delivery.Filter{NewerThan: time.Minute}, false)
	r.must(err)
	r.pass(2 * interval)
	r.reload()
	r.pass(2 * interval)
	r.wantEvents("alert.firing.warning.dead_letters", "alert.resolved.warning.dead_letters")
}

func TestWhatALimitKeepsDiscardingAlerts(t *testing.T) {
	r := newUntunedRig(t)
	r.change(func(s *catalog.Subscription) { s.BriefDeadLetters, s.HasTTL = true, true })
	for range sustainedLooks {
		r.wantFiring()
		r.publish(2)
		r.pass(interval)
	}
	r.wantDetail(r.wantFiring(DeadLetters)[0], Warning, "6 events expired or overflowed")
}

func TestALongHealthyBurstRaisesNothing(t *testing.T) {
	r := newUntunedRig(t)
	var keys []string
	for i := range 600 {
		keys = append(keys, fmt.Sprint(i%5))
	}
	r.publishKeys(keys...)
	r.handle(nack(ledger.Timeout))
	r.work(7*time.Minute, ack)
	r.wantEvents()
}

func TestALookAtTenThousandSubscriptionsIsCheap(t *testing.T) {
	const count = 10_000
	r := newUntunedRig(t)
	var making sync.WaitGroup
	for worker := range 50 {
		making.Go(func() {
			for i := worker; i < count-1; i += 50 {
				if _, err := r.ns.Subscriptions.Put(t.Context(), fmt.Sprint(i), func(s *catalog.Subscription, _ bool) error {
					s.Bindings = []route.Binding{{Topic: "shipments", Pattern: "all"}}
					return nil
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	making.Wait()
	look := func() { r.must(r.watcher.Look(t.Context())) }
	r.publish(1)
	if allocations := testing.AllocsPerRun(3, look); allocations > 1000 {
		t.Errorf("with one that has records, a look makes %v allocations", allocations)
	}

	_, err := r.ns.Publish(t.Context(), broker.Publication{Topic: "shipments", Events: []event.Event{{Type: "all"}}})
	r.must(err)
	r.advance(5 * time.Minute)
	look()
	firing, err := Firing(t.Context(), r.ns)
	if r.must(err); len(firing) != count {
		t.Fatalf("%d alerts are firing", len(firing))
	}
	r.advance(interval)
	before, began := r.ns.Stats().CommitBytes, time.Now()
	look()
	t.Logf("a look at %d alerts took %v", count, time.Since(began))
	if written := r.ns.Stats().CommitBytes - before; written > 1000 {
		t.Errorf("a look at alerts that have not changed wrote %d bytes", written)
	}
}
