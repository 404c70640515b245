package rabbit

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
)

// exported is in the order, and has all the fields, of an export.
const exported = `{
"vhosts": [{"name": "/", "metadata": {"description": "The shop", "tags": ["live"], "default_queue_type": "quorum"}}],
"exchanges": [
 {"vhost": "/", "name": "later", "type": "x-delayed-message", "durable": true, "auto_delete": false, "arguments": {"x-delayed-type": "direct"}, "internal": true},
 {"vhost": "/", "name": "orders", "type": "headers", "durable": true, "auto_delete": false, "arguments": {"alternate-exchange": "true", "x-retention": "7d"}, "internal": false}],
"queues": [
 {"vhost": "/", "name": "billing", "type": "classic", "durable": true, "auto_delete": false, "arguments": {"x-colour": ["red", 1.5], "x-consumer-timeout": 60000,
  "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "12", "x-max-length": 9223372036854775807, "x-order-by": "header:customer", "x-queue-type": "classic", "x-single-active-consumer": true}},
 {"vhost": "/", "name": "log", "type": "stream", "durable": true, "auto_delete": false, "arguments": {"x-max-age": "7D", "x-queue-type": "stream"}}],
"bindings": [
 {"vhost": "/", "source": "amq.topic", "destination": "orders", "destination_type": "exchange", "routing_key": "order.*", "arguments": {}},
 {"vhost": "/", "source": "orders", "destination": "billing", "destination_type": "queue", "routing_key": "", "arguments": {"n": 1, "x-match": "any"}},
 {"vhost": "/", "source": "orders", "destination": "log", "destination_type": "queue", "routing_key": "", "arguments": {}}],
"policies": [{"vhost": "/", "name": "brief", "pattern": "^bill", "apply-to": "queues", "priority": 2, "definition": {"ha-mode": "all", "message-ttl": 1000}}]
}`

func (s site) load(file []byte) {
	s.Helper()
	report := must(must(ReadImport(file))(s.Context(), s.Operator, s.User))
	s.want(report.Refused, "[]")
}

func (s site) export() []byte { return must(json.Marshal(must(s.Export(s.Context())))) }

func TestDefinitionsComeOutAsTheyWentIn(t *testing.T) {
	s := newSite(t)
	var want bytes.Buffer
	s.check(json.Compact(&want, []byte(exported)))
	for range 2 {
		s.load([]byte(exported))
		s.want(string(s.export()), want.String())
	}
	s.want(s.shape("billing"), "brief,1s,{9223372036854775807 -1 drop_oldest},to ")
}

func TestAnExportHasWhatWasAddedSinceTheDeclaration(t *testing.T) {
	s := newSite(t)
	s.declare("q", object{"x-order-by": "key"})
	s.declare("q", object{"x-retry-initial": "2s"})
	must(s.ns().Subscriptions.PutSettings(t.Context(), "q", func(q *catalog.Subscription, _ bool) error { q.Ordered = false; return nil }))
	s.Owner = "a connection"
	_, _, err := s.DeclareQueue(t.Context(), QueueSpec{Name: "exclusive", Exclusive: true})
	s.check(err)

	other := siteOn(t, brokertest.Open(t, broker.Options{}))
	other.load(s.export())
	queues := must(other.Queues())
	s.want([]any{len(queues), queues[0].Ordered, queues[0].Retry.Initial}, "[1 false 2s]")
	s.want(string(other.export()), string(s.export()))
}

func TestTheDefaultQueueTypeIsForDurableQueuesWithNoType(t *testing.T) {
	s := newSite(t)
	file := `{"queues": [{"name": "old"}]}`
	s.load([]byte(file))
	s.load([]byte(`{"vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum", "tags": "a, b"}}]}`))
	s.load([]byte(file))
	s.load([]byte(`{"queues": [{"name": "new"}, {"name": "passing", "auto_delete": true}]}`))
	var types []string
	for _, q := range must(s.Queues()) {
		types = append(types, q.Name+" "+q.Type())
	}
	s.want(types, "[new quorum old classic passing classic]")
	s.want(must(s.Metadata(t.Context())).Tags, "[a b]")
}

// FuzzPolicies checks that a policy which is accepted reads back from its stored form, and gives valid settings.
func FuzzPolicies(f *testing.F) {
	f.Add(exported, "billing")
	f.Add(`{"policies": [{"name": "p", "pattern": "^(?!amq\\.)(?=[a-z]).{0,9}", "definition": {"max-length": 1e3, "overflow": "reject-publish", "dead-letter-exchange": "5"}}]}`, "jobs")
	f.Add(`{"policies": [{"name": "p", "apply-to": "streams", "definition": {"max-age": "1Y", "delivery-limit": -1}}]}`, "log")
	f.Fuzz(func(t *testing.T, file, name string) {
		export, err := ReadExport(strings.NewReader(file))
		if err != nil || export.Vhosts["/"] == nil {
			return
		}
		for _, def := range export.Vhosts["/"].Policies {
			p, err := newPolicy(def)
			if err != nil {
				continue
			}
			var stored PolicyDefinition
			if err := decodeJSON(p.encoded, &stored); err != nil || !p.equals(must(newPolicy(stored))) {
				t.Fatalf("%s reads back as %+v: %v", p.encoded, stored, err)
			}
			for _, queueType := range appliesTo["queues"] {
				q := must(QueueSpec{Name: name, Durable: true}.settings(Resource{}, queueType))
				(&rules{policies: []*policy{p}}).shapeQueue(&q)
				if err := q.Preflight(q.Subscription, false); err != nil {
					t.Fatalf("%s gave a %s queue bad settings: %v", p.encoded, queueType, err)
				}
			}
		}
	})
}
