package httpapi_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"waybill/client"
)

func TestFindAKeyAcrossTopicsWithEveryOutcome(t *testing.T) {
	d := openShipments(t)
	d.ok("PUT /v1/topics/invoices", "")
	d.ok("PUT /v1/subscriptions/billing", `{"bindings": [{"topic": "shipments"}]}`)
	var times []string
	for _, path := range []string{"topics/shipments", "topics/invoices", "subscriptions/billing"} {
		times = append(times, d.clock.Now().UTC().Format(time.RFC3339))
		d.ok("POST /v1/"+path+"/events", path, "Waybill-Key: parcel-7", "Idempotency-Key: to "+path)
		d.ok("POST /v1/topics/invoices/events", "other", "Waybill-Key: parcel-70")
		d.clock.Advance(time.Minute)
	}
	d.ok("POST /v1/subscriptions/warehouse/ack", `{"receipts": ["`+d.receiveOne("warehouse").Receipt+`"]}`)

	find := func(s client.Search) string {
		var lines []string
		for more := true; more; {
			page := must(d.client.FindEvents(t.Context(), s))
			for _, e := range page.Events {
				line := string(e.Body)
				for _, r := range e.Deliveries {
					line += fmt.Sprintf(" %s:%s", r.Subscription, r.State)
				}
				lines = append(lines, line)
			}
			s.Cursor, more = page.Next, page.Next != ""
		}
		return strings.Join(lines, ", ")
	}
	const direct, invoice, shipment = "subscriptions/billing billing:pending", "topics/invoices", "topics/shipments billing:pending warehouse:delivered"
	equal(t, "all", find(client.Search{Key: "parcel-7", Limit: 1}), direct+", "+invoice+", "+shipment)
	equal(t, "one topic", find(client.Search{Key: "parcel-7", Topic: "shipments"}), shipment)
	equal(t, "a range", find(client.Search{Key: "parcel-7", From: times[1], To: times[2]}), invoice)
	equal(t, "a dedup key", find(client.Search{DedupKey: "to topics/shipments"}), shipment)
	equal(t, "no match", strings.TrimSpace(d.ok("GET /v1/events?key=parcel", "").text), `{"events":[],"next":""}`)
	equal(t, "no subscriber", strings.Contains(d.ok("GET /v1/events?key=parcel-70", "").text, `"deliveries":[]`), true)

	must(d.client.Publish(t.Context(), "invoices", client.Event{Key: "\xff\x00", Body: []byte("binary")}))
	equal(t, "a binary key", find(client.Search{Key: "\xff\x00"}), "binary")
	equal(t, "it in base64", decode[client.FoundEvents](d.ok("GET /v1/events?key_base64=%2FwA%3D", "")).Events[0].Key, "\xff\x00")

	for query, words := range map[string]string{
		"": "give one of", "key=a&dedup_key=b": "give one of", "key=a&from=noon": "from must be", "key=a&cursor=x": "cursor",
		"key=a&from=" + times[1] + "&to=" + times[0]: "to must be later",
	} {
		d.refused(http.StatusUnprocessableEntity, words, "GET /v1/events?"+query, "")
	}
	d.refused(http.StatusNotFound, "nowhere", "GET /v1/events?key=a&topic=nowhere", "")
}

func TestAPageOfLargeEventsEndsEarlyAndGoesOn(t *testing.T) {
	d := openShipments(t)
	for range 3 {
		must(d.client.Publish(t.Context(), "shipments", client.Event{Key: "k", Body: []byte(strings.Repeat("x", 4<<20))}))
	}
	first := must(d.client.FindEvents(t.Context(), client.Search{Key: "k"}))
	rest := must(d.client.FindEvents(t.Context(), client.Search{Key: "k", Cursor: first.Next}))
	equal(t, "the pages", fmt.Sprint(len(first.Events), len(rest.Events), rest.Events[0].Offset, rest.Next), "2 1 0")
}
