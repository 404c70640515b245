package settings

import (
	"cmp"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/remote"
)

// pushShape includes the secrets, so it must go through HideSecrets before it leaves the server.
func pushShape(p *catalog.Push) *client.Push {
	if p == nil {
		return nil
	}
	shape := &client.Push{
		URL: p.URL, Secret: p.Secret, PreviousSecret: p.PreviousSecret,
		Concurrency: p.Slots(), RatePerSecond: p.RatePerSecond, Timeout: client.Duration(p.Deadline()),
		StatusClasses: map[string]client.Class{}, BreakerFailures: p.BreakerThreshold(), Transform: p.Transform,
	}
	showBridge(shape, p, Fingerprint)
	showLogins(shape, p, Fingerprint)
	if len(p.Headers) > 0 {
		shape.Headers = maps.Clone(p.Headers)
	}
	for status, class := range p.StatusClasses {
		shape.StatusClasses[strconv.Itoa(status)] = client.Class(class.String())
	}
	return shape
}

// showBridge sets the destination, if it is another broker, with its secrets masked.
func showBridge(shape *client.Push, p *catalog.Push, mask Mask) {
	if p.Bridge() != nil {
		masked := Reshape[catalog.Push](p)
		mask.Apply(masked.Bridge())
		shape.Kafka = Reshape[*client.KafkaDestination](masked.Kafka)
		shape.RabbitMQ = Reshape[*client.RabbitMQDestination](masked.RabbitMQ)
		shape.SQS = Reshape[*client.SQSDestination](masked.SQS)
	}
}

// HideSecrets makes the shape of a stored push fit to leave the server.
func HideSecrets(p *client.Push, stored *catalog.Push) {
	if p == nil {
		return
	}
	showBridge(p, stored, Hidden)
	showLogins(p, stored, Hidden)
	p.HasSecret, p.HasPreviousSecret = p.Secret != "", p.PreviousSecret != ""
	p.URL, p.Secret, p.PreviousSecret = hideCredentials(p.URL), "", ""
	for name := range p.Headers {
		p.Headers[name] = client.Hidden
	}
}

// hideCredentials hides a URL's password or, if it has none, its user, which is then a token.
func hideCredentials(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	if u.User == nil {
		return text
	}
	u.User = hiddenUser(u.User)
	return u.String()
}

func hiddenUser(user *url.Userinfo) *url.Userinfo {
	if password, _ := user.Password(); password != "" {
		return url.UserPassword(user.Username(), client.Hidden)
	}
	return url.User(client.Hidden)
}

func pushOf(shape *client.Push, current *catalog.Push, req Request) (_ *catalog.Push, err error) {
	if shape == nil {
		return nil, nil
	}
	old := cmp.Or(current, &catalog.Push{})
	p := *old
	p.Kafka, p.SQS = Reshape[*remote.Kafka](shape.Kafka), Reshape[*remote.SQS](shape.SQS)
	p.RabbitMQ = Reshape[*remote.RabbitMQExchange](shape.RabbitMQ)
	if bridge := p.Bridge(); bridge != nil {
		if err := RestoreSecrets("push.", bridge, old.Bridge(), req); err != nil {
			return nil, err
		}
		// An endpoint's secrets are not kept for a broker, which has no use for them.
		old, p.Headers = &catalog.Push{Concurrency: old.Concurrency, Timeout: old.Timeout, BreakerFailures: old.BreakerFailures}, nil
		p.SNS = nil
	}
	p.Secret, p.PreviousSecret, p.RatePerSecond = shape.Secret, shape.PreviousSecret, shape.RatePerSecond
	p.Concurrency = unlessImplied(shape.Concurrency, old.Concurrency, catalog.DefaultPushConcurrency)
	p.Timeout = unlessImplied(time.Duration(shape.Timeout), old.Timeout, catalog.DefaultPushTimeout)
	p.BreakerFailures = unlessImplied(shape.BreakerFailures, old.BreakerFailures, catalog.DefaultBreakerFailures)
	// A get that is put back keeps its secrets even if it has null for each field that it lacked.
	if req.keeps("push.secret") || shape.HasSecret && !req.isPatch {
		p.Secret = cmp.Or(p.Secret, old.Secret)
	}
	if req.keeps("push.previous_secret") || shape.HasPreviousSecret && !req.isPatch {
		p.PreviousSecret = cmp.Or(p.PreviousSecret, old.PreviousSecret)
	}
	// Without this, a get put into a new subscription would push unsigned without a word.
	if shape.HasSecret && p.Secret == "" {
		return nil, invalid("push.has_secret is set, and there is no secret to keep: give push.secret")
	}
	if p.URL, err = restorePushURL(shape.URL, old.URL); err != nil {
		return nil, err
	}
	if shape.Headers != nil || !req.keeps("push.headers") {
		if p.Headers, err = restoreHeaders(shape.Headers, old.Headers); err != nil {
			return nil, err
		}
	}
	if shape.Transform != "" || !req.keeps("push.transform") || req.Gives("push", "transform") {
		p.Transform = shape.Transform
	}
	if err := applyLogins(&p, shape, old, req); err != nil {
		return nil, err
	}
	p.StatusClasses, err = statusClassesOf(shape.StatusClasses)
	return &p, err
}

