package dashboard

import (
	"net/http"
	"net/url"
	"testing"
)

func TestARefusedFormDoesNotTurnASignedPushIntoAnUnsignedOne(t *testing.T) {
	s := newSite(t)
	form := url.Values{"name": {"hook"}, "topic": {"shipments"}, "url": {"https://a.example/"}, "secret": {"hush-hush"}, "objective": {"soon"}}
	s.post("new-subscription", form).says(http.StatusUnprocessableEntity, "Sign each push").omits("hush-hush")

	// The form comes back with the box ticked and the secret empty.
	form.Del("objective")
	form.Del("secret")
	form.Set("signed", "on")
	s.post("new-subscription", form).says(http.StatusUnprocessableEntity, "signing secret again", "Sign each push")

	form.Set("secret", "hush-hush")
	s.post("new-subscription", form).says(http.StatusOK, "Created")
	if got := sure(s.ns.Subscriptions.Get("hook")).Push.Secret; got != "hush-hush" {
		t.Errorf("the secret is %q", got)
	}
}

func TestTheFormSetsWhatADeadLetterHolds(t *testing.T) {
	s := newSite(t)
	for choice, want := range map[string][2]bool{"hold": {true, false}, "hold_failures": {true, true}, "continue": {false, false}} {
		s.post("new-subscription", url.Values{"name": {choice}, "topic": {"shipments"}, "on_dead_letter": {choice}}).says(http.StatusOK, "Created")
		if got := sure(s.ns.Subscriptions.Get(choice)); [2]bool{got.HoldOnDeadLetter, got.HoldOnlyFailures} != want {
			t.Errorf("%s gave %+v", choice, got)
		}
	}
}
