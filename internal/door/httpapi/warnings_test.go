package httpapi_test

import (
	"fmt"
	"strings"
	"testing"
)

// warns checks that there is one warning with those words in it, or none if they are empty.
func (d *door) warns(words, line, body string) answer {
	d.t.Helper()
	a := d.ok(line, body)
	got := decode[struct{ Warnings []string }](a).Warnings
	if words == "" && len(got) > 0 || words != "" && (len(got) != 1 || !strings.Contains(got[0], words)) {
		d.t.Errorf("%s %.200s: got the warnings %q, want one about %q", line, body, got, words)
	}
	return a
}

func TestASettingThatWillNotDoWhatItSeemsToGetsAWarning(t *testing.T) {
	d := openShipments(t)
	for _, routing := range []string{"fanout", "headers", "direct"} {
		d.ok("PUT /v1/topics/"+routing, `{"routing": "`+routing+`"}`)
	}
	for i, c := range []struct{ kind, body, words string }{
		{"subscriptions", `{"bindings": [{"topic": "fanout", "pattern": "a"}, {"topic": "fanout", "pattern": "b"}]}`, "fanout topic"},
		{"subscriptions", `{"bindings": [{"topic": "headers", "pattern": "a"}]}`, "headers topic"},
		{"subscriptions", `{"bindings": [{"topic": "direct", "pattern": "a.*"}]}`, "no wildcards"},
		{"subscriptions", `{"bindings": [{"topic": "shipments", "pattern": "order*"}]}`, "whole word"},
		{"subscriptions", `{"bindings": [{"topic": "shipments", "match_any": true}]}`, "match_any"},
		{"subscriptions", `{"bindings": [{"topic": "headers", "match_any": true}]}`, "matches nothing"},
		{"subscriptions", `{"bindings": [{"topic": "headers", "headers": [{"name": "a", "value": "b", "present": true}]}]}`, "present"},
		{"subscriptions", `{"bindings": [{"topic": "headers", "headers": [{"name": "Ce-Subject", "value": "b"}]}]}`, "ce_subject"},
		{"subscriptions", `{"bindings": [{"topic": "fanout"}, {"topic": "shipments", "pattern": "a.*.#"}, {"topic": "direct", "pattern": "a"}]}`, ""},
		{"subscriptions", `{"ttl": "1m"}`, "hold_failures"},
		{"subscriptions", `{"limit": {"count": 5}}`, "hold_failures"},
		{"subscriptions", `{"ttl": "1m", "forward": {"topic": "fanout", "skip_expired": true}}`, "hold_failures"},
		{"subscriptions", `{"limit": {"count": 5, "overflow": "reject_new"}, "forward": {"topic": "fanout"}}`, "hold_failures"},
		{"subscriptions", `{"ttl": "1m", "limit": {"count": 5}, "forward": {"topic": "fanout"}}`, ""},
		{"subscriptions", `{"ttl": "1m", "limit": {"count": 5}, "brief_dead_letters": true}`, ""},
		{"subscriptions", `{"ttl": "1m", "limit": {"count": 5}, "on_dead_letter": "continue"}`, ""},
		{"subscriptions", `{"ttl": "1m", "limit": {"count": 5}, "order": "none"}`, ""},
		{"subscriptions", `{"limit": {"overflow": "reject_new"}}`, "neither count nor bytes"},
		{"subscriptions", `{"order": "none", "limit": {"count": 1, "overflow": "reject_new_forward"}}`, "there is no forward"},
		{"subscriptions", `{"order": "none", "on_dead_letter": "hold_failures"}`, "holds no key"},
		{"subscriptions", `{"order": "none", "order_by": "type"}`, "order_by"},
		{"subscriptions", `{"order_by": "header:Waybill-Header-Customer"}`, `"customer"`},
		{"subscriptions", `{"fair_by": "header:Waybill-Header-Tenant"}`, `"tenant"`},
		{"subscriptions", `{"fair_by": "type", "bindings": [{"topic": "direct", "pattern": "a"}, {"topic": "shipments", "pattern": "a"}]}`, "one type"},
		{"subscriptions", `{"fair_by": "type", "bindings": [{"topic": "direct", "pattern": "a"}, {"topic": "shipments", "pattern": "b"}]}`, ""},
		{"subscriptions", `{"fair_by": "type", "bindings": [{"topic": "shipments", "pattern": "a.*"}]}`, ""},
		{"subscriptions", `{"forward": {"topic": "missing"}}`, `no topic "missing"`},
		{"subscriptions", `{"forward": {"subscription": "missing"}}`, `no subscription "missing"`},
		{"subscriptions", `{"inbox": {"retention_bytes": 100}}`, "inbox.retention_bytes"},
		{"topics", `{"bindings": [{"topic": "fanout", "pattern": "a"}]}`, "fanout topic"},
		{"topics", `{"hash_by": "type"}`, "hash_by"},
		{"topics", `{"hash_by": "type", "routing": "hash"}`, ""},
		{"topics", `{"alternate": "missing"}`, `no topic "missing"`},
		{"topics", `{"retention": "0s", "retention_bytes": 100}`, "retention_bytes"},
	} {
		path := fmt.Sprintf(" /v1/%s/case-%d", c.kind, i)
		d.warns(c.words, "POST"+path+"/plan", c.body)
		put := d.warns(c.words, "PUT"+path, c.body)
		d.warns(c.words, "PATCH"+path, `{"warnings": ["ignored"]}`)
		equal(t, "the plan of an answer put back", decode[struct{ Action string }](d.ok("POST"+path+"/plan", put.text)).Action, "none")
		d.warns(c.words, "PUT"+path, put.text)
	}
}

