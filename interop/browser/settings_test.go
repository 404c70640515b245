package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"waybill/client"
	"waybill/interop/harness"
)

func (b *tab) choose(name, value string) {
	b.t.Helper()
	b.do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf("void (document.querySelector('main select[name=%q]').value = %q)", name, value)))
}

func (b *tab) keepsSecret() {
	b.t.Helper()
	if page := run(b, chromedp.Evaluate[string]("document.documentElement.outerHTML")); strings.Contains(page, "hush") {
		b.t.Errorf("a secret is in %s", run(b, chromedp.Location()))
	}
}

func TestAnExpiredCredentialIsReplacedInTheBrowser(t *testing.T) {
	t.Parallel()
	warehouse := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := r.Header.Get("Authorization"); token != "Bearer hush-new" {
			http.Error(w, "this token has expired: "+token, http.StatusUnauthorized)
		}
	}))
	defer warehouse.Close()
	w, c := startWaybill(t)
	must(c.PutSubscription(t.Context(), client.Subscription{Name: "warehouse", Bindings: shipments, Push: &client.Push{
		URL: warehouse.URL + "/hush-path", Secret: "hush-signing", Headers: map[string]string{"Authorization": "Bearer hush-old"},
	}}))

	b := newTab(t)
	b.open(w.URL() + "/topic?name=shipments")
	b.click("#publish")
	b.fill("key", "parcel-7"+kb.Enter)
	b.see(`[data-key="warehouse"]`, "this token has expired")
	b.click(`[data-key="warehouse"] a`)
	b.see("#settings", "Authorization")
	b.click("#test-push")
	b.see("h1", "Send a test push")
	b.click("#confirm")
	b.see("#result", "401")
	b.keepsSecret()
	b.audit("test-push")

	b.click(".crumbs a:last-child")
	b.click("#rotate")
	b.see("h1", "Rotate the secrets of warehouse")
	b.keepsSecret()
	b.audit("rotate")
	b.fill("push.headers.Authorization", "Bearer hush-new"+kb.Enter)
	b.see("#plan", "Header Authorization")
	b.click("#try")
	b.see("#result", "accepted with 200")
	b.keepsSecret()
	b.audit("review")
	if result := must(c.TestPush(t.Context(), "warehouse", client.TestEvent{})); result.Accepted || result.Class != client.Auth {
		t.Errorf("before saving, a test push gave %+v", result)
	}
	b.click("#confirm")
	b.see("#notice", "Saved.")
	b.see("#heading", "1 delivered")

	b.click("#delete")
	b.see("#plan", "0 pending records")
	b.audit("delete")
	b.click("#confirm")
	b.see("main", "No subscriptions yet")
}

func TestTheBindingFormFollowsTheTopicAndCreatesOnce(t *testing.T) {
	t.Parallel()
	w, c := startWaybill(t)
	shown := map[string]string{"topic": "Pattern", "direct": "Type", "fanout": "every event to every binding", "hash": "Weight", "headers": "NAME=VALUE"}
	for routing := range shown {
		must(c.PutTopic(t.Context(), client.Topic{Name: routing, Routing: routing}))
	}
	b := newTab(t)
	b.open(w.URL() + "/new-subscription")
	for routing := range shown {
		b.choose("topic", routing)
		text := b.text("#new-binding")
		for other, words := range shown {
			if strings.Contains(text, words) != (other == routing) {
				t.Errorf("for %s routing the form says: %s", routing, text)
			}
		}
	}
	b.choose("topic", "headers")
	b.fill("name", "europe")
	b.fill("headers", "region=eu")
	b.fill("start", "latest")
	at := b.middle("#confirm")
	for count := range int64(2) {
		for _, kind := range []input.DispatchMouseEventType{"mousePressed", "mouseReleased"} {
			must(chromedp.Call(b.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{Type: kind, X: at[0], Y: at[1], Button: "left", ClickCount: count + 1}))
		}
	}
	b.see("#settings", "events with the headers region=eu")
}

// It runs alone, since all tabs share the cookies of 127.0.0.1.
func TestSigningInAndOut(t *testing.T) {
	w := harness.StartForTest(t, harness.Options{
		Settings: "users:\n- {name: ops, secret: ops-secret, roles: [admin]}\n- {name: viewer, secret: viewer-secret, roles: [view]}\n",
	})
	c := must(client.New(w.URL(), client.Options{Secret: "ops-secret"}))
	defer c.Close()
	must(c.PutSubscription(t.Context(), client.Subscription{Name: "email"}))

	b := newTab(t)
	b.open(w.URL() + "/subscription?name=email")
	b.fill("user", "viewer")
	b.fill("secret", "wrong"+kb.Enter)
	b.see("#error", "wrong")
	b.audit("sign-in")
	b.fill("secret", "viewer-secret"+kb.Enter)
	b.see("h1", "email")
	b.see("#view-only", "role admin")
	b.await(`!document.querySelector("main :is(button, .button)")`)
	b.audit("viewer")

	b.click("#sign-out")
	b.see("h1", "Sign in")
	b.open(w.URL() + "/subscription?name=email")
	b.fill("user", "ops")
	b.fill("secret", "ops-secret"+kb.Enter)
	b.click("#pause")
	b.see("#notice", "Paused.")
	b.see("#activity", "ops")
	if err := c.Resume(t.Context(), "email", ""); err != nil {
		t.Fatal(err)
	}
	// The update that shows the button takes the banner away.
	b.await(`document.querySelector("#pause")`)
	if run(b, chromedp.Evaluate[bool](`document.querySelector("#notice") !== null`)) {
		t.Error("the page still says that the subscription is paused")
	}

	b.do(chromedp.Evaluate[chromedp.Void](`void fetch("/sign-out", {method: "POST"})`))
	b.see("#stale", "no longer signed in")
}
