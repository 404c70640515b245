package management_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"

	"waybill/interop/harness"
)

// tools each work in a virtual host of their own.
var tools = map[string]func(*testing.T, broker){"rabbit-hole": runRabbitHole, "rabbitmqadmin": runRabbitMQAdmin, "flower": runFlower}

// runRabbitHole makes, reads back and removes things as Terraform's provider does.
func runRabbitHole(t *testing.T, b broker) {
	const vhost = "hole"
	c, err := rabbithole.NewClient("http://"+b.management, "guest", "guest")
	must(t, err)
	sent := func(response *http.Response, err error) http.Header {
		t.Helper()
		must(t, err)
		must(t, response.Body.Close())
		return response.Header
	}
	want := func(what string, got any, err error, ok bool) {
		t.Helper()
		if err != nil || !ok {
			t.Errorf("%s: %+v, %v", what, got, err)
		}
	}
	//nolint:bodyclose // sent closes each
	location := func() string {
		sent(c.PutVhost(vhost, rabbithole.VhostSettings{Description: "Terraform's", Tags: rabbithole.VhostTags{"a", "b"}, DefaultQueueType: "quorum"}))
		sent(c.DeclareExchange(vhost, "orders", rabbithole.ExchangeSettings{Type: "headers", Durable: true}))
		sent(c.DeclareQueue(vhost, "billing", rabbithole.QueueSettings{Type: "classic", Durable: true, Arguments: map[string]any{"x-max-length": 10}}))
		sent(c.PutPolicy(vhost, "ttl", rabbithole.Policy{Pattern: "^bill", ApplyTo: "queues", Definition: rabbithole.PolicyDefinition{"message-ttl": 600000}}))
		return sent(c.DeclareBinding(vhost, rabbithole.BindingInfo{
			Source: "orders", Destination: "billing", DestinationType: "queue", RoutingKey: "a.#", Arguments: map[string]any{"paid": true},
		})).Get("Location")
	}()
	key, err := url.PathUnescape(path.Base(location))
	must(t, err)

	v, err := c.GetVhost(vhost)
	must(t, err)
	want("vhost", v, nil, v.Description == "Terraform's" && v.DefaultQueueType == "quorum" && slices.Equal(v.Tags, []string{"a", "b"}))
	e, err := c.GetExchange(vhost, "orders")
	want("exchange", e, err, e != nil && e.Type == "headers" && e.Durable && e.Vhost == vhost)
	p, err := c.GetPolicy(vhost, "ttl")
	want("policy", p, err, p != nil && p.ApplyTo == "queues" && p.Definition["message-ttl"] == 600000.0)
	bindings, err := c.ListQueueBindingsBetween(vhost, "orders", "billing")
	if err != nil || len(bindings) != 1 || bindings[0].PropertiesKey != key {
		t.Fatalf("bindings %+v, %v; want the key %s", bindings, err, key)
	}
	published, err := c.PublishToExchange(vhost, "orders", rabbithole.PublishOptions{
		Payload: "one", PayloadEncoding: "string", Properties: map[string]any{"headers": map[string]any{"paid": true}},
	})
	want("publish", published, err, published != nil && published.Routed)

	conn, channel := b.dial(t, vhost)
	_, err = channel.Consume("billing", "till", false, false, false, false, nil)
	must(t, err)
	eventually(t, "the queue shows its consumer", func() bool {
		q, err := c.GetQueue(vhost, "billing")
		must(t, err)
		return q.MessagesUnacknowledged == 1 && q.Policy == "ttl" && q.Arguments["x-max-length"] == 10.0 && q.ConsumerDetails != nil && len(*q.ConsumerDetails) == 1
	})
	consumers, err := c.ListConsumersIn(vhost)
	if err != nil || len(consumers) != 1 {
		t.Fatalf("consumers %+v, %v", consumers, err)
	}
	ch, err := c.GetChannel(consumers[0].ChannelDetails.Name)
	want("channel", ch, err, ch != nil && ch.Vhost == vhost)
	page, err := c.PagedListQueuesWithParametersIn(vhost, url.Values{"page": {"1"}})
	want("page", page, err, page.TotalCount == 1)
	definitions, err := c.ListVhostDefinitions(vhost)
	want("definitions", definitions, err, definitions != nil && len(*definitions.Queues) == 1)
	alarms, err := c.HealthCheckAlarms()
	want("alarms", alarms, err, alarms.Ok())
	must(t, errors.Join(
		errorOf(c.Overview()), errorOf(c.Whoami()), errorOf(c.ListNodes()), errorOf(c.GetClusterName()), errorOf(c.ListVhosts()), errorOf(c.ListUsers()),
		errorOf(c.ListPermissions()), errorOf(c.ListExchanges()), errorOf(c.ListQueues()), errorOf(c.ListBindings()), errorOf(c.ListPolicies()),
		errorOf(c.ListConnections()), errorOf(c.ListChannels()), errorOf(c.ListDefinitions()), errorOf(c.HealthCheckVirtualHosts()),
	))

	//nolint:bodyclose // sent closes each
	func() {
		sent(c.UploadVhostDefinitions(definitions, vhost))
		sent(c.CloseConnection(consumers[0].ChannelDetails.ConnectionName))
		eventually(t, "the connection has closed", conn.IsClosed)
		sent(c.PurgeQueue(vhost, "billing"))
		sent(c.DeleteBinding(vhost, bindings[0]))
		bindings, err = c.ListQueueBindingsBetween(vhost, "orders", "billing")
		want("bindings after the deletion", bindings, err, len(bindings) == 0)
		sent(c.DeletePolicy(vhost, "ttl"))
		sent(c.DeleteQueue(vhost, "billing"))
		sent(c.DeleteExchange(vhost, "orders"))
	}()
	_, err = c.GetQueue(vhost, "billing")
	missing, _ := errors.AsType[rabbithole.ErrorResponse](err)
	want("a deleted queue", err, nil, missing.StatusCode == http.StatusNotFound)

	sent(c.DeleteVhost(vhost)) //nolint:bodyclose // sent closes it
	missing, _ = errors.AsType[rabbithole.ErrorResponse](errorOf(c.GetVhost(vhost)))
	want("a deleted virtual host", missing, nil, missing.StatusCode == http.StatusNotFound)
}

