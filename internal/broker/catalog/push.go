package catalog

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"waybill/internal/broker/errs"
	"waybill/internal/core/expression"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/remote"
	"waybill/internal/protocol/webhook"
)

// Defaults and bounds of a Push.
const (
	DefaultPushConcurrency = 16
	DefaultPushTimeout     = 30 * time.Second
	DefaultBreakerFailures = 10

	MaxPushConcurrency = 1024
	MaxPushTimeout     = 15 * time.Minute
	MaxPushRate        = 1_000_000
	MinPushRate        = 1.0 / (24 * 60 * 60)
	MaxBreakerFailures = 10_000
	MaxPushURLBytes    = 8 << 10
	MaxPushSecretBytes = 1024
	MaxPushHeaders     = 32
	MaxPushHeaderBytes = 16 << 10 // all names and values together
)

// Push says where and how the server sends a subscription's deliveries. The broker stores it;
// package push acts on it. A zero number or duration means the default.
type Push struct {
	// Exactly one of these four is the destination.
	URL      string                   `json:"url,omitempty"`
	Kafka    *remote.Kafka            `json:"kafka,omitempty"`
	RabbitMQ *remote.RabbitMQExchange `json:"rabbitmq,omitempty"`
	SQS      *remote.SQS              `json:"sqs,omitempty"`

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
	StatusClasses map[int]ledger.Class `json:"status_classes,omitempty"`
	// BreakerFailures is how many different deliveries must fail in a row to open the breaker.
	// A negative number turns the breaker off.
	BreakerFailures int `json:"breaker_failures,omitempty"`

	// Transform is CEL that gives the body to send.
	Transform string `json:"transform,omitempty"`
	// TLS and OAuth2 are for an HTTP endpoint. They are replaced, never changed in place.
	TLS    *remote.EndpointTLS `json:"tls,omitempty"`
	OAuth2 *remote.OAuth2      `json:"oauth2,omitempty"`

	// SNS is set if the endpoint is an SNS subscriber, and so is sent SNS's messages.
	SNS *PushSNS `json:"sns,omitempty"`
}

// PushSNS is what an SNS subscriber's messages are made from. It is replaced, never changed in place.
type PushSNS struct {
	SubscriptionARN string `json:"subscription_arn"`
	// BaseURL is where the subscriber reaches the door.
	BaseURL string `json:"base_url"`
	// Token is the secret with which the endpoint confirms, and unsubscribes unless SignedUnsubscribe is set.
	Token             string `json:"token"`
	SignedUnsubscribe bool   `json:"signed_unsubscribe,omitempty"`
	// SignedConfirmation says that a user confirmed, and not the endpoint by its link.
	SignedConfirmation bool   `json:"signed_confirmation,omitempty"`
	Pending            bool   `json:"pending,omitempty"`
	Raw                bool   `json:"raw,omitempty"`
	ContentType        string `json:"content_type,omitempty"`
}

// Slots is how many attempts may be in flight.
func (p *Push) Slots() int { return cmp.Or(p.Concurrency, DefaultPushConcurrency) }

// Deadline is how long an attempt may take.
func (p *Push) Deadline() time.Duration { return cmp.Or(p.Timeout, DefaultPushTimeout) }

// BreakerThreshold is how many failures open the breaker; negative if nothing does.
func (p *Push) BreakerThreshold() int { return cmp.Or(p.BreakerFailures, DefaultBreakerFailures) }

// Bridge is the destination if that is another broker, and otherwise nil.
func (p *Push) Bridge() remote.Remote {
	if all := p.bridges(); len(all) > 0 {
		return all[0]
	}
	return nil
}

func (p *Push) bridges() (set []remote.Remote) {
	if p.Kafka != nil {
		set = append(set, p.Kafka)
	}
	if p.RabbitMQ != nil {
		set = append(set, p.RabbitMQ)
	}
	if p.SQS != nil {
		set = append(set, p.SQS)
	}
	return set
}

// validate runs on every put. Its messages never quote the URL, a secret or a header's value.
func (p *Push) validate() error {
	if p.Bridge() != nil {
		return cmp.Or(p.validateBridge(), p.validatePolicy())
	}
	return cmp.Or(
		p.validateURL(),
		validateSecret("push.secret", p.Secret),
		validateSecret("push.previous_secret", p.PreviousSecret),
		p.validateHeaders(),
		p.validateLogin(),
		p.validatePolicy(),
	)
}

func (p *Push) validateBridge() error {
	bridge := p.Bridge()
	if p.URL != "" || len(p.bridges()) > 1 {
		return errs.Invalid("push needs exactly one of url, kafka, rabbitmq and sqs")
	}
	if p.Secret != "" || len(p.Headers) > 0 || len(p.StatusClasses) > 0 {
		return errs.Invalid("push.secret, push.headers and push.status_classes are for HTTP, not for push.%s", bridge.Kind())
	}
	if p.TLS != nil || p.OAuth2 != nil {
		return errs.Invalid("push.tls and push.oauth2 are for HTTP, not for push.%s", bridge.Kind())
	}
	if err := bridge.Validate(); err != nil {
		return errs.Invalid("push.%s.%v", bridge.Kind(), err)
	}
	return nil
}

func (p *Push) validateURL() error {
	if len(p.URL) > MaxPushURLBytes {
		return errs.Invalid("push.url has %d bytes, and the limit is %d", len(p.URL), MaxPushURLBytes)
	}
	u, err := url.Parse(p.URL)
	if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return errs.Invalid("push.url must be an http or https URL with a host")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16); err != nil || port == 0 {
		return errs.Invalid("push.url's port must be from 1 to 65535")
	}
	if strings.Contains(p.URL, " ") {
		return errs.Invalid("push.url holds a space: remove it, or write it as %%20")
	}
	return nil
}

