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

// Size is what decides the cost of decoding a JSON text, which for tiny values is far more than they take
// to send. Three bytes of "{}," would otherwise buy a whole batch entry, millions of times over.
type Size struct {
	// Values counts all that are within the outermost, at any depth, and Members those that are directly in it.
	Values, Members int
	// Objects counts the outermost too.
	Objects int
	// LongestList looks no deeper than listDepth.
	LongestList int
}

const listDepth = 8

// Measure gives the zero Size, and takes next to no time, for a text in which no count can be over least.
func Measure(body []byte, least int) (size Size) {
	if len(body) <= least || bytes.Count(body, []byte(","))+bytes.Count(body, []byte("{"))+bytes.Count(body, []byte("[")) <= least {
		return size
	}
	// open holds the outer lists and objects that have begun and not ended, by their depth.
	var open [listDepth + 1]struct {
		isList bool
		values int
	}
	depth, inString, justOpened := 0, false, false
	count := func() {
		if size.Values++; depth == 1 {
			size.Members++
		}
		if depth <= listDepth && open[depth].isList {
			open[depth].values++
			size.LongestList = max(size.LongestList, open[depth].values)
		}
	}
	for i := 0; i < len(body); i++ {
		c := body[i]
		if inString || c <= ' ' {
			if inString = inString && c != '"'; c == '\\' {
				i++
			}
			continue
		}
		// No comma comes before the first value, so nesting alone would count for nothing.
		if justOpened && c != '}' && c != ']' {
			count()
		}
		switch justOpened = c == '{' || c == '['; c {
		case '"':
			inString = true
		case ',':
			count()
		case '}', ']':
			depth = max(depth-1, 0)
		case '{':
			size.Objects++
			fallthrough
		case '[':
			if depth++; depth <= listDepth {
				open[depth].isList, open[depth].values = c == '[', 0
			}
		}
	}
	return size
}

// TooManyValues gives the count only if it could be over limit.
func TooManyValues(body []byte, limit int) (count int, tooMany bool) {
	count = Measure(body, limit).Values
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
