package push

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"pgregory.net/rapid"

	"waybill/internal/base/proptest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/protocol/webhook"
)

func TestRequestCarriesTheEvent(t *testing.T) {
	const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	r, h := newRig(t), newHook(t, nil)
	r.subscribe("ware house", catalog.Push{
		URL: strings.Replace(h.URL, "//", "//user:pass@", 1) + "/in?a=b", Headers: map[string]string{"x-team": "north"},
	})
	id := r.publish(event.Event{
		Key: []byte("shipment 7"), Type: "shipment.updated", Version: "2", ContentType: `text/x; q="50%"`, Body: []byte("{}"),
		Headers: []event.Header{
			{Name: "traceparent", Value: []byte(traceparent)}, {Name: "tracestate", Value: []byte("a=50%, b=c")},
			{Name: "Authorization", Value: []byte("forged")}, {Name: "ce_source", Value: []byte("/a b")},
			{Name: "ce_specversion", Value: []byte("1.0")}, {Name: "baggage", Value: []byte("a=50%25")},
		},
	})[0]

	c := h.await(t, 1)[0]
	if c.Method != http.MethodPost || c.RequestURI != "/in?a=b" {
		t.Errorf("got %s %s", c.Method, c.RequestURI)
	}
	for name, want := range map[string]string{
		"Idempotency-Key": id.String() + ":ware%20house", "Waybill-Event-Id": id.String(),
		"Waybill-Key": "shipment 7", "Waybill-Type": "shipment.updated", "Waybill-Version": "2",
		"Waybill-Attempt": "1", "Waybill-Generation": "0", "Content-Type": `text/x; q="50%"`,
		"Traceparent": traceparent, "Tracestate": "a=50%, b=c", "Ce-Source": "/a%20b", "Ce-Type": "shipment.updated",
		"X-Team": "north", "Authorization": "Basic dXNlcjpwYXNz", "Waybill-Header-Authorization": "forged",
		"Webhook-Signature": "", "Baggage": "a=50%25", "Waybill-Header-Baggage": "a=50%2525",
	} {
		if got := c.Header.Get(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestWebhookIDNeverChanges(t *testing.T) {
	// The first half of the SHA-256 of "abc", from FIPS 180-2.
	if got := webhook.ID("abc"); got != "msg_ba7816bf8f01cfea414140de5dae2223" {
		t.Errorf("got %s", got)
	}
}

func TestBodiesArriveExactAndSignedWithBothSecrets(t *testing.T) {
	current := "whsec_" + base64.StdEncoding.EncodeToString([]byte("a key of twenty-four bytes"))
	r, h := newRig(t), newHook(t, nil)
	r.subscribe("s", catalog.Push{URL: h.URL, Secret: current, PreviousSecret: "plain text", Concurrency: 1})
	bodies := []string{"", "\x00", "\xff\xfe", `{ "n" :9007199254740993 }`, strings.Repeat("x", 1<<20)}
	for _, body := range bodies {
		r.publish(withBody(body))
	}

	byCurrent, _ := standardwebhooks.NewWebhook(current)
	byPrevious, _ := standardwebhooks.NewWebhookRaw([]byte("plain text"))
	byOther, _ := standardwebhooks.NewWebhookRaw([]byte("another"))
	for i, c := range h.await(t, len(bodies)) {
		if c.body != bodies[i] || c.ContentLength != int64(len(c.body)) {
			t.Errorf("body %d changed", i)
		}
		r.must(byCurrent.Verify([]byte(c.body), c.Header))
		r.must(byPrevious.Verify([]byte(c.body), c.Header))
		if byOther.Verify([]byte(c.body), c.Header) == nil {
			t.Error("another secret verifies")
		}
	}
}

func TestAnyBytesSurviveInHeaders(t *testing.T) {
	h := newHook(t, nil)
	destination, err := HTTP(Guard{AllowPrivate: true}, nil)(catalog.Subscription{Name: "s", Push: &catalog.Push{URL: h.URL}})
	if err != nil {
		t.Fatal(err)
	}
	defer destination.Close()

	awkward := rapid.SliceOfN(rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte(" %\r\n\t\x00:"))), 0, 40)
	proptest.Check(t, func(rt *rapid.T) {
		name, value := string(awkward.Draw(rt, "name")), awkward.Draw(rt, "value")
		e := &event.Event{
			Key: value, Type: string(value), Version: string(value), ContentType: string(value),
			Headers: []event.Header{{Name: name, Value: value}, {Name: "traceparent", Value: value}, {Name: "ce_" + name, Value: value}},
		}
		if outcome := destination.Send(t.Context(), &delivery.Delivery{Event: e}); outcome.Action != ledger.Ack {
			rt.Fatalf("undeliverable: %+v", outcome)
		}
		calls := h.seen()
		for _, header := range []string{"Waybill-Key", "Waybill-Type", "Waybill-Version", "Ce-" + encodeName(name)} {
			if got, _ := url.PathUnescape(calls[len(calls)-1].Header.Get(header)); got != string(value) {
				rt.Fatalf("%s decodes to %q", header, got)
			}
		}
	})
}

func TestHugeMetadataStillFitsASmallServer(t *testing.T) {
	r, h := newRig(t), unstartedHook(t, nil)
	h.Config.MaxHeaderBytes = 8 << 10
	h.Start()
	r.subscribe("s", catalog.Push{URL: h.URL})
	e := event.Event{Key: make([]byte, event.MaxKeyBytes), Headers: []event.Header{{Name: "big", Value: make([]byte, 100_000)}}}
	for i := range 1000 {
		e.Headers = append(e.Headers, event.Header{Name: fmt.Sprint("h", i), Value: []byte("v")})
	}
	e.Headers = append(e.Headers, event.Header{Name: "traceparent", Value: []byte("kept")})
	r.publish(e)

	header := h.await(t, 1)[0].Header
	if header.Get("Waybill-Key") != "" || len(header.Get("Waybill-Key-Sha256")) != 64 || header.Get("Traceparent") != "kept" ||
		header.Get("Waybill-Headers-Omitted") != strconv.Itoa(len(e.Headers)-maxEventHeaders) {
		t.Errorf("got %v", header)
	}
}

func TestStatusesBecomeClasses(t *testing.T) {
	r := newRig(t)
	h := newHook(t, func(w http.ResponseWriter, c call) {
		status, _ := strconv.Atoi(c.body)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
	})
	r.subscribe("s", catalog.Push{URL: h.URL, BreakerFailures: -1, StatusClasses: map[int]ledger.Class{409: ledger.InvalidPayload}}, neverRetry)

	sent := 0
	for class, statuses := range map[ledger.Class][]int{
		ledger.NoClass: {200, 202, 204, 299}, ledger.Timeout: {408, 504}, ledger.RateLimited: {429}, ledger.Auth: {401, 403, 407},
		ledger.Unavailable: {500, 502, 503}, ledger.Rejected: {301, 307, 404}, ledger.InvalidPayload: {400, 409, 413, 415, 422},
	} {
		for _, status := range statuses {
			sent++
			record := r.record(r.publish(withBody(strconv.Itoa(status)))[0], 1)
			if a := record.Attempts[0]; a.Class != class || a.Status != status {
				t.Errorf("%d gave %+v, want class %q", status, a, class)
			}
		}
	}
	if calls := len(h.seen()); calls != sent {
		t.Errorf("%d calls for %d events: a redirect was followed", calls, sent)
	}
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"120": 2 * time.Minute, "Wed, 02 Jan 2030 03:05:05 GMT": time.Minute, "Wed, 02 Jan 2030 03:00:00 GMT": 0,
		"": 0, "-5": 0, "soon": 0, "99999999999999999999": (1<<32 - 1) * time.Second,
	} {
		if got := retryAfter(http.Header{"Retry-After": {value}}, now); got != want {
			t.Errorf("%q gave %v, want %v", value, got, want)
		}
	}

	r := newRig(t)
	h := newHook(t, func(w http.ResponseWriter, _ call) {
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	r.subscribe("s", catalog.Push{URL: h.URL})
	record := r.record(r.publish(withBody("x"))[0], 1)
	if wait := record.NextAttemptAt.Sub(record.LastAttemptAt); wait < time.Hour {
		t.Errorf("the next attempt comes after %v", wait)
	}
}

func TestSuccessIsADeliveryWhateverItsBodyDoes(t *testing.T) {
	for name, misbehave := range map[string]func(http.ResponseWriter, call){
		"hangs":      func(_ http.ResponseWriter, c call) { <-c.Context().Done() },
		"breaks off": func(http.ResponseWriter, call) { panic(http.ErrAbortHandler) },
		"never ends": func(w http.ResponseWriter, _ call) {
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 4096))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			h := newHook(t, func(w http.ResponseWriter, c call) {
				w.(http.Flusher).Flush()
				misbehave(w, c)
			})
			r.subscribe("s", catalog.Push{URL: h.URL, Timeout: catalog.MaxPushTimeout})
			r.publish(withBody("x"))
			if stats := r.await("s", delivered(1)); stats.Attempts != 1 {
				t.Errorf("%d attempts", stats.Attempts)
			}
		})
	}
}

