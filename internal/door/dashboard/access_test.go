package dashboard

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

var testUsers = []auth.User{
	{Name: "root", Secret: "root-secret", Roles: auth.Admin, Namespace: auth.AllNamespaces},
	{Name: "ops", Secret: "ops-secret", Roles: auth.Admin},
	{Name: "viewer", Secret: "viewer-secret", Roles: auth.View},
	{Name: "worker", Secret: "worker-secret", Roles: auth.Publish | auth.Consume},
	{Name: "neighbour", Secret: "neighbour-secret", Roles: auth.Admin, Namespace: "other"},
}

func as(user string, r *http.Request) *http.Request {
	r.SetBasicAuth(user, user+"-secret")
	return r
}

// eachRoute calls try for every method of every page, with a request that means the subscription
// named private, which has a dead letter.
func eachRoute(s *site, try func(page *servedPage, request func(prefix string) *http.Request)) {
	s.subscribe("private")
	id := s.publish("a-private-key").String()
	s.answer("private", 1, ledger.InvalidPayload)
	fields := url.Values{
		"name": {"private"}, "id": {id}, "q": {id}, "state": {"dead_lettered"}, "from": {"earliest"}, "count": {"1"}, "counted_at": {"9999999999999"},
	}
	for _, page := range s.pages.pages {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			if serve, _ := page.handler(method); serve != nil {
				try(page, func(prefix string) *http.Request {
					return newRequest(method, prefix+page.Path+"?"+fields.Encode(), nil)
				})
			}
		}
	}
}

func (s *site) expectStatus(why string, r *http.Request, status int) reply {
	s.t.Helper()
	answer := s.send(r)
	if answer.Code != status {
		s.t.Errorf("%s %s with %s: status %d, want %d", r.Method, r.URL.Path, why, answer.Code, status)
	}
	return answer
}

func (s *site) expectUntouched() {
	s.t.Helper()
	actions, _, err := audit.List(s.t.Context(), s.ns, audit.Query{})
	if stats := s.stats("private"); err != nil || len(actions) > 0 || stats.DeadLettered != 1 || !stats.PausedAt.IsZero() {
		s.t.Errorf("a refused request had an effect: %+v, %+v, %v", actions, stats, err)
	}
}

func TestEveryRouteRefusesStrangersWrongRolesAndOtherNamespaces(t *testing.T) {
	s := newSite(t, testUsers...)
	eachRoute(s, func(_ *servedPage, request func(string) *http.Request) {
		challenge := s.expectStatus("no user", request(""), http.StatusUnauthorized).Header().Get("WWW-Authenticate")
		if !strings.HasPrefix(challenge, "Basic ") {
			t.Errorf("the challenge is %q, so a browser would not ask", challenge)
		}
		s.expectStatus("an unknown user", as("nobody", request("")), http.StatusUnauthorized)
		s.expectStatus("the wrong role", as("worker", request("")), http.StatusForbidden)
		if r := request(""); r.Method == http.MethodPost {
			s.expectStatus("the role view", as("viewer", r), http.StatusForbidden)
		}

		s.expectStatus("another namespace in the path", as("neighbour", request("ns/default/")), http.StatusForbidden)
		byHeader := as("neighbour", request(""))
		byHeader.Header.Set("Waybill-Namespace", "default")
		s.expectStatus("another namespace in the header", byHeader, http.StatusForbidden)
		// In their own namespace the same names and ids lead to nothing of ours.
		s.send(as("neighbour", request(""))).omits("a-private-key")
	})
	s.expectUntouched()
}

func TestCrossSiteWritesAndForeignHostsAreRefused(t *testing.T) {
	s := newSite(t)
	eachRoute(s, func(_ *servedPage, request func(string) *http.Request) {
		rebound := request("")
		rebound.Host = "rebound.example"
		s.expectStatus("a foreign host", rebound, http.StatusForbidden)
		for name, value := range map[string]string{"Sec-Fetch-Site": "cross-site", "Origin": "https://other.example"} {
			if r := request(""); r.Method == http.MethodPost {
				r.Header.Set(name, value)
				s.expectStatus(name, r, http.StatusForbidden)
			}
		}
	})
	s.expectUntouched()
}

func TestLookingChangesNothingAndOffersAViewerNoForm(t *testing.T) {
	s := newSite(t, testUsers...)
	eachRoute(s, func(page *servedPage, request func(string) *http.Request) {
		if request("").Method != http.MethodGet {
			return
		}
		if admin := s.send(as("ops", request(""))); (admin.Code == http.StatusForbidden) != page.WholeServer || admin.Code >= 500 {
			t.Errorf("%s: status %d", request("").URL.Path, admin.Code)
		}
		answer := s.send(as("viewer", request("")))
		for _, button := range []string{`id="confirm"`, "formaction", "Redrive</button>"} {
			answer.omits(button)
		}
		answer.omits(" style=")
		if policy := answer.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("the policy is %q", policy)
		}
	})
	s.expectUntouched()
	s.get("pause?name=private").says(http.StatusMethodNotAllowed)
}

