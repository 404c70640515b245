package catalog

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

func TestPushSettingsAreValidated(t *testing.T) {
	const private = "hunter22"
	for _, c := range []struct {
		name string
		edit func(*Push)
		// want is part of the refusal; empty if the settings are good.
		want string
	}{
		{"bare", func(*Push) {}, ""},
		{"upper-case scheme", func(p *Push) { p.URL = "HTTPS://example.com" }, ""},
		{"plain secret", func(p *Push) { p.Secret = "correct horse" }, ""},
		{"base64 with and without padding", func(p *Push) { p.Secret, p.PreviousSecret = "whsec_YQ==", "whsec_YQ" }, ""},
		{"every bound", func(p *Push) {
			p.Concurrency, p.Timeout, p.RatePerSecond, p.BreakerFailures = MaxPushConcurrency, MaxPushTimeout, MaxPushRate, -1
		}, ""},
		{"usual headers", func(p *Push) { p.Headers = map[string]string{"Authorization": "Bearer é", "Content-Type": "text/csv"} }, ""},

		{"no host", func(p *Push) { p.URL = "http://:80/" }, "push.url"},
		{"other scheme", func(p *Push) { p.URL = "ftp://u:" + private + "@example.com" }, "push.url"},
		{"port", func(p *Push) { p.URL = "http://example.com:70000" }, "port"},
		{"space in the query", func(p *Push) { p.URL += "?t=" + private + " " }, "space"},
		{"long URL", func(p *Push) { p.URL += strings.Repeat("a", MaxPushURLBytes) }, "limit is 8192"},
		{"bad base64", func(p *Push) { p.Secret = "whsec_" + private + "!" }, "base64"},
		{"empty key", func(p *Push) { p.Secret = "whsec_" }, "base64"},
		{"secret from a file", func(p *Push) { p.Secret = private + "\r\n" }, "line break"},
		{"byte order mark", func(p *Push) { p.Secret = "\uFEFF" + private }, "byte order mark"},
		{"long secret", func(p *Push) { p.Secret = strings.Repeat(private, 200) }, "limit is 1024"},
		{"only a previous secret", func(p *Push) { p.PreviousSecret = private }, "needs push.secret"},
		{"reserved header", func(p *Push) { p.Headers = map[string]string{"WAYBILL-key": private} }, "set by the server"},
		{"line as a name", func(p *Push) { p.Headers = map[string]string{"Authorization: " + private: ""} }, `"Authorization"`},
		{"line break in a value", func(p *Push) { p.Headers = map[string]string{"A": private + "\r\nB: c"} }, "line break"},
		{"one name twice", func(p *Push) { p.Headers = map[string]string{"a": "1", "A": "2"} }, "twice"},
		{"large headers", func(p *Push) { p.Headers = map[string]string{"A": strings.Repeat("a", MaxPushHeaderBytes)} }, "limit"},
		{"concurrency", func(p *Push) { p.Concurrency = MaxPushConcurrency + 1 }, "push.concurrency"},
		{"timeout", func(p *Push) { p.Timeout = -time.Second }, "push.timeout"},
		{"rate", func(p *Push) { p.RatePerSecond = math.NaN() }, "push.rate_per_second"},
		{"a breaker that one event opens", func(p *Push) { p.BreakerFailures = 1 }, "push.breaker_failures"},
		{"success as a failure", func(p *Push) { p.StatusClasses = map[int]ledger.Class{202: ledger.Rejected} }, "2xx"},
		{"a class that no status has", func(p *Push) { p.StatusClasses = map[int]ledger.Class{404: ledger.Expired} }, "404 must be"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := &Push{URL: "https://example.com/hook"}
			c.edit(p)
			switch err := p.validate(); {
			case c.want == "" && err != nil:
				t.Errorf("refused: %v", err)
			case c.want == "":
			case !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), c.want):
				t.Errorf("got %v, want a refusal with %q", err, c.want)
			case strings.Contains(err.Error(), private):
				t.Errorf("the refusal quotes a secret: %v", err)
			}
		})
	}
}
