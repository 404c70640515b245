package amqp

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker/brokertest"
	"waybill/internal/door/common/rabbit"
)

const definitions = `{
 "vhosts": [{"name": "other", "metadata": {"default_queue_type": "quorum"}}],
 "users": [{"name": "app", "password_hash": "never shown"}],
 "parameters": [{"component": "shovel", "name": "s", "value": {"src-uri": "never shown"}}],
 "policies": [
  {"vhost": "/", "name": "low", "pattern": "", "apply-to": "queues", "priority": 0, "definition": {"max-length": 1}},
  {"vhost": "/", "name": "high", "pattern": "^bill", "apply-to": "quorum_queues", "priority": 1,
   "definition": {"dead-letter-exchange": "dead", "message-ttl": 60000, "ha-mode": "all"}}
 ],
 "exchanges": [
  {"vhost": "/", "name": "orders", "type": "headers", "durable": true, "arguments": {}},
  {"vhost": "/", "name": "amq.rabbitmq.log", "type": "topic", "durable": true, "internal": true},
  {"vhost": "/", "name": "odd", "type": "x-random", "durable": true}
 ],
 "queues": [
  {"vhost": "/", "name": "billing", "type": "quorum", "arguments": {"x-message-ttl": 90000, "x-colour": "red"}},
  {"vhost": "other", "name": "apart", "durable": true}
 ],
 "bindings": [
  {"vhost": "/", "source": "orders", "destination": "billing", "destination_type": "queue", "arguments": {"n": 1}},
  {"vhost": "/", "source": "amq.fanout", "destination": "orders", "destination_type": "exchange"},
  {"vhost": "/", "source": "odd", "destination": "billing", "destination_type": "queue"}
 ]
}`

func kindsAndNames(omissions []admin.Omission) (all string) {
	for _, o := range omissions {
		all += fmt.Sprintf("%s %s; ", o.Kind, o.Name)
	}
	return all
}

func (d *door) vhost() rabbit.Vhost {
	return rabbit.Vhost{Name: "/", User: &auth.User{Roles: auth.Admin}, Operator: admin.Operator{Namespace: d.ns, Logger: slog.New(slog.DiscardHandler)}}
}

func TestImport(t *testing.T) {
	d := startPlainDoor(t)
	export := must(rabbit.ReadExport(strings.NewReader("\uFEFF" + strings.ReplaceAll(definitions, "\n", "\r\n"))))
	if got := kindsAndNames(export.Omissions); got != "user app; shovel s; " || len(export.Vhosts["other"].Queues) != 1 || !export.Vhosts["other"].SetsDefaultQueueType() {
		t.Errorf("the file gave %s and %+v", got, export.Vhosts)
	}
	for range 2 {
		report := must(d.vhost().Import(t.Context(), export.Vhosts["/"]))
		got := fmt.Sprint(report.Exchanges, report.Queues, report.Bindings, report.Policies, " ", kindsAndNames(report.Refused), kindsAndNames(report.Omitted))
		if want := `1 1 2 2 exchange odd; binding odd to billing by ""; policy high; queue billing; `; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	if s := must(d.ns.Subscriptions.Get("billing")); s.TTL != time.Minute || s.Forward.Topic != "dead" || s.Limit != nil {
		t.Errorf("the policy gave %+v", s)
	}
	ch := d.channel()
	d.check(ch.declare("billing", amqp091.Table{argQueueType: quorum, "x-message-ttl": 90000}))
	ch.send("amq.fanout", "", "unmatched", amqp091.Table{"n": 2})
	ch.send("amq.fanout", "", "matched", amqp091.Table{"n": 1})
	ch.want("billing", "matched")

	d.check(ch.declare("later", nil))
	ch.send("", "later", "pushed out", nil)
	ch.send("", "later", "kept", nil)
	ch.want("later", "kept")
}

func TestFilesThatAreNoExportAreRefused(t *testing.T) {
	for text, words := range map[string]string{
		"":   "JSON",
		"[]": "the file cannot be this array",
		"{\"queues\": [\n{\"durable\": \"yes\"}]}": "line 2: durable cannot be this string",
		"{\"queues\": [\n{},\n]}":                  "line 3: invalid character ']'",
		"{\"queues\": [{\"name\": \"caf\xe9\"}]}":  "UTF-8",
		`{"topics": []}`:                           `no "exchanges"`,
	} {
		if _, err := rabbit.ReadExport(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

type endlessSpace struct{}

func (endlessSpace) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{' '}, len(p))), nil
}

func TestADefinitionsFileIsBounded(t *testing.T) {
	brokertest.NeedsFullSize(t)
	t.Parallel()
	padded := func(size int64) error {
		return errorOf(rabbit.ReadExport(io.LimitReader(io.MultiReader(strings.NewReader(definitions), endlessSpace{}), size)))
	}
	if err := padded(admin.MaxImportBytes); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if err := padded(math.MaxInt64); err == nil || !strings.Contains(err.Error(), "the limit") {
		t.Errorf("far past it: %v", err)
	}
}
