package httpapi_test

import (
	"context"
	"io"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/door/httpapi"
	"waybill/internal/event"
)

// doorWithSystemTopic starts every namespace with a topic, as a server does for its alerts.
func doorWithSystemTopic(t *testing.T) *door {
	d := openDoor(t)
	d.registry.PrepareStandIn = func(ctx context.Context, ns *broker.Namespace) {
		must(ns.Topics.Put(ctx, "system", func(*catalog.Topic, bool) error { return nil }))
	}
	return d
}

func TestAReadOrARefusalCreatesNoNamespace(t *testing.T) {
	d := doorWithSystemTopic(t)
	const typo, empty = "Waybill-Namespace: typo", "Waybill-Namespace: empty"
	d.registry.PrepareStandIn(t.Context(), must(d.registry.Namespace(t.Context(), "empty")))
	for _, route := range d.api.Routes() {
		if route.Method == "PUT" {
			continue
		}
		line := lineOf(route)
		got, want := d.do(line, "", typo), d.do(line, "", empty)
		if got.status != want.status || got.text != want.text && route.ID != "get-status" && route.ID != "get-metrics" && route.ID != "backup" {
			t.Errorf("%s: got %d %s, but an empty namespace gives %d %s", line, got.status, got.text, want.status, want.text)
		}
	}
	d.ok("GET /v1/topics/system/events", "", typo)
	d.refused(422, "partitions", "PUT /v1/topics/t", `{"partitions": -1}`, typo)
	d.refused(404, "missing", "PUT /v1/subscriptions/s", `{"bindings": [{"topic": "missing"}]}`, typo)
	d.refused(422, "", "PUT /v1/sources/s", `{}`, typo)
	d.refused(422, "Partition", "POST /v1/topics/system/events", "", typo, "Waybill-Partition: x")
	report := decode[admin.ImportReport](d.ok("POST /v1/import/rabbitmq", `{"exchanges": [{"name": "x", "type": "unknown"}]}`, typo))
	equal(t, "refused", len(report.Refused), 1)
	equal(t, "namespaces", len(d.registry.Namespaces()), 2)
}

func TestTheFirstChangeCreatesTheNamespace(t *testing.T) {
	for name, first := range map[string]struct{ line, body, made string }{
		"topic":        {"PUT /v1/topics/t", "", "/v1/topics/t"},
		"subscription": {"PUT /v1/subscriptions/s", "", "/v1/subscriptions/s"},
		"exchange":     {"POST /v1/import/rabbitmq", `{"exchanges": [{"name": "x", "type": "topic"}]}`, "/v1/topics/x"},
		"queue":        {"POST /v1/import/rabbitmq", `{"queues": [{"name": "q"}]}`, "/v1/subscriptions/q"},
	} {
		d, header := openDoor(t), "Waybill-Namespace: "+name
		d.ok(first.line, first.body, header)
		d.ok("GET "+first.made, "", header)
	}
}

func TestASlowRequestSeesItsNamespaceBeingMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := brokertest.NewRegistry(t, broker.Options{})
		putTopic := func(ctx context.Context, ns *broker.Namespace, name string) {
			must(ns.Topics.Put(ctx, name, func(*catalog.Topic, bool) error { return nil }))
		}
		registry.PrepareStandIn = func(ctx context.Context, ns *broker.Namespace) { putTopic(ctx, ns, "system") }
		api := httpapi.New(httpapi.Config{Directory: registry, Users: must(auth.NewUsers())})
		var requests sync.WaitGroup
		start := func(namespace, method, path string, body io.Reader) *httptest.ResponseRecorder {
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), method, "http://localhost"+path, body)
			r.Header.Set("Waybill-Namespace", namespace)
			requests.Go(func() { api.ServeHTTP(w, r) })
			return w
		}
		const poll = "/v1/topics/system/events?from=latest&wait=3m"
		body, upload := io.Pipe()
		answers := map[*httptest.ResponseRecorder]string{
			start("never", "GET", poll, nil):                         `"events":[]`,
			start("later", "GET", poll, nil):                         `"type":"first"`,
			start("later", "POST", "/v1/topics/orders/events", body): `"offset":0`,
		}

		time.Sleep(90 * time.Second)
		ns := must(registry.Namespace(t.Context(), "later"))
		time.Sleep(5 * time.Second)
		putTopic(t.Context(), ns, "system")
		putTopic(t.Context(), ns, "orders")
		must(ns.Publish(t.Context(), broker.Publication{Topic: "system", Events: []event.Event{{Type: "first"}}}))
		upload.Close()
		requests.Wait()

		for w, want := range answers {
			if w.Code != 200 || !strings.Contains(w.Body.String(), want) {
				t.Errorf("got %d %s, want %s", w.Code, w.Body, want)
			}
		}
		equal(t, "namespaces", len(registry.Namespaces()), 1)
	})
}
