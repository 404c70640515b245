package broker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

func TestEachKeyIsHandedOutInOrderWhileOthersFlow(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.publish("a1", "a2", "b1", "b2")
	first := f.expect("s", "a1", "b1")
	f.nack("s", ledger.Timeout, first[0])
	f.ack("s", first[1])
	f.ack("s", f.expect("s", "b2")...)
	f.crash()
	f.expect("s")
	f.advance(time.Second)
	f.ack("s", f.expect("s", "a1")...)
	f.expect("s", "a2")
}

func TestWorkerThatDiesBeforeItsAck(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	id := f.publish("a1", "a2")[0].ID
	lost := f.expect("s", "a1")
	f.crash()
	f.expect("s") // the lease survived
	f.advance(30 * time.Second)
	f.advance(time.Second)
	again := f.expect("s", "a1")
	equal(f, "attempt", again[0].Receipt.Attempt, 2)
	equal(f, "event id", again[0].Event.ID, lost[0].Event.ID)
	f.ack("s", again...)
	attempts := f.record("s", id).Attempts
	equal(f, "attempts", len(attempts), 2)
	equal(f, "first attempt's class", attempts[0].Class, ledger.WorkerLost)
	equal(f, "second attempt", attempts[1].Result(), "delivered")
}

func TestReceiptWorksUntilANewerAttemptStarts(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.subscribe("other", nil)
	f.publish("a1", "b1")
	old := f.expect("s", "a1", "b1")
	f.advance(30 * time.Second)
	f.ack("s", old[1]) // late, but nothing newer has started
	f.advance(time.Second)
	newer := f.expect("s", "a1")
	for _, action := range []ledger.Outcome{{Action: ledger.Ack}, {Action: ledger.Nack}, {Action: ledger.Extend, Lease: time.Hour}} {
		f.settle("s", action, ledger.Stale, old[0])
	}
	f.settle("other", ledger.Outcome{}, ledger.Foreign, newer...)
	f.ack("s", newer...)
	f.crash()
	f.ack("s", newer...)
	equal(f, "delivered", f.stats("s").Delivered, 2)
}

func TestExtendKeepsAndRetakesALease(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.publish("a1")
	held := f.expect("s", "a1")
	extend := ledger.Outcome{Action: ledger.Extend, Lease: time.Minute}
	f.settle("s", extend, ledger.Accepted, held...)
	f.advance(59 * time.Second)
	equal(f, "in flight", f.stats("s").InFlight, 1)
	f.advance(time.Second)
	f.settle("s", ledger.Outcome{Action: ledger.Extend, Lease: time.Minute, OnlyInFlight: true}, ledger.Lapsed, held...)
	f.settle("s", extend, ledger.Accepted, held...)
	f.advance(10 * time.Second)
	f.expect("s")
}

func TestVolatileLeaseEndsWithTheProcessAtNoCost(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Retry.MaxAttempts = 1 })
	f.publish("a1")
	for attempt := range uint32(3) {
		got, err := f.ns.Workers.Receive(f.Context(), "s", delivery.ReceiveOptions{Volatile: true})
		f.ok(err)
		equal(f, "attempt", got[0].Receipt.Attempt, attempt+1)
		f.crash()
	}
	equal(f, "dead letters", f.stats("s").DeadLettered, 0)
}

func TestMalformedPayloadHoldsOnlyItsKey(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("hold", nil)
	f.subscribe("go on", func(s *catalog.Subscription) { s.HoldOnDeadLetter = false })
	placed := f.publish("a1", "a2", "a3")
	for _, s := range []string{"hold", "go on"} {
		f.nack(s, ledger.InvalidPayload, f.expect(s, "a1")...)
	}
	f.publish("b1")
	f.crash()
	f.expect("hold", "b1")
	equal(f, "wait", f.record("hold", placed[1].ID).WaitingOn, ledger.OnKey)
	backlog, err := f.ns.Subscriptions.Backlog(f.Context(), "hold")
	f.ok(err)
	equal(f, "blocked key", string(backlog.BlockedKeys[0].Head.Key), "a")
	equal(f, "waiting behind it", backlog.BlockedKeys[0].Waiting, 2)
	second := f.expect("go on", "a2", "b1")

	for _, s := range []string{"hold", "go on"} {
		count, err := f.ns.Records.Redrive(f.Context(), s, delivery.Filter{}, false)
		f.ok(err)
		equal(f, "redriven", count, 1)
	}
	f.expect("hold", "a1")
	f.expect("go on") // a2 is still in flight
	f.ack("go on", second...)
	equal(f, "attempt", f.expect("go on", "a1")[0].Receipt.Attempt, 2)
}

