package push

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/protocol/webhook"
)

// ledgerOfEffects is a receiver's table of the idempotency keys that it has applied.
type ledgerOfEffects struct {
	keys    sync.Map
	applied atomic.Int64
}

// apply reports whether the call was new, and marks the answer to one that was not.
func (l *ledgerOfEffects) apply(w http.ResponseWriter, c call) bool {
	if _, repeat := l.keys.LoadOrStore(c.Header.Get("Idempotency-Key"), nil); repeat {
		w.Header().Set(webhook.HeaderDuplicate, "true")
		return false
	}
	l.applied.Add(1)
	return true
}

func TestTimeoutAfterAcceptingIsAppliedOnce(t *testing.T) {
	var effects ledgerOfEffects
	r := newRig(t)
	h := newHook(t, func(w http.ResponseWriter, c call) {
		if effects.apply(w, c) {
			<-c.Context().Done()
		}
	})
	r.subscribe("email", catalog.Push{URL: h.URL, Timeout: 300 * time.Millisecond})
	id := r.publish(withBody("x"))[0]

	stats := r.await("email", delivered(1))
	if effects.applied.Load() != 1 || stats.Duplicates != 1 || r.record(id, 2).Attempts[0].Class != ledger.Timeout {
		t.Errorf("applied %d times; stats %+v", effects.applied.Load(), stats)
	}
	calls := h.seen()
	if first, last := calls[0].Header, calls[len(calls)-1].Header; first.Get("Webhook-Id") != last.Get("Webhook-Id") ||
		first.Get("Waybill-Attempt") == last.Get("Waybill-Attempt") {
		t.Errorf("the first request had %v, and the last %v", first, last)
	}
}

func TestMalformedPayloadIsADeadLetterAtOnceAndHoldsOnlyItsKey(t *testing.T) {
	var repaired atomic.Bool
	r := newRig(t)
	h := newHook(t, func(w http.ResponseWriter, c call) {
		if c.body == "0" && !repaired.Load() {
			http.Error(w, "unexpected end of JSON", http.StatusBadRequest)
		}
	})
	r.subscribe("s", catalog.Push{URL: h.URL})
	id := r.publish(numbered(6, 2)...)[0]

	stats := r.await("s", func(s delivery.Stats) bool { return s.Delivered == 3 && s.DeadLettered == 1 })
	record := r.record(id, 1)
	if stats.Attempts != 4 || record.ErrorClass != ledger.InvalidPayload || record.Attempts[0].Excerpt != "unexpected end of JSON" {
		t.Errorf("stats %+v, record %+v", stats, record)
	}

	repaired.Store(true)
	_, err := r.ns.Records.Redrive(t.Context(), "s", delivery.Filter{}, false)
	r.must(err)
	r.await("s", delivered(6))
}

func TestFailingSubscribersDelayAndRepeatNothingForAHealthyOne(t *testing.T) {
	const count, keys = 600, 30
	r := newRig(t)
	healthy, failing := newHook(t, nil), newHook(t, answering(http.StatusInternalServerError))
	hanging := newHook(t, func(_ http.ResponseWriter, c call) { <-c.Context().Done() })
	r.subscribe("failing", catalog.Push{URL: failing.URL, BreakerFailures: -1})
	r.subscribe("hanging", catalog.Push{URL: hanging.URL, Timeout: catalog.MaxPushTimeout})
	r.subscribe("healthy", catalog.Push{URL: healthy.URL})
	r.publish(numbered(count, keys)...)

	r.await("healthy", delivered(count))
	r.await("failing", func(s delivery.Stats) bool { return s.Retries > 0 && s.Pending == count })
	r.await("hanging", func(s delivery.Stats) bool { return s.InFlight == catalog.DefaultPushConcurrency })
	wantEachOnceInKeyOrder(t, healthy.seen(), count, keys)
}

