package broker_test

import (
	"errors"
	"fmt"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// What stepState gives before and after the step that startStep returns.
const (
	beforeStep = `in: 1 in flight, 0 delivered; out: 0 pending; offsets [0]; document ""`
	afterStep  = `in: 0 in flight, 1 delivered; out: 1 pending; offsets [1]; document "written"`
)

// startStep returns a step with one part of each kind. It acks a delivery of "in", publishes
// to "out", which has room for one event, moves the group "g" and writes a document.
func startStep(t *testing.T) (*fixture, broker.Step) {
	f := start(t, broker.Options{})
	f.topic("results", nil)
	f.subscribe("in", nil)
	f.subscribe("out", func(s *catalog.Subscription) {
		s.Bindings = []route.Binding{{Topic: "results"}}
		s.Limit = &catalog.LengthLimit{Count: 1, Bytes: -1, Overflow: catalog.RejectNew}
	})
	source := groups.TopicPartition{Topic: "t", Partition: f.publish("a1")[0].ID.Partition}
	f.ok(f.ns.Groups.CommitOffsets(f.Context(), "g", groups.Position{TopicPartition: source}))
	return f, broker.Step{
		Publications: []broker.Publication{{Topic: "results", Events: []event.Event{{Body: []byte("result"), DedupKey: "once"}}}},
		Settlements: []delivery.Settlement{{
			Subscription: "in", Outcome: ledger.Outcome{Action: ledger.Ack}, Receipts: []delivery.Receipt{f.expect("in", "a1")[0].Receipt},
		}},
		Group:     "g",
		Offsets:   []groups.Position{{TopicPartition: source, Offset: 1}},
		Documents: []documents.Document{{Kind: "note", Name: "n", Value: []byte("written")}},
	}
}

func (f *fixture) stepState() string {
	f.Helper()
	all, err := f.ns.Groups.List(f.Context())
	f.ok(err)
	var offsets []int64
	for _, g := range all {
		for _, o := range g.Offsets {
			offsets = append(offsets, o.Offset)
		}
	}
	document, err := f.ns.Documents.Get(f.Context(), "note", "n")
	f.ok(err)
	in := f.stats("in")
	return fmt.Sprintf("in: %d in flight, %d delivered; out: %d pending; offsets %v; document %q",
		in.InFlight, in.Delivered, f.stats("out").Pending, offsets, document)
}

func (f *fixture) refused(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got %v, want %v", err, want)
	}
}

func TestConfirmedStepSurvivesPowerLoss(t *testing.T) {
	f, step := startStep(t)
	_, err := f.ns.Commit(f.Context(), step)
	f.ok(err)
	equal(f, "the state", f.stepState(), afterStep)
	f.crash()
	equal(f, "the stored state", f.stepState(), afterStep)
	f.expect("out", "result")
}

// The power fails while the commit is on its way, so either state may be stored, but no mixture.
func TestUnconfirmedStepIsStoredWholeOrNotAtAll(t *testing.T) {
	for range 10 {
		t.Run("", func(t *testing.T) {
			f, step := startStep(t)
			_, _, err := f.ns.Begin(f.Context(), step)
			f.ok(err)
			f.crash()
			if state := f.stepState(); state != beforeStep && state != afterStep {
				t.Fatalf("part of the step was stored: %s", state)
			}
		})
	}
}

