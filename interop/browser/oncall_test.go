package browser

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"waybill/client"
	"waybill/interop/harness"
)

// startWaybill runs the real program, with a topic named shipments.
func startWaybill(t *testing.T) (*harness.Waybill, *client.Client) {
	w := harness.StartForTest(t, harness.Options{})
	c := must(client.New(w.URL(), client.Options{}))
	t.Cleanup(c.Close)
	must(c.PutTopic(t.Context(), client.Topic{Name: "shipments"}))
	return w, c
}

var shipments = []client.Binding{{Topic: "shipments"}}

func TestFromTheAlertToTheRepair(t *testing.T) {
	t.Parallel()
	var fixed atomic.Bool
	received := make(chan string, 10)
	warehouse := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Waybill-Version") == "2" && !fixed.Load() {
			http.Error(w, "unknown payload version 2", http.StatusUnprocessableEntity)
			return
		}
		body, _ := io.ReadAll(r.Body)
		received <- string(body)
	}))
	defer warehouse.Close()

	w, c := startWaybill(t)
	must(c.PutSubscription(t.Context(), client.Subscription{Name: "email", Bindings: shipments}))
	must(c.PutSubscription(t.Context(), client.Subscription{
		Name: "warehouse", Bindings: shipments, Objective: client.Duration(time.Second), Push: &client.Push{URL: warehouse.URL},
	}))
	b := newTab(t)
	b.open(w.URL())
	b.see("#heading", "None of 2 needs attention")

	must(c.PublishBatch(t.Context(), "shipments", []client.Event{
		{Key: "parcel-7", Version: "2", Body: []byte("packed")}, {Key: "parcel-7", Version: "1", Body: []byte("sent")},
	}))
	// Nothing reloads the page: the alert must arrive by itself, and the warehouse move to the top.
	b.see("#alerts", "warehouse")
	b.see("#subscriptions tbody tr", "warehouse")
	b.click("#alerts a")
	b.see("h1", "warehouse")
	b.see("#diagnosis", "invalid_payload")
	b.see("#diagnosis", "unknown payload version 2")
	b.see("#blocked", "parcel-7")

	b.click("#dead [data-row]")
	b.see("#body", "packed")
	b.see(`[data-key="warehouse"]`, "Dead letter")
	b.see(`[data-key="email"]`, "waits on a worker")
	eventPage := run(b, chromedp.Location())

	fixed.Store(true)
	b.click(`[data-key="warehouse"] button`)
	b.see("#notice", "Redrove 1 dead letter.")
	b.see("h1", "Healthy")
	b.see("#activity", "redrive")
	if first, second := <-received, <-received; first != "packed" || second != "sent" {
		t.Errorf("the warehouse got %q, then %q", first, second)
	}
	b.open(eventPage)
	b.see(`[data-key="warehouse"] .pill`, "Delivered")
	b.see(`[data-key="warehouse"] summary`, "2 attempts")
}

func TestARedriveTakesWhatItShowedHoweverOftenItIsClicked(t *testing.T) {
	t.Parallel()
	w, c := startWaybill(t)
	must(c.PutSubscription(t.Context(), client.Subscription{Name: "school", Bindings: shipments}))
	die := func(count int) {
		for _, d := range must(c.Receive(t.Context(), "school", client.ReceiveOptions{Max: count})) {
			must(c.Nack(t.Context(), "school", client.Failure{Class: client.InvalidPayload}, d.Receipt))
		}
	}
	must(c.PublishBatch(t.Context(), "shipments", make([]client.Event, 203)))
	die(3)
	b := newTab(t)
	b.open(w.URL() + "/redrive?name=school")
	b.see("#confirm", "Redrive 3")
	die(200)

	b.click("#confirm")
	b.await(`document.querySelector("#notice, main [role=alert]")`)
	if stats := must(c.Subscription(t.Context(), "school")).Stats; stats.DeadLettered != 203 {
		t.Fatalf("Redrive 3 redrove %d", 203-stats.DeadLettered)
	}
	b.see("main [role=alert]", "Nothing was redriven")
	b.see("#confirm", "Redrive 203")

	// In a double click the server gets the form twice, and the browser shows only the second answer.
	b.do(chromedp.Evaluate[chromedp.Void](`(() => {
		const form = document.querySelector("main form");
		fetch(form.action, {method: "POST", body: new URLSearchParams(new FormData(form))}).then(() => window.sent = true);
	})()`))
	b.await("window.sent")
	b.click("#confirm")
	b.see("#notice", "Redrove 203 dead letters.")
}

