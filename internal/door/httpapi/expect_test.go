package httpapi_test

import (
	"testing"

	"waybill/client"
)

func TestExpectRefusesToTakeMore(t *testing.T) {
	const warehouse = "/v1/subscriptions/warehouse"
	d := openShipments(t)
	d.ok("POST /v1/topics/shipments/batch", `{"events": [{"key": "a"}, {"key": "b"}]}`)
	for _, delivery := range d.receive("warehouse") {
		d.ok("POST "+warehouse+"/nack", `{"class": "invalid_payload", "receipts": ["`+delivery.Receipt+`"]}`)
	}
	const now = "count is now 2"
	d.refused(409, now, "POST "+warehouse+"/redrive", `{"all": true, "expect": 1}`)
	d.refused(409, now, "POST "+warehouse+"/discard", `{"all": true, "expect": 0}`)
	d.refused(409, now, "POST "+warehouse+"/replay", `{"from": "earliest", "expect": 1}`)
	d.refused(422, "expect", "DELETE "+warehouse+"?expect=-1", "")
	equal(t, "deleting the subscription", client.StatusOf(d.client.DeleteSubscriptionAtMost(t.Context(), "warehouse", 0)), 409)
	equal(t, "deleting the topic", client.StatusOf(d.client.DeleteTopicAtMost(t.Context(), "shipments", 1)), 409)

	equal(t, "redriven", decode[client.Affected](d.ok("POST "+warehouse+"/redrive", `{"all": true, "expect": 2}`)).Count, 2)
	d.ok("DELETE "+warehouse+"?expect=2", "")
	d.ok("DELETE /v1/topics/shipments?expect=2", "")
}