func TestSubscriberThatAlwaysFailsDisturbsNoOther(t *testing.T) {
	f := start(t, broker.Options{Window: 200})
	f.subscribe("healthy", nil)
	f.subscribe("failing", func(s *catalog.Subscription) { s.Retry = catalog.Retry{MaxAttempts: 2, MaxAge: catalog.Forever} })
	f.send(numbered(0, 2000, 0)...)
	for got := f.receive("failing", 100); len(got) > 0; got = f.receive("failing", 100) {
		f.nack("failing", ledger.Unavailable, got...)
	}
	equal(f, "dead letters", f.stats("failing").DeadByClass[ledger.Unavailable], 2000)
	for _, d := range f.drain("healthy") {
		equal(f, "attempt", d.Receipt.Attempt, 1)
	}
	equal(f, "delivered", f.stats("healthy").Delivered, 2000)
	equal(f, "dead letters in memory", f.stats("failing").InMemory, 0)

	for _, dryRun := range []bool{true, false} {
		count, err := f.ns.Records.Redrive(f.Context(), "failing", delivery.Filter{Class: ledger.Unavailable}, dryRun)
		f.ok(err)
		equal(f, "redriven", count, 2000)
	}
	equal(f, "delivered after the redrive", len(f.drain("failing")), 2000)
}

func TestBackoffAtAttemptTenThousand(t *testing.T) {
	brokertest.NeedsFullSize(t)
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Retry.MaxAge = catalog.Forever })
	id := f.publish("a1")[0].ID
	waits := map[time.Duration]bool{}
	for attempt := 1; attempt <= 10_000; attempt++ {
		f.nack("s", ledger.Timeout, f.expect("s", "a1")...)
		if attempt <= 20 || attempt > 9_980 {
			wait := f.record("s", id).NextAttemptAt.Sub(f.clock.Now())
			full := min(time.Second<<min(attempt-1, 20), time.Hour)
			if wait < full/2 || wait > full {
				t.Fatalf("attempt %d waits %v, want %v to %v", attempt, wait, full/2, full)
			}
			waits[wait] = attempt > 20
		}
		f.clock.Advance(time.Hour)
	}
	if len(waits) < 30 {
		t.Errorf("only %d different waits: no jitter at the cap", len(waits))
	}
	attempts := f.record("s", id).Attempts
	equal(f, "attempts kept", len(attempts), 20)
	equal(f, "first kept", attempts[0].Number, 1)
	equal(f, "second kept", attempts[1].Number, 9_982)
}

func TestRetryAfterIsAFloorCappedAtADay(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	id := f.publish("a1")[0].ID
	limited := ledger.Outcome{Action: ledger.Nack, Class: ledger.RateLimited, RetryAfter: 1000 * time.Hour}
	f.settle("s", limited, ledger.Accepted, f.expect("s", "a1")...)
	equal(f, "wait", f.record("s", id).NextAttemptAt.Sub(f.clock.Now()), 24*time.Hour)
}

func TestMaxAgeLeavesOutPausedTime(t *testing.T) {
	for _, class := range []ledger.Class{ledger.NoClass, ledger.Auth} {
		t.Run(class.String(), func(t *testing.T) {
			f := start(t, broker.Options{})
			f.subscribe("s", func(s *catalog.Subscription) { s.Retry.MaxAge = time.Hour })
			id := f.publish("a1")[0].ID
			f.nack("s", ledger.Auth, f.expect("s", "a1")...)
			f.ok(f.ns.Subscriptions.Pause(f.Context(), "s", class))
			f.advance(5 * time.Hour)
			f.crash()
			f.expect("s")
			equal(f, "wait", f.record("s", id).WaitingOn, ledger.OnPause)
			equal(f, "age", f.stats("s").OldestPendingAge, 5*time.Hour)
			f.ok(f.ns.Subscriptions.Resume(f.Context(), "s", class))
			f.nack("s", ledger.Timeout, f.expect("s", "a1")...)
			equal(f, "state", f.record("s", id).State, ledger.Pending)
			f.advance(time.Hour)
			f.nack("s", ledger.Timeout, f.expect("s", "a1")...)
			equal(f, "state", f.record("s", id).State, ledger.DeadLettered)
		})
	}
}

