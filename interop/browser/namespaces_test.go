package browser

import (
	"testing"

	"waybill/client"
)

func TestMakeLimitAndDeleteANamespace(t *testing.T) {
	w, c := startWaybill(t)
	b := newTab(t)
	b.open(w.URL() + "/namespaces")
	b.click("#new")
	b.see("h1", "New namespace")
	b.audit("new-namespace")
	b.fill("name", "shop")
	b.fill("topics", "1")
	b.click("#save")
	b.see("#namespaces", "0 of 1")

	tenant := must(client.New(w.URL(), client.Options{Namespace: "shop"}))
	must(tenant.PutTopic(t.Context(), client.Topic{Name: "orders"}))
	if _, err := tenant.PutTopic(t.Context(), client.Topic{Name: "more"}); err == nil {
		t.Error("a second topic was made")
	}
	b.open(w.URL() + "/namespaces")
	b.see("#namespaces", "refusing")
	b.audit("namespaces")

	b.click(`a[href^="delete-namespace"]`)
	b.see("#plan", "1 topic with 0 events")
	b.audit("delete-namespace")
	b.click("#confirm")
	b.see("#notice", "Deleted.")
	if left := must(c.Namespaces(t.Context())); len(left) != 1 {
		t.Errorf("%+v are left", left)
	}
}
