package main

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"waybill/client"
)

// markSecrets shows as hidden the secrets that the API leaves out altogether.
func markSecrets(settings any) {
	switch s := settings.(type) {
	case *client.User:
		s.Secret = client.Hidden
	case *client.Subscription:
		if p := s.Push; p != nil {
			if p.HasSecret {
				p.Secret = client.Hidden
			}
			if p.HasPreviousSecret {
				p.PreviousSecret = client.Hidden
			}
			p.HasSecret, p.HasPreviousSecret = false, false
		}
	}
}

// replaceSecrets replaces whatever the server has hidden in an item. A place is like
// "subscription billing.push.secret".
func replaceSecrets(item change, replacement func(place string) string) {
	rewriteExpandable(item.settings, func(path, text string) string {
		place := item.Kind + " " + item.Name + path
		if text == client.Hidden {
			return replacement(place)
		}
		if !strings.HasSuffix(path, ".url") {
			return text
		}
		u, err := url.Parse(text)
		switch {
		case err != nil:
			return text
		case u.Path == "/"+client.Hidden || u.RawQuery == client.Hidden:
			// A viewer is not shown a push URL's path or query.
			return replacement(place)
		case u.User == nil:
			return text
		}
		return strings.Replace(text, client.Hidden+"@", replacement(place+".password")+"@", 1)
	})
}

var notInVariables = regexp.MustCompile(`[^A-Za-z0-9]+`)

func variableFor(place string) string {
	return strings.ToUpper(notInVariables.ReplaceAllString(place, "_"))
}

// distinctVariableFor is for all the places that would share a variable. Were one of them to keep the
// plain name, a new item could take over another's secret.
func distinctVariableFor(place string) string {
	return fmt.Sprintf("%s_%.4X", variableFor(place), sha256.Sum256([]byte(place)))
}
