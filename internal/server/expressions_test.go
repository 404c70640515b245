package server

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"waybill/client"
)

// startOrders has a topic named orders.
func startOrders(t *testing.T, settings *Settings) (*client.Client, func(bodies ...string)) {
	_, c := startLocal(t, settings)
	_, err := c.PutTopic(t.Context(), client.Topic{Name: "orders"})
	succeed(t, err)
	return c, func(bodies ...string) {
		for _, body := range bodies {
			_, err := c.Publish(t.Context(), "orders", client.Event{Body: []byte(body)})
			succeed(t, err)
		}
	}
}

func wantText(t *testing.T, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("got %s, want %s", text, want)
	}
}

func TestFiltersRouteAndCountTheirFailures(t *testing.T) {
	c, publish := startOrders(t, LocalSettings(t.TempDir()))
	large := []client.Binding{{Topic: "orders", Filter: "body.total > 100"}}
	_, err := c.PutTopic(t.Context(), client.Topic{Name: "large", Bindings: large})
	succeed(t, err)
	subscribe := func(name string, bindings ...client.Binding) {
		_, err := c.PutSubscription(t.Context(), client.Subscription{Name: name, Bindings: bindings, Start: client.Earliest})
		succeed(t, err)
	}
	subscribe("direct", large...)
	subscribe("behind", client.Binding{Topic: "large"})
	subscribe("hostile", client.Binding{Topic: "orders", Filter: strings.Repeat("[0,1,2,3,4,5,6,7,8,9].all(x, ", 12) + "true" + strings.Repeat(")", 12)})
	publish(`{"total": 5}`, `plain`, `{"total": 500}`)
	subscribe("late", large...)
	for _, name := range []string{"direct", "behind", "late"} {
		got, err := c.Receive(t.Context(), name, client.ReceiveOptions{Max: 10, Wait: client.Duration(20 * time.Second)})
		if succeed(t, err); len(got) != 1 || string(got[0].Body) != `{"total": 500}` {
			t.Errorf("%s got %v", name, got)
		}
	}
	for name, want := range map[string]string{"direct": "map[the body is not JSON:1]", "hostile": "map[it went over the cost limit:3]"} {
		s, err := c.Subscription(t.Context(), name)
		succeed(t, err)
		wantText(t, s.Stats.FilterFailures, want)
	}
	topic, err := c.Topic(t.Context(), "large")
	succeed(t, err)
	wantText(t, topic.Stats.FilterFailures, "map[the body is not JSON:1]")
	scrape, err := c.Open(t.Context(), http.MethodGet, "/metrics", nil, nil)
	succeed(t, err)
	defer scrape.Body.Close()
	const series = `waybill_topic_filter_failures_total{namespace="default",reason="the body is not JSON",topic="large"} 1`
	if text, _ := io.ReadAll(scrape.Body); !strings.Contains(string(text), series) {
		t.Errorf("the metrics lack %s", series)
	}

	broken := []client.Binding{{Topic: "orders", Filter: "total > 1"}}
	for _, suffix := range []string{"", "/plan"} {
		method := map[string]string{"": http.MethodPut, "/plan": http.MethodPost}[suffix]
		wantError(t, c.Do(t.Context(), method, "/v1/topics/new"+suffix, client.Topic{Bindings: broken}, nil), "undeclared reference to 'total'")
		wantError(t, c.Do(t.Context(), method, "/v1/subscriptions/new"+suffix, client.Subscription{Bindings: broken}, nil), "undeclared reference to 'total'")
		pushed := client.Subscription{Push: &client.Push{URL: "http://127.0.0.1:1", Transform: "{"}}
		wantError(t, c.Do(t.Context(), method, "/v1/subscriptions/new"+suffix, pushed, nil), "push.transform: line 1")
	}
}