func TestAnAdminOfAllNamespacesChoosesOneByItsAddress(t *testing.T) {
	s := newSite(t, testUsers...)
	create := as("neighbour", newRequest(http.MethodPost, "new-topic", url.Values{"name": {"theirs"}}))
	s.expectStatus("a new topic", create, http.StatusSeeOther)
	get := func(user, address string) reply { return s.send(as(user, newRequest(http.MethodGet, address, nil))) }

	get("root", "ns/other/topics").says(http.StatusOK, "theirs").omits("shipments")
	get("root", "topics").says(http.StatusOK, "default", "other", "shipments").omits("theirs")
	get("ops", "topics").omits("/ns/other/")
	get("root", "ns/mistyped/").says(http.StatusNotFound, `"mistyped" not found`)
	if names := s.pages.namespaceNames(); len(names) != 2 {
		t.Errorf("the namespaces are %v", names)
	}

	for address, want := range map[string]string{"topics": "default", "ns/other/": "other", "ns/mistyped/": "", "static/base.css": ""} {
		if name, ok := s.pages.NamespaceOf(as("root", newRequest(http.MethodGet, address, nil))); ok != (want != "") || ok && name != want {
			t.Errorf("the namespace of %s is %q, %v", address, name, ok)
		}
	}
}

func TestAPushShowsItsHostAndNoSecret(t *testing.T) {
	s := newSite(t)
	s.subscribe("hook", func(sub *catalog.Subscription) {
		sub.Push = &catalog.Push{URL: "https://hooks.example/hush?token=hush", Secret: "hush", Headers: map[string]string{"Authorization": "hush"}}
	})
	s.get("").says(http.StatusOK, "pushed to hooks.example").omits("hush")
	s.get("subscription?name=hook").says(http.StatusOK, "pushed to hooks.example").omits("hush")
	s.post("new-subscription", url.Values{"name": {"hook"}, "topic": {"shipments"}, "push.url": {"https://hooks.example/hush"}, "push.secret": {"hush"}}).says(http.StatusConflict).omits("hush")
}

func TestStaticFilesNeedNoUserAndAreRevalidated(t *testing.T) {
	s := newSite(t, testUsers...)
	again := newRequest(http.MethodGet, "static/live.js", nil)
	again.Header.Set("If-None-Match", s.get("static/live.js").says(http.StatusOK).Header().Get("ETag"))
	s.expectStatus("its ETag", again, http.StatusNotModified)
	s.get("static/../templates/layout.html").says(http.StatusNotFound)
	s.get("static/").says(http.StatusNotFound)
}

func TestAViewerDoesNotSeeThePushPathInAReply(t *testing.T) {
	s := newSite(t, testUsers...)
	s.subscribe("hook", func(sub *catalog.Subscription) {
		sub.Push = &catalog.Push{URL: "https://hooks.example/T1/hush-hush?token=hush"}
	})
	id := s.publish("a").String()
	delivery := sure(s.ns.Workers.Receive(t.Context(), "hook", delivery.ReceiveOptions{Max: 1, ForPush: true}))[0]
	reply := ledger.Outcome{Action: ledger.Nack, Class: ledger.InvalidPayload, Excerpt: `Cannot POST /T1/hush-hush {"path":"\/T1\/hush-hush"}`}
	sure(s.ns.Workers.Settle(t.Context(), "hook", reply, delivery.Receipt))

	get := func(user, address string) string {
		return s.send(as(user, newRequest(http.MethodGet, address, nil))).text()
	}
	for _, page := range s.pages.pages {
		if text := get("viewer", page.Path+"?name=hook&q=a&id="+id); strings.Contains(text, "hush") {
			t.Errorf("/%s shows the path: %s", page.Path, text)
		}
	}
	if viewer, admin := get("viewer", "event?id="+id), get("ops", "event?id="+id); !strings.Contains(viewer, "Cannot POST") || !strings.Contains(admin, reply.Excerpt) {
		t.Errorf("a viewer sees %s\nand an admin %s", viewer, admin)
	}
}

func TestOnlyAChangeCreatesANamespace(t *testing.T) {
	s := newSite(t, testUsers...)
	for _, page := range s.pages.pages {
		if answer := s.send(as("neighbour", newRequest(http.MethodGet, page.Path+"?name=a&q=a", nil))); answer.Code >= 500 {
			t.Errorf("/%s: status %d", page.Path, answer.Code)
		}
		if page.Submit != nil {
			refused := url.Values{"name": {"a"}, "partitions": {"many"}, "topic": {"missing"}, "count": {"1"}}
			if answer := s.send(as("neighbour", newRequest(http.MethodPost, page.Path, refused))); answer.Code/100 != 4 {
				t.Errorf("POST /%s: status %d", page.Path, answer.Code)
			}
		}
	}
	s.send(as("neighbour", newRequest(http.MethodGet, "", nil))).says(http.StatusOK, "No subscriptions yet")
	if names := s.pages.namespaceNames(); len(names) != 1 {
		t.Errorf("the namespaces are %v", names)
	}
	s.expectStatus("a good form", as("neighbour", newRequest(http.MethodPost, "new-topic", url.Values{"name": {"first"}})), http.StatusSeeOther)
	s.send(as("neighbour", newRequest(http.MethodGet, "activity", nil))).says(http.StatusOK, "topic first")
}
