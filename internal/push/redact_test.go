package push

import (
	"testing"

	"waybill/internal/broker/catalog"
)

func TestAURLsPathIsHiddenHoweverItIsQuoted(t *testing.T) {
	for _, c := range []struct{ url, text, want string }{
		{"https://h.example/services/T01/B02/x9Token", "Cannot POST /services/T01/B02/x9Token", "Cannot POST [hidden]"},
		{"https://h.example/services/T01/B02/x9Token", `{"path":"\/services\/T01\/B02\/x9Token"}`, `{"path":"[hidden]"}`},
		{"https://h.example/services/T01/B02/x9Token", "?next=%2Fservices%2FT01%2FB02%2Fx9Token", "?next=[hidden]"},
		{"https://h.example/services/T01/B02/x9Token", "no services for x9Token", "no services for [hidden]"},
		{"https://h.example/in/my%20token", "/in/my%20token or /in/my token or my token", "[hidden] or [hidden] or [hidden]"},
		{"https://h.example/in/onlylowercaseletters", "who is onlylowercaseletters", "who is [hidden]"},
		{"https://h.example/orders/", "orders is down, see /orders", "orders is down, see [hidden]"},
		{"https://h.example/", "text/plain", "text/plain"},
	} {
		if got := secretsOf(&catalog.Push{URL: c.url}).hide(c.text); got != c.want {
			t.Errorf("%s: got %q, want %q", c.url, got, c.want)
		}
	}
}
