package httpapi

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"waybill/internal/broker"
	"waybill/internal/door/common/jsoncheck"
	"waybill/internal/event"
)

const (
	cloudEventsPrefix = "application/cloudevents"
	structuredMode    = cloudEventsPrefix + "+json"
	batchMode         = cloudEventsPrefix + "-batch+json"
	// attributePrefix is the one that CloudEvents uses on Kafka, so its consumers there see a CloudEvent.
	attributePrefix = "ce_"
)

func isBinaryCloudEvent(header http.Header) bool {
	return header.Get("Ce-Specversion") != "" || header.Get("Ce-Id") != ""
}

func readBinaryCloudEvent(header http.Header, body []byte, e event.Event) ([]event.Event, error) {
	attributes := map[string]string{}
	for name, values := range header {
		attribute, ok := strings.CutPrefix(strings.ToLower(name), "ce-")
		if !ok {
			continue
		}
		value := decodeAttribute(values[0])
		if !utf8.ValidString(value) {
			return nil, invalid("the CloudEvent's %s is not UTF-8", attribute)
		}
		attributes[attribute] = value
	}
	e.Body = body
	e, err := withAttributes(e, attributes)
	return []event.Event{e}, err
}

// These are RFC 9110's quoted-string and quoted-pair.
var (
	quotedString = regexp.MustCompile(`^"(?:[^"\\]|\\.)*"$`)
	quotedPair   = regexp.MustCompile(`\\(.)`)
)

// decodeAttribute unquotes a header's value and then percent-decodes it once, as the HTTP binding
// says. Widely used SDKs encode nothing, so a bare % stays, and so do quotes that do not enclose
// the whole value, such as those of JSON.
func decodeAttribute(value string) string {
	if quotedString.MatchString(value) {
		value = quotedPair.ReplaceAllString(value[1:len(value)-1], "$1")
	}
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}

// readEnvelopes reads the structured and the batch mode. template holds what the request's
// headers say of every event.
func readEnvelopes(mode string, body []byte, template event.Event) ([]event.Event, error) {
	if mode != structuredMode && mode != batchMode {
		return nil, refuse(http.StatusUnsupportedMediaType, "CloudEvents must come in binary mode, as %s or as %s", structuredMode, batchMode)
	}
	body, err := cleanJSON(body)
	if err != nil {
		return nil, err
	}
	if mode == structuredMode {
		e, err := readEnvelope(body, template)
		return []event.Event{e}, err
	}
	if count := jsoncheck.Measure(body, broker.MaxPublishEvents).Members; count > broker.MaxPublishEvents {
		return nil, event.TooLarge("events", count, broker.MaxPublishEvents)
	}
	var envelopes []json.RawMessage
	if err := decodeStrictly(body, &envelopes); err != nil {
		return nil, err
	}
	return readEach(envelopes, func(envelope []byte) (event.Event, error) { return readEnvelope(envelope, template) })
}

func readEnvelope(envelope []byte, e event.Event) (event.Event, error) {
	if err := checkEventValues(jsoncheck.Measure(envelope, maxEventValues).Members); err != nil {
		return e, err
	}
	// Members stay raw, so that data keeps its spacing and its numbers their digits.
	var members map[string]json.RawMessage
	if err := decodeStrictly(envelope, &members); err != nil {
		return e, err
	}
	attributes := map[string]string{}
	for name, raw := range members {
		switch {
		case name == "data" || name == "data_base64" || isNull(raw):
		case raw[0] == '{' || raw[0] == '[':
			return e, invalid("the CloudEvent's %s must be a string, a number or a boolean", name)
		default:
			attributes[name] = unquoted(raw)
		}
	}
	e.ContentType, e.Body = attributes["datacontenttype"], []byte{}
	data, encoded := members["data"], members["data_base64"]
	if encoded != nil && !isNull(encoded) {
		if data != nil && !isNull(data) {
			return e, invalid("a CloudEvent has data or data_base64, not both")
		}
		if encoded[0] != '"' || json.Unmarshal(encoded, &e.Body) != nil {
			return e, invalid("the CloudEvent's data_base64 is not base64")
		}
	} else if data != nil {
		if e.ContentType == "" {
			e.ContentType = "application/json"
		}
		if kind := bareType(e.ContentType); strings.HasSuffix(kind, "/json") || strings.HasSuffix(kind, "+json") {
			e.Body = data
		} else if !isNull(data) {
			e.Body = []byte(unquoted(data))
		}
	}
	return withAttributes(e, attributes)
}

func isNull(raw json.RawMessage) bool { return string(raw) == "null" }

// unquoted is the value of a JSON string, and the text of anything else.
func unquoted(raw json.RawMessage) (text string) {
	if json.Unmarshal(raw, &text) != nil {
		return string(raw)
	}
	return text
}

// withAttributes checks a CloudEvent's attributes and puts them into e.
func withAttributes(e event.Event, attributes map[string]string) (event.Event, error) {
	for _, name := range []string{"specversion", "id", "source", "type"} {
		if attributes[name] == "" {
			return e, invalid("the CloudEvent has no %s", name)
		}
	}
	if version := attributes["specversion"]; version != "1.0" {
		return e, invalid("the CloudEvent's specversion is %q, and only 1.0 is supported", version)
	}
	e.Type, e.DedupKey = attributes["type"], cloudEventDedupKey(attributes["source"], attributes["id"])
	if e.Key == nil {
		e.Key = bytesOrNil(attributes["partitionkey"])
	}
	if text, ok := attributes["time"]; ok {
		at, err := time.Parse(time.RFC3339, strings.ToUpper(text))
		if err != nil {
			return e, invalid("the CloudEvent's time is not an RFC 3339 time")
		}
		e.ProducedAt = at.UnixMilli()
	}
	e.Headers = slices.Clip(e.Headers)
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		value := []byte(attributes[name])
		switch {
		case name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789") != "":
			return e, invalid("%q is not the name of a CloudEvents attribute: use a-z and 0-9", name)
		case name == "type" || name == "datacontenttype":
			continue
		case name == "traceparent" || name == "tracestate" || name == "baggage":
			e.Headers = append(e.Headers, event.Header{Name: name, Value: value})
		}
		e.Headers = append(e.Headers, event.Header{Name: attributePrefix + name, Value: value})
	}
	return e, e.CheckLimits()
}

// cloudEventDedupKey is the source, a space and the id. A source is a URI, and so has no space of
// its own; if it has, or if the two are too long, the key is their digest.
func cloudEventDedupKey(source, id string) string {
	if key := source + " " + id; len(key) <= event.MaxLabelBytes && !strings.Contains(source, " ") {
		return key
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q", source, id)))
}