// Logins lists TLS and OAuth2, if they are set.
func (p *Push) Logins() (set []remote.Secured) {
	if p.TLS != nil {
		set = append(set, p.TLS)
	}
	if p.OAuth2 != nil {
		set = append(set, p.OAuth2)
	}
	return set
}

func (p *Push) validateLogin() error {
	for _, login := range p.Logins() {
		if err := login.Validate(); err != nil {
			return errs.Invalid("push.%v", err)
		}
	}
	target, err := url.Parse(p.URL)
	if err != nil {
		return nil // validateURL says so.
	}
	if p.TLS != nil && target.Scheme != "https" {
		return errs.Invalid("push.tls is set, and push.url is not https: change the URL, or remove push.tls with null")
	}
	authorizes := func(name string) bool { return strings.EqualFold(name, "Authorization") }
	if p.OAuth2 != nil && (target.User != nil || slices.ContainsFunc(slices.Collect(maps.Keys(p.Headers)), authorizes)) {
		return errs.Invalid("push.oauth2 sets Authorization, so push.headers may not, and push.url may have no user")
	}
	return nil
}

// CheckTransform compiles it, so the lock must not be held. p may be nil.
func (p *Push) CheckTransform() error {
	switch {
	case p == nil || p.Transform == "":
		return nil
	case p.SNS != nil:
		return errs.Invalid("push.transform: this endpoint subscribed through SNS, and is sent SNS's messages")
	}
	if _, err := expression.CompileTransform(p.Transform); err != nil {
		return errs.Invalid("push.transform: %v", err)
	}
	return nil
}

func validateSecret(field, secret string) error {
	if len(secret) > MaxPushSecretBytes {
		return errs.Invalid("%s has %d bytes, and the limit is %d", field, len(secret), MaxPushSecretBytes)
	}
	// These come along unseen from a file, and the receiver's copy would not have them.
	if secret != strings.Trim(secret, " \uFEFF") || strings.ContainsFunc(secret, unicode.IsControl) {
		return errs.Invalid("%s holds a line break or other control character, or a space or byte order mark at one end", field)
	}
	if _, err := webhook.SigningKey(secret); err != nil {
		return errs.Invalid("%s: %v", field, err)
	}
	return nil
}

var (
	pushHeaderName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")
	// These describe the delivery or the connection, so a fixed value would be a lie.
	reservedPushHeader = regexp.MustCompile(`^(waybill-.*|webhook-.*|idempotency-key|traceparent|tracestate|` +
		`host|content-length|transfer-encoding|connection|keep-alive|proxy-connection|te|trailer|upgrade|expect)$`)
)

func (p *Push) validateHeaders() error {
	if len(p.Headers) > MaxPushHeaders {
		return errs.Invalid("push.headers has %d entries, and the limit is %d", len(p.Headers), MaxPushHeaders)
	}
	size, seen := 0, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(p.Headers)) {
		value, lower := p.Headers[name], strings.ToLower(name)
		size += len(name) + len(value)
		switch {
		case size > MaxPushHeaderBytes:
			return errs.Invalid("push.headers is over its limit of %d bytes", MaxPushHeaderBytes)
		case !pushHeaderName.MatchString(name):
			// A whole "Name: value" line put here by mistake would show its value.
			shown, _, _ := strings.Cut(name, ":")
			return errs.Invalid("push.headers: the name that starts %q may hold only letters, digits and hyphens or the like", shown)
		case reservedPushHeader.MatchString(lower):
			return errs.Invalid("push.headers: %s is set by the server", name)
		case seen[lower]:
			return errs.Invalid("push.headers: %s is given twice, in different letter case", name)
		case strings.ContainsFunc(value, unicode.IsControl):
			return errs.Invalid("push.headers: the value of %s holds a line break or other control character", name)
		}
		seen[lower] = true
	}
	return nil
}

func (p *Push) validatePolicy() error {
	switch rate := p.RatePerSecond; {
	case p.PreviousSecret != "" && p.Secret == "":
		return errs.Invalid("push.previous_secret needs push.secret")
	case p.Concurrency < 0 || p.Concurrency > MaxPushConcurrency:
		return errs.Invalid("push.concurrency must be from 1 to %d", MaxPushConcurrency)
	case p.Timeout != 0 && (p.Timeout < time.Millisecond || p.Timeout > MaxPushTimeout):
		return errs.Invalid("push.timeout must be from 1ms to %.0fm", MaxPushTimeout.Minutes())
	case rate != 0 && !(rate >= MinPushRate && rate <= MaxPushRate):
		return errs.Invalid("push.rate_per_second must be from one a day to %d", MaxPushRate)
	case p.BreakerFailures == 1 || p.BreakerFailures > MaxBreakerFailures:
		return errs.Invalid("push.breaker_failures must be from 2 to %d, or negative for no breaker", MaxBreakerFailures)
	}
	for _, status := range slices.Sorted(maps.Keys(p.StatusClasses)) {
		if status < 300 || status > 599 {
			return errs.Invalid("push.status_classes: %d is not from 300 to 599; a 2xx status is always a delivery", status)
		}
		if class := p.StatusClasses[status]; class == ledger.NoClass || class == ledger.WorkerLost || class > ledger.InvalidPayload {
			return errs.Invalid("push.status_classes: %d must be timeout, rate_limited, auth, unavailable, rejected, gone or invalid_payload", status)
		}
	}
	return nil
}