func TestPausingAClassLetsOthersFlow(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.publish("a1", "b1")
	got := f.expect("s", "a1", "b1")
	f.nack("s", ledger.Auth, got[0])
	f.nack("s", ledger.Timeout, got[1])
	f.ok(f.ns.Subscriptions.Pause(f.Context(), "s", ledger.Auth))
	f.publish("c1")
	f.advance(time.Second)
	f.expect("s", "b1", "c1")
}

func TestGonePausesAndSpendsNoAttempt(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Retry.MaxAttempts = 1 })
	f.publish("a1")
	f.nack("s", ledger.Gone, f.expect("s", "a1")...)
	equal(f, "gone", f.stats("s").Gone, true)
	f.expect("s")
	f.ok(f.ns.Subscriptions.Resume(f.Context(), "s", ledger.NoClass))
	f.expect("s", "a1")
}

func TestPriorityChoosesBetweenKeysNeverInsideOne(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	at := func(body string, priority uint8) event.Event {
		return event.Event{Key: []byte(body[:1]), Body: []byte(body), Priority: priority}
	}
	f.send(at("a1", 0), at("a2", 9), at("b1", 1), at("c1", 5))
	f.expect("s", "c1", "b1", "a1")
}

func TestDelayAndTTL(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.TTL, s.HasTTL = time.Hour, true })
	placed := f.send(
		event.Event{Body: []byte("long")},
		event.Event{Body: []byte("short"), TTL: time.Second, HasTTL: true},
		event.Event{Body: []byte("late"), Delay: time.Minute},
	)
	f.advance(time.Second)
	equal(f, "class", f.record("s", placed[1].ID).ErrorClass, ledger.Expired)
	equal(f, "wait", f.record("s", placed[2].ID).WaitingOn, ledger.OnDelay)
	f.ack("s", f.expect("s", "long")...)
	equal(f, "age before it is due", f.stats("s").OldestPendingAge, 0)
	f.advance(time.Minute)
	equal(f, "age", f.stats("s").OldestPendingAge, time.Second)
	f.expect("s", "late")
}

func TestZeroTTLReachesOnlyAWaitingWorker(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.HasTTL = true })
	f.publish("a1")
	consumer := f.attach("s", delivery.ConsumerOptions{})
	f.publish("b1")
	f.next(consumer, "b1")
	equal(f, "expired", f.stats("s").DeadByClass[ledger.Expired], 1)
}

func TestLengthLimits(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("drop", func(s *catalog.Subscription) {
		s.Limit = &catalog.LengthLimit{Count: 2, Bytes: -1, Overflow: catalog.DropOldest}
	})
	f.subscribe("reject", func(s *catalog.Subscription) {
		s.Limit = &catalog.LengthLimit{Count: -1, Bytes: 4, Overflow: catalog.RejectNew}
	})
	placed := f.publish("a1", "b1", "c1")
	equal(f, "second overflowed", placed[1].Overflowed, false)
	equal(f, "third overflowed", placed[2].Overflowed, true)
	f.expect("drop", "b1", "c1")
	f.expect("reject", "a1", "b1")
	equal(f, "class", f.record("drop", placed[0].ID).ErrorClass, ledger.Overflow)
}

func TestKeyRunsLeaseConsecutiveEventsOfAKey(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Retry.Initial = 0 })
	f.publish("a1", "b1", "a2", "a3")
	run, err := f.ns.Workers.Receive(f.Context(), "s", delivery.ReceiveOptions{Max: 2, KeyRuns: true})
	f.ok(err)
	equal(f, "second of the run", string(run[1].Event.Body), "a2")
	f.nack("s", ledger.Rejected, run[0])
	f.expect("s", "b1")
	f.nack("s", ledger.Rejected, run[1])
	f.expect("s", "a1")
}

func TestLongPollIsServedByAPublishAndLeavesNothingWhenCancelled(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	poll := func(ctx context.Context) chan error {
		done := make(chan error, 1)
		go func() {
			got, err := f.ns.Workers.Receive(ctx, "s", delivery.ReceiveOptions{Wait: time.Hour})
			if err == nil && len(got) != 1 {
				err = errors.New("no delivery")
			}
			done <- err
		}()
		for f.stats("s").Receivers == 0 {
			f.advance(0)
		}
		return done
	}
	ctx, cancel := context.WithCancel(f.Context())
	cancelled := poll(ctx)
	cancel()
	equal(f, "error", <-cancelled, context.Canceled)
	served := poll(f.Context())
	f.publish("a1")
	f.ok(<-served)
	equal(f, "attempts", f.stats("s").Attempts, 1)
}
