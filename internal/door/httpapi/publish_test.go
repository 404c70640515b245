package httpapi_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"waybill/client"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

const (
	postEvent = "POST /v1/topics/shipments/events"
	postBatch = "POST /v1/topics/shipments/batch"
	oddJSON   = "{ \"n\" :\t9007199254740993 ,\r\n \"x\":1.10, \"x\" : \"\\u00e9<&>\" }"
)

func TestBodiesComeBackByteForByte(t *testing.T) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	bodies := []string{"", "a\x00b\x00", "\xff\xfe\xc3(", "\xed\xa0\x80", oddJSON, "\uFEFF line\r\n\u2028\uFFFD😀 ", `\ud800`, string(everyByte)}
	d := openShipments(t)
	ways := map[string]func(body string){
		"raw": func(body string) { d.ok(postEvent, body, "Content-Type: application/json") },
		"binary CloudEvent": func(body string) {
			d.ok(postEvent, body, "ce-specversion: 1.0", "ce-source: /binary", "ce-type: t", fmt.Sprintf("ce-id: %x.", body))
		},
		"JSON batch": func(body string) {
			e := map[string]any{"body_base64": []byte(body)}
			if utf8.ValidString(body) {
				e = map[string]any{"body": body}
			}
			d.ok(postBatch, string(must(json.Marshal(map[string]any{"events": []any{e}}))))
		},
		"client": func(body string) { must(d.client.Publish(t.Context(), "shipments", client.Event{Body: []byte(body)})) },
	}
	d.ok("PUT /v1/subscriptions/binary", `{"bindings": [{"topic": "shipments"}]}`)
	for way, publish := range ways {
		for _, body := range bodies {
			publish(body)
			// This reads the JSON without the client's types, which the server also uses.
			got := decode[struct{ Deliveries []map[string]any }](d.ok("POST /v1/subscriptions/warehouse/receive", "")).Deliveries[0]
			if utf8.ValidString(body) {
				equal(t, way+": body", got["body"], any(body))
			} else {
				equal(t, way+": body", got["body"], nil)
				equal(t, way+": body_base64", got["body_base64"], any(base64.StdEncoding.EncodeToString([]byte(body))))
			}
			binary := must(d.client.Receive(t.Context(), "binary", client.ReceiveOptions{}))[0]
			equal(t, way+": binary receive", string(binary.Body), body)
			equal(t, way+": look-up", string(must(d.client.Event(t.Context(), binary.EventID)).Body), body)
		}
	}
}

func TestHeadersOfAPublishDescribeTheEvent(t *testing.T) {
	d := openShipments(t)
	placed := decode[client.Placement](d.ok(postEvent, "x", "Waybill-Key: 100%\xff", "Waybill-Type: shipment.sent", "Waybill-Version: 2",
		"Content-Type: text/plain", "Waybill-Header-Region: eu", "Waybill-Priority: 7", "Waybill-Delay: 1m", "Waybill-TTL: 1d",
		"traceparent: 00-abc-def-01", "tracestate: a=b"))
	equal(t, "deliveries before the delay", len(d.receive("warehouse")), 0)
	d.advance(time.Minute)
	got := d.receiveOne("warehouse")
	equal(t, "fields", fmt.Sprintf("%q", []string{got.Key, got.Type, got.Version, got.ContentType, got.Topic}),
		`["100%\xff" "shipment.sent" "2" "text/plain" "shipments"]`)
	equal(t, "headers", fmt.Sprint(got.Headers), "map[region:eu traceparent:00-abc-def-01 tracestate:a=b]")
	equal(t, "idempotency key", got.IdempotencyKey, placed.ID+":warehouse")
	stored := must(d.client.Event(t.Context(), placed.ID))
	equal(t, "priority, delay and TTL", fmt.Sprint(stored.Priority, stored.Delay, stored.TTL), "7 1m 1d")
}

func (d *door) advance(by time.Duration) {
	d.t.Helper()
	d.clock.Advance(by)
	if err := d.ns.Tick(d.t.Context()); err != nil {
		d.t.Fatal(err)
	}
}

