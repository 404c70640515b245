// Package remote describes how to reach someone else's broker or database, as a source or as a
// destination. It holds settings and their checks, and connects to nothing.
//
// No error of this package quotes a URL or a secret. Each starts with the field that is wrong.
package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// MaxSettingBytes bounds each URL, name and password.
const MaxSettingBytes = 8 << 10

// Remote is the settings of one kind.
type Remote interface {
	Secured
	// String says what is reached, without secrets.
	String() string
}

// Secured is settings that hold secrets.
type Secured interface {
	// Kind is the field that holds the settings, such as kafka.
	Kind() string
	Validate() error
	// Credentials points into the settings.
	Credentials() Credentials
}

// Credentials is the part of some settings that must never be shown.
type Credentials struct {
	// URL, if set, may hold a password.
	URL     *string
	Secrets []Secret
}

// Secret is one field that is secret as a whole.
type Secret struct {
	Field string
	Value *string
	// Scope is whom and where the secret is for. It is kept through an edit only if that stays.
	Scope string
}

// Texts lists the secrets, for taking them out of error messages.
func (c Credentials) Texts() (texts []string) {
	for _, secret := range c.Secrets {
		texts = append(texts, *secret.Value)
	}
	if c.URL != nil {
		if u, err := url.Parse(*c.URL); err == nil {
			password, _ := u.User.Password()
			texts = append(texts, password, u.User.String())
		}
	}
	return texts
}

// CheckText refuses a setting that is too long, or has brought a line break along from a file.
func CheckText(field, text string) error {
	if len(text) > MaxSettingBytes {
		return fmt.Errorf("%s has %d bytes, and the limit is %d", field, len(text), MaxSettingBytes)
	}
	if strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%s holds a line break or other control character", field)
	}
	return nil
}

// Require is CheckText for a setting that must be given.
func Require(field, text string) error {
	if text == "" {
		return errors.New(field + " is required")
	}
	return CheckText(field, text)
}

func parseURL(field, text string, schemes ...string) (*url.URL, error) {
	if err := Require(field, text); err != nil {
		return nil, err
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || !slices.Contains(schemes, u.Scheme) {
		return nil, fmt.Errorf("%s must start with %s:// and a host", field, strings.Join(schemes, ":// or "))
	}
	// A password with a bare / or # in it can parse as a port and a path, and would then be shown.
	if u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, fmt.Errorf("%s has a # or a misplaced @: percent-encode them, and any / or ? in a password", field)
	}
	if !isPort(cmp.Or(u.Port(), "1")) {
		return nil, fmt.Errorf("%s's port must be from 1 to 65535", field)
	}
	return u, nil
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

// allowParameters keeps out of a URL's query what a driver would take for a secret or for the
// name of a file on the server.
func allowParameters(field string, u *url.URL, allowed ...string) error {
	query, err := url.ParseQuery(u.RawQuery)
	for _, name := range allowed {
		delete(query, name)
	}
	if err != nil || len(query) > 0 {
		return fmt.Errorf("%s's query may hold only %s; certificates go in tls", field, strings.Join(allowed, ", "))
	}
	return nil
}

// withoutCredentials also drops the query.
func withoutCredentials(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}
