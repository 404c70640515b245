package broker_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// startWorker has subscription "in" on "t", whose worker publishes to "results", which "out" takes.
func startWorker(t *testing.T, opts broker.Options) *fixture {
	f := start(t, opts)
	f.subscribe("in", nil)
	f.addResults()
	return f
}

func (f *fixture) addResults() {
	f.topic("results", nil)
	f.subscribe("out", func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "results"}} })
}

func acksOf(subscription string, deliveries ...delivery.Delivery) delivery.Settlement {
	acks := delivery.Settlement{Subscription: subscription, Outcome: ledger.Outcome{Action: ledger.Ack}}
	for _, d := range deliveries {
		acks.Receipts = append(acks.Receipts, d.Receipt)
	}
	return acks
}

func resultStep(result string, acks ...delivery.Settlement) broker.Step {
	return broker.Step{Settlements: acks, Publications: []broker.Publication{{Topic: "results", Events: []event.Event{{Body: []byte(result)}}}}}
}

func (f *fixture) tryOnce(step broker.Step) ([]broker.Placement, bool, error) {
	return f.ns.CommitOnce(f.Context(), step, step.Digest())
}

func (f *fixture) commitOnce(step broker.Step, wantRepeat bool) []broker.Placement {
	f.Helper()
	placements, repeat, err := f.tryOnce(step)
	f.ok(err)
	equal(f, "whether it is a repeat", repeat, wantRepeat)
	return placements
}

func (f *fixture) refuseOnce(step broker.Step, want error) {
	f.Helper()
	_, _, err := f.tryOnce(step)
	f.refused(err, want)
}

func TestRepeatOfAStepGetsItsFirstAnswer(t *testing.T) {
	var diskShort atomic.Bool
	f := startWorker(t, broker.Options{DiskShort: diskShort.Load})
	f.subscribe("in", func(s *catalog.Subscription) { s.RecordRetention = 0 })
	f.publish("a1", "b1", "a2")
	got := f.expect("in", "a1", "b1")
	first := f.commitOnce(resultStep("sum", acksOf("in", got...)), false)[0]
	repeat := func(when string) {
		t.Helper()
		again := f.commitOnce(resultStep("sum", acksOf("in", got[1]), acksOf("in", got[0])), true)
		equal(f, "the placement "+when, again[0], broker.Placement{ID: first.ID, Duplicate: true, Routed: true})
	}
	repeat("at once")
	f.crash()
	repeat("after a power loss")
	f.ack("in", f.expect("in", "a2")...)
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "in", delivery.Replay{From: f.clock.Now().Add(-time.Hour)}))
	f.advance(time.Hour)
	repeat("after a replay")
	f.expect("in", "a1", "b1")
	diskShort.Store(true)
	repeat("on a short disk")
	diskShort.Store(false)

	f.advance(24 * time.Hour)
	f.refuseOnce(resultStep("sum", acksOf("in", got...)), errs.ErrConflict)
	f.expect("out", "sum")
	equal(f, "dedup rows past their window", f.countRows(rows.Dedup), 0)
}

func TestStepWithAReceiptThatIsNotItsOwnDoesNothing(t *testing.T) {
	for name, spoil := range map[string]func(*fixture, *delivery.Delivery){
		"acked": func(f *fixture, d *delivery.Delivery) { f.ack("in", *d) },
		"acked by another step": func(f *fixture, d *delivery.Delivery) {
			f.commitOnce(broker.Step{Settlements: []delivery.Settlement{acksOf("in", *d)}}, false)
		},
		"acked before a restart":  func(f *fixture, d *delivery.Delivery) { f.ack("in", *d); f.crash() },
		"of another subscription": func(_ *fixture, d *delivery.Delivery) { d.Receipt.Subscription++ },
		"of no event":             func(_ *fixture, d *delivery.Delivery) { d.Receipt.Seq += 1000 },
		"from before a restore":   func(_ *fixture, d *delivery.Delivery) { d.Receipt.Nonce++ },
		"released": func(f *fixture, d *delivery.Delivery) {
			f.settle("in", ledger.Outcome{Action: ledger.Unsent}, ledger.Accepted, *d)
		},
		"leased again": func(f *fixture, d *delivery.Delivery) {
			f.nack("in", ledger.Rejected, *d)
			f.advance(2 * time.Second)
			f.expect("in", "b1")
		},
		"discarded": func(f *fixture, d *delivery.Delivery) {
			_, err := f.ns.Records.Discard(f.Context(), "in", delivery.Filter{Event: &d.Event.ID}, false)
			f.ok(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := startWorker(t, broker.Options{})
			f.publish("a1", "b1")
			got := f.expect("in", "a1", "b1")
			spoil(f, &got[1])
			f.refuseOnce(resultStep("both", acksOf("in", got...)), errs.ErrConflict)
			f.crash()
			f.commitOnce(resultStep("one", acksOf("in", got[0])), false)
			f.expect("out", "one")
		})
	}
}