func wantEachOnceInKeyOrder(t *testing.T, calls []call, count, keys int) {
	t.Helper()
	if len(calls) != count {
		t.Errorf("%d calls for %d events", len(calls), count)
	}
	seen := map[int]int{}
	for _, c := range calls {
		n, _ := strconv.Atoi(c.body)
		if key := n % keys; n/keys != seen[key] {
			t.Fatalf("event %d came after %d of its key", n, seen[key])
		}
		seen[n%keys]++
	}
}

func TestOutageCausesNoRetryStorm(t *testing.T) {
	t.Parallel()
	const count, downFor, maxCalls = 5000, 5 * time.Second, 250
	var down atomic.Bool
	var refused atomic.Int64
	down.Store(true)
	r := newRig(t)
	h := newHook(t, func(w http.ResponseWriter, _ call) {
		if down.Load() {
			refused.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	r.subscribe("s", catalog.Push{URL: h.URL, Concurrency: 64}, func(s *catalog.Subscription) { s.Retry.MaxAttempts = 5 })
	r.publish(numbered(count, 0)...)

	r.await("s", breakerIsOpen)
	time.Sleep(downFor)
	down.Store(false)

	stats := r.await("s", func(s delivery.Stats) bool { return s.Pending == 0 })
	t.Logf("%d calls while the endpoint was down", refused.Load())
	if refused.Load() > maxCalls || stats.Delivered != count || stats.DeadLetteredTotal != 0 || breakerIsOpen(stats) {
		t.Errorf("%d calls while down; stats %+v", refused.Load(), stats)
	}
}

func TestProbesPreferUntriedDeliveriesAndSpendNoAttempts(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	h := newHook(t, func(w http.ResponseWriter, c call) {
		if c.body != "good" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	r.subscribe("s", catalog.Push{URL: h.URL, BreakerFailures: 2}, func(s *catalog.Subscription) {
		s.Retry = catalog.Retry{Initial: 100 * time.Millisecond, Max: 100 * time.Millisecond, MaxAttempts: 4, MaxAge: catalog.Forever}
	})
	r.publish(numbered(2, 0)...)
	if stats := r.await("s", func(s delivery.Stats) bool { return s.Attempts > 10 || s.DeadLettered > 0 }); stats.DeadLettered > 0 {
		t.Fatalf("probes spent the budget: %+v", stats)
	}
	// The two that always fail are older, and always due.
	r.publish(withBody("good"))
	r.await("s", delivered(1))
}

func TestMaxAgeAppliesWhileTheBreakerIsOpen(t *testing.T) {
	t.Parallel()
	r, h := newRig(t), newHook(t, answering(http.StatusServiceUnavailable))
	r.subscribe("s", catalog.Push{URL: h.URL, BreakerFailures: 2}, func(s *catalog.Subscription) { s.Retry.MaxAge = 300 * time.Millisecond })
	r.publish(numbered(3, 0)...)
	r.await("s", func(s delivery.Stats) bool { return s.DeadLettered == 3 && breakerIsOpen(s) })
}

func TestGonePausesUntilResumed(t *testing.T) {
	r, gone, moved := newRig(t), newHook(t, answering(http.StatusGone)), newHook(t, nil)
	r.subscribe("s", catalog.Push{URL: gone.URL, Concurrency: 1})
	r.publish(numbered(20, 0)...)
	r.await("s", func(s delivery.Stats) bool { return s.Gone })

	r.subscribe("s", catalog.Push{URL: moved.URL, Concurrency: 1})
	r.must(r.ns.Subscriptions.Resume(t.Context(), "s", ledger.NoClass))
	r.await("s", delivered(20))
	if calls := len(gone.seen()); calls != 1 {
		t.Errorf("the endpoint that is gone got %d calls", calls)
	}
}

func TestResumeStartsWithOneInFlight(t *testing.T) {
	r, release := newRig(t), make(chan struct{})
	h := newHook(t, func(http.ResponseWriter, call) { <-release })
	r.subscribe("s", catalog.Push{URL: h.URL})
	r.must(r.ns.Subscriptions.Pause(t.Context(), "s", ledger.NoClass))
	r.publish(numbered(50, 0)...)

	s := newSender(Engine{r.ns, r.ns.Subscriptions, r.ns.Workers}, "s", Config{Open: r.config.Open, Grace: patience, Logger: slog.New(slog.DiscardHandler)})
	r.stop()
	r.await("s", delivered(0))
	s.readPauses()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx) })
	defer running.Wait()
	defer cancel()

	r.must(r.ns.Subscriptions.Resume(t.Context(), "s", ledger.NoClass))
	h.await(t, 1)
	if stats := r.await("s", delivered(0)); stats.InFlight != 1 {
		t.Errorf("%d in flight", stats.InFlight)
	}
	close(release)
	r.await("s", delivered(50))
}

func TestNewSettingsApplyToTheVeryNextEvent(t *testing.T) {
	r := newRig(t)
	h := newHook(t, nil)
	for i := range 20 {
		path := "/" + strconv.Itoa(i)
		r.subscribe("s", catalog.Push{URL: h.URL + path})
		r.publish(withBody(path))
		if c := h.await(t, i+1)[i]; c.URL.Path != c.body {
			t.Fatalf("the event for %s went to %s", c.body, c.URL.Path)
		}
	}
}

func TestSwitchingBetweenPushAndPull(t *testing.T) {
	r, h := newRig(t), newHook(t, nil)
	r.subscribe("s", catalog.Push{URL: h.URL})
	r.publish(withBody("pushed"))
	r.await("s", delivered(1))

	r.subscribe("s", catalog.Push{}, func(s *catalog.Subscription) { s.Push = nil })
	r.publish(withBody("pulled"))
	got, err := r.ns.Workers.Receive(t.Context(), "s", delivery.ReceiveOptions{Max: 1, Wait: patience})
	if r.must(err); len(got) != 1 || got[0].Receipt.Attempt != 1 {
		t.Fatalf("pulled %+v", got)
	}

	_, err = r.ns.Subscriptions.Delete(t.Context(), "s", delivery.DeleteGuard{})
	r.must(err)
	r.subscribe("s", catalog.Push{URL: h.URL})
	r.publish(withBody("pushed again"))
	r.await("s", delivered(1))
}

func TestStoppingLetsAttemptsFinishAndChargesNothingForThoseCutOff(t *testing.T) {
	r, release := newRig(t), make(chan struct{})
	h := newHook(t, func(_ http.ResponseWriter, c call) {
		if c.body == "slow" {
			<-release
		} else if c.isFirstAttempt() {
			<-c.Context().Done()
		}
	})
	r.subscribe("s", catalog.Push{URL: h.URL, Timeout: catalog.MaxPushTimeout}, func(s *catalog.Subscription) { s.Retry.MaxAttempts = 1 })
	stuck := r.publish(withBody("stuck"))[0]
	h.await(t, 1)
	r.reconfigure(func(c *Config) { c.Grace = patience })
	r.await("s", delivered(1))
	if a := r.record(stuck, 2).Attempts[0]; !a.Uncharged || a.Class != ledger.WorkerLost {
		t.Errorf("the attempt that was cut off: %+v", a)
	}

	r.publish(withBody("slow"))
	h.await(t, 3)
	go func() {
		// The sender has stopped leasing once its waiting receive is gone.
		for s, _ := r.ns.Subscriptions.Stats("s"); s.Receivers > 0; s, _ = r.ns.Subscriptions.Stats("s") {
			time.Sleep(time.Millisecond)
		}
		close(release)
	}()
	r.stop()
	r.await("s", delivered(2))
}

func TestADestinationThatCannotBeMadeShowsInTheRecords(t *testing.T) {
	r := newRig(t)
	r.reconfigure(func(c *Config) {
		c.Open = func(catalog.Subscription) (Destination, error) { return nil, errors.New("no login for hunter22") }
	})
	r.subscribe("s", catalog.Push{URL: "http://unused.invalid", Secret: "hunter22"})
	a := r.record(r.publish(event.Event{})[0], 1).Attempts[0]
	if a.Class != ledger.Unavailable || a.Excerpt != "no login for [hidden]" {
		t.Errorf("got %+v", a)
	}
}
