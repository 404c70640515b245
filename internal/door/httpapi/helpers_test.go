package httpapi_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/door/httpapi"
)

// door is the API on a loopback port, over the real engine.
type door struct {
	t        *testing.T
	api      *httpapi.Server
	registry *broker.Registry
	url      string
	ns       *broker.Namespace
	clock    *brokertest.Clock
	client   *client.Client
}

func openDoor(t *testing.T, users ...auth.User) *door {
	t.Helper()
	clock := brokertest.NewClock()
	registry := brokertest.NewRegistry(t, broker.Options{Now: clock.Now, ReservedTopics: []string{"reserved"}})
	api := httpapi.New(httpapi.Config{Directory: registry, Users: must(auth.NewUsers(users...)), ReadImport: rabbit.ReadImport})
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	return &door{
		t: t, api: api, registry: registry, url: server.URL, clock: clock,
		ns:     must(registry.Namespace(t.Context(), broker.DefaultNamespace)),
		client: must(client.New(server.URL, client.Options{HTTPClient: server.Client()})),
	}
}

// openShipments has the topic "shipments" and the subscription "warehouse" to all of it.
func openShipments(t *testing.T) *door {
	d := openDoor(t)
	d.ok("PUT /v1/topics/shipments", "")
	d.ok("PUT /v1/subscriptions/warehouse", `{"bindings": [{"topic": "shipments"}]}`)
	return d
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type answer struct {
	status int
	header http.Header
	text   string
}

// do sends "METHOD /path" with headers written "Name: value".
func (d *door) do(line, body string, headers ...string) answer {
	d.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	req := must(http.NewRequestWithContext(d.t.Context(), method, d.url+path, strings.NewReader(body)))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if req.Header.Set(name, value); name == "Host" {
			req.Host = value
		}
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		d.t.Fatalf("%s: %v", line, err)
	}
	defer resp.Body.Close()
	return answer{resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))}
}

func (d *door) ok(line, body string, headers ...string) answer {
	d.t.Helper()
	a := d.do(line, body, headers...)
	if a.status/100 != 2 {
		d.t.Fatalf("%s: %d %s", line, a.status, a.text)
	}
	return a
}

// refused expects a problem of that status whose detail holds the words.
func (d *door) refused(status int, words, line, body string, headers ...string) {
	d.t.Helper()
	a := d.do(line, body, headers...)
	var problem client.Error
	_ = json.Unmarshal([]byte(a.text), &problem)
	if a.status != status || problem.Status != status || !strings.Contains(problem.Detail, words) ||
		a.header.Get("Content-Type") != "application/problem+json" {
		d.t.Errorf("%s %.80q: got %d %s %s, want a problem %d about %q", line, body, a.status, a.header.Get("Content-Type"), a.text, status, words)
	}
}

func decode[T any](a answer) (v T) {
	if err := json.Unmarshal([]byte(a.text), &v); err != nil {
		panic(err)
	}
	return v
}

func (d *door) receive(subscription string) []client.Delivery {
	d.t.Helper()
	a := d.ok("POST "+client.Path("v1", "subscriptions", subscription, "receive"), `{"max": 1000}`)
	return decode[struct{ Deliveries []client.Delivery }](a).Deliveries
}

func (d *door) receiveOne(subscription string) client.Delivery {
	d.t.Helper()
	got := d.receive(subscription)
	if len(got) != 1 {
		d.t.Fatalf("received %d deliveries, want 1", len(got))
	}
	return got[0]
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}
