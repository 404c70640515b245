// Package userstest tests stored users and encrypted secrets through real clients of every door.
package userstest

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/server"
)

const (
	rootSecret = "the-secret-of-the-settings"
	patience   = 20 * time.Second
)

type site struct {
	*testing.T
	*server.Server
	root *client.Client
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func settingsOf(dir, adminSecret string) *server.Settings {
	settings := server.LocalSettings(dir)
	settings.AdminSecret = adminSecret
	return settings
}

func start(t *testing.T, settings *server.Settings) site {
	t.Helper()
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	running, err := server.Start(t.Context(), settings)
	ok(t, err)
	t.Cleanup(func() { _ = running.Close() })
	s := site{T: t, Server: running}
	s.root = s.as(settings.AdminSecret)
	return s
}

func (s site) as(secret string) *client.Client {
	c := must(client.New(s.URL(), client.Options{Secret: secret, RetryFor: -1}))
	s.Cleanup(c.Close)
	return c
}

func (s site) add(name, namespace string, roles ...string) (secret string) {
	return must(s.root.PutUser(s.Context(), client.User{Name: name, Namespace: namespace, Roles: roles})).Secret
}

func (s site) wantStatus(err error, status int) {
	s.Helper()
	if client.StatusOf(err) != status {
		s.Errorf("got %v, want status %d", err, status)
	}
}

func failureOf[T any](_ T, err error) error { return err }

// ask sends "METHOD /path" with basic authentication, and returns the answer's body.
func (s site) ask(name, secret, request, body string, status int) string {
	s.Helper()
	method, path, _ := strings.Cut(request, " ")
	r := must(http.NewRequestWithContext(s.Context(), method, s.URL()+path, strings.NewReader(body)))
	r.SetBasicAuth(name, secret)
	if !strings.HasPrefix(body, "{") {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	answer, err := http.DefaultClient.Do(r)
	ok(s.T, err)
	defer answer.Body.Close()
	text := string(must(io.ReadAll(answer.Body)))
	if answer.StatusCode != status {
		s.Errorf("%s: got %d %s, want %d", request, answer.StatusCode, text, status)
	}
	return text
}

func (s site) wantIn(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q is not in %s", part, text)
		}
	}
}

func (s site) dialAMQP(name, secret string) (*amqp.Connection, error) {
	conn, err := amqp.Dial("amqp://" + url.UserPassword(name, secret).String() + "@" + s.Addr(broker.DoorAMQP))
	if err == nil {
		s.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (s site) kafka(mechanism sasl.Mechanism) *kgo.Client {
	k := must(kgo.NewClient(kgo.SeedBrokers(s.Addr(broker.DoorKafka)), kgo.SASL(mechanism), kgo.DisableClientMetrics(), kgo.RequestRetries(0)))
	s.Cleanup(k.Close)
	return k
}

// logins tries each way of logging in.
func (s site) logins(name, secret string) map[string]error {
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	overKafka := func(mechanism sasl.Mechanism) error {
		return failureOf(kmsg.NewPtrMetadataRequest().RequestWith(ctx, s.kafka(mechanism)))
	}
	queues := sqs.New(sqs.Options{
		Region: "us-east-1", BaseEndpoint: new("http://" + s.Addr(broker.DoorSQS)), RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(name, secret, ""),
	})
	return map[string]error{
		"bearer": failureOf(s.as(secret).Topics(ctx)),
		"amqp":   failureOf(s.dialAMQP(name, secret)),
		"plain":  overKafka(plain.Auth{User: name, Pass: secret}.AsMechanism()),
		"scram":  overKafka(scram.Auth{User: name, Pass: secret}.AsSha256Mechanism()),
		"sigv4":  failureOf(queues.ListQueues(ctx, &sqs.ListQueuesInput{})),
	}
}

func (s site) wantLogins(name, secret string, accepted bool) {
	s.Helper()
	for way, err := range s.logins(name, secret) {
		if (err == nil) != accepted {
			s.Errorf("%s by %s: got %v", name, way, cmp.Or[any](err, "a login"))
		}
	}
}

func (s site) await(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

// backUp returns a backup of the whole server.
func (s site) backUp(c *client.Client) []byte {
	answer, err := c.Open(s.Context(), http.MethodGet, "/v1/backup", nil, nil)
	ok(s.T, err)
	defer answer.Body.Close()
	return must(io.ReadAll(answer.Body))
}
