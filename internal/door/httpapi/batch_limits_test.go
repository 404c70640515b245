package httpapi_test

import (
	"fmt"
	"strings"
	"testing"
)

// Each event of a batch of CloudEvents gets its own copy of the request's headers, so a small
// request could otherwise take gigabytes.
func TestHeadersThatABatchMultipliesAreBounded(t *testing.T) {
	d := openShipments(t)
	headers := []string{"Content-Type: application/cloudevents-batch+json"}
	for i := range 2000 {
		headers = append(headers, fmt.Sprintf("Waybill-Header-%d: ", i))
	}
	const envelope = `{"specversion": "1.0", "id": "1", "source": "s", "type": "t"}`
	batch := func(events int) string { return "[" + strings.Repeat(envelope+",", events-1) + envelope + "]" }
	d.ok("POST /v1/topics/shipments/events", batch(2), headers...)
	d.refused(413, "headers in one batch", "POST /v1/topics/shipments/events", batch(600), headers...)
}

func TestABatchRefusesHeadersThatItWouldDrop(t *testing.T) {
	d := openShipments(t)
	for _, header := range []string{"Waybill-Key: parcel-7", "Waybill-Type: sent", "Waybill-Delay: 1h", "Waybill-Header-Tenant: a"} {
		name, _, _ := strings.Cut(header, ":")
		d.refused(422, name, "POST /v1/topics/shipments/batch", `{"events": [{"body": "x"}]}`, header)
	}
	equal(t, "deliveries", len(d.receive("warehouse")), 0)
}