func TestARepeatStoresNothing(t *testing.T) {
	d := openShipments(t)
	first := decode[client.Placement](d.ok(postEvent, "a", "Idempotency-Key: one"))
	first.Duplicate = true
	equal(t, "repeated event", decode[client.Placement](d.ok(postEvent, "b", "Idempotency-Key: one")), first)

	type answers struct{ Events []client.Placement }
	const body = `{"events": [{"body": "c"}, {"dedup_key": "one"}, {"body": "d"}]}`
	batch := decode[answers](d.ok(postBatch, body, "Idempotency-Key: batch")).Events
	equal(t, "event repeated in a batch", batch[1], first)
	for i, again := range decode[answers](d.ok(postBatch, body, "Idempotency-Key: batch")).Events {
		batch[i].Duplicate = true
		equal(t, "repeated batch", again, batch[i])
	}
	equal(t, "deliveries", len(d.receive("warehouse")), 3)
	found := must(d.client.Events(t.Context(), "shipments", client.EventQuery{DedupKey: "one"})).Events
	equal(t, "found by dedup key", found[0].ID, first.ID)
}

func TestBadPublishesStoreNothing(t *testing.T) {
	d := openShipments(t)
	d.refused(404, `"nowhere"`, "POST /v1/topics/nowhere/events", "x")
	d.refused(422, "Waybill-Priority", postEvent, "x", "Waybill-Priority: 256")
	d.refused(422, "Waybill-Delay", postEvent, "x", "Waybill-Delay: 5")
	d.refused(422, "forever", postEvent, "x", "Waybill-TTL: forever")
	d.refused(422, "Waybill-Key", postEvent+"?key=a", "x")
	d.refused(415, "Content-Encoding", postEvent, "x", "Content-Encoding: gzip")
	d.refused(413, "1024", postEvent, "x", "Waybill-Type: "+strings.Repeat("t", 1025))
	d.refused(422, `events[1]: unknown field "bdy"`, postBatch, `{"events": [{"body": "good"}, {"bdy": "x"}]}`)
	d.refused(422, `unknown field "event"`, postBatch, `{"event": []}`)
	d.refused(422, "events[0]: body cannot be a JSON object", postBatch, `{"events": [{"body": {"a": 1}}]}`)
	d.refused(422, "not both", postBatch, `{"events": [{"body": "a", "body_base64": "Yg=="}]}`)
	d.refused(422, "events[0] is not an object", postBatch, `{"events": [null]}`)
	d.refused(400, "UTF-8", postBatch, "{\"events\": [{\"body\": \"\xff\"}]}")
	d.refused(400, `\ud83d is half`, postBatch, `{"events": [{"body": "\ud83d!"}]}`)
	d.refused(400, "not JSON", postBatch, `{"events": [{"body": "a"}`)
	d.refused(400, "goes on", postBatch, `{"events": [{}]} {"events": [{}]}`)
	d.refused(400, wire.MediaType, postBatch, "\xff\xff\xff\xff\xff\xff\xff\x7f", "Content-Type: "+wire.MediaType)
	equal(t, "deliveries", len(d.receive("warehouse")), 0)

	d.ok(postBatch, "\uFEFF"+`{"events": [{"body": "\ud83d\ude00"}]}`+"\r\n")
	equal(t, "a whole surrogate pair", string(d.receiveOne("warehouse").Body), "😀")
	equal(t, "an empty batch", d.ok(postBatch, `{"events": []}`).text, `{"events":[]}`+"\n")
}

