package dashboard

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxLabelBytes = 200

// shortText shows the start of a key or a header value. It is quoted, with escapes, if it holds
// anything that could not be seen.
func shortText(b []byte) string {
	start, more := b, ""
	if len(b) > maxLabelBytes {
		start, more = wholeRunes(b, maxLabelBytes), "…"
	}
	if hasUnseen(string(start) + more) {
		return strconv.Quote(string(start)) + more
	}
	return string(start) + more
}

// bodyPreview is shortText for a body, whose line breaks need no showing.
func bodyPreview(b []byte) string {
	if start := wholeRunes(b, 2*maxLabelBytes); isText(start) {
		b = bytes.Join(bytes.Fields(start), []byte(" "))
	}
	return shortText(b)
}

// wholeRunes cuts b to at most limit bytes, and not inside a character.
func wholeRunes(b []byte, limit int) []byte {
	if len(b) <= limit {
		return b
	}
	for back := 0; back < utf8.UTFMax-1 && !utf8.RuneStart(b[limit]); back++ {
		limit--
	}
	return b[:limit]
}

func hasUnseen(s string) bool {
	return !utf8.ValidString(s) || strings.TrimSpace(s) != s || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
}

// isText is false for binary data, much of which is valid UTF-8: small numbers are control characters.
func isText(b []byte) bool { return utf8.Valid(b) && !bytes.ContainsFunc(b, isStrayControl) }

func isStrayControl(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r' }

// typedKey is a key as a form holds it. A form would mangle binary, so that is quoted as shortText quotes it.
func typedKey(key []byte) string {
	if s := string(key); !hasUnseen(s) && string(parseKey(s)) == s {
		return s
	}
	return strconv.Quote(string(key))
}

// parseKey undoes typedKey. Quotes around ordinary text are part of the key, as in one that is JSON.
func parseKey(typed string) []byte {
	if typed == "" {
		return nil
	}
	if key, err := strconv.Unquote(typed); err == nil && typed[0] == '"' && (hasUnseen(key) || string(parseKey(key)) != key) {
		return []byte(key)
	}
	return []byte(typed)
}

// keyLink is the address of the page of everything about a key.
func keyLink(key []byte) string {
	if hasUnseen(string(key)) {
		return link("events", "key_base64", base64.StdEncoding.EncodeToString(key))
	}
	return link("events", "key", string(key))
}

// spellOutControls writes the direction overrides and control characters in a page's text as
// escapes, so that no name, type, reply or body can reorder or hide what is around it. What a form
// sends back must stay as it is, so attributes and text areas are left alone. The templates have
// escaped every angle bracket that is not part of a tag.
func spellOutControls(page []byte) []byte {
	deceives := func(r rune) bool {
		return isStrayControl(r) || r > unicode.MaxLatin1 && unicode.Is(unicode.Bidi_Control, r)
	}
	if !bytes.ContainsFunc(page, deceives) {
		return page
	}
	out := make([]byte, 0, len(page)+64)
	var verbatim, inTextArea bool
	for i, r := range string(page) {
		switch {
		case r == '<':
			verbatim, inTextArea = true, bytes.HasPrefix(page[i:], []byte("<textarea"))
		case r == '>':
			verbatim = inTextArea
		case !verbatim && deceives(r):
			out = fmt.Appendf(out, `\u%04x`, r)
			continue
		}
		out = utf8.AppendRune(out, r)
	}
	return out
}
