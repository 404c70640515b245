package receiver

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"waybill/client"
	"waybill/internal/event"
	"waybill/internal/protocol/webhook"
)

// ErrUnverified is wrapped by the refusal of a request that Waybill did not sign with one of the
// secrets in the last five minutes.
var ErrUnverified = errors.New("not a signed push")

// Verifier checks the signatures of pushes. It is safe for concurrent use.
type Verifier struct {
	secrets []*standardwebhooks.Webhook
}

// NewVerifier takes a subscription's push secret, or several of which any will do. White space
// around a secret is dropped, so the text of a file can be given as it is.
func NewVerifier(secrets ...string) (*Verifier, error) {
	if len(secrets) == 0 {
		return nil, errors.New("a verifier needs a secret")
	}
	v := new(Verifier)
	for i, secret := range secrets {
		key, err := webhook.SigningKey(strings.Trim(secret, " \t\r\n\uFEFF"))
		if err != nil {
			return nil, fmt.Errorf("secret %d: %w", i+1, err)
		}
		checker, err := standardwebhooks.NewWebhookRaw(key)
		if err != nil {
			return nil, fmt.Errorf("secret %d: %w", i+1, err)
		}
		v.secrets = append(v.secrets, checker)
	}
	return v, nil
}

// Verify reads a push and returns its delivery. The request's body can be read again afterwards.
//
// The signature vouches for Body, IdempotencyKey and EventID. The other fields come from headers
// that only TLS protects. A push has no Receipt, Lease, Topic or Time.
func (v *Verifier) Verify(r *http.Request) (*client.Delivery, error) {
	key := r.Header.Get("Idempotency-Key")
	switch {
	case r.Header.Get(standardwebhooks.HeaderWebhookSignature) == "":
		return nil, unverified("it has no Webhook-Signature, so the subscription may have no push secret")
	case key == "" || r.Header.Get(standardwebhooks.HeaderWebhookID) != webhook.ID(key):
		// Otherwise a copy of a request could be made to take effect again under another key.
		return nil, unverified("its Idempotency-Key is not the one that Webhook-Id stands for")
	}
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	for _, secret := range v.secrets {
		if err = secret.Verify(body, r.Header); err == nil {
			return deliveryOf(key, r.Header, body), nil
		}
	}
	if errors.Is(err, standardwebhooks.ErrMessageTooOld) || errors.Is(err, standardwebhooks.ErrMessageTooNew) {
		return nil, unverified("its Webhook-Timestamp is more than five minutes from the receiver's clock")
	}
	return nil, unverified("its signature matches none of the receiver's secrets")
}

func unverified(why string) error {
	return client.Fail(client.Auth, fmt.Errorf("%w: %s", ErrUnverified, why))
}

var errBodyTooLarge = client.Fail(client.InvalidPayload, fmt.Errorf("the body is over the limit of %d bytes", event.MaxBodyBytes))

func readBody(r *http.Request) ([]byte, error) {
	if r.ContentLength > event.MaxBodyBytes {
		return nil, errBodyTooLarge
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, event.MaxBodyBytes+1))
	if _, overOwnLimit := errors.AsType[*http.MaxBytesError](err); overOwnLimit {
		return nil, client.Fail(client.InvalidPayload, err)
	} else if err != nil {
		// Not a 400, which would make a dead letter of an event that has nothing wrong with it.
		return nil, client.Fail(client.Timeout, fmt.Errorf("read the body: %w", err))
	} else if len(body) > event.MaxBodyBytes {
		return nil, errBodyTooLarge
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body, nil
}