func TestStepThatDiffersInAnyWayIsNoRepeat(t *testing.T) {
	f := startWorker(t, broker.Options{})
	f.publish("a1", "b1")
	got := f.expect("in", "a1", "b1")
	f.commitOnce(resultStep("", acksOf("in", got[0])), false)
	for _, change := range []func(*broker.Step){
		func(s *broker.Step) { s.Publications[0].Events[0].Body = []byte("other") },
		func(s *broker.Step) { s.Publications[0].Events[0].Body = nil },
		func(s *broker.Step) { s.Publications[0].Events[0].Key = []byte("k") },
		func(s *broker.Step) { s.Publications[0].Topic = "t" },
		func(s *broker.Step) { s.Publications = nil },
		func(s *broker.Step) { s.Settlements[0] = acksOf("in", got...) },
	} {
		step := resultStep("", acksOf("in", got[0]))
		change(&step)
		f.refuseOnce(step, errs.ErrConflict)
	}
	equal(f, "in flight", f.stats("in").InFlight, 1)
	equal(f, "results", f.stats("out").Pending, 1)
}

func TestRefusedStepCanBeTakenLater(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("in", nil)
	f.publish("a1")
	acks := acksOf("in", f.expect("in", "a1")...)
	f.refuseOnce(resultStep("r", acks), errs.ErrNotFound)
	equal(f, "in flight", f.stats("in").InFlight, 1)
	f.addResults()
	f.commitOnce(resultStep("r", acks), false)
	f.expect("out", "r")
}

func TestOfStepsThatRaceForADeliveryOnePublishes(t *testing.T) {
	f := startWorker(t, broker.Options{})
	for round := range 20 {
		f.publish("a")
		acks := acksOf("in", f.expect("in", "a")...)
		// Each of two results is sent four times at once.
		outcomes := make([]string, 8)
		var racers sync.WaitGroup
		for i := range outcomes {
			racers.Go(func() {
				_, repeat, err := f.tryOnce(resultStep(fmt.Sprint(i%2), acks))
				outcomes[i] = map[bool]string{false: "first", true: "repeat"}[repeat]
				if err != nil {
					outcomes[i] = "refused"
				}
			})
		}
		racers.Wait()
		slices.Sort(outcomes)
		equal(f, "the outcomes", fmt.Sprint(outcomes), "[first refused refused refused refused repeat repeat repeat]")
		equal(f, "results", f.stats("out").Pending, int64(round+1))
	}
}

// The power fails at some point of each step. The worker then repeats the step, as it would over HTTP.
func TestStepsThroughPowerLossesPublishEachResultOnce(t *testing.T) {
	f := startWorker(t, broker.Options{})
	var want []string
	for i := range 16 {
		want = append(want, fmt.Sprint("a", i))
	}
	f.publish(want...)
	for i, body := range want {
		acks, ns := acksOf("in", f.expect("in", body)...), f.ns
		answered := make(chan error, 1)
		go func() {
			step := resultStep(body, acks)
			_, _, err := ns.CommitOnce(t.Context(), step, step.Digest())
			answered <- err
		}()
		// Two times in three, the step is known to have been taken in memory.
		for i%3 != 0 && f.stats("out").Pending == int64(i) && len(answered) == 0 {
		}
		f.crash()
		confirmed := <-answered == nil
		stored := f.stats("out").Pending > int64(i)
		equal(f, "whether the ack is stored with the result", f.stats("in").Delivered > int64(i), stored)
		equal(f, "whether a confirmed step was lost", confirmed && !stored, false)
		f.commitOnce(resultStep(body, acks), stored)
	}
	equal(f, "the results", fmt.Sprint(bodies(f.drain("out"))), fmt.Sprint(want))
}

func TestReceiptOutlastsItsLeaseInADeepBacklog(t *testing.T) {
	f := startDeep(t, 0, func(s *catalog.Subscription) { s.Retry.Initial, s.Retry.Max = 24*time.Hour, 24*time.Hour }, nil)
	f.addResults()
	var leased []delivery.Delivery
	for len(leased) < 4*smallWindow {
		leased = append(leased, f.receive("s", 500)...)
		f.advance(time.Minute)
	}
	equal(f, "in backoff", f.stats("s").InBackoff, int64(len(leased)))
	f.crash()
	f.staysInWindow("s")

	f.commitOnce(resultStep("late", acksOf("s", leased...)), false)
	f.refuseOnce(resultStep("later", acksOf("s", leased[len(leased)/2])), errs.ErrConflict)
	f.staysInWindow("s")
	equal(f, "dedup rows", f.countRows(rows.Dedup), 1)
	equal(f, "the other deliveries", len(f.drain("s")), deep-len(leased))
	f.expect("out", "late")
}