func TestConnectionsAreKeptAlive(t *testing.T) {
	r := newRig(t)
	h := newHook(t, func(w http.ResponseWriter, _ call) { fmt.Fprint(w, "thank you") })
	r.subscribe("s", catalog.Push{URL: h.URL, Concurrency: 4})
	r.publish(numbered(400, 0)...)
	connections := map[string]bool{}
	for _, c := range h.await(t, 400) {
		connections[c.RemoteAddr] = true
	}
	if len(connections) > 40 {
		t.Errorf("400 requests took %d connections", len(connections))
	}
}

func TestABodyThatCrashesItsHandlerIsNotTriedOnEveryConnection(t *testing.T) {
	r, allArrived := newRig(t), make(chan struct{})
	h := newHook(t, func(_ http.ResponseWriter, c call) {
		if c.body == "poison" {
			panic(http.ErrAbortHandler)
		}
		<-allArrived
	})
	r.subscribe("s", catalog.Push{URL: h.URL, Concurrency: 8}, neverRetry)
	r.publish(numbered(8, 0)...)
	h.await(t, 8)
	close(allArrived)
	r.await("s", delivered(8))

	record := r.record(r.publish(withBody("poison"))[0], 1)
	if calls := len(h.seen()) - 8; calls > 2 || record.ErrorClass != ledger.Unavailable {
		t.Errorf("%d calls, and class %q", calls, record.ErrorClass)
	}
}

