package main

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"waybill/internal/text/units"
)

// steersTerminal reports the characters that move the cursor, start a sequence or reorder a line.
// All of them are in the basic plane.
func steersTerminal(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// printable writes such characters, and bytes that are not UTF-8, as escapes: \n, \x1b, \u202e.
func printable(s string) string {
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if steersTerminal(r) || (r == utf8.RuneError && size == 1) {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(s[:size]), `"`))
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// printableJSON escapes those that JSON allows bare in a string. The value stays the same.
func printableJSON(text []byte) []byte {
	bare := func(r rune) bool { return r > '~' && steersTerminal(r) }
	var safe []byte
	for i := bytes.IndexFunc(text, bare); i >= 0; i = bytes.IndexFunc(text, bare) {
		r, size := utf8.DecodeRune(text[i:])
		safe, text = fmt.Appendf(append(safe, text[:i]...), `\u%04x`, r), text[i+size:]
	}
	return append(safe, text...)
}

// shorten cuts s to at most limit characters, and marks the cut.
func shorten(s string, limit int) string {
	for i := range s {
		if limit--; limit < 0 {
			return s[:i] + "…"
		}
	}
	return s
}

func roughly(d time.Duration) string { return units.Roughly(d, "") }

// timestamp is in the form that --from takes back; empty for no time.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02T15:04:05.000Z07:00")
}

// counted writes "1 event" or "3 events".
func counted[N int | int64 | uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
