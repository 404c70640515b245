package httpapi_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// Every setting is off its default in one of these, which a test below enforces.
var (
	fullBinding = route.Binding{Topic: "by-header", MatchAny: true, Tag: "amqp", Headers: []route.HeaderMatch{
		{Name: "a", Value: []byte("\xff"), Type: "x"}, {Name: "b", Present: true}, {Name: "c", Value: []byte{}},
	}}
	fullSubscriptions = []catalog.Subscription{{
		Bindings: []route.Binding{fullBinding, {Topic: "shipments", Exact: true}}, Start: time.UnixMilli(1234).UTC(),
		Ordered: true, OrderBy: "header:customer", FairBy: "header:tenant", HoldOnDeadLetter: true, HoldOnlyFailures: true, Lease: 1500 * time.Millisecond, Objective: 36 * time.Hour,
		Retry:       catalog.Retry{Initial: time.Millisecond, Max: time.Minute, MaxAttempts: 3, MaxAge: time.Hour},
		MaxPriority: 9, TTL: time.Minute, HasTTL: true, Limit: &catalog.LengthLimit{Count: 1<<53 + 1, Bytes: 0, Overflow: catalog.RejectNew},
		Forward:         &catalog.Forward{Topic: "shipments", Type: new(""), SkipExpired: true},
		RecordRetention: time.Hour, Inbox: catalog.Retention{Age: catalog.Forever, Bytes: 1 << 20, DedupWindow: 5 * time.Minute},
		Push: &catalog.Push{
			URL: "https://user:hush1@hooks.example/in", Secret: "hush2", PreviousSecret: "hush3", Headers: map[string]string{"X-Token": "hush4"},
			RatePerSecond: 0.5, StatusClasses: map[int]ledger.Class{409: ledger.InvalidPayload}, BreakerFailures: -1,
		},
	}, {
		Retry: catalog.Retry{MaxAge: catalog.Forever}, HasTTL: true, Forward: &catalog.Forward{}, BriefDeadLetters: true,
		Limit:        &catalog.LengthLimit{Count: -1, Bytes: 10, Overflow: catalog.DropOldest},
		SingleActive: true, Transient: true, AutoDelete: true, IdleExpiry: time.Hour, Notes: map[string]string{"sqs.tags": "a"},
		Delay: time.Minute, Owner: "a connection", ShareGroup: true,
	}}
)

func TestAGetPutBackChangesNothing(t *testing.T) {
	d := openShipments(t)
	d.ok("PUT /v1/topics/by-header", `{"routing": "headers"}`)
	for i, settings := range fullSubscriptions {
		name := fmt.Sprint("queue", i)
		before := must(d.ns.Subscriptions.Put(t.Context(), name, func(s *catalog.Subscription, _ bool) error {
			settings.Name, settings.ID = s.Name, s.ID
			*s = settings
			return nil
		}))
		path := " /v1/subscriptions/" + name
		shown := d.ok("GET"+path, "").text
		d.clock.Advance(time.Second)
		equal(t, "plan", decode[client.Plan](d.ok("POST"+path+"/plan", shown)).Action, "none")
		for _, a := range []answer{d.ok("PUT"+path, shown), d.ok("PATCH"+path, "{}"), d.ok("GET /v1/subscriptions", "")} {
			if strings.Contains(shown+a.text, "hush") {
				t.Errorf("a secret is shown: %s %s", shown, a.text)
			}
		}
		must(d.client.PutSubscription(t.Context(), must(d.client.Subscription(t.Context(), name))))
		if after := must(d.ns.Subscriptions.Get(name)); !reflect.DeepEqual(after, before) {
			t.Errorf("changed\n%s, to\n%s", must(json.Marshal(before)), must(json.Marshal(after)))
		}
	}

	before := must(d.ns.Topics.Put(t.Context(), "exchange", func(topic *catalog.Topic, _ bool) error {
		topic.Routing, topic.HashBy, topic.Partitions, topic.Retention = route.Hash, event.FieldType, 3, catalog.Retention{Bytes: 1 << 20}
		topic.Bindings, topic.Collect, topic.Alternate = []route.Binding{fullBinding}, true, "shipments"
		topic.Internal, topic.Transient, topic.AutoDelete, topic.Notes = true, true, true, map[string]string{"amqp.x": "y"}
		return nil
	}))
	d.ok("PUT /v1/topics/exchange", d.ok("GET /v1/topics/exchange", "").text)
	if after := must(d.ns.Topics.Get("exchange")); !reflect.DeepEqual(after, before) {
		t.Errorf("changed\n%+v, to\n%+v", before, after)
	}
}

