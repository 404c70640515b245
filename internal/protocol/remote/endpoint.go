package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// EndpointTLS is TLS for a push to an HTTP endpoint.
type EndpointTLS TLS

// Kind is its field in a push.
func (*EndpointTLS) Kind() string { return "tls" }

// Validate reads the PEM.
func (t *EndpointTLS) Validate() error { return (*TLS)(t).validate(true) }

// Credentials is the key, which is for its certificate.
func (t *EndpointTLS) Credentials() Credentials {
	if t == nil {
		return Credentials{}
	}
	return Credentials{Secrets: []Secret{{Field: "key", Value: &t.Key, Scope: t.Cert}}}
}

// OAuth2 is a login by the client credentials grant.
type OAuth2 struct {
	TokenURL     string   `json:"token_url,omitempty"`
	ClientID     string   `json:"client_id,omitempty"`
	ClientSecret string   `json:"client_secret,omitempty"`
	Scopes       []string `json:"scopes,omitempty"`
}

// Kind is its field in a push.
func (*OAuth2) Kind() string { return "oauth2" }

// Validate never quotes a value.
func (o *OAuth2) Validate() error {
	err := cmp.Or(Require("oauth2.token_url", o.TokenURL), Require("oauth2.client_id", o.ClientID),
		Require("oauth2.client_secret", o.ClientSecret), CheckText("oauth2.scopes", strings.Join(o.Scopes, " ")))
	if err != nil {
		return err
	}
	u, err := url.Parse(o.TokenURL)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.Contains(o.TokenURL, " ") {
		return errors.New("oauth2.token_url must be an http or https URL with a host, and no user or space")
	}
	if o.ClientSecret != strings.Trim(o.ClientSecret, " \uFEFF") {
		return errors.New("oauth2.client_secret has a space or byte order mark at one end")
	}
	for i, scope := range o.Scopes {
		if scope == "" || strings.Contains(scope, " ") {
			return fmt.Errorf("oauth2.scopes[%d] must be one word", i)
		}
	}
	return nil
}

// Credentials is the client secret, which is for one client at one URL.
func (o *OAuth2) Credentials() Credentials {
	if o == nil {
		return Credentials{}
	}
	return Credentials{Secrets: []Secret{{Field: "client_secret", Value: &o.ClientSecret, Scope: o.TokenURL + " " + o.ClientID}}}
}
