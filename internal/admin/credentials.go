package admin

import (
	"cmp"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"waybill/internal/broker/catalog"
	"waybill/internal/protocol/remote"
)

// Given reports whether a request spelt out the secret at a path, such as push, headers,
// Authorization. One that it did not was kept from before, and its owner may have forgotten it.
type Given func(path ...string) bool

func (w *warnings) pushCredentials(before, after *catalog.Push, given Given) {
	if after.Bridge() != nil {
		w.remoteCredentials([]string{"push"}, before.Bridge(), after.Bridge(), given)
		return
	}
	w.addIf(before.Secret != "" && after.Secret == "", "push.secret: it is removed, so pushes are no longer signed")

	kept := slices.DeleteFunc(slices.Sorted(maps.Keys(after.Headers)), func(name string) bool { return given("push", "headers", name) })
	was, now := originOf(before.URL), originOf(after.URL)
	w.addIf(len(kept) > 0 && was != now,
		"push.headers: the stored headers (%s) that were for %s now go to another host or port, %s; give new values, or null to remove them",
		strings.Join(kept, ", "), was, now)
	w.addIf(was != now && after.OAuth2 != nil && !given("push", "oauth2", "client_secret"),
		"push.oauth2: the tokens that were for %s now go to another host or port, %s; give new settings, or null to remove them", was, now)
	w.addIf(was != now && after.TLS != nil && after.TLS.Key != "" && !given("push", "tls", "key"),
		"push.tls.key: the stored one is now used to log in to another host, %s", now)
}

// inTheClear is false for this machine, where nobody is on the way.
func inTheClear(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Scheme == "http" && u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback()
}

// remoteCredentials finds in practice a client certificate's key: a password is never kept for another host.
func (w *warnings) remoteCredentials(parent []string, before, after remote.Remote, given Given) {
	if before == nil || after == nil {
		return
	}
	known := hostsOf(before)
	added := slices.DeleteFunc(hostsOf(after), func(host string) bool { return slices.Contains(known, host) })
	for _, secret := range after.Credentials().Secrets {
		path := slices.Concat(parent, []string{after.Kind()}, strings.Split(secret.Field, "."))
		w.addIf(len(added) > 0 && *secret.Value != "" && !given(path...),
			"%s: the stored one is now used to log in to another host, %s", strings.Join(path, "."), strings.Join(added, ", "))
	}
}

func hostsOf(r remote.Remote) []string {
	switch r := r.(type) {
	case *remote.Kafka:
		return slices.Clone(r.Brokers)
	case interface{ Endpoint() string }:
		return []string{originOf(r.Endpoint())}
	}
	return []string{originOf(*r.Credentials().URL)}
}

var defaultPorts = map[string]string{"http": "80", "https": "443", "amqp": "5672", "amqps": "5671", "postgres": "5432", "postgresql": "5432"}

// originOf is a URL's scheme, host and port, which hold no secret.
func originOf(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}
