package push

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/event"
	"waybill/internal/protocol/webhook"
	"waybill/internal/push/http1"
)

// An event may carry a megabyte of key and headers, and common servers refuse a request with more
// than 8 KiB or 100 lines of them. What does not fit is left out, so the event can still arrive.
const (
	maxKeyHeaderBytes   = 2048
	maxEventHeaderBytes = 4096
	maxEventHeaders     = 50
)

// headerMaker builds the headers of a subscription's requests.
type headerMaker struct {
	subscription string
	fixed        http1.Header
	signer       *signer
}

func newHeaderMaker(subscription string, p *catalog.Push, user *url.Userinfo) (*headerMaker, error) {
	m := &headerMaker{subscription: subscription, fixed: http1.Header{{Name: "User-Agent", Value: "Waybill"}}}
	if user != nil {
		m.fixed.Set("Authorization", "Basic "+basicCredentials(user))
	}
	for name, value := range p.Headers {
		m.fixed.Set(http.CanonicalHeaderKey(name), value)
	}
	var err error
	m.signer, err = newSigner(p.Secret, p.PreviousSecret)
	return m, err
}

func (m *headerMaker) make(d *delivery.Delivery, now time.Time) http1.Header {
	const usualHeaders = 13
	header := append(make(http1.Header, 0, len(m.fixed)+usualHeaders), m.fixed...)
	set := func(name, value string) {
		if value != "" {
			header.Set(name, value)
		}
	}

	e := d.Event
	key := event.IdempotencyKey(e.ID, m.subscription)
	eventID, _, _ := strings.Cut(key, ":")
	set("Idempotency-Key", key)
	set("Waybill-Event-Id", eventID)
	set("Waybill-Attempt", strconv.FormatUint(uint64(d.Receipt.Attempt), 10))
	set("Waybill-Generation", strconv.FormatUint(uint64(d.Generation), 10))
	set("Waybill-Type", encodeValue(e.Type))
	set("Waybill-Version", encodeValue(e.Version))
	if e.Origin == event.Server {
		set("Waybill-From-Server", "true")
	}
	if e.Tombstone() {
		set("Waybill-Tombstone", "true")
	}
	set("Content-Type", verbatimIfSafe(e.ContentType))
	if encoded := encodeValue(string(e.Key)); len(encoded) <= maxKeyHeaderBytes {
		set("Waybill-Key", encoded)
	} else {
		digest := sha256.Sum256(e.Key)
		set("Waybill-Key-Sha256", hex.EncodeToString(digest[:]))
	}
	if omitted := addEventHeaders(&header, e); omitted > 0 {
		set("Waybill-Headers-Omitted", strconv.Itoa(omitted))
	}

	id, timestamp := webhook.ID(key), strconv.FormatInt(now.Unix(), 10)
	set("Webhook-Id", id)
	set("Webhook-Timestamp", timestamp)
	set("Webhook-Signature", m.signer.sign(id, timestamp, e.Body))
	return header
}

// addEventHeaders adds those that fit, the trace context first, and counts the rest. A prefix
// keeps a producer from setting a header that means something to the receiver or its proxies.
func addEventHeaders(header *http1.Header, e *event.Event) (omitted int) {
	bytesLeft, linesLeft := maxEventHeaderBytes, maxEventHeaders
	add := func(name, value string) {
		if size := len(name) + len(value); size <= bytesLeft && linesLeft > 0 {
			bytesLeft, linesLeft = bytesLeft-size, linesLeft-1
			header.Add(http.CanonicalHeaderKey(name), value)
		} else {
			omitted++
		}
	}
	for _, h := range e.Headers {
		if isTraceContext(h.Name) {
			add(h.Name, verbatimIfSafe(string(h.Value)))
		}
	}
	for _, h := range e.Headers {
		if attribute, ok := cloudEventsAttribute(h.Name); ok {
			add("Ce-"+encodeName(attribute), encodeAttribute(string(h.Value)))
		} else if !isTraceContext(h.Name) {
			add("Waybill-Header-"+encodeName(h.Name), encodeValue(string(h.Value)))
		}
	}
	// Baggage also went under the prefix, where released receivers look for it. This copy comes last so
	// that it displaces nothing, and gives way to a fixed header of that name.
	if !header.Has("Baggage") {
		for _, h := range e.Headers {
			if strings.EqualFold(h.Name, "baggage") {
				add("Baggage", verbatimIfSafe(string(h.Value)))
			}
		}
	}
	// A CloudEvent's type is kept as the event's own, not among its headers.
	if header.Has("Ce-Specversion") && !header.Has("Ce-Type") {
		header.Set("Ce-Type", encodeAttribute(e.Type))
	}
	return omitted
}

func isTraceContext(name string) bool {
	return strings.EqualFold(name, "traceparent") || strings.EqualFold(name, "tracestate")
}

func cloudEventsAttribute(name string) (string, bool) {
	if attribute, ok := strings.CutPrefix(name, "ce_"); ok {
		return attribute, true
	}
	return strings.CutPrefix(name, "ce-")
}

func encodeName(name string) string { return string(event.AppendEscaped(nil, name)) }

// encodeValue makes any bytes a header's value, from which one percent-decoding gets them back.
func encodeValue(value string) string { return percentEncode(value, "%") }

// encodeAttribute follows the CloudEvents HTTP binding.
func encodeAttribute(value string) string { return percentEncode(value, ` "%`) }

// verbatimIfSafe is for values with a syntax of their own, which no receiver will decode.
func verbatimIfSafe(value string) string { return percentEncode(value, "") }

// percentEncode encodes the bytes in also, those outside printable ASCII, and a space at either
// end, which HTTP would trim.
func percentEncode(value, also string) string {
	const digits = "0123456789ABCDEF"
	var out []byte
	copied := 0
	for i := range len(value) {
		c := value[i]
		if c < ' ' || c > '~' || c == ' ' && (i == 0 || i == len(value)-1) || strings.IndexByte(also, c) >= 0 {
			out = append(append(out, value[copied:i]...), '%', digits[c>>4], digits[c&15])
			copied = i + 1
		}
	}
	if out == nil {
		return value
	}
	return string(out) + value[copied:]
}
