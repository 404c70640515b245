package dashboard

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/groups"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

func TestRedriveKeepsToItsCount(t *testing.T) {
	s := newSite(t)
	s.subscribe("school")
	s.publish("a", "b", "c")
	s.answer("school", 1, ledger.InvalidPayload)
	counted := s.get("redrive?name=school").says(http.StatusOK, "Redrive 1 dead letter?")
	s.answer("school", 2, ledger.InvalidPayload)

	again := counted.confirm("redrive").says(http.StatusConflict, "Nothing was redriven", "Redrive 3 dead letters?")
	s.publish("d", "e")
	s.answer("school", 2, ledger.InvalidPayload)
	again.confirm("redrive").says(http.StatusOK, "Redrove 3 dead letters.")
	s.get("records?name=school").says(http.StatusOK, "c Pending", "d Dead letter", "e Dead letter")
}

func TestReplayKeepsToItsCountUnlessToldNotTo(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	s.publish("a")
	counted := s.get("replay?name=email&from=earliest").says(http.StatusOK, "Replay up to 1 event?")
	s.publish("b")
	s.answer("email", 2, ledger.NoClass)

	again := counted.confirm("replay").says(http.StatusConflict, "Nothing was replayed", "Replay up to 2 events?", "any published meanwhile")
	if pending := s.stats("email").Pending; pending != 0 {
		t.Errorf("%d were replayed", pending)
	}
	s.publish("c")
	again.confirm("replay?and_later=yes").says(http.StatusOK, "Replaying from a log of 3 events.")
}

func TestAGroupGoesWhereThePreviewSaid(t *testing.T) {
	s := newSite(t)
	publish := func() {
		sure(s.ns.Publish(t.Context(), broker.Publication{Topic: "shipments", HasPartition: true, Events: make([]event.Event, 5)}))
	}
	publish()
	sure(s.ns.Groups.BeginCommitOffsets(t.Context(), "billing", groups.Position{TopicPartition: groups.TopicPartition{Topic: "shipments"}, Offset: 2}))
	shown := s.get("reset-group?name=billing&to=latest").says(http.StatusOK, "shipments 0 2 5")
	publish()
	shown.confirm("reset-group").says(http.StatusOK, "The offsets are reset", "5 records behind")
}

func TestASecondClickReportsWhatTheFirstDid(t *testing.T) {
	for _, click := range []struct{ page, action, notice string }{
		{"redrive?name=school", "redrive", "Redrove 2 dead letters."},
		{"records?name=school&key=a", "redrive", "Redrove 1 dead letter."},
		{"discard?name=school&state=dead_lettered", "discard", "Discarded 2 records."},
		{"replay?name=school&from=earliest", "replay", "Replaying from a log of 2 events."},
	} {
		t.Run(click.page, func(t *testing.T) {
			s := newSite(t)
			s.subscribe("school")
			s.publish("a", "b")
			s.answer("school", 2, ledger.InvalidPayload)
			page := s.get(click.page)
			var clicks sync.WaitGroup
			for range 3 {
				clicks.Go(func() {
					if text := page.confirm(click.action).text(); !strings.Contains(text, click.notice) {
						t.Errorf("a click did not report %q: %.200s", click.notice, text)
					}
				})
			}
			clicks.Wait()
			if actions, _, err := audit.List(t.Context(), s.ns, audit.Query{}); len(actions) != 1 {
				t.Errorf("the actions are %+v, %v", actions, err)
			}
		})
	}
}

func TestADeadLetterThatDiesAgainCanBeRedrivenAgain(t *testing.T) {
	s := newSite(t)
	s.subscribe("school")
	s.publish("a")
	for range 3 {
		s.answer("school", 1, ledger.InvalidPayload)
		s.get("records?name=school").confirm("redrive").says(http.StatusOK, "Redrove 1 dead letter.")
	}
}