func TestTLS(t *testing.T) {
	r, h := newRig(t), unstartedHook(t, nil)
	h.EnableHTTP2, h.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	h.StartTLS()
	r.subscribe("s", catalog.Push{URL: h.URL})
	a := r.record(r.publish(withBody("x"))[0], 1).Attempts[0]
	if a.Class != ledger.Unavailable || !strings.Contains(a.Excerpt, "certificate") {
		t.Errorf("an unknown authority gave %+v", a)
	}

	roots := x509.NewCertPool()
	roots.AddCert(h.Certificate())
	r.reconfigure(func(c *Config) { c.Open = HTTP(Guard{AllowPrivate: true}, roots) })
	r.await("s", delivered(1))
	if proto := h.seen()[0].ProtoMajor; proto != 2 {
		t.Errorf("spoke HTTP/%d", proto)
	}
}

func TestExcerptsHoldNoSecret(t *testing.T) {
	r := newRig(t)
	h := newHook(t, func(w http.ResponseWriter, c call) {
		user, password, _ := c.BasicAuth()
		w.WriteHeader(http.StatusForbidden)
		_ = json.NewEncoder(w).Encode([]string{
			"denied", c.RequestURI, c.URL.Query().Get("token"), user, password, c.Header.Get("Authorization"),
			strings.TrimPrefix(c.Header.Get("X-Token"), "Bearer "), "SECRET-signing",
		})
	})
	r.subscribe("s", catalog.Push{
		URL:    strings.Replace(h.URL, "//", "//SECRET-user:SECRET%40pass@", 1) + "/in/SECRET-path?v=1&token=SECRET%2Fquery",
		Secret: "SECRET-signing", Headers: map[string]string{"X-Token": `Bearer SECRET<"header`},
	})
	id := r.publish(withBody("x"))[0]
	want := `["denied","[hidden]?[hidden]","[hidden]","[hidden]","[hidden]","Basic [hidden]","[hidden]","[hidden]"]`
	if got := r.record(id, 1).Attempts[0].Excerpt; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestHide(t *testing.T) {
	s := secrets{"abcdef", "defghi"}
	for text, want := range map[string]string{
		"1 abcdefghi 2":    "1 [hidden] 2",
		"broke off: abcde": "broke off: [hidden]",
		"a\r\n\tb \xff":    "a b \uFFFD",
		strings.Repeat(" ", maxExcerptBytes-2) + "abcdef": "[hidden]",
	} {
		if got := s.hide(text); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}
