package httpapi_test

import (
	"strings"
	"testing"

	"waybill/client"
	"waybill/internal/access/auth"
)

func TestOnlyAnAdminSeesAPushURLsUserPathAndQuery(t *testing.T) {
	d := openDoor(t, auth.User{Name: "a", Secret: "a", Roles: auth.Admin}, auth.User{Name: "v", Secret: "v", Roles: auth.View})
	const path, admin, viewer = " /v1/subscriptions/hook", "Authorization: Bearer a", "Authorization: Bearer v"
	shown := func(user string) string { return decode[client.Subscription](d.ok("GET"+path, "", user)).Push.URL }
	stored := func() string { return must(d.ns.Subscriptions.Get("hook")).Push.URL }

	for given, want := range map[string][2]string{
		"https://hush:pw@a.example/in?token=hush": {"https://hush:xxxxx@a.example/in?token=hush", "https://xxxxx@a.example/xxxxx?xxxxx"},
		"https://a.example/in?hush#hush":          {"https://a.example/in?hush#hush", "https://a.example/xxxxx?xxxxx"},
		"https://hush@a.example/a%2Fb":            {"https://xxxxx@a.example/a%2Fb", "https://xxxxx@a.example/xxxxx"},
		"https://a.example/T0/hush":               {"https://a.example/T0/hush", "https://a.example/xxxxx"},
		"https://a.example/":                      {"https://a.example/", "https://a.example/"},
	} {
		d.ok("PUT"+path, `{"push": {"url": "`+given+`"}}`, admin)
		equal(t, "what an admin and a viewer see", [2]string{shown(admin), shown(viewer)}, want)
		equal(t, "a secret in the list", strings.Contains(d.ok("GET /v1/subscriptions", "", viewer).text, "hush"), false)
		d.ok("PUT"+path, d.ok("GET"+path, "", viewer).text, admin)
		equal(t, "after a viewer's copy is put back", stored(), given)
		d.ok("PUT"+path, d.ok("GET"+path, "", admin).text, admin)
		equal(t, "after an admin's copy is put back", stored(), given)
		d.refused(403, "admin", "POST"+path+"/plan", `{"push": {"url": "`+given+`"}}`, viewer)
		equal(t, "a secret in the actions", strings.Contains(d.ok("GET /v1/actions", "", viewer).text, "hush"), false)
	}

	d.ok("PUT"+path, `{"push": {"url": "https://u:pw@a.example/in?token=hush"}}`, admin)
	d.refused(422, "none", "PUT"+path, `{"push": {"url": "https://b.example/in?xxxxx"}}`, admin)
	d.refused(422, "none", "PUT"+path, `{"push": {"url": "https://xxxxx@b.example/in"}}`, admin)
	d.ok("PUT"+path, `{"push": {"url": "https://xxxxx@a.example/moved?xxxxx"}}`, admin)
	equal(t, "after a change of path", stored(), "https://u:pw@a.example/moved?token=hush")
	d.refused(422, "none", "PUT"+path, `{"push": {"url": "https://b.example/xxxxx"}}`, admin)
	d.refused(422, "none", "PUT /v1/subscriptions/copy", `{"push": {"url": "https://a.example/xxxxx"}}`, admin)
	d.ok("PUT"+path, `{"push": {"url": "https://a.example/xxxxx?v=2"}}`, admin)
	equal(t, "after a change of query", stored(), "https://a.example/moved?v=2")
}
