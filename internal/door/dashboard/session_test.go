package dashboard

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"waybill/internal/access/auth"
)

func (s *site) signIn(user, secret, next string) reply {
	return s.send(newRequest(http.MethodPost, "sign-in", url.Values{"user": {user}, "secret": {secret}, "next": {next}}))
}

func (s *site) inSession(token, method, address string) reply {
	r := newRequest(method, address, nil)
	r.Header.Set("Accept", "text/html,application/xhtml+xml")
	r.AddCookie(&http.Cookie{Name: sessionCookie, Value: token})
	return s.send(r)
}

func TestASessionWorksOnAnyNodeWhileItsUserAndSecretLast(t *testing.T) {
	s, other := newSite(t, testUsers...), newSite(t, testUsers...)
	s.signIn("ops", "wrong", "").says(http.StatusUnauthorized, "The name or the secret is wrong")
	s.signIn("worker", "worker-secret", "").says(http.StatusForbidden, "needs the role view")
	cookie := sure(http.ParseSetCookie(s.signIn("ops", "ops-secret", "").says(http.StatusSeeOther).Header().Get("Set-Cookie")))
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || strings.Contains(cookie.Value, "ops-secret") {
		t.Errorf("the cookie is %v", cookie)
	}
	token := cookie.Value
	other.inSession(token, http.MethodGet, "topics").says(http.StatusOK, "ops", "Sign out", "New topic")
	other.inSession(token, http.MethodGet, "ns/other/").says(http.StatusForbidden, "Sign in as another user")
	forwarded := newRequest(http.MethodGet, "topics", nil)
	forwarded.AddCookie(cookie)
	if name, ok := other.pages.NamespaceOf(forwarded); !ok || name != "default" {
		t.Errorf("the namespace is %q, %v", name, ok)
	}

	ops, parts := testUsers[1], strings.Split(token, ".")
	root := strings.Split(testUsers[0].Session(time.Now()), ".")[0]
	for _, bad := range []string{"", token + "x", ops.Session(time.Now().Add(-time.Second)), root + "." + parts[1] + "." + parts[2], parts[0] + ".9" + parts[1] + "." + parts[2]} {
		s.inSession(bad, http.MethodGet, "").says(http.StatusUnauthorized, "Your session has ended")
	}

	reload := func(users ...auth.User) {
		if err := s.pages.config.Users.Replace(sure(auth.NewUsers(users...))); err != nil {
			t.Fatal(err)
		}
	}
	reload(auth.User{Name: "ops", Secret: "ops-secret", Roles: auth.View})
	s.inSession(token, http.MethodGet, "topics").says(http.StatusOK, "You may only view").omits("New topic")
	s.inSession(token, http.MethodPost, "new-topic?name=x").says(http.StatusForbidden)
	reload(auth.User{Name: "ops", Secret: "changed", Roles: auth.Admin})
	s.inSession(token, http.MethodPost, "new-topic?name=x").says(http.StatusUnauthorized, "Nothing was changed")
	reload(testUsers[0])
	s.inSession(token, http.MethodGet, "").says(http.StatusUnauthorized)
}

func TestOnlyABrowserIsSparedTheBasicChallenge(t *testing.T) {
	s := newSite(t, testUsers...)
	for want, answer := range map[string]reply{"Basic ": s.get(""), "Bearer": s.inSession("", http.MethodGet, ""), "Basic r": s.inSession("", http.MethodGet, "?auth=basic")} {
		if got := answer.Header().Get("WWW-Authenticate"); !strings.HasPrefix(got, want) {
			t.Errorf("the challenge is %q, want %s", got, want)
		}
	}
	s.send(as("ops", newRequest(http.MethodGet, "", nil))).says(http.StatusOK).omits("Sign out")
}

func TestSigningInLeadsOnlyToAPage(t *testing.T) {
	s := newSite(t, testUsers...)
	for next, want := range map[string]string{
		"/ns/default/topic?name=a%20b": "/ns/default/topic?name=a%20b", "https://other.example/topics": "/topics",
		"//other.example": "/", `/\other.example`: "/", "///other.example": "/", "javascript:x": "/", "/pause?name=a": "/", "": "/",
	} {
		s.expect(next, s.signIn("ops", "ops-secret", next).Header().Get("Location"), want)
	}
}
