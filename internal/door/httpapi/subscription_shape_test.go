package httpapi_test

import (
	"fmt"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/broker/catalog"
)

func TestHoldFailuresLetsAnExpiredEventsKeyGo(t *testing.T) {
	d := openShipments(t)
	put := d.warns("", "PATCH /v1/subscriptions/warehouse", `{"on_dead_letter": "hold_failures", "ttl": "1m"}`)
	equal(t, "after a put back", decode[client.Subscription](d.ok("PUT /v1/subscriptions/warehouse", put.text)).OnDeadLetter, "hold_failures")
	publish := func(body string) { d.ok("POST /v1/topics/shipments/events", body, "Waybill-Key: k") }

	publish("expires")
	d.clock.Advance(2 * time.Minute)
	if err := d.ns.Tick(t.Context()); err != nil {
		t.Fatal(err)
	}
	publish("fails")
	publish("waits")
	got := d.receiveOne("warehouse")
	equal(t, "after an expiry", string(got.Body), "fails")
	must(d.client.Nack(t.Context(), "warehouse", client.Failure{Class: client.InvalidPayload}, got.Receipt))
	equal(t, "deliveries after a failure", len(d.receive("warehouse")), 0)

	equal(t, "the default", decode[client.Subscription](d.ok("PUT /v1/subscriptions/warehouse", "")).OnDeadLetter, "hold")
}

func TestAnEditKeepsWhatTheAPIDoesNotShow(t *testing.T) {
	d := openDoor(t)
	must(d.ns.Subscriptions.Put(t.Context(), "queue", func(s *catalog.Subscription, _ bool) error {
		s.Delay, s.Owner, s.Notes = time.Minute, "a connection", map[string]string{"door": "note"}
		return nil
	}))
	for _, method := range []string{"PUT", "PATCH"} {
		d.ok(method+" /v1/subscriptions/queue", `{"lease": "5s"}`)
		s := must(d.ns.Subscriptions.Get("queue"))
		equal(t, "after "+method, fmt.Sprintln(s.Delay, s.Owner, s.Notes), "1m0s a connection map[door:note]\n")
	}
	d.refused(409, "exclusive", "POST /v1/subscriptions/queue/receive", "")
}

func TestADelayOfZeroReplacesTheSubscriptions(t *testing.T) {
	d := openDoor(t)
	must(d.ns.Subscriptions.Put(t.Context(), "queue", func(s *catalog.Subscription, _ bool) error {
		s.Delay = time.Hour
		return nil
	}))
	d.ok("POST /v1/subscriptions/queue/events", "held")
	d.ok("POST /v1/subscriptions/queue/events", "header", "Waybill-Delay: 0s")
	d.ok("POST /v1/subscriptions/queue/batch", `{"events": [{"body": "held"}, {"body": "held", "delay": null}, {"body": "field", "delay": "0s"}]}`)
	// The binary encoding has a zero for every event that sets no delay.
	must(d.client.Enqueue(t.Context(), "queue", client.Event{Body: []byte("held")}))

	var due []string
	for _, delivery := range d.receive("queue") {
		due = append(due, string(delivery.Body))
	}
	equal(t, "due at once", fmt.Sprint(due), "[header field]")
}
