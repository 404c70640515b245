package receiver_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"waybill/client"
	"waybill/internal/event"
	"waybill/internal/protocol/webhook"
	"waybill/receiver"
)

func signed(body string, at time.Time) *http.Request {
	const key = "eAAAA:warehouse"
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	r.Header.Set("Idempotency-Key", key)
	r.Header.Set("Webhook-Id", webhook.ID(key))
	r.Header.Set("Webhook-Timestamp", strconv.FormatInt(at.Unix(), 10))
	r.Header.Set("Webhook-Signature", must(must(standardwebhooks.NewWebhook(secret)).Sign(webhook.ID(key), at, []byte(body))))
	return r
}

func TestOnlyWhatWasSignedReachesTheHandler(t *testing.T) {
	set := func(pairs ...string) func(*http.Request) {
		return func(r *http.Request) {
			for i := 0; i < len(pairs); i += 2 {
				r.Header.Set(pairs[i], pairs[i+1])
			}
		}
	}
	body := func(b io.Reader) func(*http.Request) {
		return func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(b), -1 }
	}
	signedAt := func(offset time.Duration) func(*http.Request) {
		return func(r *http.Request) { *r = *signed("packed", time.Now().Add(offset)) }
	}
	for name, c := range map[string]struct {
		change func(*http.Request)
		status int
		says   string
	}{
		"untouched":          {set(), 204, ""},
		"no signature":       {set("Webhook-Signature", ""), 401, "no push secret"},
		"another body":       {body(strings.NewReader("lost")), 401, "matches none"},
		"another key":        {set("Idempotency-Key", "eBBBB:warehouse"), 401, "Idempotency-Key"},
		"another key and id": {set("Idempotency-Key", "eB:w", "Webhook-Id", webhook.ID("eB:w")), 401, "matches none"},
		"old":                {signedAt(-time.Hour), 401, "clock"},
		"from the future":    {signedAt(time.Hour), 401, "clock"},
		"cut off":            {body(iotest.ErrReader(io.ErrUnexpectedEOF)), 504, "read the body"},
		"declared too large": {func(r *http.Request) { r.ContentLength = 1 << 40 }, 422, "limit"},
		"too large":          {body(bytes.NewReader(make([]byte, event.MaxBodyBytes+1))), 422, "limit"},
	} {
		t.Run(name, func(t *testing.T) {
			r, w, called := signed("packed", time.Now()), httptest.NewRecorder(), false
			c.change(r)
			must(receiver.NewVerifier("a secret that was retired", secret+"\n")).Endpoint(func(context.Context, *client.Delivery) error {
				called = true
				return nil
			}).ServeHTTP(w, r)
			if w.Code != c.status || !strings.Contains(w.Body.String(), c.says) || called != (c.status == 204) {
				t.Errorf("got %d %q, handler called: %t", w.Code, w.Body, called)
			}
		})
	}
}

func TestSettingsThatWouldBeUnsafeAreRefused(t *testing.T) {
	for _, secrets := range [][]string{nil, {""}, {secret, " \n"}, {"whsec_not*base64"}} {
		if _, err := receiver.NewVerifier(secrets...); err == nil || strings.Contains(err.Error(), "not*base64") {
			t.Errorf("secrets %q: %v", secrets, err)
		}
	}
	for _, table := range []string{`a"b`, "a; select", "a.b.c", "Keys", "keys\n", strings.Repeat("k", 51)} {
		if _, err := receiver.New(nil, receiver.Options{Table: table}); err == nil {
			t.Errorf("the table %q was accepted", table)
		}
	}
}

func TestAPushGivesTheHandlerWhatWasPublished(t *testing.T) {
	handled := make(chan *client.Delivery, 1)
	c, stop := pushTo(t.Context(), must(receiver.NewVerifier(secret)).Endpoint(func(_ context.Context, d *client.Delivery) error {
		handled <- d
		return nil
	}))
	defer stop()
	e := client.Event{
		Key: " café+50%\xff", Type: "a b", Version: "2", ContentType: "application/x-thing", Body: []byte{0, 0xfe, '\n'},
		Headers: map[string]string{"tenant id": "a%2Fb\r\n", "ce_subject": `"x y"`, "traceparent": "00-1%-2-01"},
	}
	id := must(c.Publish(t.Context(), "shipments", e)).ID
	want := &client.Delivery{
		IdempotencyKey: id + ":warehouse", EventID: id, Attempt: 1,
		Key: e.Key, Type: e.Type, Version: e.Version, ContentType: e.ContentType, Headers: e.Headers, Body: e.Body,
	}
	if got := <-handled; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func TestAHandlersErrorReachesTheRecordAsItWouldByANack(t *testing.T) {
	cause := errors.New("no such parcel")
	results := map[string]error{"duplicate": client.ErrDuplicate, "plain": cause, "wait": client.FailFor(time.Hour, client.Unavailable, cause)}
	for _, class := range []client.Class{client.Timeout, client.RateLimited, client.Auth, client.InvalidPayload, client.Gone} {
		results[string(class)] = client.Fail(class, cause)
	}
	c, stop := pushTo(t.Context(), must(receiver.NewVerifier(secret)).Endpoint(func(_ context.Context, d *client.Delivery) error {
		return results[d.Type]
	}))
	defer stop()

	// Gone is last, because it pauses the subscription.
	for _, name := range []string{"duplicate", "plain", "wait", "timeout", "auth", "invalid_payload", "rate_limited", "gone"} {
		id := must(c.Publish(t.Context(), "shipments", client.Event{Type: name})).ID
		var record client.Record
		for deadline := time.Now().Add(time.Minute); len(record.Attempts) == 0 || record.Attempts[0].Outcome == "in_flight"; time.Sleep(time.Millisecond) {
			if record = must(c.Trace(t.Context(), id))[0]; time.Now().After(deadline) {
				t.Fatalf("%s was never answered", name)
			}
		}
		switch first := record.Attempts[0]; {
		case name == "duplicate":
			if first.Outcome != "duplicate" {
				t.Errorf("a duplicate was recorded as %+v", first)
			}
		case first.Class != client.ClassOf(results[name]) || first.Excerpt != cause.Error():
			t.Errorf("%s was recorded as %+v", name, first)
		case name == "wait" && record.NextAttemptAt.Sub(first.Time) < time.Hour:
			t.Errorf("the next attempt is at %s, after one at %s", record.NextAttemptAt, first.Time)
		}
	}
}
