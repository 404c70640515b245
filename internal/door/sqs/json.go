package sqs

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const targetHeader = "X-Amz-Target"

// jsonProtocol is what the SDKs have spoken since late 2023.
type jsonProtocol struct{}

func (jsonProtocol) parse(r *http.Request, body []byte) (string, func(any) error, error) {
	action := strings.TrimPrefix(r.Header.Get(targetHeader), "AmazonSQS.")
	return action, func(input any) error {
		if len(body) == 0 {
			return nil
		}
		if tooManyValues(body) {
			return errTooManyParameters
		}
		err := json.Unmarshal(markBrokenText(body), input)
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return malformedInput.errorf("The request has the wrong type of value at %s.", quoted(wrong.Field))
		} else if err != nil {
			return malformedInput.errorf("The request is not valid JSON: %v.", err)
		}
		return nil
	}, nil
}

// tooManyValues counts the commas outside strings. Without it, three bytes of "{}," would buy a
// whole batch entry, millions of times over.
func tooManyValues(body []byte) bool {
	if bytes.Count(body, []byte(",")) <= maxParameters {
		return false
	}
	commas, inString := 0, false
	for i := 0; i < len(body) && commas <= maxParameters; i++ {
		switch c := body[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case c == ',' && !inString:
			commas++
		}
	}
	return commas > maxParameters
}

// markBrokenText turns bytes that are not UTF-8, and halves of surrogate pairs, into U+FFFF, which
// SQS forbids. Left to the decoder they would become U+FFFD, and a changed message would be stored.
func markBrokenText(body []byte) []byte {
	if !utf8.Valid(body) {
		body = bytes.ToValidUTF8(body, []byte("\uFFFF"))
	}
	const escapeBytes = len(`\uFFFF`)
	for rest := body; ; {
		at := bytes.IndexByte(rest, '\\')
		if at < 0 {
			return body
		}
		rest = rest[at:]
		switch first := escapedRune(rest); {
		case !utf16.IsSurrogate(first):
			rest = rest[min(2, len(rest)):]
		case utf16.DecodeRune(first, escapedRune(rest[escapeBytes:])) != unicode.ReplacementChar:
			rest = rest[2*escapeBytes:]
		default:
			rest = rest[copy(rest, `\uFFFF`):]
		}
	}
}

// escapedRune reads a leading \uXXXX, or gives zero.
func escapedRune(b []byte) rune {
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return 0
	}
	code, _ := strconv.ParseUint(string(b[2:6]), 16, 16)
	return rune(code)
}

func (jsonProtocol) writeResult(out *response, _ string, result any) error {
	if result == nil {
		result = struct{}{}
	}
	return writeJSON(out, result)
}

func (jsonProtocol) writeError(out *response, e *apiError) {
	out.header.Set("X-Amzn-Query-Error", e.code+";"+e.fault())
	_ = writeJSON(out, map[string]string{"__type": "com.amazonaws.sqs#" + e.shape, "message": e.message})
}

func writeJSON(out *response, v any) error {
	out.header.Set("Content-Type", "application/x-amz-json-1.0")
	encoder := json.NewEncoder(&out.body)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}
