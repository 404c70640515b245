package client_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/delivery"
	"waybill/internal/door/httpapi"
)

// rig is a real server with the topic "shipments" and its subscription "warehouse". Its clock
// stands still, so no lease runs out and no backoff ends unless a test moves it.
type rig struct {
	*client.Client
	t     *testing.T
	ns    *broker.Namespace
	clock *brokertest.Clock
	// meddle, once set, stands between the client and the server.
	meddle atomic.Pointer[func(w http.ResponseWriter, r *http.Request, server http.Handler)]
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, clock: brokertest.NewClock()}
	registry := brokertest.NewRegistry(t, broker.Options{Now: r.clock.Now})
	api := httpapi.New(httpapi.Config{Directory: registry})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if meddle := r.meddle.Load(); meddle != nil {
			(*meddle)(w, req, api)
		} else {
			api.ServeHTTP(w, req)
		}
	}))
	t.Cleanup(server.Close)
	r.ns, r.Client = must(registry.Namespace(t.Context(), broker.DefaultNamespace)), must(client.New(server.URL, client.Options{}))
	must(r.PutTopic(t.Context(), client.Topic{Name: "shipments"}))
	must(r.PutSubscription(t.Context(), client.Subscription{Name: "warehouse", Bindings: []client.Binding{{Topic: "shipments"}}}))
	return r
}

func (r *rig) between(meddle func(http.ResponseWriter, *http.Request, http.Handler)) {
	r.meddle.Store(&meddle)
}

// publish sends an event of each type.
func (r *rig) publish(types ...string) {
	for _, name := range types {
		must(r.Publish(r.t.Context(), "shipments", client.Event{Type: name}))
	}
}

func (r *rig) stats() delivery.Stats { return must(r.ns.Subscriptions.Stats("warehouse")) }

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
