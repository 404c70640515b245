package grantstest

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/access/auth"
	"waybill/internal/door/kafka/kafkatest"
	"waybill/internal/server"
)

// owner made everything. Like all else that a probe has no right to, it has "theirs" in its name.
const owner = "theirs-admin"

func secretOf(user string) string { return "secret-of-" + user }

// world is a server with things named mine-* and theirs-*, which share a topic and a key.
type world struct {
	t      *testing.T
	server *server.Server
	http   *http.Client
	kafka  map[string]*kafkatest.Conn
	amqp   map[string]*amqp091.Connection
	// values are what $NAME stands for in a row.
	values map[string]string
}

func start(t *testing.T, users map[string]probe) *world {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	settings := server.LocalSettings(t.TempDir())
	settings.Users = []server.UserSettings{{Name: owner, Secret: secretOf(owner), Roles: []auth.Role{auth.Admin}}}
	for name, p := range users {
		settings.Users = append(settings.Users, server.UserSettings{Name: name, Secret: secretOf(name), Grants: p.grants()})
	}
	w := &world{t: t, kafka: map[string]*kafkatest.Conn{}, amqp: map[string]*amqp091.Connection{}, values: map[string]string{}}
	var err error
	w.server, err = server.Start(t.Context(), settings)
	w.check(err)
	w.http = &http.Client{Transport: &http.Transport{}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	t.Cleanup(func() {
		w.http.CloseIdleConnections()
		_ = w.server.Close()
	})

	w.must("PUT /v1/topics/theirs-t", `{}`)
	w.values["HIDDEN"] = w.publish("theirs-t")
	w.must("PUT /v1/subscriptions/theirs-f", `{"forward":{"subscription":"mine-q"}}`)
	w.must("PUT /v1/topics/theirs-u", `{"alternate":"mine-t"}`)
	w.kafkaOf(owner).Committed(kafkatest.Commit("theirs-g", "theirs-t", 0, 0))
	w.askKafka(owner, "InitProducerID", `{"TransactionalID":"theirs-x","TransactionTimeoutMillis":60000}`)
	w.amqpOf(owner)
	w.restore()
	return w
}

func (p probe) grants() (grants []auth.Grant) {
	for _, n := range p {
		g := auth.Grant{May: []auth.Right{n.right}}
		*map[auth.Kind]*[]string{auth.Topic: &g.Topics, auth.Subscription: &g.Subscriptions, auth.Group: &g.Groups}[n.kind] = []string{n.name}
		grants = append(grants, g)
	}
	return grants
}

// restore undoes what an allowed operation may have done.
func (w *world) restore() {
	w.call(owner, "DELETE /v1/subscriptions/mine-new", "")
	w.call(owner, "DELETE /v1/topics/mine-new", "")
	w.must("PUT /v1/topics/mine-t", `{}`)
	w.must("PUT /v1/topics/mine-u", `{}`)
	w.must("PUT /v1/subscriptions/mine-s", `{"bindings":[{"topic":"mine-t"}]}`)
	w.must("PUT /v1/subscriptions/mine-d", `{}`)
	w.must("PUT /v1/subscriptions/mine-f", `{"forward":{"subscription":"mine-d"}}`)
	w.must("PUT /v1/subscriptions/theirs-s", `{"bindings":[{"topic":"mine-t"},{"topic":"theirs-t"}]}`)
	if status, _ := w.call(owner, "GET /v1/subscriptions/mine-q", ""); status != http.StatusOK {
		w.must("PUT /v1/subscriptions/mine-q", `{}`)
	}
	_, answer := w.askAWS(owner, "sns", "Subscribe", "TopicArn=$TOPIC:mine-t&Protocol=sqs&Endpoint=$QUEUE:mine-q")
	arn := regexp.MustCompile(`arn:[^<]+`).FindString(answer)
	if _, records := w.call(owner, "GET /v1/events/$EVENT/deliveries", ""); arn != w.values["SUBSCRIPTION"] || !strings.Contains(records, "mine-s") {
		w.values["SUBSCRIPTION"], w.values["EVENT"] = arn, w.publish("mine-t")
		w.askAWS(owner, "sns", "Subscribe", "TopicArn=$TOPIC:mine-t&Protocol=sqs&Endpoint=$QUEUE:theirs-f")
	}
	if status, _ := w.call(owner, "GET /v1/groups/mine-g", ""); status != http.StatusOK {
		w.kafkaOf(owner).Committed(kafkatest.Commit("mine-g", "mine-t", 0, 0))
	}
}

func (w *world) publish(topic string) (id string) {
	var placed struct{ Events []struct{ ID string } }
	w.check(json.Unmarshal([]byte(w.must("POST /v1/topics/"+topic+"/batch", `{"events":[{"key":"k","body":"body of `+topic+`"}]}`)), &placed))
	return placed.Events[0].ID
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) expand(text string) string {
	pairs := []string{"$TOPIC", "arn:aws:sns:us-east-1:000000000000", "$QUEUE", "arn:aws:sqs:us-east-1:000000000000"}
	for name, value := range w.values {
		pairs = append(pairs, "$"+name, value)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// call takes a method and a path, such as "GET /metrics".
func (w *world) call(user, request, body string) (status int, answer string) {
	w.t.Helper()
	method, path, _ := strings.Cut(w.expand(request), " ")
	r, err := http.NewRequestWithContext(w.t.Context(), method, w.server.URL()+path, strings.NewReader(w.expand(body)))
	w.check(err)
	r.SetBasicAuth(user, secretOf(user))
	r.Header.Set("Content-Type", "application/json")
	if body != "" && body[0] != '{' {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return w.send(r)
}

func (w *world) send(r *http.Request) (status int, answer string) {
	w.t.Helper()
	resp, err := w.http.Do(r)
	w.check(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	w.check(err)
	if resp.StatusCode == http.StatusInternalServerError {
		w.t.Errorf("%s %s: %s %.300s", r.Method, r.URL, resp.Status, body)
	}
	return resp.StatusCode, string(body)
}

func (w *world) must(request, body string) string {
	w.t.Helper()
	status, answer := w.call(owner, request, body)
	if status >= http.StatusBadRequest {
		w.t.Fatalf("%s: %d %s", request, status, answer)
	}
	return answer
}