// unlessImplied keeps a setting unset where a get showed the default in its place.
func unlessImplied[T comparable](given, stored, implied T) (unset T) {
	if stored == unset && given == implied {
		return unset
	}
	return given
}

// restoreCredentials undoes hideCredentials, but never sends stored credentials to another host.
func restoreCredentials(field, given, stored string) (string, error) {
	if given == hideCredentials(stored) {
		return stored, nil
	}
	u, _ := url.Parse(given) // The broker refuses what is no URL.
	if u == nil || u.User == nil || u.User.String() != hiddenUser(u.User).String() {
		return given, nil
	}
	old, _ := url.Parse(stored)
	if old == nil || old.User == nil || old.Host != u.Host || hiddenUser(old.User).String() != u.User.String() {
		return "", invalid("%s has %s for its credentials, and none are stored for that user and host", field, client.Hidden)
	}
	u.User = old.User
	return u.String(), nil
}

func restoreHeaders(given, stored map[string]string) (map[string]string, error) {
	if len(given) == 0 {
		return nil, nil
	}
	headers := maps.Clone(given)
	for name, value := range given {
		if value != client.Hidden {
			continue
		}
		found := false
		for storedName, storedValue := range stored {
			if strings.EqualFold(storedName, name) {
				headers[name], found = storedValue, true
			}
		}
		if !found {
			return nil, invalid("push.headers: %s is %s, and there is no stored value to keep", name, client.Hidden)
		}
	}
	return headers, nil
}

func statusClassesOf(shape map[string]client.Class) (map[int]ledger.Class, error) {
	if len(shape) == 0 {
		return nil, nil
	}
	classes := map[int]ledger.Class{}
	for text, name := range shape {
		status, err := strconv.Atoi(text)
		if err != nil {
			return nil, invalid("push.status_classes: %q is not a status code", text)
		}
		if classes[status], err = ledger.ParseClass(string(name)); err != nil {
			return nil, err
		}
	}
	return classes, nil
}

// RotateSecret makes secret the one that signs pushes, and the present one the previous.
func RotateSecret(s *catalog.Subscription, exists bool, secret string) error {
	if !exists {
		return errs.NotFound("subscription", s.Name)
	}
	if s.Push == nil {
		return refuse(errs.ErrConflict, "subscription %q is not pushed, so it has no secret", s.Name)
	}
	// A retried request must not drop the secret that receivers still use.
	if push := *s.Push; push.Secret != secret {
		push.Secret, push.PreviousSecret = secret, push.Secret
		s.Push = &push
	}
	return nil
}