func TestMarkupStaysText(t *testing.T) {
	t.Parallel()
	markup := func(where string) string {
		return fmt.Sprintf(`"'></title></pre></svg><img class=planted src=x onerror=alert(1)><script class=planted>alert(1)</script>%s&amp;`, where)
	}
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, markup("reply"), http.StatusBadRequest)
	}))
	defer receiver.Close()
	w, c := startWaybill(t)
	topic, name := markup("topic"), markup("name")
	must(c.PutTopic(t.Context(), client.Topic{Name: topic}))
	must(c.PutSubscription(t.Context(), client.Subscription{Name: name, Bindings: []client.Binding{{Topic: topic}}, Push: &client.Push{URL: receiver.URL}}))

	b := newTab(t)
	shows := func(selector string, places ...string) {
		t.Helper()
		for _, place := range places {
			b.see(selector, markup(place))
		}
		if run(b, chromedp.Evaluate[bool](`document.querySelector(".planted") !== null`)) {
			t.Fatalf("markup became an element at %s", run(b, chromedp.Location()))
		}
	}
	b.open(w.URL())
	shows("#subscriptions", "name")
	b.click("[data-row]")
	shows("#settings", "topic")
	// What follows reaches the page through a live update.
	must(c.Publish(t.Context(), topic, client.Event{
		Key: markup("key"), Type: markup("type"), Headers: map[string]string{"note": markup("header")}, Body: []byte(markup("body")),
	}))
	shows("#dead", "key", "type", "reply")
	b.click("#dead [data-row]")
	shows("#body", "body")
	shows("main", "name", "topic", "key", "type", "header", "reply")
	b.click("#content dd a")
	shows("#events", "key", "body")
	b.open(w.URL() + "/search?q=" + url.QueryEscape(markup("key")))
	shows("main", "key", "name", "topic", "reply")
	b.click("td a.button")
	shows("main .facts", "name")
	b.click("#confirm")
	b.see("#notice", "Discarded 1 record.")
	shows("#activity", "name")
	b.open(w.URL() + "/subscription?name=" + url.QueryEscape("<b class=planted>"))
	b.see("#error", "<b class=planted>")
}

func TestCreateAndOperateByKeyboard(t *testing.T) {
	t.Parallel()
	const secret = "correct-horse-battery-staple"
	w := harness.StartForTest(t, harness.Options{Env: []string{"WAYBILL_ADMIN_SECRET=" + secret}})
	c := must(client.New(w.URL(), client.Options{Secret: secret}))
	defer c.Close()

	b := newTab(t)
	b.open(strings.Replace(w.URL(), "//", "//admin:"+secret+"@", 1))
	b.see("main", "No subscriptions yet")
	b.click(".empty .button")
	b.fill("name", "orders"+kb.Enter)
	b.see("main", "The log is empty")
	b.click("#heading .button")
	b.fill("name", "billing")
	b.fill("objective", "soon"+kb.Enter)
	b.see("main [role=alert]", "not a duration")
	b.fill("objective", strings.Repeat(kb.Backspace, 4)+"5m"+kb.Enter)
	b.see("#charts", "against an objective of 5m")

	b.click("#pause")
	b.see("h1", "Paused")
	b.see("#activity", "admin")
	// Neither the focus nor what is typed may be lost to an update.
	b.do(chromedp.Focus(chromedp.ID("resume")))
	placed := must(c.Publish(t.Context(), "orders", client.Event{Key: "customer-1", Body: []byte("an order")}))
	b.see("#oldest", "customer-1")
	b.press(kb.Enter)
	b.see("#notice", "Resumed.")

	b.click("#oldest header a")
	b.fill("key", "half typed")
	must(c.Publish(t.Context(), "orders", client.Event{Key: "customer-2"}))
	b.see(".records", "customer-2")
	b.await(`document.activeElement.value === "half typed"`)

	b.click("h1")
	b.press("jjk" + kb.Enter)
	b.see("#body", "an order")
	b.shortcut("/")
	b.press("customer-2" + kb.Enter)
	b.see("h1", "Key customer-2")
	b.shortcut("/")
	b.press(placed.ID + kb.Enter)
	b.see("#body", "an order")

	w.Kill()
	b.see("#stale", "The server does not answer.")
}

func TestAnotherSiteCannotPause(t *testing.T) {
	t.Parallel()
	w, c := startWaybill(t)
	must(c.PutSubscription(t.Context(), client.Subscription{Name: "email", Bindings: shipments}))
	other := httptest.NewServer(http.HandlerFunc(func(page http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(page, `<!doctype html><form method="post" action="%s/pause"><input name="name" value="email"><button>Win</button></form>`, w.URL())
	}))
	defer other.Close()

	b := newTab(t)
	b.open(other.URL)
	b.click("button")
	b.see("body", "another site may not write")
	if must(c.Subscription(t.Context(), "email")).Stats.Paused {
		t.Error("the form of another origin paused the subscription")
	}
}
