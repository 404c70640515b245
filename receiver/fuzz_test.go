package receiver_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"waybill/internal/protocol/webhook"
	"waybill/receiver"
)

// FuzzPush checks that whatever headers a push has, it passes with its signature and not without.
func FuzzPush(f *testing.F) {
	const secret = "a secret that the fuzzer has not seen"
	f.Add("e1:billing", "Waybill-Key: a%20b\nWaybill-Attempt: 2\nWaybill-Header-A%: %zz\nCe-Id: 1\nTraceparent: 00", []byte("body"))
	f.Add(":", "Webhook-Signature: v1,AA== v2,\nWaybill-Tombstone: true", []byte{})
	verifier, _ := receiver.NewVerifier(secret)
	signer, _ := standardwebhooks.NewWebhookRaw([]byte(secret))
	f.Fuzz(func(t *testing.T, key, headers string, body []byte) {
		now, r := time.Now(), httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
		for header := range strings.Lines(headers) {
			name, value, _ := strings.Cut(strings.TrimSpace(header), ": ")
			r.Header.Add(name, value)
		}
		r.Header.Set("Idempotency-Key", key)
		r.Header.Set("Webhook-Id", webhook.ID(key))
		r.Header.Set("Webhook-Timestamp", strconv.FormatInt(now.Unix(), 10))
		if _, err := verifier.Verify(r); err == nil {
			t.Fatal("a push passed without its signature")
		}
		signature, _ := signer.Sign(webhook.ID(key), now, body)
		r.Header.Set("Webhook-Signature", signature)
		if d, err := verifier.Verify(r); key != "" && (err != nil || d.IdempotencyKey != key || !bytes.Equal(d.Body, body)) {
			t.Fatalf("a signed push gave %+v, %v", d, err)
		}
	})
}
