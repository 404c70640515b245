package dashboard

import (
	"net/http"
	"net/url"
	"testing"

	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

func TestAnEventsPageBlamesTheFilter(t *testing.T) {
	s := newSite(t)
	s.subscribe("large", func(sub *catalog.Subscription) { sub.Bindings[0].Filter = "body.total > 100" })
	small, plain := s.publishEvents(event.Event{Body: []byte(`{"total": 1}`)}), s.publish("a")
	s.get("event?id="+small.String()).says(http.StatusOK, "large", "the event does not pass its binding's filter (body.total > 100)")
	s.get("event?id="+plain.String()).says(http.StatusOK, "fails on the event, and so does not match: the body is not JSON")
	s.get("subscription?name=large").says(http.StatusOK, "a filter has failed on 1 event", "all events, if body.total > 100")
}

func TestTheFormsTryExpressionsAndHideLogins(t *testing.T) {
	s := newSite(t)
	s.publishEvents(event.Event{Body: []byte(`{"total": 1}`)}, event.Event{Body: []byte(`{"total": 500}`)})
	// Nothing pushes here, so these are never called.
	form := url.Values{
		"name": {"partner"}, "topic": {"shipments"}, "filter": {"body.total > 100"}, "push.url": {"https://127.0.0.1:1"}, "push.transform": {"[body.total]"},
		"push.oauth2.token_url": {"https://127.0.0.1:1"}, "push.oauth2.client_id": {"us"}, "push.oauth2.client_secret": {"open-sesame"}, "step": {"trial"},
	}
	s.post("new-subscription", form).says(http.StatusOK, "matches 1 of 2 recent events", "for example: [500]").omits("open-sesame")
	if _, err := s.ns.Subscriptions.Get("partner"); err == nil {
		t.Fatal("a trial created the subscription")
	}
	form.Del("step")
	s.post("new-subscription", form).says(http.StatusOK, "sends a token for the client us", "[body.total]").omits("open-sesame")

	edit := url.Values{"name": {"partner"}, "push.transform": {"body.sum"}, "push.oauth2.token_url": {""}, "push.oauth2.client_id": {""}}
	review := s.post("edit-subscription", edit).says(http.StatusOK, `fails on 1 because there is no field or header "sum"`)
	for _, field := range hiddenFields.FindAllStringSubmatch(review.Body.String(), -1) {
		if field[1] == "plan" {
			edit.Set("plan", field[2])
		}
	}
	s.publishEvents(event.Event{Body: []byte(`{"total": 600}`)})
	edit.Set("step", "save")
	s.post("edit-subscription", edit).says(http.StatusOK)
	if sub := sure(s.ns.Subscriptions.Get("partner")); sub.Push.Transform != "body.sum" || sub.Push.OAuth2 != nil || sub.Bindings[0].Filter == "" {
		t.Errorf("saved %+v with %+v", sub.Push, sub.Bindings)
	}
}
