package dashboard

import (
	"net/http"
	"net/url"
	"testing"
)

func TestTheFormSetsWhatADeadLetterHolds(t *testing.T) {
	s := newSite(t)
	for choice, want := range map[string][2]bool{"hold": {true, false}, "hold_failures": {true, true}, "continue": {false, false}} {
		s.post("new-subscription", url.Values{"name": {choice}, "topic": {"shipments"}, "on_dead_letter": {choice}}).says(http.StatusOK, "Created")
		if got := sure(s.ns.Subscriptions.Get(choice)); [2]bool{got.HoldOnDeadLetter, got.HoldOnlyFailures} != want {
			t.Errorf("%s gave %+v", choice, got)
		}
	}
}