func TestRefusedStepChangesNothing(t *testing.T) {
	alsoPublish := func(pub broker.Publication) func(*broker.Step) {
		return func(s *broker.Step) { s.Publications = append(s.Publications[:1:1], pub) }
	}
	for name, c := range map[string]struct {
		spoil func(*broker.Step)
		want  error
	}{
		"unknown topic":                           {alsoPublish(broker.Publication{Topic: "missing", Events: make([]event.Event, 1)}), errs.ErrNotFound},
		"full subscription":                       {alsoPublish(broker.Publication{Subscription: "full", Events: make([]event.Event, 1)}), errs.ErrConflict},
		"subscription that the step itself fills": {alsoPublish(broker.Publication{Topic: "results", Events: make([]event.Event, 1)}), errs.ErrConflict},
		"stale receipt": {func(s *broker.Step) {
			stale := s.Settlements[0]
			stale.Receipts = []delivery.Receipt{stale.Receipts[0]}
			stale.Receipts[0].Attempt++
			s.Settlements = append(s.Settlements[:1:1], stale)
		}, errs.ErrConflict},
		"offset in no partition": {func(s *broker.Step) {
			s.Offsets = append(s.Offsets[:1:1], groups.Position{TopicPartition: groups.TopicPartition{Topic: "t", Partition: 999}})
		}, errs.ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			f, step := startStep(t)
			f.subscribe("full", func(s *catalog.Subscription) {
				s.Bindings, s.Limit = nil, &catalog.LengthLimit{Count: 0, Bytes: -1, Overflow: catalog.RejectNew}
			})
			step.Strict = true
			spoiled := step
			c.spoil(&spoiled)
			_, err := f.ns.Commit(f.Context(), spoiled)
			f.refused(err, c.want)
			equal(f, "the state", f.stepState(), beforeStep)

			// A later commit would carry whatever the step had left behind.
			f.topic("later", nil)
			f.crash()
			equal(f, "the stored state", f.stepState(), beforeStep)

			placements, err := f.ns.Commit(f.Context(), step)
			f.ok(err)
			equal(f, "whether the dedup key was used", placements[0].Duplicate, false)
			equal(f, "the first offset", placements[0].ID.Offset, 0)
			equal(f, "the state after a sound step", f.stepState(), afterStep)
		})
	}
}

func TestStepThatIsNotStrictPassesOverAStaleReceipt(t *testing.T) {
	f, step := startStep(t)
	step.Settlements[0].Receipts[0].Attempt++
	_, err := f.ns.Commit(f.Context(), step)
	f.ok(err)
	equal(f, "the state", f.stepState(), `in: 1 in flight, 0 delivered; out: 1 pending; offsets [1]; document "written"`)
}

func TestSubscriptionOfAReservedTopicRefusesDirectSends(t *testing.T) {
	f := start(t, broker.Options{ReservedTopics: []string{"alerts"}})
	f.topic("alerts", nil)
	send := func(body string) error {
		_, err := f.ns.Publish(f.Context(), broker.Publication{Subscription: "pager", Events: []event.Event{{Body: []byte(body)}}})
		return err
	}
	bind := func(topic string) {
		f.subscribe("pager", func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: topic}} })
	}
	bind("alerts")
	f.refused(send("bound"), errs.ErrReserved)
	f.crash()
	f.refused(send("restarted"), errs.ErrReserved)
	bind("t")
	f.ok(send("unbound"))
	f.expect("pager", "unbound")
}

func TestDeleteTakesNoMoreUnsettledRecordsThanExpected(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.publish("a1", "b1", "c1", "d1")
	// One each is delivered, dead, in flight and waiting.
	leased := f.receive("s", 3)
	f.ack("s", leased[0])
	f.nack("s", ledger.InvalidPayload, leased[1])

	for _, atMost := range []int64{0, 2} {
		_, err := f.ns.Subscriptions.Delete(f.Context(), "s", delivery.DeleteGuard{AtMost: &atMost})
		f.refused(err, errs.ErrConflict)
	}
	last, err := f.ns.Subscriptions.Delete(f.Context(), "s", delivery.DeleteGuard{AtMost: new(int64(3))})
	f.ok(err)
	equal(f, "the records that went", last.Pending+last.DeadLettered, 3)
	_, err = f.ns.Subscriptions.Stats("s")
	f.refused(err, errs.ErrNotFound)
}

func TestRefusedStepMakesNoGroup(t *testing.T) {
	f, step := startStep(t)
	step.Group, step.Publications[0].Topic = "new", "missing"
	_, err := f.ns.Commit(f.Context(), step)
	equal(f, "refused", errors.Is(err, errs.ErrNotFound), true)
	for range 2 {
		_, err = f.ns.Groups.Get(f.Context(), "new")
		equal(f, "the group is unknown", errors.Is(err, errs.ErrNotFound), true)
		f.crash()
	}
}
