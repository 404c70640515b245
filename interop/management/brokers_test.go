// Package management_test holds Waybill's management API to RabbitMQ's, with requests and with real tools.
package management_test

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/interop/harness"
	"waybill/interop/peers"
)

// patience bounds every wait. RabbitMQ's statistics lag behind what they count.
const patience = 30 * time.Second

// Both brokers have these users, with the name as the password.
const users = `users:
  - {name: guest, secret: guest, namespace: "*", roles: [admin]}
  - {name: watcher, secret: watcher, roles: [view]}
  - {name: app, secret: app, roles: [publish, consume]}
`

// broker is RabbitMQ or Waybill.
type broker struct{ name, management, amqp string }

// TestManagement starts each broker once. What looks at every virtual host runs first, and alone.
func TestManagement(t *testing.T) {
	brokers := []broker{startRabbitMQ(t), startWaybill(t)}
	for _, b := range brokers {
		b.put(t, "vhosts/%2F", `{"description": "The first"}`)
	}
	for _, name := range slices.Sorted(maps.Keys(wholeServer)) {
		t.Run(name, func(t *testing.T) { wholeServer[name](newScene(t, brokers, "/")) })
	}
	for _, name := range slices.Sorted(maps.Keys(inOneVhost)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inOneVhost[name](newScene(t, brokers, name))
		})
	}
	// Holding RabbitMQ to the same results shows that what is expected is right.
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		for _, b := range brokers {
			t.Run(name+"/"+b.name, func(t *testing.T) {
				t.Parallel()
				tools[name](t, b)
			})
		}
	}
}

func startRabbitMQ(t *testing.T) broker {
	r, err := peers.StartManagedRabbitMQ(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(r.Kill)
	b := broker{"rabbitmq", r.ManagementAddr, r.Addr}
	b.put(t, "users/watcher", `{"password": "watcher", "tags": "monitoring"}`)
	b.put(t, "permissions/%2F/watcher", `{"configure": "^$", "write": "^$", "read": "^$"}`)
	b.put(t, "users/app", `{"password": "app", "tags": "management"}`)
	b.put(t, "permissions/%2F/app", `{"configure": "^$", "write": ".*", "read": ".*"}`)
	return b
}

func startWaybill(t *testing.T) broker {
	address := harness.FreeAddr()
	w := harness.StartForTest(t, harness.Options{Settings: users, Flags: []string{"--management", address}})
	return broker{"waybill", address, w.AMQP}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

type answer struct {
	status int
	header http.Header
	text   string
}

func (a answer) decoded() (value any) {
	decoder := json.NewDecoder(strings.NewReader(a.text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return nil
	}
	return value
}

// request takes credentials as NAME:PASSWORD, and more headers as names and values in turn.
func (b broker) request(t *testing.T, credentials, method, path, body string, headers ...string) answer {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, "http://"+b.management+"/api/"+path, bytes.NewReader([]byte(body)))
	must(t, err)
	if name, password, given := strings.Cut(credentials, ":"); given {
		r.SetBasicAuth(name, password)
	}
	r.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return answer{response.StatusCode, response.Header, string(text)}
}

func (b broker) put(t *testing.T, path, body string) {
	t.Helper()
	if a := b.request(t, "guest:guest", http.MethodPut, path, body); a.status >= http.StatusBadRequest {
		t.Fatalf("PUT %s on %s: %d %s", path, b.name, a.status, a.text)
	}
}

func (b broker) url(vhost string) string {
	return "amqp://guest:guest@" + b.amqp + "/" + url.PathEscape(vhost)
}

func (b broker) dial(t *testing.T, vhost string) (*amqp.Connection, *amqp.Channel) {
	t.Helper()
	conn, err := amqp.DialConfig(b.url(vhost), amqp.Config{Heartbeat: time.Minute, Properties: amqp.Table{"connection_name": "till 4", "product": "shop"}})
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	must(t, err)
	return conn, channel
}
