// Package jsoncheck finds, before a request is decoded, what encoding/json would take and should not.
package jsoncheck

import (
	"bytes"
	"strconv"
	"unicode"
	"unicode/utf16"
)

// EscapeBytes is the length of a \uXXXX.
const EscapeBytes = 6

// TooManyValues counts the commas outside the strings of a JSON text, if they could be over limit.
// Without it, three bytes of "{}," would buy a whole batch entry, millions of times over.
func TooManyValues(body []byte, limit int) (count int, tooMany bool) {
	if bytes.Count(body, []byte(",")) <= limit {
		return 0, false
	}
	inString := false
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case c == ',' && !inString:
			count++
		}
	}
	return count, count > limit
}

// FromHalfCharacter returns a JSON text from its first escape of half a surrogate pair, or nil if
// it has none. encoding/json would silently make that U+FFFD, and a changed message would be stored.
func FromHalfCharacter(body []byte) []byte {
	for {
		at := bytes.IndexByte(body, '\\')
		if at < 0 {
			return nil
		}
		body = body[at:]
		switch first := escapedUnit(body); {
		case !utf16.IsSurrogate(first):
			body = body[min(2, len(body)):]
		case utf16.DecodeRune(first, escapedUnit(body[EscapeBytes:])) != unicode.ReplacementChar:
			body = body[2*EscapeBytes:]
		default:
			return body
		}
	}
}

// escapedUnit is the value of the \uXXXX that b starts with, or zero.
func escapedUnit(b []byte) rune {
	if len(b) < EscapeBytes || b[0] != '\\' || b[1] != 'u' {
		return 0
	}
	unit, _ := strconv.ParseUint(string(b[2:EscapeBytes]), 16, 16)
	return rune(unit)
}
