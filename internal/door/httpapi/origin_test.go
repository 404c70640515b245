package httpapi_test

import (
	"fmt"
	"testing"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

func TestOnlyTheServersOwnEventsAreMarked(t *testing.T) {
	d := openShipments(t)
	for _, name := range []string{"binary", "unasked"} {
		d.ok("PUT /v1/subscriptions/"+name, `{"bindings": [{"topic": "shipments"}]}`)
	}
	d.ok("POST /v1/topics/shipments/events", `{"from_server": true}`, "Waybill-Header-From_server: true", "Waybill-From-Server: true", wire.OriginsHeader+": true")
	d.refused(422, "from_server", "POST /v1/topics/shipments/batch", `{"events": [{"from_server": true}]}`)
	must(d.ns.Publish(t.Context(), broker.Publication{Topic: "shipments", Events: []event.Event{{Origin: event.Server}}}))
	must(d.client.Publish(t.Context(), "shipments", client.Event{}))

	marks := func(deliveries []client.Delivery) (text string) {
		for _, d := range deliveries {
			text += fmt.Sprint(d.FromServer, " ")
		}
		return text
	}
	equal(t, "in JSON", marks(d.receive("warehouse")), "false true false ")
	equal(t, "in binary", marks(must(d.client.Receive(t.Context(), "binary", client.ReceiveOptions{Max: 3}))), "false true false ")

	logged := must(d.client.Events(t.Context(), "shipments", client.EventQuery{})).Events
	equal(t, "events", len(logged), 3)
	for i, e := range logged {
		equal(t, "in the log", e.FromServer, i == 1)
		equal(t, "by its id", must(d.client.Event(t.Context(), e.ID)).FromServer, i == 1)
	}

	unasked := d.ok("POST /v1/subscriptions/unasked/receive", `{"max": 3}`, "Accept: "+wire.MediaType)
	read := must(wire.ReadDeliveries([]byte(unasked.text), func(d wire.Delivery) wire.Delivery { return d },
		func(*wire.Delivery) { t.Error("a client that did not ask got a mark, which it could not read") }))
	equal(t, "deliveries", len(read), 3)
}

func TestAPublishToAReservedTopicIsForbidden(t *testing.T) {
	d := openDoor(t)
	d.ok("PUT /v1/topics/reserved", "")
	d.refused(403, "server's own", "POST /v1/topics/reserved/events", "forged")
	d.refused(403, "server's own", "POST /v1/topics/reserved/batch", `{"events": [{}]}`)
}