func TestAStartThatComesTooLateGetsAWarning(t *testing.T) {
	d := openShipments(t)
	d.warns("", "PUT /v1/subscriptions/late", `{"start": "earliest"}`)
	d.warns("", "PUT /v1/subscriptions/late", `{"start": "earliest"}`)
	d.warns("", "PUT /v1/subscriptions/late", `{}`)
	d.warns("replay", "PATCH /v1/subscriptions/warehouse", `{"start": "earliest"}`)

	d.warns("", "PUT /v1/sources/in", `{"topic": "shipments", "kafka": {"brokers": ["a.example:1"], "topic": "t", "start": "latest"}}`)
	d.warns("kafka.start", "PATCH /v1/sources/in", `{"kafka": {"start": "earliest"}}`)
	d.warns("", "PATCH /v1/sources/in", `{"kafka": {"start": "latest", "group": "fresh"}}`)
}

func TestStoredHeadersThatFollowAURLGetAWarning(t *testing.T) {
	d := openDoor(t)
	const path = " /v1/subscriptions/hook"
	for _, c := range []struct{ method, push, words string }{
		{"PUT", `"url": "https://b.example/"`, "b.example"},
		{"PATCH", `"url": "https://b.example/"`, "Authorization"},
		{"PUT", `"url": "https://b.example/", "headers": {"authorization": "xxxxx"}`, "b.example"},
		{"PATCH", `"url": "https://a.example:8443/"`, "a.example:8443"},
		{"PATCH", `"url": "http://a.example/"`, "http://a.example"},
		{"PATCH", `"url": "https://A.example:443/other"`, ""},
		{"PUT", `"url": "https://b.example/", "headers": {"Authorization": "hush"}`, ""},
		{"PUT", `"url": "https://b.example/", "headers": {}`, ""},
	} {
		d.ok("PUT"+path, `{"push": {"url": "https://a.example/", "headers": {"Authorization": "hush"}}}`)
		body := `{"push": {` + c.push + `}}`
		if c.method == "PUT" {
			d.warns(c.words, "POST"+path+"/plan", body)
		}
		equal(t, "a secret in the answer", strings.Contains(d.warns(c.words, c.method+path, body).text, "hush"), false)
	}
}