func TestAGetCopiesEverySetting(t *testing.T) {
	d := openShipments(t)
	d.ok("PUT /v1/topics/by-header", `{"routing": "headers"}`)
	covered := map[string]bool{"Name": true, "ID": true, "CreatedAt": true, "UpdatedAt": true}
	for i, settings := range fullSubscriptions {
		for field, value := range reflect.ValueOf(settings).Fields() {
			covered[field.Name] = covered[field.Name] || !value.IsZero()
		}
		original := must(d.ns.Subscriptions.Put(t.Context(), fmt.Sprint("original", i), func(s *catalog.Subscription, _ bool) error {
			settings.Name, settings.ID, settings.Push, settings.Notes = s.Name, s.ID, nil, nil
			settings.Delay, settings.Owner, settings.ShareGroup = 0, "", false // These belong to the SQS, AMQP and Kafka doors.
			*s = settings
			return nil
		}))
		name := fmt.Sprint("copy", i)
		d.ok("PUT /v1/subscriptions/"+name, d.ok("GET /v1/subscriptions/"+original.Name, "").text)
		copied := must(d.ns.Subscriptions.Get(name))
		copied.Name, copied.ID = original.Name, original.ID
		equal(t, "the copy", string(must(json.Marshal(copied))), string(must(json.Marshal(original))))
	}
	for field, set := range covered {
		if !set {
			t.Errorf("no test gives %s a value, so it may be missing from the API", field)
		}
	}
}

func TestPutReplacesAndPatchMerges(t *testing.T) {
	d := openShipments(t)
	const path = " /v1/subscriptions/warehouse"
	d.ok("PATCH"+path, `{"Lease": "5s", "order": "none", "retry": {"max_attempts": 4}}`, "Content-Type: application/merge-patch+json")
	s := decode[client.Subscription](d.ok("PATCH"+path, `{"order": null, "retry": {"max": "2m"}}`))
	equal(t, "patched", fmt.Sprint(len(s.Bindings), s.Lease, s.Retry.MaxAttempts, s.Retry.Max, " ", s.Order), "1 5s 4 2m key")

	plan := must(d.client.PlanSubscription(t.Context(), client.Subscription{Name: "warehouse"}))
	equal(t, "plan", fmt.Sprint(plan.Action, plan.Fields), "update[bindings lease retry.max retry.max_attempts]")
	equal(t, "plan", must(d.client.PlanTopic(t.Context(), client.Topic{Name: "new"})).Action, "create")
	d.refused(404, `"new"`, "GET /v1/topics/new", "")

	s = decode[client.Subscription](d.ok("PUT"+path, `{"stats": {"pending": 3}}`, "Content-Type: application/x-www-form-urlencoded"))
	equal(t, "replaced", fmt.Sprint(len(s.Bindings), s.Lease, s.Retry.Initial, s.Retry.Max, s.Retry.MaxAge), "0 30s 1s 1h 3d")

	d.ok("PUT /v1/topics/wide", `{"partitions": 4, "routing": "fanout", "retention": "1h"}`)
	topic := decode[client.Topic](d.ok("PUT /v1/topics/wide", ""))
	equal(t, "topic", fmt.Sprint(topic.Partitions, topic.Retention, " ", topic.Routing), "4 7d fanout")
}

