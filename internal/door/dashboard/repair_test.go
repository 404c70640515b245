package dashboard

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
)

func TestPauseAndResume(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	s.publish("a")
	s.answer("email", 1, ledger.Auth)
	email := url.Values{"name": {"email"}}

	s.post("pause", url.Values{"name": {"email"}, "class": {"auth"}}).says(http.StatusOK, "Class paused", "holding what failed with auth", "Resume class")
	s.post("pause", email).says(http.StatusOK, "Paused. Events are still collected.", "Resume")
	s.post("resume", email).says(http.StatusOK, "Resumed.", "Retrying")
	s.get("activity").says(http.StatusOK, "resume email anonymous by dashboard", "pause email", "pause email class auth")

	s.post("pause", url.Values{"name": {"email"}, "class": {"tiemout"}}).says(http.StatusUnprocessableEntity, "Unknown error class")
	s.post("pause?class=%zz", email).says(http.StatusUnprocessableEntity, "malformed")
	s.post("pause", url.Values{"name": {strings.Repeat("x", maxFormBytes)}}).says(http.StatusRequestEntityTooLarge)
	if stats := s.stats("email"); !stats.PausedAt.IsZero() || len(stats.PausedClasses) > 0 {
		t.Errorf("still paused: %+v", stats)
	}
}

func TestRedriveCountsAndKeepsToItsFilter(t *testing.T) {
	s := newSite(t)
	s.subscribe("school", func(sub *catalog.Subscription) { sub.Retry.MaxAttempts = 1 })
	s.publish("a", "b", "c")
	s.answer("school", 2, ledger.InvalidPayload)
	s.answer("school", 1, ledger.Timeout)

	s.get("redrive?name=school&class=invalid_payload").says(http.StatusOK, "Redrive 2 dead letters?").
		confirm("redrive").says(http.StatusOK, "Redrove 2 dead letters.", "redrive school class invalid_payload 2")
	if stats := s.stats("school"); stats.Pending != 2 || stats.DeadByClass[ledger.Timeout] != 1 {
		t.Errorf("got %+v", stats)
	}
}

func TestDiscardLeavesWhatCameAfterTheCount(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	s.publish("a", "b")
	s.advance(time.Second)
	counted := s.get("discard?name=email&state=pending").says(http.StatusOK, "Discard 2 pending records?")
	s.advance(time.Second)
	s.publish("c")
	s.advance(time.Minute)

	counted.confirm("discard").says(http.StatusOK, "Discarded 2 records.")
	s.get("records?name=email").says(http.StatusOK, "a Discarded", "b Discarded", "c Pending")
}

func TestDiscardAsksAgainIfMoreHaveDied(t *testing.T) {
	s := newSite(t)
	s.subscribe("school")
	s.publish("a", "b", "c")
	s.answer("school", 1, ledger.InvalidPayload)
	s.advance(time.Second)
	counted := s.get("discard?name=school&state=dead_lettered").says(http.StatusOK, "Discard 1 dead letter?")
	s.answer("school", 1, ledger.InvalidPayload)

	again := counted.confirm("discard").says(http.StatusConflict, "Nothing was discarded", "Discard 2 dead letters?")
	s.post("discard", url.Values{"name": {"school"}, "state": {"pending"}}).says(http.StatusUnprocessableEntity, "must be confirmed")
	s.get("discard?name=school").says(http.StatusUnprocessableEntity, "Say what to discard")
	again.confirm("discard").says(http.StatusOK, "Discarded 2 records.")
	if stats := s.stats("school"); stats.Pending != 1 || stats.Discarded != 2 {
		t.Errorf("got %+v", stats)
	}
}

func TestReplayStartsWhereItWasCounted(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	s.publish("a")
	s.advance(time.Hour)
	s.publish("b", "c")
	s.answer("email", 3, ledger.NoClass)

	s.get("replay?name=email&from=yesterday").says(http.StatusUnprocessableEntity, "is not earliest", "Count the events")
	s.get("replay?name=email&from=Earliest").says(http.StatusOK, "Replay up to 3 events?")
	counted := s.get("replay?name=email&from=30m").says(http.StatusOK, "Replay up to 2 events?")
	s.advance(time.Hour)
	counted.confirm("replay").says(http.StatusOK, "Replaying from a log of 2 events.")
	s.get("records?name=email").says(http.StatusOK, "a Delivered", "b Pending", "c Pending")
}

func TestCreatingNeverReplaces(t *testing.T) {
	s := newSite(t)
	s.post("new-topic", url.Values{"name": {" orders "}, "routing": {"direct"}, "partitions": {"3"}, "retention": {"30d"}}).
		says(http.StatusOK, "Created.", "orders", "direct routing", "kept 30d", "Partitions 3")
	s.post("new-topic", url.Values{"name": {"orders"}, "partitions": {"9"}}).says(http.StatusConflict, "already a topic")
	s.post("new-topic", url.Values{"name": {"other"}, "partitions": {"many"}}).says(http.StatusUnprocessableEntity, "not a whole number")
	if topic := sure(s.ns.Topics.Get("orders")); topic.Routing != route.Direct || topic.Partitions != 3 {
		t.Errorf("got %+v", topic)
	}

	s.publish("before")
	form := url.Values{"name": {".."}, "topic": {"shipments"}, "start": {"earliest"}, "order": {"none"}, "objective": {"5m"}, "retry.max_attempts": {"4"}}
	s.post("new-subscription", form).says(http.StatusOK, "Created.", "objective of 5m", "before Pending", "Order none", "at most 4 attempts")
	s.post("new-subscription", form).says(http.StatusConflict, "already a subscription")
	s.post("new-subscription", url.Values{"name": {"lost"}, "topic": {"missing"}}).says(http.StatusNotFound, `"missing" not found`, "Pattern")
}