func TestATransformIsSignedAndItsFailureIsADeadLetter(t *testing.T) {
	const secret = "whsec_c2VjcmV0IG9mIHRoZSB0ZXN0"
	verifier, err := webhooks.NewWebhook(secret)
	succeed(t, err)
	arrived := make(chan string, 10)
	// It is both the proxy and the endpoint. Only a request to a proxy has a whole URL.
	proxy := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		arrived <- fmt.Sprint(r.URL.IsAbs(), " ", r.Header.Get("Content-Type"), " ", string(body), " ", verifier.Verify(body, r.Header))
	}))
	defer proxy.Close()
	settings := LocalSettings(t.TempDir())
	settings.Push.Proxy = proxy.URL
	c, publish := startOrders(t, settings)
	partner := client.Subscription{Name: "partner", Bindings: []client.Binding{{Topic: "orders"}}, Push: &client.Push{
		URL: proxy.URL + "/hook", Secret: secret, Transform: `{"amount": body.total}`,
	}}
	_, err = c.PutSubscription(t.Context(), partner)
	succeed(t, err)
	publish(`{"card": "4111"}`, `{"total": 12.5, "card": "4111"}`)
	wantText(t, <-arrived, `true application/json {"amount":12.5} <nil>`)

	var dead client.RecordPage
	for deadline := time.Now().Add(time.Minute); len(dead.Deliveries) == 0 && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		dead, err = c.Records(t.Context(), "partner", client.Filter{State: client.DeadLettered}, "", 10)
		succeed(t, err)
	}
	if text, _ := json.Marshal(dead); !strings.Contains(string(text), `push.transform failed: there is no field or header \"total\"`) || !strings.Contains(string(text), "invalid_payload") {
		t.Errorf("the dead letters are %s", text)
	}

	_, err = c.Publish(t.Context(), "orders", client.Event{Key: "gone", Tombstone: true})
	succeed(t, err)
	wantText(t, <-arrived, "true   <nil>")
	_, err = c.TestPush(t.Context(), "partner", client.TestEvent{Body: `{"total": 1}`})
	succeed(t, err)
	wantText(t, <-arrived, `true application/json {"amount":1} <nil>`)

	partner.Bindings[0].Filter = `has(body.card)`
	plan, err := c.PlanSubscription(t.Context(), partner)
	succeed(t, err)
	wantText(t, plan.Trials, `[{bindings[0].filter 3 2 map[] } {push.transform 2 1 map[there is no field or header "total":1] {"amount":12.5}}]`)
	wantText(t, plan.Warnings, `[push.transform: it fails on 1 of 2 recent events, which would become dead letters: there is no field or header "total"]`)
}

func TestAPutKeepsTheExpressionsAndLoginsThatItOmits(t *testing.T) {
	c, _ := startOrders(t, LocalSettings(t.TempDir()))
	// Nothing is published, so nothing is sent to these.
	endpoint := httptest.NewTLSServer(http.NotFoundHandler())
	defer endpoint.Close()
	send := func(method, body string) (s client.Subscription, err error) {
		return s, c.Do(t.Context(), method, "/v1/subscriptions/s", json.RawMessage(strings.ReplaceAll(body, "URL", endpoint.URL)), &s)
	}
	gives := func(method, body, want string) client.Subscription {
		t.Helper()
		_, err := send(method, body)
		succeed(t, err)
		s, err := c.Subscription(t.Context(), "s")
		succeed(t, err)
		var filters []string
		for _, b := range s.Bindings {
			filters = append(filters, b.Filter)
		}
		wantText(t, fmt.Sprintf("%q %q %v %v", filters, s.Push.Transform, s.Push.TLS, s.Push.OAuth2), strings.ReplaceAll(want, "URL", endpoint.URL))
		return s
	}
	const all = `["true" "false"] "key" &{   name} &{URL id xxxxx [a]}`
	s := gives("PUT", `{"bindings": [{"topic": "orders", "filter": "true"}, {"topic": "orders", "filter": "false"}], "push": {"url": "URL",
		"transform": "key", "tls": {"server_name": "name"}, "oauth2": {"token_url": "URL", "client_id": "id", "client_secret": "hush", "scopes": ["a"]}}}`, all)
	plan, err := c.PlanSubscription(t.Context(), s)
	succeed(t, err)
	wantText(t, plan.Action, "none")
	gives("PUT", `{"bindings": [{"topic": "orders"}, {"topic": "orders"}], "lease": "1m", "push": {"url": "URL"}}`, all)
	gives("PATCH", `{"lease": "2m"}`, all)

	_, err = send("PATCH", `{"push": {"oauth2": {"token_url": "URL/other"}}}`)
	wantError(t, err, "push.oauth2.client_secret must be given")
	_, err = send("PATCH", `{"push": {"headers": {"authorization": "x"}}}`)
	wantError(t, err, "push.oauth2 sets Authorization")
	_, err = send("PATCH", `{"push": {"tls": {"cert": "cert.pem", "key": "key.pem"}}}`)
	wantError(t, err, "push.tls.cert and tls.key must be the text of a PEM")
	gives("PUT", `{"bindings": [{"topic": "orders", "filter": null}], "push": {"url": "URL", "transform": null, "tls": null, "oauth2": null}}`, `[""] "" <nil> <nil>`)
}