func TestSecretsAreKeptRotatedAndRemoved(t *testing.T) {
	d := openDoor(t)
	const path = " /v1/subscriptions/hook"
	stored := func() string {
		p := must(d.ns.Subscriptions.Get("hook")).Push
		return fmt.Sprintf("%s %s/%s %v", p.URL, p.Secret, p.PreviousSecret, p.Headers)
	}
	d.ok("PUT"+path, `{"push": {"url": "https://u:pw@a.example/1", "secret": "one", "headers": {"A": "a", "B": "b"}}}`)
	d.ok("PUT"+path, `{"push": {"url": "https://u:xxxxx@a.example/2"}}`)
	equal(t, "omitted", stored(), "https://u:pw@a.example/2 one/ map[A:a B:b]")
	d.refused(422, "none are stored", "PUT"+path, `{"push": {"url": "https://u:xxxxx@b.example/"}}`)
	d.refused(422, "no stored value", "PATCH"+path, `{"push": {"headers": {"C": "xxxxx"}}}`)

	must(d.client.RotateSecret(t.Context(), "hook", "two"))
	must(d.client.RotateSecret(t.Context(), "hook", "two"))
	equal(t, "rotated", stored(), "https://u:pw@a.example/2 two/one map[A:a B:b]")
	d.ok("PATCH"+path, `{"push": {"previous_secret": null, "headers": {"a": null}, "url": "https://token@a.example"}}`)
	equal(t, "removed", stored(), "https://token@a.example two/ map[B:b]")
	equal(t, "a token as the user", must(d.client.Subscription(t.Context(), "hook")).Push.URL, "https://xxxxx@a.example")

	for _, body := range []string{`{"push": {"secret": "hush", "nope": 1}}`, `{"push": {"secret": "hush"`} {
		if a := d.do("PUT"+path, body); a.status/100 != 4 || strings.Contains(a.text, "hush") {
			t.Errorf("%s: %d %s", body, a.status, a.text)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	d := openShipments(t)
	for _, method := range []string{"PUT", "PATCH"} {
		line := method + " /v1/subscriptions/warehouse"
		d.refused(422, "max_atempts", line, `{"retry": {"max_atempts": 3}}`)
		d.refused(422, "leese", line, `{"leese": null}`)
		d.refused(422, "order: ", line, `{"order": "fifo"}`)
		d.refused(422, `"30"`, line, `{"lease": "30"}`)
		d.refused(422, "lease", line, `{"lease": 30}`)
		d.refused(422, "start", line, `{"start": "yesterday"}`)
		d.refused(404, `"missing"`, line, `{"bindings": [{"topic": "missing"}]}`)
		d.refused(400, "", line, `{"lease"`)
	}
	d.refused(404, `"missing"`, "PATCH /v1/topics/missing", "{}")
	d.refused(409, "cannot change", "PUT /v1/topics/shipments", `{"routing": "fanout"}`)
	d.refused(409, "cannot change", "POST /v1/topics/shipments/plan", `{"routing": "fanout"}`)
	d.refused(422, "limt", "GET /v1/topics?limt=1", "")
	d.refused(404, "no such route", "GET /v1/topic", "")
	d.refused(405, "GET, PUT, PATCH, DELETE", "POST /v1/topics/shipments", "")
	equal(t, "bindings", len(must(d.ns.Subscriptions.Get("warehouse")).Bindings), 1)
}

func TestNamesMayHoldAnyCharacter(t *testing.T) {
	d := openDoor(t)
	names := []string{" ", "%2F", ".", "..", "/", "//", "a/../b", "a/events", "a?b#c&d+e", "é😀<b>"}
	for _, name := range names {
		must(d.client.PutTopic(t.Context(), client.Topic{Name: name}))
		must(d.client.PutSubscription(t.Context(), client.Subscription{Name: name, Bindings: []client.Binding{{Topic: name}}}))
		must(d.client.Publish(t.Context(), name, client.Event{}))
		got := must(d.client.Receive(t.Context(), name, client.ReceiveOptions{}))[0]
		equal(t, "topic", got.Topic, name)
		equal(t, "idempotency key", got.IdempotencyKey, must(d.client.Trace(t.Context(), got.EventID))[0].IdempotencyKey)
	}
	var listed []string
	for page := (client.TopicPage{}); len(listed) == 0 || page.Next != ""; {
		page = decode[client.TopicPage](d.ok("GET /v1/topics?limit=3&cursor="+page.Next, ""))
		for _, topic := range page.Topics {
			listed = append(listed, topic.Name)
		}
	}
	equal(t, "listed", fmt.Sprint(listed), fmt.Sprint(names))
}

func TestOperatorActionsAreRecorded(t *testing.T) {
	d := guardedDoor(t)
	for _, request := range [][2]string{
		{"PUT /v1/topics/thing", ""}, {"PATCH /v1/subscriptions/thing", `{"lease": "1m"}`},
		{"POST /v1/subscriptions/thing/pause", ""}, {"POST /v1/subscriptions/thing/resume", ""},
		{"POST /v1/subscriptions/thing/redrive", `{"all": true}`}, {"POST /v1/subscriptions/thing/discard", `{"all": true}`},
		{"POST /v1/subscriptions/thing/discard", `{"all": true, "dry_run": true}`},
		{"POST /v1/subscriptions/thing/replay", `{"from": "earliest"}`},
		{"DELETE /v1/subscriptions/thing", ""}, {"DELETE /v1/topics/thing", ""},
	} {
		d.ok(request[0], request[1], as("admin"))
	}
	actions, _, err := audit.List(t.Context(), d.ns, audit.Query{})
	verbs := ""
	for _, action := range must(actions, err) {
		verbs = string(action.Verb) + " " + verbs
		equal(t, "who", action.User+" "+action.Via, "admin api")
	}
	equal(t, "verbs", verbs, "create create update pause resume redrive discard replay delete delete ")
}

func TestOpenAPIDescribesEveryRoute(t *testing.T) {
	d := guardedDoor(t)
	document := decode[struct {
		Paths      map[string]map[string]struct{ OperationID string }
		Components struct {
			Schemas map[string]struct{ Properties map[string]any }
		}
	}](d.ok("GET /openapi.json", ""))
	for _, route := range d.api.Routes() {
		equal(t, lineOf(route), document.Paths[route.Path][strings.ToLower(route.Method)].OperationID, route.ID)
	}
	for _, schema := range []string{"Event", "StoredEvent", "Delivery"} {
		for _, field := range []string{"key", "type", "headers", "body", "body_base64"} {
			if document.Components.Schemas[schema].Properties[field] == nil {
				t.Errorf("%s lacks %s", schema, field)
			}
		}
	}
}

func TestAPutKeepsFairByUnlessItIsNull(t *testing.T) {
	d := openShipments(t)
	const path = " /v1/subscriptions/shared"
	must(d.client.PutSubscription(t.Context(), client.Subscription{Name: "shared", FairBy: "header:tenant"}))
	for _, step := range []struct{ method, body, want string }{
		{"PUT", `{"lease": "1m"}`, "header:tenant"},
		{"PATCH", `{"lease": "2m"}`, "header:tenant"},
		{"PUT", `{"fair_by": "type"}`, "type"},
		{"PUT", `{"fair_by": null}`, ""},
		{"PATCH", `{"fair_by": "key"}`, "key"},
		{"PATCH", `{"fair_by": null}`, ""},
	} {
		d.ok(step.method+path, step.body)
		equal(t, "fair_by after "+step.method+" "+step.body, must(d.client.Subscription(t.Context(), "shared")).FairBy, step.want)
	}
	_, err := d.client.PatchSubscription(t.Context(), "shared", client.Subscription{FairBy: "tenant"})
	if err == nil || !strings.Contains(err.Error(), "fair_by") {
		t.Errorf("a field that does not exist: got %v", err)
	}
}
