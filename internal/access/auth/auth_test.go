package auth_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	"waybill/internal/access/auth"
)

var (
	root     = auth.User{Name: "root", Secret: "root-secret", Namespace: auth.AllNamespaces, Roles: auth.Admin}
	producer = auth.User{Name: "producer", Secret: "producer:secret", Namespace: "orders", Roles: auth.Publish | auth.View}
)

func newUsers(t *testing.T, users ...auth.User) *auth.Users {
	t.Helper()
	set, err := auth.NewUsers(users...)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func basic(name, secret string) string {
	r := httptest.NewRequest("GET", "/", nil)
	r.SetBasicAuth(name, secret)
	return r.Header.Get("Authorization")
}

func TestRequest(t *testing.T) {
	users := newUsers(t, root, producer)
	for header, want := range map[string]string{
		basic("producer", "producer:secret"): "producer",
		"Bearer root-secret":                 "root",
		"bearer  producer:secret":            "producer",
		"":                                   "",
		"Bearer ":                            "",
		"Bearer root-secre":                  "",
		"Token root-secret":                  "",
		basic("root", "producer:secret"):     "",
		basic("", "root-secret"):             "",
		basic("root", ""):                    "",
	} {
		r := httptest.NewRequest("GET", "/", nil)
		r.Header.Set("Authorization", header)
		user, err := users.Request(r)
		if want == "" && !errors.Is(err, auth.ErrUnauthenticated) || want != "" && (err != nil || user.Name != want) {
			t.Errorf("Authorization %q: got %v, %v; want user %q", header, user, err, want)
		}
	}
}

func TestLookupGivesTheSecret(t *testing.T) {
	users := newUsers(t, root, producer)
	if user, err := users.Lookup("producer"); err != nil || user.Secret != producer.Secret {
		t.Errorf("got %v, %v", user, err)
	}
	if _, err := users.Lookup("nobody"); !errors.Is(err, auth.ErrUnauthenticated) {
		t.Errorf("an unknown name gave %v", err)
	}
}

func TestNoUsersAcceptsAnything(t *testing.T) {
	for _, users := range []*auth.Users{nil, newUsers(t)} {
		user, err := users.Basic("guest", "whatever")
		if err != nil || !users.Open() || !user.Can(auth.Admin) {
			t.Fatalf("got %v, %v", user, err)
		}
		if namespace, err := user.Resolve("any"); namespace != "any" || err != nil {
			t.Errorf("got namespace %q, %v", namespace, err)
		}
	}
}

func TestRoles(t *testing.T) {
	if !root.Can(auth.Consume) || !producer.Can(auth.Consume|auth.Publish) {
		t.Error("an admin has every role, and one of several is enough")
	}
	err := producer.Require(auth.Admin | auth.Consume)
	if !errors.Is(err, auth.ErrForbidden) || !strings.Contains(err.Error(), "admin or consume") {
		t.Errorf("got %v", err)
	}
}

func TestResolve(t *testing.T) {
	plain := auth.User{Name: "plain", Roles: auth.Admin}
	for _, c := range []struct {
		user            auth.User
		requested, want string
	}{
		{root, "", "default"}, {root, "orders", "orders"},
		{producer, "", "orders"}, {producer, "orders", "orders"}, {producer, "default", ""}, {producer, "*", ""},
		{plain, "", "default"}, {plain, "orders", ""},
	} {
		got, err := c.user.Resolve(c.requested)
		if got != c.want || errors.Is(err, auth.ErrForbidden) != (c.want == "") {
			t.Errorf("%s asking for %q: got %q, %v; want %q", c.user, c.requested, got, err, c.want)
		}
	}
}

func TestBadUsersAreRefused(t *testing.T) {
	for want, user := range map[string]auth.User{
		"used twice":      {Name: "root", Secret: "s", Roles: auth.View},
		"no space, colon": {Name: "a:b", Secret: "s", Roles: auth.View},
		"one line":        {Name: "a", Roles: auth.View},
		"same secret":     {Name: "a", Secret: root.Secret, Roles: auth.View},
		"one role":        {Name: "a", Secret: "s"},
		"only an admin":   {Name: "a", Secret: "s", Roles: auth.View, Namespace: auth.AllNamespaces},
	} {
		if _, err := auth.NewUsers(root, user); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), root.Secret) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPrintingAUserHidesTheSecret(t *testing.T) {
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v", root, &root)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "user", root)
	if err := json.NewEncoder(&out).Encode(root); err != nil || strings.Contains(out.String(), root.Secret) {
		t.Errorf("got %s, %v", &out, err)
	}
}
