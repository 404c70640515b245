package httpapi_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"strings"
	"testing"
)

func TestNullInAPutRemovesASecret(t *testing.T) {
	d := openShipments(t)
	const path, url = " /v1/subscriptions/hook", `"url": "https://a.example/"`
	d.ok("PUT"+path, `{"push": {`+url+`, "secret": "new", "previous_secret": "old", "headers": {"A": "b"}}}`)
	stored := func() [3]string {
		p := must(d.ns.Subscriptions.Get("hook")).Push
		return [3]string{p.Secret, p.PreviousSecret, p.Headers["A"]}
	}
	// Some languages write null for each field that a get left out.
	d.ok("PUT"+path, `{"push": {`+url+`, "secret": null, "has_secret": true, "previous_secret": null, "has_previous_secret": true}}`)
	equal(t, "after a get is put back", stored(), [3]string{"new", "old", "b"})

	cleared := `{"push": {` + url + `, "previous_secret": null, "headers": null}}`
	equal(t, "the plan", strings.Join(decode[struct{ Fields []string }](d.ok("POST"+path+"/plan", cleared)).Fields, " "), "push.headers push.previous_secret")
	d.warns("", "PUT"+path, cleared)
	equal(t, "after null", stored(), [3]string{"new", "", ""})
	d.warns("no longer signed", "PUT"+path, `{"push": {`+url+`, "secret": null}}`)
	equal(t, "after null for the secret", stored(), [3]string{})

	const queue = `"sqs": {"queue_url": "https://a.example/1/q", "access_key_id": "id", `
	for path, wrap := range map[string]string{" /v1/sources/in": `{"topic": "shipments", SQS}`, " /v1/subscriptions/out": `{"push": {SQS}}`} {
		d.ok("PUT"+path, strings.Replace(wrap, "SQS", queue+`"secret_access_key": "hush", "session_token": "hush"}`, 1))
		after := d.ok("PUT"+path, strings.Replace(wrap, "SQS", queue+`"session_token": null}`, 1)).text
		equal(t, "the key and the token of"+path, [2]bool{strings.Contains(after, "secret_access_key"), strings.Contains(after, "session_token")}, [2]bool{true, false})
	}
}

func TestAStoredClientKeyThatFollowsToAnotherHostGetsAWarning(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	tls := `"tls": ` + string(must(json.Marshal(map[string]string{
		"cert": encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private))),
		"key":  encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private))),
	})))
	d := openShipments(t)
	d.ok("PUT /v1/sources/in", `{"topic": "shipments", "kafka": {"brokers": ["a.example:1", "b.example:1"], "topic": "t", `+tls+`}}`)
	d.warns("", "PATCH /v1/sources/in", `{"kafka": {"brokers": ["b.example:1"]}}`)
	d.warns("c.example:1", "PATCH /v1/sources/in", `{"kafka": {"brokers": ["c.example:1"]}}`)
	d.warns("", "PATCH /v1/sources/in", `{"kafka": {"brokers": ["d.example:1"], `+tls+`}}`)
	d.ok("PUT /v1/subscriptions/out", `{"push": {"rabbitmq": {"url": "amqps://a.example/", "routing_key": "q", `+tls+`}}}`)
	d.warns("push.rabbitmq.tls.key", "PATCH /v1/subscriptions/out", `{"push": {"rabbitmq": {"url": "amqps://b.example/"}}}`)
}
