package httpapi_test

import (
	"fmt"
	"testing"
)

func TestNamesThatCameAsHTTPHeadersMatchInAnyCase(t *testing.T) {
	for name, headers := range map[string]func(id int, value string) []string{
		"Customer": func(_ int, value string) []string { return []string{"Waybill-Header-Customer: " + value} },
		"ce_Customer": func(id int, value string) []string {
			return []string{"Ce-Specversion: 1.0", fmt.Sprint("Ce-Id: ", id), "Ce-Source: /s", "Ce-Type: t", "Ce-Customer: " + value}
		},
	} {
		d, sent := openShipments(t), 0
		publish := func(topic, value string) {
			sent++
			d.ok("POST /v1/topics/"+topic+"/events", "", headers(sent, value)...)
		}

		d.ok("PATCH /v1/subscriptions/warehouse", `{"order_by": "header:`+name+`"}`)
		for _, customer := range []string{"ada", "ada", "bo"} {
			publish("shipments", customer)
		}
		equal(t, "deliveries free to go, ordered by "+name, len(d.receive("warehouse")), 2)

		d.ok("PUT /v1/topics/matched", `{"routing": "headers"}`)
		d.ok("PUT /v1/subscriptions/ada", `{"bindings": [{"topic": "matched", "headers": [{"name": "`+name+`", "value": "ada"}]}]}`)
		publish("matched", "ada")
		publish("matched", "ADA")
		d.ok("POST /v1/topics/matched/batch", `{"events": [{"headers": {"customer": "ada", "ce_customer": "ada"}}]}`)
		equal(t, "deliveries bound by "+name, len(d.receive("ada")), 1)

		d.ok("PUT /v1/topics/spread", `{"routing": "hash", "hash_by": "header:`+name+`"}`)
		d.ok("PUT /v1/subscriptions/left", `{"bindings": [{"topic": "spread"}]}`)
		d.ok("PUT /v1/subscriptions/right", `{"bindings": [{"topic": "spread"}]}`)
		for customer := range 16 {
			publish("spread", fmt.Sprint(customer))
		}
		if left, right := len(d.receive("left")), len(d.receive("right")); left == 0 || right == 0 {
			t.Errorf("hashing by %s gave shares of %d and %d", name, left, right)
		}
	}
}
