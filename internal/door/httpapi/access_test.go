package httpapi_test

import (
	"encoding/base64"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"waybill/internal/access/auth"
	"waybill/internal/door/httpapi"
)

var roles = []auth.Role{auth.Admin, auth.Publish, auth.Consume, auth.View}

// guardedDoor has, in the default namespace, a user for each role whose secret is the role's name,
// and a topic and a subscription called "thing". The user "stranger" is an admin elsewhere.
func guardedDoor(t *testing.T) *door {
	users := []auth.User{{Name: "stranger", Secret: "stranger", Namespace: "elsewhere", Roles: auth.Admin}}
	for _, role := range roles {
		users = append(users, auth.User{Name: role.String(), Secret: role.String(), Roles: role})
	}
	d := openDoor(t, users...)
	d.ok("PUT /v1/topics/thing", "", as("admin"))
	d.ok("PUT /v1/subscriptions/thing", `{"bindings": [{"topic": "thing"}]}`, as("admin"))
	return d
}

func as(secret string) string { return "Authorization: Bearer " + secret }

func lineOf(route httpapi.Route) string {
	path := strings.Replace(route.Path, "{namespace}", "default", 1)
	return route.Method + " " + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(path, "thing")
}

func TestEveryRouteRefusesWhomItShould(t *testing.T) {
	d := guardedDoor(t)
	for _, route := range d.api.Routes() {
		line := lineOf(route)
		d.refused(401, "credentials", line, "")
		d.refused(401, "credentials", line, "", as("wrong"))
		d.refused(403, "no access", line, "", as("stranger"), "Waybill-Namespace: default")
		if route.Scope == httpapi.WholeServer {
			d.refused(403, "every namespace", line, "", as("admin"))
		}
		for _, role := range roles[1:] {
			if route.Role&role == 0 {
				d.refused(403, "needs the role", line, "", as(role.String()))
			} else if status := d.do(line, "", as(role.String())).status; route.Scope != httpapi.WholeServer && (status == 401 || status == 403) {
				t.Errorf("%s: %d for the role %s", line, status, role)
			}
		}
		if route.Method != "GET" {
			d.refused(403, "another site", line, "", as("admin"), "Sec-Fetch-Site: cross-site")
			d.refused(403, "another site", line, "", as("admin"), "Origin: https://site.example")
		}
	}
}

// The test above trusts each route's role, so this one states the policy apart from the table.
func TestWritesNeedTheirRole(t *testing.T) {
	for _, route := range openDoor(t).api.Routes() {
		want := auth.Admin
		switch route.Path[strings.LastIndex(route.Path, "/")+1:] {
		case "events", "batch":
			want = auth.Publish
		case "receive", "ack", "nack", "extend", "release":
			want = auth.Consume
		case "transact": // Each half of its body needs its own: see TestTransactNeedsTheRoleOfEachHalf.
			want = auth.Publish | auth.Consume
		}
		if route.Method == "GET" && route.Role&auth.Publish != 0 {
			t.Errorf("a publisher may read %s", route.Path)
		} else if route.Method != "GET" && route.Role != want {
			t.Errorf("%s %s needs %s, want %s", route.Method, route.Path, route.Role, want)
		}
	}
}

func TestAnotherNamespacesUserSeesAndChangesNothing(t *testing.T) {
	d := guardedDoor(t)
	id := decode[struct{ ID string }](d.ok("POST /v1/topics/thing/events", "private", as("publish"))).ID
	before := d.ok("GET /v1/subscriptions/thing", "", as("view")).text
	for _, route := range d.api.Routes() {
		line := lineOf(route)
		if strings.Contains(route.Path, "{id}") {
			line = strings.Replace(line, "thing", id, 1)
		}
		if route.Method == "GET" {
			if a := d.do(line, "", as("stranger")); a.status == 200 && (strings.Contains(a.text, `"thing"`) || strings.Contains(a.text, id)) {
				t.Errorf("%s shows a stranger %s", line, a.text)
			}
		}
	}
	for _, route := range d.api.Routes() {
		d.do(lineOf(route), "", as("stranger"))
	}
	equal(t, "the subscription", d.ok("GET /v1/subscriptions/thing", "", as("view")).text, before)
}

func TestBasicAuth(t *testing.T) {
	d := guardedDoor(t)
	basic := func(pair string) string {
		return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(pair))
	}
	d.ok("GET /v1/topics", "", basic("view:view"))
	d.refused(401, "credentials", "GET /v1/topics", "", basic("admin:view"))
	if challenge := d.do("GET /v1/topics", "").header.Get("WWW-Authenticate"); !strings.HasPrefix(challenge, "Basic ") {
		t.Errorf("the challenge is %q", challenge)
	}
	d.ok("GET /v1/topics", "", as("view"), "Host: broker.example")
}

func TestWithNoUsersOnlyLoopbackNamesAreServed(t *testing.T) {
	d := openDoor(t)
	for _, route := range d.api.Routes() {
		d.refused(403, "add a user", lineOf(route), "", "Host: site.example:7420")
	}
	for _, host := range []string{"127.0.0.1.site.example", "localhost.site.example", "notlocalhost", "192.0.2.1"} {
		d.refused(403, "add a user", "GET /v1/topics", "", "Host: "+host)
	}
	for _, host := range []string{"localhost", "LOCALHOST:7420", "[::1]:7420", "127.0.0.2:80", "app.localhost"} {
		d.ok("PUT /v1/topics/t", "", "Host: "+host, "Origin: http://"+host)
	}
}

func TestTheHeaderChoosesTheNamespace(t *testing.T) {
	d := openDoor(t)
	d.ok("PUT /v1/topics/t", "", "Waybill-Namespace: other")
	d.refused(404, `"t"`, "GET /v1/topics/t", "")
	d.ok("GET /v1/topics/t", "", "Waybill-Namespace: other")

	for path, want := range map[string]string{"/v1/topics/%2F": "other", "/openapi.json": "", "/v1/nothing": ""} {
		r := httptest.NewRequest("GET", d.url+path, nil)
		r.Header.Set("Waybill-Namespace", "other")
		got, _ := d.api.NamespaceOf(r)
		equal(t, "the namespace of "+path, got, want)
	}
}
