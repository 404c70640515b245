package settings

import (
	"net/url"

	"waybill/client"
)

const hiddenPath = "/" + client.Hidden

// URLForViewers hides a push URL's whole user, path and query, in which endpoints often take a token.
// An admin, who could point the subscription elsewhere anyway, loses only the password.
func URLForViewers(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	if u.User != nil {
		u.User = url.User(client.Hidden)
	}
	if hasPath(u) {
		u.Path, u.RawPath = hiddenPath, ""
	}
	if u.RawQuery != "" {
		u.RawQuery = client.Hidden
	}
	u.Fragment, u.RawFragment = "", ""
	return u.String()
}

func hasPath(u *url.URL) bool { return u.Path != "" && u.Path != "/" }

// restorePushURL undoes what an admin or a viewer was shown, as long as the host stays.
func restorePushURL(given, stored string) (string, error) {
	if given == URLForViewers(stored) {
		return stored, nil
	}
	u, _ := url.Parse(given) // The broker refuses what is no URL.
	if u != nil && (u.Path == hiddenPath || u.RawQuery == client.Hidden || u.User.String() == client.Hidden) {
		old, _ := url.Parse(stored)
		if old == nil || old.Host != u.Host || u.Path == hiddenPath && !hasPath(old) || u.RawQuery == client.Hidden && old.RawQuery == "" {
			return "", invalid("push.url has %s for its credentials, path or query, and none are stored for that host", client.Hidden)
		}
		if u.Path == hiddenPath {
			u.Path, u.RawPath = old.Path, old.RawPath
		}
		if u.RawQuery == client.Hidden {
			u.RawQuery = old.RawQuery
		}
		if u.User.String() == client.Hidden && old.User != nil {
			u.User = hiddenUser(old.User)
		}
		given = u.String()
	}
	return restoreCredentials("push.url", given, stored)
}
