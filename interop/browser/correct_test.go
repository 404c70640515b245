package browser

import (
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/door/dashboard"
	"waybill/internal/event"
)

func TestCorrectingADeadLetter(t *testing.T) {
	t.Parallel()
	registry := brokertest.NewRegistry(t, broker.Options{})
	ns := must(registry.Namespace(t.Context(), broker.DefaultNamespace))
	server := httptest.NewServer(dashboard.New(dashboard.Config{Directory: registry}))
	t.Cleanup(server.Close)
	must(ns.Subscriptions.Put(t.Context(), "warehouse", func(*catalog.Subscription, bool) error { return nil }))
	// It starts and ends with a line break, which a text area is apt to lose or change.
	const broken = "\n{\"note\": \"</textarea> é\",\n \"weight\": 2\n"
	id := must(ns.Publish(t.Context(), broker.Publication{Subscription: "warehouse", Events: []event.Event{{Body: []byte(broken)}}}))[0].ID
	receive := func() delivery.Delivery {
		return must(ns.Workers.Receive(t.Context(), "warehouse", delivery.ReceiveOptions{}))[0]
	}
	refusal := ledger.Outcome{Action: ledger.Nack, Class: ledger.InvalidPayload, Status: 422, Excerpt: "unexpected end of JSON"}
	must(ns.Workers.Settle(t.Context(), "warehouse", refusal, receive().Receipt))

	b := newTab(t)
	b.open(server.URL + "/event?id=" + id.String())
	b.click("a.correct")
	b.see(".correction", "unexpected end of JSON")
	b.audit("correct")
	b.click("textarea")
	b.do(chromedp.Evaluate[chromedp.Void](`document.querySelector("textarea").setSelectionRange(1e6, 1e6)`))
	b.press("}")
	b.click("#confirm")
	b.see("#notice", "Redrove 1 dead letter")
	if got := string(receive().Event.Body); got != broken+"}" {
		t.Errorf("the subscriber got %q", got)
	}

	b.open(server.URL + "/event?id=" + id.String())
	b.see("a.correct", "was corrected")
	b.click("a.correct")
	b.see("#corrections", "via dashboard")
	b.see("#corrected", "2\n}")
	b.audit("corrected")
}
