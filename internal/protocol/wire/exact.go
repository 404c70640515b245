package wire

import (
	"fmt"
	"unicode/utf8"

	"waybill/internal/event"
)

// Split returns s as text if JSON can hold it exactly, and otherwise as bytes for a base64 field.
func Split(s string) (text string, raw []byte) {
	if utf8.ValidString(s) {
		return s, nil
	}
	return "", []byte(s)
}

// Join is the inverse of Split for the field of that name.
func Join(field, text string, raw []byte) (string, error) {
	if len(raw) == 0 {
		return text, nil
	}
	if text != "" {
		return "", bothForms(field)
	}
	return string(raw), nil
}

func bothForms(field string) error {
	return fmt.Errorf("give %s or %s_base64, not both", field, field)
}

// Body returns a body as an event holds it: nil for a tombstone, and for nothing else.
func Body(body []byte, tombstone bool) ([]byte, error) {
	switch {
	case tombstone && len(body) > 0:
		return nil, fmt.Errorf("%w: a tombstone cannot have a body", event.ErrInvalid)
	case tombstone:
		return nil, nil
	case body == nil:
		return []byte{}, nil
	}
	return body, nil
}

// ExactKey is the JSON form of a key, which may be any bytes.
type ExactKey struct {
	Key       string `json:"key,omitempty" doc:"Picks the partition and the order."`
	KeyBase64 []byte `json:"key_base64,omitempty" doc:"Stands in for a key that is not UTF-8."`
}

// ExactKeyOf encodes a key.
func ExactKeyOf(key string) (k ExactKey) {
	k.Key, k.KeyBase64 = Split(key)
	return k
}

// DecodeKey is the inverse of ExactKeyOf.
func (k ExactKey) DecodeKey() (string, error) { return Join("key", k.Key, k.KeyBase64) }

// Exact is the JSON form of the parts of an event that may be any bytes.
type Exact struct {
	ExactKey
	Headers       map[string]string `json:"headers"`
	HeadersBase64 map[string][]byte `json:"headers_base64,omitempty" doc:"The headers whose values are not UTF-8."`
	Body          *string           `json:"body,omitempty" doc:"The exact bytes, as a string."`
	BodyBase64    []byte            `json:"body_base64,omitempty" doc:"Stands in for a body that is not UTF-8."`
}

// ExactOf encodes those parts.
func ExactOf(key string, headers map[string]string, body []byte) Exact {
	x := Exact{ExactKey: ExactKeyOf(key), Headers: map[string]string{}, HeadersBase64: map[string][]byte{}}
	for name, value := range headers {
		if utf8.ValidString(value) {
			x.Headers[name] = value
		} else {
			x.HeadersBase64[name] = []byte(value)
		}
	}
	if utf8.Valid(body) {
		x.Body = new(string(body))
	} else {
		x.BodyBase64 = body
	}
	return x
}

// Decode is the inverse of ExactOf.
func (x Exact) Decode() (key string, headers map[string]string, body []byte, err error) {
	if key, err = x.DecodeKey(); err != nil {
		return "", nil, nil, err
	}
	if body = x.BodyBase64; x.Body != nil && len(body) == 0 {
		body = []byte(*x.Body)
	} else if x.Body != nil && *x.Body != "" {
		return "", nil, nil, bothForms("body")
	}
	if len(x.Headers) > 0 {
		headers = x.Headers
	}
	for name, value := range x.HeadersBase64 {
		if _, twice := headers[name]; twice {
			return "", nil, nil, fmt.Errorf("header %q: %w", name, bothForms("headers"))
		}
		if headers == nil {
			headers = map[string]string{}
		}
		headers[name] = string(value)
	}
	return key, headers, body, nil
}
