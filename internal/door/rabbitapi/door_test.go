package rabbitapi

import (
	"bytes"
	"encoding/json"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/delivery"
)

// What the door shares with RabbitMQ is tested beside RabbitMQ, in interop/management. These tests
// are for what is Waybill's own.

type door struct {
	*testing.T
	server *Server
	ns     *broker.Namespace
	user   string
	header http.Header
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var testUsers = []auth.User{
	{Name: "root", Secret: "root", Namespace: auth.AllNamespaces, Roles: auth.Admin},
	{Name: "tenant", Secret: "tenant", Namespace: "shop", Roles: auth.Admin},
	{Name: "viewer", Secret: "viewer", Roles: auth.View},
}

func startDoor(t *testing.T, opts broker.Options, users ...auth.User) door {
	t.Parallel()
	directory := brokertest.NewRegistry(t, opts)
	config := Config{Directory: directory, Users: must(auth.NewUsers(users...)), Connections: &connections.Registry{}, Process: Process{MaxConnections: 1}}
	return door{T: t, server: New(config), ns: must(directory.Namespace(t.Context(), broker.DefaultNamespace)), user: "root"}
}

func (d door) as(user string) door { d.user = user; return d }

func (d door) with(name, value string) door { d.header = http.Header{name: {value}}; return d }

// do checks the status, and that the body holds each piece.
func (d door) do(request, body string, status int, pieces ...string) *httptest.ResponseRecorder {
	d.Helper()
	method, path, _ := strings.Cut(request, " ")
	r := httptest.NewRequestWithContext(d.Context(), method, "http://localhost/api/"+path, strings.NewReader(body))
	for name := range d.header {
		r.Header.Set(name, d.header.Get(name))
	}
	if host := d.header.Get("Host"); host != "" {
		r.Host = host
	}
	r.SetBasicAuth(d.user, d.user)
	w := httptest.NewRecorder()
	d.server.ServeHTTP(w, r)
	if w.Code != status {
		d.Errorf("%s as %s: got %d %s, want %d", request, d.user, w.Code, w.Body, status)
	}
	for _, piece := range pieces {
		if !strings.Contains(w.Body.String(), piece) {
			d.Errorf("%s: %s lacks %s", request, w.Body, piece)
		}
	}
	return w
}

func (d door) publish(queue string) {
	d.Helper()
	d.do("POST exchanges/%2F//publish", `{"routing_key": "`+queue+`", "payload": "x", "payload_encoding": "string", "properties": {}}`, 200, `"routed":true`)
}

// example is a request that a route takes.
func example(r route, vhost string) string {
	return r.method + " " + strings.NewReplacer("{vhost}", vhost, "{kind}", "q", "{", "", "}", "").Replace(strings.Join(r.path, "/"))
}

func TestEveryRouteKeepsOutWhoMayNotUseIt(t *testing.T) {
	d := startDoor(t, broker.Options{}, testUsers...)
	for _, r := range d.server.routes {
		request := example(r, "default")
		d.as("stranger").do(request, "{}", 401)
		if r.method != http.MethodGet {
			d.as("viewer").do(request, "{}", 401, "needs the role")
			d.with("Sec-Fetch-Site", "cross-site").do(request, "{}", 403, "another site")
		}
		if strings.Contains(strings.Join(r.path, "/"), "{vhost}") {
			d.as("tenant").do(request, "{}", 401, "no access to namespace")
		}
	}
}

func TestAServerWithNoUsersAnswersOnlyToItsOwnName(t *testing.T) {
	d := startDoor(t, broker.Options{})
	d.do("GET whoami", "", 200, "administrator")
	d.with("Host", "rebound.example").do("GET overview", "", 403)
}

func TestATenantSeesAndChangesOnlyItsOwn(t *testing.T) {
	d := startDoor(t, broker.Options{}, testUsers...)
	tenant := d.as("tenant")
	d.do("PUT queues/%2F/secret", "", 201)
	tenant.do("GET queues/%2F", "", 200, "[]")
	tenant.do("PUT queues/%2F/orders", "", 201)
	d.do("GET queues/shop/orders", "", 200)
	for _, path := range []string{"queues", "bindings", "definitions", "users", "permissions", "vhosts"} {
		body := tenant.do("GET "+path, "", 200).Body.String()
		if strings.Contains(body, "secret") || strings.Contains(body, "viewer") || strings.Contains(body, "root") || strings.Contains(body, `"/"`) {
			t.Errorf("%s shows another tenant: %s", path, body)
		}
	}
	tenant.do("GET overview", "", 200, `"queues":1}`)
	tenant.do("POST definitions", `{"queues": [{"vhost": "shop", "name": "mine"}, {"vhost": "theirs", "name": "planted"}]}`, 401)
	tenant.do("GET queues/shop/mine", "", 404)
}

func TestOnlyPutAndImportMakeAVhost(t *testing.T) {
	d := startDoor(t, broker.Options{})
	for _, r := range d.server.routes {
		if request := example(r, "mistyped"); strings.Contains(request, "mistyped") && !r.makesVhost {
			d.do(request, "{}", 404)
		}
	}
	d.do("PUT vhosts/mistyped", `{"default_queue_type": "round"}`, 400)
	d.do("PUT vhosts/mistyped", `{"tracing": true}`, 400, "tracing")
	d.do("GET vhosts?columns=name", "", 200, `[{"name":"/"}]`)
	d.do("PUT vhosts/bare", "", 201)
	d.do("PUT vhosts/described", `{"description": "d"}`, 201)
	d.do("POST definitions", `{"vhosts": [{"name": "imported"}]}`, 204)
	d.do("GET vhosts?columns=name", "", 200, `[{"name":"/"},{"name":"bare"},{"name":"described"},{"name":"imported"}]`)
	d.do("DELETE vhosts/bare", "", 204)
	d.do("DELETE vhosts/bare", "", 404)
	d.do("DELETE vhosts/%2F", "", 400, "cannot be deleted")
	d.do("GET vhosts?columns=name", "", 200, `[{"name":"/"},{"name":"described"},{"name":"imported"}]`)
}

func TestWhatDestroysIsRecorded(t *testing.T) {
	d := startDoor(t, broker.Options{}, testUsers...)
	d.do("PUT exchanges/%2F/x", "", 201)
	d.do("PUT queues/%2F/q", "", 201)
	d.do("POST bindings/%2F/e/x/q/q", "", 201)
	for range 3 {
		d.publish("q")
	}
	var told string
	d.server.config.Connections.Add(connections.Info{Namespace: "default", User: "viewer", Remote: "a:1", Local: "b:2", Details: &connections.AMQP{
		Channels: func() []connections.Channel { return nil }, Blocked: func() bool { return false },
	}}, func(reason string) { told = reason })

	d.do("POST queues/%2F/q/get", `{"count": 3, "ackmode": "ack_requeue_true", "encoding": "auto"}`, 200)
	d.do("POST queues/%2F/q/get", `{"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}`, 200)
	d.do("DELETE queues/%2F/q/contents", "", 204)
	d.do("DELETE bindings/%2F/e/x/q/q/~", "", 204)
	d.do("DELETE queues/%2F/q", "", 204)
	d.do("DELETE exchanges/%2F/x", "", 204)
	d.with(headerReason, "enough").do("DELETE connections/username/viewer", "", 204)

	var verbs []string
	actions, _, err := audit.List(t.Context(), d.ns, audit.Query{})
	if err != nil {
		t.Fatal(err)
	}
	for _, a := range actions {
		if a.User != "root" || a.Via != broker.DoorManagement {
			t.Errorf("%+v is not root's, by this door", a)
		}
		verbs = append(verbs, string(a.Verb))
	}
	if got := strings.Join(verbs, " "); got != "close delete delete update discard discard" || told != "enough" {
		t.Errorf("recorded %q, and told the client %q", got, told)
	}
}

func TestADeadLetterIsThereForTheNextRequest(t *testing.T) {
	d := startDoor(t, broker.Options{})
	d.do("PUT queues/%2F/dead", "", 201)
	d.do("PUT queues/%2F/q", `{"arguments": {"x-max-length": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}}`, 201)
	for range 10 {
		d.publish("q")
		d.publish("q")
		d.do("GET queues/%2F/dead", "", 200, `"messages":1,`)
		d.do("POST queues/%2F/q/get", `{"count": 1, "ackmode": "reject_requeue_false", "encoding": "auto"}`, 200)
		d.do("GET queues/%2F/dead", "", 200, `"messages":2,`)
		d.do("DELETE queues/%2F/dead/contents", "", 204)
	}
}

func TestRatesFollowTheClock(t *testing.T) {
	var elapsed atomic.Int64
	start := time.Now()
	d := startDoor(t, broker.Options{Now: func() time.Time { return start.Add(time.Duration(elapsed.Load())) }})
	pass := func() { elapsed.Add(int64(sampleInterval)) }
	d.do("PUT queues/%2F/q", "", 201)
	d.publish("q")
	elapsed.Add(int64(time.Minute))
	if body := d.do("GET queues/%2F/q", "", 200, `"publish":1`).Body.String(); strings.Contains(body, "rate") {
		t.Errorf("a rate was given before any was measured: %s", body)
	}
	d.server.Sample()
	for range 10 {
		d.publish("q")
	}
	d.do("POST queues/%2F/q/get", `{"count": 5, "ackmode": "ack_requeue_false", "encoding": "auto"}`, 200)
	pass()
	d.do("GET queues/%2F/q", "", 200, `"publish":11,"publish_details":{"rate":2}`, `"ack":5,"ack_details":{"rate":1}`, `"messages":6,"messages_details":{"rate":1}`)
	d.do("GET overview", "", 200, `"ack":5,"ack_details":{"rate":1}`, `"publish":11`)
	d.server.Sample()
	pass()
	d.server.Sample()
	d.do("GET queues/%2F/q", "", 200, `"publish":11,"publish_details":{"rate":0}`)

	// A queue that is made again owes nothing to the samples of the one before.
	pass()
	d.do("DELETE queues/%2F/q", "", 204)
	d.do("PUT queues/%2F/q", "", 201)
	d.publish("q")
	pass()
	d.do("GET queues/%2F/q", "", 200, `"publish":1,"publish_details":{"rate":0.2}`)
}

func TestAShortDiskFailsTheChecksAndRefusesPublishes(t *testing.T) {
	var short atomic.Bool
	d := startDoor(t, broker.Options{DiskShort: short.Load})
	d.do("PUT queues/%2F/q", "", 201)
	short.Store(true)
	d.do("GET health/checks/alarms", "", 503, `"resource":"disk"`)
	d.do("GET aliveness-test/%2F", "", 503, `"status":"failed"`)
	d.do("GET nodes", "", 200, `"disk_free_alarm":true`)
	d.do("POST exchanges/%2F/amq.default/publish", `{"routing_key": "q", "payload": "", "payload_encoding": "string", "properties": {}}`, 503, "disk")
}

func TestAnEmptyPayloadIsNoTombstone(t *testing.T) {
	d := startDoor(t, broker.Options{})
	d.do("PUT queues/%2F/q", "", 201)
	for _, encoding := range []string{"string", "base64"} {
		d.do("POST exchanges/%2F//publish", `{"routing_key": "q", "payload": "", "payload_encoding": "`+encoding+`", "properties": {}}`, 200)
		ns, err := d.server.config.Directory.Namespace(t.Context(), broker.DefaultNamespace)
		if err != nil {
			t.Fatal(err)
		}
		got, err := ns.Workers.Receive(t.Context(), "q", delivery.ReceiveOptions{AutoAck: true})
		if err != nil || len(got) != 1 || got[0].Event.Tombstone() {
			t.Errorf("as %s: got %+v, %v", encoding, got, err)
		}
	}
}

func TestAnImportSaysWhatItLeftOut(t *testing.T) {
	d := startDoor(t, broker.Options{})
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	must(must(form.CreateFormFile("file", "definitions.json")).Write([]byte("\uFEFF" +
		`{"users": [{"name": "a\r\nb", "password_hash": "hash"}],` + "\r\n" + `"queues": [{"vhost": "/", "name": "q", "arguments": {"x-odd": 1}}]}`)))
	_ = form.Close()
	warnings := d.with("Content-Type", form.FormDataContentType()).do("POST definitions", body.String(), 204).Header().Values(headerWarning)
	if all := strings.Join(warnings, "|"); len(warnings) != 2 || !strings.Contains(all, `user a\r\nb`) || !strings.Contains(all, "x-odd") || strings.Contains(all, "hash") {
		t.Errorf("the warnings are %q", warnings)
	}
	d.do("POST definitions/%2F", `{"queues": [{"name": "q", "durable": false}, {"name": "r"}]}`, 400, "1 refused", "inequivalent")
	d.do("GET queues/%2F/r", "", 200)
}

func TestLimits(t *testing.T) {
	d := startDoor(t, broker.Options{})
	publish := func(payload, properties string) string {
		return `{"routing_key": "q", "payload": "` + payload + `", "payload_encoding": "string", "properties": ` + properties + `}`
	}
	const path = "POST exchanges/%2F/amq.default/publish"
	d.do("PUT queues/%2F/q", strings.Repeat(" ", maxBodyBytes+1), 400, "size limit")
	d.do("PUT queues/%2F/q", `{"a": [`+strings.Repeat("0,", maxValues+1)+`0]}`, 400, "values")
	d.do("PUT queues/%2F/q", "\uFEFF{}\r\n", 201)
	d.do(path, publish(strings.Repeat("x", 16<<20+1), "{}"), 400, "limit")
	d.do(path, publish(`\ud800`, "{}"), 400, "UTF-8")
	d.do(path, publish("", `{"headers": {"a": "`+strings.Repeat("x", maxPropertyBytes)+`"}}`), 400, "limit")
	d.do(path, publish("", `{"type": "`+strings.Repeat("x", 256)+`"}`), 400, "255")
	d.do("GET queues?page=1&name="+strings.Repeat("x", maxParameterBytes+1), "", 400, "longer")
	d.do("GET queues?page=1&use_regex=true&name=(", "", 400, "regular expression")
	d.do("GET queues/%2F/q", "", 200, `"messages":0`)

	for range 3 {
		d.do(path, publish(strings.Repeat("x", 4<<20), "{}"), 200)
	}
	var got []object
	answer := d.do("POST queues/%2F/q/get", `{"count": 1000000000000, "ackmode": "ack_requeue_true", "encoding": "auto", "truncate": 1}`, 200)
	if err := json.Unmarshal(answer.Body.Bytes(), &got); err != nil || len(got) != 2 {
		t.Errorf("a get of 12 MiB gave %v, %v", got, err)
	}
	d.do("GET queues/%2F/q", "", 200, `"messages_ready":3`)
}

func TestAnEmptySegmentNamesNoVhost(t *testing.T) {
	d := startDoor(t, broker.Options{}, testUsers...)
	d.do("PUT queues/%2F/orders", "", 201)
	d.publish("orders")
	for _, path := range []string{"queues//orders/contents", "queues//orders", "vhosts//"} {
		d.do("DELETE "+path, "", 404)
	}
	d.do("GET queues/%2F/orders", "", 200, `"messages":1,`)
}

type timedRecorder struct {
	*httptest.ResponseRecorder
	readBy time.Time
}

func (w *timedRecorder) SetReadDeadline(at time.Time) error { w.readBy = at; return nil }

// A read deadline that passes would end a long purge halfway.
func TestNoReadDeadlineOutlastsABody(t *testing.T) {
	d := startDoor(t, broker.Options{})
	for _, c := range []struct{ method, path, body string }{{"PUT", "orders", "{}"}, {"DELETE", "orders/contents", ""}} {
		w := &timedRecorder{ResponseRecorder: httptest.NewRecorder()}
		d.server.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), c.method, "http://localhost/api/queues/%2F/"+c.path, strings.NewReader(c.body)))
		if w.Code >= 300 || !w.readBy.IsZero() {
			t.Errorf("%s got %d, with the deadline %v", c.method, w.Code, w.readBy)
		}
	}
}
