package httpapi_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"waybill/client"
)

func TestAPutKeepsCompactionUnlessItSaysOtherwise(t *testing.T) {
	d := openDoor(t)
	edit := func(method, body string) string {
		topic := decode[client.Topic](d.ok(method+" /v1/topics/prices", body))
		shown := fmt.Sprint(topic.Compact != nil, " ", topic.Retention)
		if topic.TombstoneRetention != nil {
			shown += " " + topic.TombstoneRetention.String()
		}
		for _, warning := range topic.Warnings {
			field, _, _ := strings.Cut(warning, ":")
			shown += ", warns of " + field
		}
		return shown
	}
	equal(t, "made", edit("PUT", `{"compact": true, "tombstone_retention": "1h"}`), "true forever 1h")
	equal(t, "left out", edit("PUT", `{"retention": "30d"}`), "true 30d 1h")
	equal(t, "all left out", edit("PUT", `{}`), "true forever 1h")
	equal(t, "false", edit("PUT", `{"compact": false}`), "false 7d 1h, warns of tombstone_retention")
	equal(t, "patched on", edit("PATCH", `{"compact": true, "tombstone_retention": null}`), "true 7d, warns of retention")
	equal(t, "null", edit("PUT", `{"compact": null}`), "false 7d")
	d.refused(422, "above max_compaction_lag", "PUT /v1/topics/prices", `{"min_compaction_lag": "2h", "max_compaction_lag": "1h"}`)
}

func TestATombstoneIsNotAnEmptyBody(t *testing.T) {
	d := openShipments(t)
	d.ok("PUT /v1/subscriptions/binary", `{"bindings": [{"topic": "shipments"}]}`)
	for _, mark := range []string{"true", "false"} {
		d.ok("POST /v1/topics/shipments/events", "", "Waybill-Tombstone: "+mark)
	}
	d.ok("POST /v1/topics/shipments/batch", `{"events": [{"tombstone": true}, {}]}`)
	must(d.client.PublishBatch(t.Context(), "shipments", []client.Event{{Tombstone: true}, {}}))

	const want = "[true false true false true false]"
	for name, deliveries := range map[string][]client.Delivery{
		"JSON": d.receive("warehouse"), "the client": must(d.client.Receive(t.Context(), "binary", client.ReceiveOptions{Max: 10})),
	} {
		var marks []bool
		for _, delivery := range deliveries {
			marks = append(marks, delivery.Tombstone)
		}
		equal(t, "tombstones by "+name, fmt.Sprint(marks), want)
	}
	var marks []bool
	for _, e := range must(d.client.Events(t.Context(), "shipments", client.EventQuery{})).Events {
		marks = append(marks, e.Tombstone)
	}
	equal(t, "tombstones in the log", fmt.Sprint(marks), want)

	d.refused(422, "cannot have a body", "POST /v1/topics/shipments/events", "x", "Waybill-Tombstone: true")
	d.refused(422, "true or false", "POST /v1/topics/shipments/events", "", "Waybill-Tombstone: yes")
	d.refused(422, "cannot have a body", "POST /v1/topics/shipments/batch", `{"events": [{"tombstone": true, "body": "x"}]}`)
}

func TestACompactedTopicCountsWhatIsLeft(t *testing.T) {
	d := openDoor(t)
	d.ok("PUT /v1/topics/prices", `{"compact": true}`)
	d.refused(422, "no key", "POST /v1/topics/prices/events", "1")
	d.ok("POST /v1/topics/prices/batch", `{"events": [{"key": "tea", "body": "1"}, {"key": "tea", "body": "2"}]}`)
	d.clock.Advance(time.Minute)
	equal(t, "the error", d.ns.Tick(t.Context()), nil)
	stats := must(d.client.Topic(t.Context(), "prices")).Stats
	equal(t, "events and end", [2]int64{stats.Events, stats.Partitions[0].End}, [2]int64{1, 2})
	d.ok("DELETE /v1/topics/prices?expect=1", "")
}
