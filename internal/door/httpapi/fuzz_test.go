package httpapi_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/base/fuzztest"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/door/httpapi"
	"waybill/internal/protocol/wire"
)

// fuzzedAPI returns a function that serves one request from a new copy of brokertest.Sample. Nothing runs
// that could send a push or read a source. No request may be the server's fault, or leave the store unsound.
func fuzzedAPI(f *testing.F) func(t *testing.T, line, headers, body string) {
	sample, names := brokertest.Sample(f)
	directory := new(struct{ broker.Directory })
	api := httpapi.New(httpapi.Config{Directory: directory, Users: must(auth.NewUsers()), ReadImport: rabbit.ReadImport, Sources: new(bridge.Sources)})
	return func(t *testing.T, line, headers, body string) {
		method, path, _ := strings.Cut(names.Replace(line), " ")
		r, err := http.NewRequest(method, "http://localhost/v1/"+path, strings.NewReader(names.Replace(body)))
		if err != nil {
			return
		}
		for header := range strings.Lines(headers) {
			name, value, _ := strings.Cut(strings.TrimSpace(header), ": ")
			r.Header.Add(name, value)
		}
		directory.Directory = sample.Clone().Registry(t)
		// It ends a long poll.
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		w := httptest.NewRecorder()
		api.ServeHTTP(w, r.WithContext(ctx))
		if w.Code == http.StatusInternalServerError && ctx.Err() == nil {
			t.Fatalf("status 500: %s", w.Body)
		}
		if w.Code >= 400 && (!json.Valid(w.Body.Bytes()) || w.Header().Get("Content-Type") != "application/problem+json") {
			t.Fatalf("status %d with no problem: %s", w.Code, w.Body)
		}
	}
}

func FuzzSettings(f *testing.F) {
	for _, seed := range [][2]string{
		{"PUT topics/t", `{"partitions": 2, "retention": "7d", "retention_bytes": 1000, "dedup_window": "1h", "routing": "headers", "alternate": "shipments", "bindings": [{"topic": "shipments"}], "collect": true}`},
		{"PATCH topics/shipments", `{"compact": true, "local_retention": "1h", "retention": null}`},
		{"POST topics/shipments/plan", `{"routing": "hash", "hash_by": "header:a"}`},
		{"PUT subscriptions/s", `{"bindings": [{"topic": "shipments", "pattern": "parcel.#", "filter": "body.total > 1"}], "start": "earliest", "fair_by": "type", "order_by": "header:a", "lease": "1m", "ttl": "1h"}`},
		{"PATCH subscriptions/warehouse", `{"retry": {"initial": "1s", "max": "1m", "max_attempts": 2}, "limit": {"count": 1, "overflow": "reject_new"}, "on_dead_letter": "forward", "forward": {"topic": "shipments"}, "order": "none"}`},
		{"PUT subscriptions/hook", `{"push": {"url": "https://u:p@hook.example/in", "secret": "s", "headers": {"A": "b"}, "status_classes": {"409": "auth"}, "transform": "body", "oauth2": {"token_url": "https://hook.example/t", "client_id": "i", "client_secret": "s"}}}`},
		{"PUT sources/in", `{"topic": "shipments", "kafka": {"brokers": ["kafka.example:9092"], "topic": "t"}}`},
		{"PUT sources/in", `{"topic": "shipments", "rabbitmq": {"url": "amqps://u:p@rabbit.example/", "queue": "q", "key_from": "header:k"}}`},
		{"PUT sources/in", `{"topic": "shipments", "outbox": {"url": "postgres://u:p@db.example/shop", "table": "a.b"}}`},
		{"PUT sources/in", `{"topic": "shipments", "sqs": {"queue_url": "https://sqs.example/1/q", "access_key_id": "i", "secret_access_key": "s"}}`},
		{"DELETE topics/shipments?expect=3", ""}, {"DELETE subscriptions/warehouse", ""},
	} {
		f.Add(seed[0], seed[1])
	}
	serve := fuzzedAPI(f)
	f.Fuzz(func(t *testing.T, line, body string) { serve(t, line, "", body) })
}