func TestTheBodyLimitIsExact(t *testing.T) {
	d := openShipments(t)
	body := bytes.Repeat([]byte{'x'}, event.MaxBodyBytes+1)
	// A reader of unknown length makes the request chunked.
	post := func(body []byte) int {
		resp, err := http.Post(d.url+"/v1/topics/shipments/events", "", io.MultiReader(bytes.NewReader(body)))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
	equal(t, "one byte over", post(body), 413)
	equal(t, "at the limit", post(body[1:]), 200)
	equal(t, "received", len(must(d.client.Receive(t.Context(), "warehouse", client.ReceiveOptions{}))[0].Body), event.MaxBodyBytes)
	d.refused(413, "16777216", postEvent, string(body), "Expect: 100-continue")
}

func TestSendingStraightToASubscription(t *testing.T) {
	d := openShipments(t)
	d.ok("POST /v1/subscriptions/warehouse/events", "a")
	must(d.client.Enqueue(t.Context(), "warehouse", client.Event{Body: []byte("b")}))
	got := d.receive("warehouse")
	equal(t, "bodies and topic", string(got[0].Body)+string(got[1].Body)+got[0].Topic, "ab")
	equal(t, "events in the topic", must(d.client.Topic(t.Context(), "shipments")).Stats.Events, 0)
}

const structured = "Content-Type: application/cloudevents+json; charset=utf-8"

func envelope(id, rest string) string {
	return `{"specversion": "1.0", "source": "/depot", "type": "shipment.sent", "id": "` + id + `"` + rest + `}`
}

func TestCloudEventsData(t *testing.T) {
	d := openShipments(t)
	for i, c := range []struct{ members, body, contentType string }{
		{`, "data":  ` + oddJSON + ` `, oddJSON, "application/json"},
		{`, "data": "text"`, `"text"`, "application/json"},
		{`, "data": 9007199254740993, "datacontenttype": "application/x+json"`, "9007199254740993", "application/x+json"},
		{`, "data": "<a>\n</a>", "datacontenttype": "text/xml"`, "<a>\n</a>", "text/xml"},
		{`, "data_base64": "AP8="`, "\x00\xff", ""},
		{`, "subject": null`, "", ""},
	} {
		d.ok(postEvent, envelope(fmt.Sprint("single", i), c.members), structured)
		d.ok(postEvent, "["+envelope(fmt.Sprint("batch", i), c.members)+"]", "Content-Type: application/cloudevents-batch+json")
		got := d.receive("warehouse")
		equal(t, "deliveries", len(got), 2)
		for _, delivery := range got {
			equal(t, "body", string(delivery.Body), c.body)
			equal(t, "content type", delivery.ContentType, c.contentType)
		}
	}
}

func TestACloudEventIsTheSameInEveryMode(t *testing.T) {
	d := openShipments(t)
	first := decode[client.Placement](d.ok(postEvent, "{}", "Content-Type: application/json", "ce-specversion: 1.0", "ce-id: 1",
		"ce-source: /depot", "ce-type: shipment.sent", "ce-partitionkey: s%C3%A9", "ce-count: 5", "ce-subject: 100%"))
	got := d.receiveOne("warehouse")
	equal(t, "key and type", got.Key+" "+got.Type, "sé shipment.sent")
	const headers = "map[ce_count:5 ce_id:%s ce_partitionkey:sé ce_source:/depot ce_specversion:1.0 ce_subject:100%%]"
	equal(t, "headers", fmt.Sprint(got.Headers), fmt.Sprintf(headers, "1"))
	must(d.client.Ack(t.Context(), "warehouse", got.Receipt))

	const rest = `, "partitionkey": "sé", "count": 5, "subject": "100%", "data": {}`
	batch := decode[struct{ Events []client.Placement }](d.ok(postEvent, "["+envelope("1", rest)+","+envelope("2", rest)+"]",
		"Content-Type: application/cloudevents-batch+json")).Events
	first.Duplicate = true
	equal(t, "the same source and id", batch[0], first)
	equal(t, "headers", fmt.Sprint(d.receiveOne("warehouse").Headers), fmt.Sprintf(headers, "2"))
}

func TestBadCloudEvents(t *testing.T) {
	d := openShipments(t)
	d.refused(422, "has no id", postEvent, envelope("", ""), structured)
	d.refused(422, "has no source", postEvent, "x", "ce-specversion: 1.0", "ce-id: 1")
	d.refused(422, "only 1.0", postEvent, strings.Replace(envelope("1", ""), "1.0", "0.3", 1), structured)
	d.refused(422, "not both", postEvent, envelope("1", `, "data": 1, "data_base64": "AA=="`), structured)
	d.refused(422, "RFC 3339", postEvent, envelope("1", `, "time": "today"`), structured)
	d.refused(422, `"my-field"`, postEvent, envelope("1", `, "my-field": 1`), structured)
	d.refused(415, "binary mode", postEvent, "x", "Content-Type: application/cloudevents+avro")
	d.refused(422, "events[1]", postEvent, "["+envelope("1", "")+", {}]", "Content-Type: application/cloudevents-batch+json")
	equal(t, "deliveries", len(d.receive("warehouse")), 0)
}
