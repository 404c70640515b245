package browser

import (
	"testing"

	"github.com/chromedp/chromedp/kb"

	"waybill/client"
	"waybill/interop/harness"
)

func TestMakeRotateAndDeleteAUser(t *testing.T) {
	w := harness.StartForTest(t, harness.Options{Settings: "users:\n- {name: ops, secret: ops-secret, roles: [admin]}\n"})
	c := must(client.New(w.URL(), client.Options{Secret: "ops-secret"}))
	defer c.Close()
	b := newTab(t)
	b.open(w.URL() + "/users")
	b.fill("user", "ops")
	b.fill("secret", "ops-secret"+kb.Enter)
	b.see("#users", "from the settings")
	b.audit("users")

	b.click("#new-user")
	b.see("h1", "New user")
	b.audit("new-user")
	b.fill("name", "acme")
	b.click(`input[name="may.0"][value="view"]`)
	b.fill("subscriptions.0", "acme-*")
	b.click("#create")
	b.see("main", "not shown again")
	if made := must(c.User(t.Context(), "acme")); len(made.Grants) != 1 || made.Grants[0].Subscriptions[0] != "acme-*" {
		t.Errorf("the user is %+v", made)
	}

	b.open(w.URL() + "/user?name=acme")
	b.audit("user")
	b.click("#rotate")
	b.see("main", "The previous secret stops working")
	b.open(w.URL() + "/user?name=acme")
	b.click(`input[name="sure"]`)
	b.click("#delete")
	b.see("#notice", "Deleted.")
}
