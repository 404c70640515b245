package receiver_test

import (
	"context"
	"net/http"
	"testing"

	"waybill/client"
	"waybill/receiver"
)

func TestAHandlerTellsATombstoneFromAnEmptyBody(t *testing.T) {
	handled := make(chan *client.Delivery, 1)
	c, stop := pushTo(t.Context(), must(receiver.NewVerifier(secret)).Endpoint(func(_ context.Context, d *client.Delivery) error {
		handled <- d
		return nil
	}))
	defer stop()
	for _, tombstone := range []bool{true, false} {
		must(c.Publish(t.Context(), "shipments", client.Event{Key: "S-1", Tombstone: tombstone}))
		if d := <-handled; d.Tombstone != tombstone {
			t.Errorf("published with Tombstone %v, got %+v", tombstone, d)
		}
	}
}

func TestAHandlerSeesTheMarkOfTheServersOwnEvents(t *testing.T) {
	handled := make(chan *client.Delivery, 1)
	endpoint := must(receiver.NewVerifier(secret)).Endpoint(func(_ context.Context, d *client.Delivery) error {
		handled <- d
		return nil
	})
	c, stop := pushTo(t.Context(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Waybill-Key") == "alert" {
			r.Header.Set("Waybill-From-Server", "true")
		}
		endpoint.ServeHTTP(w, r)
	}))
	defer stop()
	for _, key := range []string{"alert", "S-1"} {
		must(c.Publish(t.Context(), "shipments", client.Event{Key: key}))
		if d := <-handled; d.FromServer != (key == "alert") {
			t.Errorf("got %+v", d)
		}
	}
}
