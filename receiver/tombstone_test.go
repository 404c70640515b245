package receiver_test

import (
	"context"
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