func FuzzRequest(f *testing.F) {
	const (
		warehouse = "POST subscriptions/warehouse/"
		envelope  = `{"specversion": "1.0", "id": "1", "source": "/s", "type": "t", "time": "2026-01-02T03:04:05Z", "partitionkey": 7, "data": {"a": "\ud83d\ude9a"}}`
	)
	for _, seed := range [][3]string{
		{"POST topics/shipments/events", "Waybill-Key: a%20b\nWaybill-Type: t\nWaybill-Delay: 1s\nWaybill-Ttl: 1m\nWaybill-Priority: 3\nWaybill-Header-A: b\nIdempotency-Key: 1", "body"},
		{"POST topics/shipments/events", "Ce-Specversion: 1.0\nCe-Id: 1\nCe-Source: /s\nCe-Type: t\nCe-Subject: \"a\\\"%20\"", "body"},
		{"POST topics/shipments/events", "Content-Type: application/cloudevents+json", envelope},
		{"POST topics/shipments/events", "Content-Type: application/cloudevents-batch+json", "[" + envelope + `, {"data_base64": "AA=="}]`},
		{"POST topics/shipments/batch", "", `{"events": [{"key": "k", "body": "b", "headers": {"a": "b"}, "ttl": "0s", "dedup_key": "d"}, {"key_base64": "/w==", "tombstone": true}]}`},
		{warehouse + "ack", "Content-Type: " + wire.MediaType, string(wire.Acks([]string{"rAQEBAQ"}, true))},
		{warehouse + "receive", "Accept: " + wire.MediaType, `{"max": 5, "lease": "1m"}`},
		{warehouse + "nack", "", `{"receipts": ["$RECEIPT"], "class": "rate_limited", "retry_after": "1s"}`},
		{warehouse + "extend", "", `{"receipts": ["$RECEIPT"], "lease": "1m"}`},
		{warehouse + "redrive", "", `{"event_id": "$EVENT", "body": "mended", "expect": 1}`},
		{warehouse + "discard", "", `{"state": "pending", "type": "parcel.sent", "from": "2026-01-02T03:04:05Z"}`},
		{warehouse + "replay", "", `{"from": "earliest", "key": "dead"}`},
		{warehouse + "pause", "", `{"class": "timeout"}`},
		{"POST transact", "", `{"acks": [{"subscription": "warehouse", "receipts": ["$RECEIPT"]}], "publishes": [{"topic": "shipments", "events": [{"body": "b"}]}]}`},
		{"POST erase", "", `{"key": "dead", "topics": ["shipments"], "dry_run": true}`},
		{"POST groups/g/reset", "", `{"to": "earliest"}`},
		{"GET topics/shipments/events?cursor=Ag&limit=1&partition=0"}, {"GET topics/shipments/events?offset=1&from=earliest"},
		{"GET events?key=dead&cursor=9&to=2100-01-01T00:00:00Z"}, {"GET events/$EVENT/deliveries"},
		{"GET subscriptions/warehouse/deliveries?cursor=1&older_than=1s&class=invalid_payload"}, {"GET subscriptions/warehouse/blocked-keys?cursor=1"},
		{"GET subscriptions?cursor=YQ&limit=1"}, {"GET actions?cursor=YQ"},
	} {
		f.Add(seed[0], seed[1], seed[2])
	}
	serve := fuzzedAPI(f)
	f.Fuzz(func(t *testing.T, line, headers, body string) {
		if strings.HasPrefix(line, "PUT") || strings.HasPrefix(line, "PATCH") {
			return // FuzzSettings has these, which may ask for a thousand partitions.
		}
		fuzztest.InProportion(t, len(line)+len(headers)+len(body), func() { serve(t, line, headers, body) })
	})
}
