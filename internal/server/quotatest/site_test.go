// Package quotatest tries namespaces and their quotas on a real server, through the real clients of every door.
package quotatest

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/server"
)

// site is a server whose clock stands still, with the namespace shop. That has a topic orders, and
// a subscription jobs that takes it. root is an admin of all, owner of shop, sender only publishes and worker only consumes.
type site struct {
	*testing.T
	*server.Server
	clock       *brokertest.Clock
	root, owner *client.Client
}

func secretOf(user string) string { return "the-secret-of-" + user }

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func limit(n int64) *int64 { return &n }

func start(t *testing.T, q client.Quota) *site {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	s := &site{T: t, clock: brokertest.NewClock()}
	settings := server.LocalSettings(t.TempDir())
	settings.Clock, settings.Alerts.Interval = s.clock.Now, 100*time.Millisecond
	settings.Users = []server.UserSettings{
		{Name: "root", Secret: secretOf("root"), Namespace: auth.AllNamespaces, Roles: []auth.Role{auth.Admin}},
		{Name: "owner", Secret: secretOf("owner"), Namespace: "shop", Roles: []auth.Role{auth.Admin}},
		{Name: "sender", Secret: secretOf("sender"), Namespace: "shop", Roles: []auth.Role{auth.Publish}},
		{Name: "worker", Secret: secretOf("worker"), Namespace: "shop", Roles: []auth.Role{auth.Consume}},
	}
	s.serve(settings)
	s.setQuota(q)
	sure(s.owner.PutTopic(t.Context(), client.Topic{Name: "orders"}))
	sure(s.owner.PutSubscription(t.Context(), client.Subscription{Name: "jobs", Bindings: []client.Binding{{Topic: "orders"}}}))
	return s
}

func (s *site) serve(settings *server.Settings) {
	started := sure(server.Start(s.Context(), settings))
	s.Cleanup(func() { _ = started.Close() })
	s.Server = started
	s.root, s.owner = s.clientOf("root", -1), s.clientOf("owner", -1)
}

func (s *site) restart() {
	s.check(s.Close())
	s.serve(s.Settings)
}

func (s *site) clientOf(user string, retryFor time.Duration) *client.Client {
	c := sure(client.New(s.URL(), client.Options{Secret: secretOf(user), RetryFor: retryFor}))
	s.Cleanup(c.Close)
	return c
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) setQuota(q client.Quota) {
	sure(s.root.PutNamespace(s.Context(), client.Namespace{Name: "shop", Quota: q}))
}

func (s *site) shop() client.Namespace { return sure(s.root.Namespace(s.Context(), "shop")) }

func (s *site) publish(c *client.Client, bytes int) error {
	_, err := c.Publish(s.Context(), "orders", client.Event{Body: make([]byte, bytes)})
	return err
}

func (s *site) wantStatus(err error, status int, text string) {
	s.Helper()
	if client.StatusOf(err) != status || !strings.Contains(err.Error(), text) {
		s.Errorf("got %v, want %d with %q", err, status, text)
	}
}

// call checks the status, and that the answer holds each piece.
func (s *site) call(user, request, body string, status int, pieces ...string) http.Header {
	s.Helper()
	method, path, _ := strings.Cut(request, " ")
	r := sure(http.NewRequestWithContext(s.Context(), method, s.URL()+path, strings.NewReader(body)))
	r.SetBasicAuth(user, secretOf(user))
	if r.Close = true; strings.Contains(body, "=") {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	response, err := (&http.Transport{}).RoundTrip(r)
	s.check(err)
	defer response.Body.Close()
	answer := string(sure(io.ReadAll(response.Body)))
	for _, piece := range append(pieces, "") {
		if response.StatusCode != status || !strings.Contains(answer, piece) {
			s.Fatalf("%s: want %d with %q, got %d %.3000s", request, status, piece, response.StatusCode, answer)
		}
	}
	return response.Header
}

func (s *site) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

func receive[T any](s *site, from <-chan T) T {
	s.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(30 * time.Second):
		panic(s.Name() + " waited in vain")
	}
}

func (s *site) dialAMQP(user string) (*amqp.Connection, error) {
	conn, err := amqp.Dial("amqp://" + user + ":" + secretOf(user) + "@" + s.Addr(broker.DoorAMQP) + "/shop")
	if err == nil {
		s.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) })
	}
	return conn, err
}

func (s *site) kafka(opts ...kgo.Opt) *kgo.Client {
	k := sure(kgo.NewClient(append(opts, kgo.SeedBrokers(s.Addr(broker.DoorKafka)), kgo.DisableClientMetrics(),
		kgo.SASL(plain.Auth{User: "owner", Pass: secretOf("owner")}.AsMechanism()), kgo.MetadataMinAge(20*time.Millisecond),
		kgo.DefaultProduceTopic("orders"), kgo.ProducerBatchCompression(kgo.NoCompression()))...))
	s.Cleanup(k.Close)
	return k
}
