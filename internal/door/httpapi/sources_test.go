package httpapi_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"waybill/client"
	"waybill/internal/bridge"
)

// A secret, in these settings, is hunter2. moved is a patch that gives them another host.
var bridgeKinds = []struct{ kind, settings, moved string }{
	{"kafka", `{"brokers": ["k.example:9092"], "topic": "t", "sasl": {"user": "app", "password": "hunter2"}, "tls": {}}`, `{"brokers": ["other.example:9092"]}`},
	{"sqs", `{"queue_url": "https://sqs.example/1/q", "access_key_id": "id", "secret_access_key": "hunter2", "session_token": "hunter2"}`, `{"queue_url": "https://other.example/1/q"}`},
	{"rabbitmq", `{"url": "amqp://app:hunter2@mq.example/", "%s": "q"}`, `{"url": "amqp://app:xxxxx@other.example/"}`},
}

func TestBridgeSecretsAreKeptAndNeverShownOrMoved(t *testing.T) {
	for _, k := range bridgeKinds {
		for _, place := range []struct{ path, frame, rabbitField string }{
			{"/v1/sources/in", `{"topic": "shipments", %q: %s}`, "queue"},
			{"/v1/subscriptions/out", `{"push": {%q: %s}}`, "exchange"},
		} {
			d := openShipments(t)
			body := func(settings string) string {
				return fmt.Sprintf(place.frame, k.kind, strings.Replace(settings, "%s", place.rabbitField, 1))
			}
			stored := func() string {
				source, _ := new(bridge.Sources).Get(t.Context(), d.ns, "in")
				subscription, _ := d.ns.Subscriptions.Get("out")
				return string(must(json.Marshal([]any{source, subscription.Push})))
			}
			shown := d.ok("PUT "+place.path, body(k.settings)).text
			first := stored()
			equal(t, "secrets stored", strings.Count(first, "hunter2"), strings.Count(k.settings, "hunter2"))

			equal(t, "a get put back", decode[client.Plan](d.ok("POST "+place.path+"/plan", shown)).Action, "none")
			changed := d.ok("POST "+place.path+"/plan", body(strings.ReplaceAll(k.settings, "hunter2", "hunter3")))
			equal(t, "a new secret", decode[client.Plan](changed).Action, "update")
			shown += d.ok("PUT "+place.path, shown).text + d.ok("PATCH "+place.path, "{}").text + changed.text
			shown += d.ok("PUT "+place.path, body(strings.ReplaceAll(k.settings, `"hunter2"`, `""`))).text
			d.refused(http.StatusUnprocessableEntity, "stored for that", "PATCH "+place.path, body(k.moved))
			equal(t, "what is stored", stored(), first)

			shown += d.ok("GET /v1/sources", "").text + d.ok("GET /v1/subscriptions", "").text + d.ok("GET /v1/actions", "").text
			if strings.Contains(shown, "hunter") || strings.Contains(shown, "xxxxx:") {
				t.Errorf("%s shows a secret: %s", k.kind, shown)
			}
		}
	}
}

func TestBadBridgeSettingsAreRefusedByName(t *testing.T) {
	d := openShipments(t)
	for settings, words := range map[string]string{
		`"paused": true`: "exactly one",
		`"outbox": {"url": "postgres://db/app"}, "rabbitmq": {"url": "amqp://mq", "queue": "q"}`: "exactly one",
		`"kafka": {"topic": "t"}`:                                                  "kafka.brokers",
		`"kafka": {"brokers": ["app:hunter2@k:9092"], "topic": "t"}`:               "HOST:PORT",
		`"kafka": {"brokers": ["k:9092"], "topic": "a b"}`:                         "kafka.topic",
		`"kafka": {"brokers": ["k:9092"], "topic": "t", "sasl": {"user": "u"}}`:    "kafka.sasl.password is required",
		`"kafka": {"brokers": ["k:9092"], "topic": "t", "tls": {"ca": "ca.pem"}}`:  "not a file's name",
		`"rabbitmq": {"url": "amqp://mq"}`:                                         "rabbitmq.queue is required",
		`"rabbitmq": {"url": "amqp://app:12/hunter2@mq", "queue": "q"}`:            "percent-encode",
		`"rabbitmq": {"url": "amqps://mq?keyfile=key.pem", "queue": "q"}`:          "certificates go in tls",
		`"rabbitmq": {"url": "amqp://mq", "queue": "q", "tls": {}}`:                "tls is set",
		`"rabbitmq": {"url": "amqp://mq", "queue": "q", "id_from": "routing_key"}`: "id_from must be",
		`"rabbitmq": {"url": "amqp://mq", "queue": "q", "qeue": "q"}`:              "unknown field",
		`"sqs": {"queue_url": "https://sqs.example/1/q"}`:                          "sqs.access_key_id is required",
		`"sqs": {"queue_url": "arn:aws:sqs:us-east-1:1:q", "access_key_id": "id"}`: "must start with https://",
	} {
		body := `{"topic": "shipments", ` + settings + "}"
		d.refused(http.StatusUnprocessableEntity, words, "PUT /v1/sources/in", body)
		if text := d.do("POST /v1/sources/in/plan", body).text; strings.Contains(text, "hunter2") || !strings.Contains(text, words) {
			t.Errorf("the plan of %s says %s", settings, text)
		}
	}
	const rabbit = `"rabbitmq": {"url": "amqp://mq", "exchange": "x"}`
	d.refused(http.StatusUnprocessableEntity, "exactly one", "PUT /v1/subscriptions/out", `{"push": {"url": "https://hook.example", `+rabbit+`}}`)
	d.refused(http.StatusUnprocessableEntity, "are for HTTP", "PUT /v1/subscriptions/out", `{"push": {"secret": "s", `+rabbit+`}}`)
	d.refused(http.StatusNotFound, `topic "missing"`, "PUT /v1/sources/in", `{"topic": "missing", "rabbitmq": {"url": "amqp://mq", "queue": "q"}}`)
	d.refused(http.StatusNotFound, `source "in"`, "DELETE /v1/sources/in", "")
}

func TestAPushChangesItsKindAndLeavesItsSecretsBehind(t *testing.T) {
	d := openShipments(t)
	d.ok("PUT /v1/subscriptions/out", `{"push": {"url": "https://hook.example", "secret": "s", "headers": {"A": "b"}}}`)
	d.ok("PUT /v1/subscriptions/out", `{"push": {"rabbitmq": {"url": "amqp://mq.example", "routing_key": "q"}}}`)
	d.ok("PUT /v1/subscriptions/out", `{"push": {"url": "https://hook.example"}}`)
	if p := must(d.ns.Subscriptions.Get("out")).Push; p.Secret != "" || p.Headers != nil || p.Bridge() != nil {
		t.Errorf("got %+v", p)
	}
}
