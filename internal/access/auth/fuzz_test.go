package auth

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// FuzzGlob holds a glob to the regular expression that it stands for.
func FuzzGlob(f *testing.F) {
	f.Add(`shop.*.?\*`, "shop.a/b.é*")
	f.Add("*a*?b", "aab")
	part := regexp.MustCompile(`(?s)\\.|.`)
	f.Fuzz(func(t *testing.T, glob, name string) {
		if !Match(Literal(name), name) {
			t.Fatalf("%q does not match its own literal", name)
		}
		got := Match(glob, name)
		if prefix, _ := Prefix(glob); got && !strings.HasPrefix(name, prefix) {
			t.Fatalf("%q matches %q, which lacks its prefix %q", glob, name, prefix)
		}
		if len(glob) > 255 || !utf8.ValidString(glob) || !utf8.ValidString(name) {
			return
		}
		expression := part.ReplaceAllStringFunc(glob, func(s string) string {
			switch s {
			case "*":
				return ".*"
			case "?":
				return "."
			case `\`:
				return `\z.` // It escapes nothing, so nothing matches.
			}
			return regexp.QuoteMeta(strings.TrimPrefix(s, `\`))
		})
		if want := regexp.MustCompile(`(?s)\A` + expression + `\z`).MatchString(name); got != want {
			t.Errorf("%q on %q: want %v", glob, name, want)
		}
	})
}

// FuzzCredentials tries its input as a session, an Authorization header and the hash of a password.
func FuzzCredentials(f *testing.F) {
	now := time.Unix(1<<30, 0)
	users, err := NewUsers(User{Name: "ann", Secret: "a secret that the fuzzer has not seen", Roles: Admin})
	if err != nil {
		f.Fatal(err)
	}
	f.Add((&User{Name: "ann", Secret: "another"}).Session(now.Add(time.Hour)))
	f.Add(users.List()[0].Session(now))
	f.Add("Basic YW5uOg==")
	f.Add("Bearer ann")
	f.Add(strings.Repeat("A", 48))
	f.Fuzz(func(t *testing.T, text string) {
		bySession, _ := users.Session(text, now)
		byHeader, _ := users.Request(&http.Request{Header: http.Header{"Authorization": {text}}})
		if bySession != nil || byHeader != nil || PasswordHash(text).matches("password") {
			t.Errorf("%q logged in", text)
		}
	})
}