func errorOf[T any](_ T, err error) error { return err }

func tool(t *testing.T, elem ...string) string {
	t.Helper()
	full, err := harness.Tool(elem...)
	must(t, err)
	return full
}

func runRabbitMQAdmin(t *testing.T, b broker) {
	scripts, _ := filepath.Glob(filepath.Join(tool(t, "rabbitmq"), "lib/rabbitmq/plugins/rabbitmq_management-*/priv/www/cli/rabbitmqadmin"))
	if len(scripts) != 1 {
		t.Fatalf("found %q for RabbitMQ's rabbitmqadmin", scripts)
	}
	host, port, _ := net.SplitHostPort(b.management)
	home := t.TempDir()
	run := func(line string) string {
		t.Helper()
		args := append([]string{scripts[0], "-H", host, "-P", port, "-V", "admin", "-f", "tsv"}, strings.Fields(line)...)
		cmd := exec.CommandContext(t.Context(), tool(t, "management", "python/bin/python"), args...)
		cmd.Dir, cmd.Env = home, []string{"HOME=" + home}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("rabbitmqadmin %s: %v\n%s", line, err, out)
		}
		return string(out)
	}
	for _, step := range []struct{ line, want string }{
		{"declare vhost name=admin", "vhost declared"},
		{"declare exchange name=orders type=topic", "exchange declared"},
		{`declare queue name=billing arguments={"x-max-length":5}`, "queue declared"},
		{"declare binding source=orders destination=billing routing_key=order.#", "binding declared"},
		{`declare policy name=ttl pattern=^bill definition={"message-ttl":600000} priority=2 apply-to=queues`, "policy declared"},
		{`publish exchange=orders routing_key=order.new payload=hello properties={"priority":1}`, "Message published\n"},
		{"publish routing_key=nobody payload=lost", "NOT routed"},
		{"get queue=billing", "order.new\torders\t0\thello\t5\tstring"},
		{"list bindings", "orders\tbilling\torder.#"},
		{"list policies", "ttl"},
		{"list exchanges", "orders\ttopic"},
		{"list users", "administrator"},
		{"list nodes", "disc"},
		{"show overview", "4.2."},
		{"export saved.json", "Exported"},
		{"purge queue name=billing", "queue purged"},
		{"delete binding source=orders destination=billing destination_type=queue properties_key=order.%23", "binding deleted"},
		{"delete queue name=billing", "queue deleted"},
		{"import saved.json", "Uploaded"},
		{"list queues name arguments.x-max-length", "billing\t5"},
	} {
		if out := run(step.line); !strings.Contains(out, step.want) {
			t.Errorf("rabbitmqadmin %s printed\n%s\nwhich lacks %q", step.line, out, step.want)
		}
	}
}

// runFlower reads the lengths that Flower's broker page shows, which it gets from the management API.
func runFlower(t *testing.T, b broker) {
	const vhost = "flower"
	b.put(t, "vhosts/"+vhost, `{}`)
	address := harness.FreeAddr()
	host, port, _ := net.SplitHostPort(address)
	celery := func(ctx context.Context, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, tool(t, "management", "python/bin/celery"), append([]string{"--broker", b.url(vhost)}, args...)...)
		cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "FLOWER_UNAUTHENTICATED_API=true")
		return cmd
	}
	flower, err := harness.StartProcess(
		celery(context.Background(), "flower", "--address="+host, "--port="+port, "--broker_api=http://guest:guest@"+b.management+"/api/"),
		filepath.Join(t.TempDir(), "flower.log"))
	must(t, err)
	t.Cleanup(flower.Kill)
	if out, err := celery(t.Context(), "call", "shop.send_receipt").CombinedOutput(); err != nil {
		t.Fatalf("celery call: %v\n%s", err, out)
	}
	must(t, flower.AwaitPort(t.Context(), address))
	page := func(path string) []byte {
		response, err := http.Get("http://" + address + path)
		must(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		must(t, err)
		if response.StatusCode != http.StatusOK {
			t.Fatalf("%s: %d %s\n%s", path, response.StatusCode, text, flower.Log())
		}
		return text
	}
	eventually(t, "Flower shows the waiting task", func() bool {
		var lengths struct {
			Queues []struct {
				Name     string
				Messages int
			} `json:"active_queues"`
		}
		must(t, json.Unmarshal(page("/api/queues/length"), &lengths))
		return len(lengths.Queues) == 1 && lengths.Queues[0].Name == "celery" && lengths.Queues[0].Messages == 1
	})
	if html := string(page("/broker")); !strings.Contains(html, "<td>celery</td>") {
		t.Errorf("the broker page lacks the queue:\n%s", html)
	}
}
