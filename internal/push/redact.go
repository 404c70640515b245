package push

import (
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"waybill/internal/broker/catalog"
	"waybill/internal/protocol/remote"
)

const (
	hidden = "[hidden]"
	// A header or query value shorter than this is a flag, and hiding it would garble every excerpt.
	minSecretBytes = 4
	// The engine keeps less than this, even once secrets have been cut out.
	maxExcerptBytes = 1024
)

// secrets lists the texts that must stay out of delivery records and logs. Endpoints often quote
// the request in their errors, and anyone who may view a subscription can read its excerpts.
type secrets []string

func secretsOf(p *catalog.Push) secrets {
	always := []string{p.Secret, p.PreviousSecret}
	parts := []string{strings.TrimPrefix(p.Secret, "whsec_"), strings.TrimPrefix(p.PreviousSecret, "whsec_")}
	for _, value := range p.Headers {
		// "Bearer TOKEN" and "session=TOKEN; a=b" are also quoted in pieces.
		parts = append(parts, value)
		parts = append(parts, strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" =;,", r) })...)
	}
	if u, err := url.Parse(p.URL); err == nil {
		password, _ := u.User.Password()
		always = append(always, u.RawQuery, u.User.String(), password, basicCredentials(u.User))
		parts = append(parts, u.User.Username())
		parts = append(parts, pathSecrets(u)...)
		for pair := range strings.SplitSeq(u.RawQuery, "&") {
			value := pair[strings.IndexByte(pair, '=')+1:]
			decoded, _ := url.QueryUnescape(value)
			parts = append(parts, value, decoded)
		}
	}
	if o := p.OAuth2; o != nil {
		always = append(always, o.ClientSecret, basicCredentials(url.UserPassword(url.QueryEscape(o.ClientID), url.QueryEscape(o.ClientSecret))))
	}
	if p.SNS != nil {
		always = append(always, p.SNS.Token)
	}
	if bridge := p.Bridge(); bridge != nil {
		parts = append(parts, bridge.Credentials().Texts()...)
	}
	return inEveryQuoting(append(always, slices.DeleteFunc(parts, tooShort)...))
}

// plainWord is a part of a path such as "orders", which is no token and is likely to be in an error.
var plainWord = regexp.MustCompile(`^[a-z]{1,12}$`)

// pathSecrets lists the ways in which a URL's path may be quoted. For chat webhooks, it is the
// only credential.
func pathSecrets(u *url.URL) (texts []string) {
	for _, path := range []string{u.EscapedPath(), u.Path} {
		path = strings.TrimRight(path, "/")
		texts = append(texts, path, strings.ReplaceAll(path, "/", `\/`)) // as PHP writes JSON
		texts = append(texts, slices.DeleteFunc(strings.Split(path, "/"), plainWord.MatchString)...)
	}
	return texts
}

// Redact returns the start of text as one line, without the remote's secrets.
func Redact(text string, r remote.Remote) string {
	return inEveryQuoting(slices.DeleteFunc(r.Credentials().Texts(), tooShort)).hide(text)
}

func tooShort(secret string) bool { return len(secret) < minSecretBytes }

func inEveryQuoting(texts []string) (all secrets) {
	for _, secret := range texts {
		if secret != "" {
			quoted, _ := json.Marshal(secret) // a string cannot fail
			all = append(all, secret, url.QueryEscape(secret), html.EscapeString(secret), string(quoted[1:len(quoted)-1]))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func basicCredentials(user *url.Userinfo) string {
	if user == nil {
		return ""
	}
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}

// hide returns the start of text as one line of UTF-8, without the secrets.
func (s secrets) hide(text string) string {
	var out strings.Builder
	hiddenUntil := 0
	for i := range min(len(text), maxExcerptBytes) {
		// Secrets may overlap, so each position is tried, those inside a secret too.
		if n := s.longestAt(text[i:]); n > 0 {
			if i >= hiddenUntil {
				out.WriteString(hidden)
			}
			hiddenUntil = max(hiddenUntil, i+n)
		}
		if i >= hiddenUntil {
			out.WriteByte(text[i])
		}
	}
	return strings.Join(strings.Fields(strings.ToValidUTF8(out.String(), "\uFFFD")), " ")
}

// longestAt measures the secret that text starts with, or that it breaks off in the middle of.
func (s secrets) longestAt(text string) (longest int) {
	for _, secret := range s {
		if strings.HasPrefix(text, secret) || len(text) >= minSecretBytes && strings.HasPrefix(secret, text) {
			longest = max(longest, len(secret))
		}
	}
	return longest
}
