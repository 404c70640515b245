package remote

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strings"
)

// SQS is a queue, and the keys to it.
type SQS struct {
	QueueURL string `json:"queue_url"`
	// Region may be left out where the URL names it.
	Region          string `json:"region,omitempty"`
	AccessKeyID     string `json:"access_key_id"`
	SecretAccessKey string `json:"secret_access_key,omitempty"`
	SessionToken    string `json:"session_token,omitempty"`
	TLS             *TLS   `json:"tls,omitempty"`
	// ServerIdentity asks for the server's own AWS identity in place of keys. Its settings say who gets that.
	ServerIdentity bool `json:"server_identity,omitempty"`
}

// Kind implements Remote.
func (*SQS) Kind() string { return "sqs" }

func (s *SQS) String() string { return "SQS queue " + withoutCredentials(s.QueueURL) }

// Validate implements Remote.
func (s *SQS) Validate() error {
	u, err := parseURL("queue_url", s.QueueURL, "https", "http")
	if err != nil {
		return err
	}
	if u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") == "" {
		return errors.New("queue_url must end in the queue's name, and hold no credentials")
	}
	return cmp.Or(CheckText("region", s.Region), s.checkKeys(), s.TLS.validate(u.Scheme == "https"))
}

func (s *SQS) checkKeys() error {
	switch {
	case s.ServerIdentity && s.AccessKeyID+s.SecretAccessKey+s.SessionToken != "":
		return errors.New("server_identity takes the place of access_key_id, secret_access_key and session_token")
	case s.ServerIdentity:
		return nil
	case s.AccessKeyID == "":
		return errors.New("access_key_id is required, unless server_identity is true")
	}
	return cmp.Or(CheckText("access_key_id", s.AccessKeyID), Require("secret_access_key", s.SecretAccessKey), CheckText("session_token", s.SessionToken))
}

// Credentials implements Remote.
func (s *SQS) Credentials() Credentials {
	scope := s.Endpoint() + " " + s.AccessKeyID
	return Credentials{Secrets: append(s.TLS.secrets(),
		Secret{Field: "secret_access_key", Value: &s.SecretAccessKey, Scope: scope},
		Secret{Field: "session_token", Value: &s.SessionToken, Scope: scope},
	)}
}

// Endpoint is where requests go: the scheme and host of the queue's URL.
func (s *SQS) Endpoint() string {
	u, err := url.Parse(s.QueueURL)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + u.Host
}

var regionInHost = regexp.MustCompile(`[./]([a-z]+(?:-[a-z]+)+-[0-9]+)\.`)

// SigningRegion is Region, or the one in the URL's host, or else us-east-1.
func (s *SQS) SigningRegion() string {
	if match := regionInHost.FindStringSubmatch(s.Endpoint()); match != nil {
		return cmp.Or(s.Region, match[1])
	}
	return cmp.Or(s.Region, "us-east-1")
}

// FIFO reports whether the queue is one, which SQS ties to its name.
func (s *SQS) FIFO() bool { return strings.HasSuffix(strings.TrimRight(s.QueueURL, "/"), ".fifo") }
