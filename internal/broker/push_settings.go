package broker

import (
	"net/url"
	"time"
)

// Push says where and how the server sends a subscription's deliveries. The broker stores it;
// package push acts on it. A zero number or duration means the default.
type Push struct {
	URL string `json:"url,omitempty"`
	// Each request is signed with Secret and, during a rotation, with PreviousSecret too.
	Secret         string `json:"secret,omitempty"`
	PreviousSecret string `json:"previous_secret,omitempty"`
	// Headers are sent with each request. Their values are secrets.
	Headers     map[string]string `json:"headers,omitempty"`
	Concurrency int               `json:"concurrency,omitempty"`
	// RatePerSecond of zero is no limit.
	RatePerSecond float64 `json:"rate_per_second,omitempty"`
	// Timeout is the one deadline for a whole attempt.
	Timeout time.Duration `json:"timeout,omitempty"`
	// StatusClasses moves status codes to other classes.
	StatusClasses map[int]Class `json:"status_classes,omitempty"`
	// BreakerFailures is how many different deliveries must fail in a row to open the breaker.
	// A negative number turns the breaker off.
	BreakerFailures int `json:"breaker_failures,omitempty"`
}

// validate runs on every put.
func (p *Push) validate() error {
	if u, err := url.Parse(p.URL); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return invalid("push.url must be an http or https URL")
	}
	return nil
}
