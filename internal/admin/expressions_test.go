package admin

import (
	"fmt"
	"testing"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

func TestATrialSeesOnlyTheTopicsThatItsUserMayRead(t *testing.T) {
	ns := brokertest.Open(t, broker.Options{})
	s := catalog.Subscription{Push: &catalog.Push{Transform: "body"}}
	for _, name := range []string{"ours", "theirs"} {
		_, err := ns.Topics.Put(t.Context(), name, func(*catalog.Topic, bool) error { return nil })
		if err == nil {
			_, err = ns.Publish(t.Context(), broker.Publication{Topic: name, Events: []event.Event{{Body: fmt.Appendf(nil, "%q", name)}}})
		}
		if err != nil {
			t.Fatal(err)
		}
		s.Bindings = append(s.Bindings, route.Binding{Topic: name, Filter: "true"})
	}
	customer := &auth.User{Name: "customer", Grants: []auth.Grant{{May: []auth.Right{"view"}, Topics: []string{"ours"}}}}
	trials, err := SubscriptionExpressions(s).Try(t.Context(), ns, customer)
	if got, want := fmt.Sprint(trials, err), "[{bindings[0].filter 1 1 map[] } {push.transform 1 1 map[] ours}] <nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
