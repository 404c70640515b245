package httpapi_test

import (
	"testing"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
)

func TestActionsSayWhoDidWhatNewestFirst(t *testing.T) {
	d := openDoor(t, auth.User{Name: "ops", Secret: "ops-secret", Roles: auth.Admin})
	const ops, warehouse = "Authorization: Bearer ops-secret", "/v1/subscriptions/warehouse"
	d.ok("PUT /v1/topics/shipments", "", ops)
	d.ok("PUT "+warehouse, `{"bindings": [{"topic": "shipments"}]}`, ops)
	d.ok("POST /v1/topics/shipments/events", "packed", ops)
	d.ok("POST "+warehouse+"/discard", `{"all": true}`, ops)
	d.ok("POST "+warehouse+"/discard", `{"all": true, "dry_run": true}`, ops)

	type page struct {
		Actions []audit.Action
		Next    string
	}
	const list = "GET /v1/actions?subscription=warehouse&limit=1"
	first := decode[page](d.ok(list, "", ops))
	latest := first.Actions[0]
	equal(t, "its time", latest.At.UnixMilli(), d.clock.Now().UnixMilli())
	equal(t, "the latest action", latest,
		audit.Action{At: latest.At, User: "ops", Via: "api", Verb: audit.Discard, Subscription: "warehouse", Detail: "all", Count: 1})

	second := decode[page](d.ok(list+"&cursor="+first.Next, "", ops))
	equal(t, "the one before", second.Actions[0].Verb, audit.Create)
	equal(t, "the last page's next", second.Next, "")
	equal(t, "all actions", len(decode[page](d.ok("GET /v1/actions", "", ops)).Actions), 3)
}
