package cluster_test

import (
	"log/slog"
	"testing"

	"waybill/internal/admin"
	"waybill/internal/admin/erasure"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

// The events of the deleted topic are in a deleted range, whose rows stay until they are purged.
func TestNoRowOfPostgresHoldsAnErasedKey(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	ns, err := broker.Open(t.Context(), "default", openDB(t, url).Opener("default"), broker.Options{})
	must(t, err)
	defer ns.Close()
	database := connect(t, url)
	rowsWith := func(text string) int64 {
		return queryNumber(t, database, `SELECT count(*) FROM waybill_rows WHERE position('`+text+`'::bytea IN value) > 0`)
	}
	for _, topic := range []string{"kept", "deleted"} {
		_, err = ns.Topics.Put(t.Context(), topic, func(*catalog.Topic, bool) error { return nil })
		must(t, err)
		_, err = ns.Publish(t.Context(), broker.Publication{Topic: topic, Events: []event.Event{
			{Key: []byte("ann"), Body: []byte("private")}, {Key: []byte("bob"), Body: []byte("neighbour")},
		}})
		must(t, err)
	}
	if n := rowsWith("private"); n != 2 {
		t.Fatalf("%d rows hold the events before the erasure", n)
	}
	must(t, ns.Logs.DeleteTopic(t.Context(), "deleted", false, nil))

	_, err = erasure.Begin(t.Context(), admin.Operator{Namespace: ns, Logger: slog.New(slog.DiscardHandler)}, []byte("ann"), nil, admin.Terms{})
	must(t, err)
	// Another node takes the namespace over, and finds the erasure in its rows.
	next, err := broker.Open(t.Context(), "default", openDB(t, url).Opener("default"), broker.Options{})
	must(t, err)
	defer next.Close()
	must(t, erasure.Worker{}.Finish(t.Context(), next))
	if erased, others := rowsWith("private")+rowsWith(`"key":`), rowsWith("neighbour"); erased != 0 || others != 1 {
		t.Fatalf("%d rows hold the key or its events, and %d its neighbour", erased, others)
	}
}
