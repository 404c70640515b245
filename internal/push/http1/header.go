package http1

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Header is the fields of a request, but for Host and Content-Length. It costs much less to make and
// to write than an http.Header. Names are compared exactly, so they must be in canonical form.
type Header []Field

// Field is one line of a Header.
type Field struct{ Name, Value string }

// Add keeps any other fields of that name.
func (h *Header) Add(name, value string) { *h = append(*h, Field{name, value}) }

// Set replaces the first field of that name, or adds one.
func (h *Header) Set(name, value string) {
	if i := h.index(name); i >= 0 {
		(*h)[i].Value = value
	} else {
		h.Add(name, value)
	}
}

// Has reports whether there is a field of that name.
func (h Header) Has(name string) bool { return h.index(name) >= 0 }

func (h Header) index(name string) int {
	return slices.IndexFunc(h, func(f Field) bool { return f.Name == name })
}

// The bytes that RFC 9110 allows in a name and in a value.
var (
	inName  = byteSet(func(c byte) bool { return c > ' ' && c <= '~' && strings.IndexByte(`"(),/:;<=>?@[\]{}`, c) < 0 })
	inValue = byteSet(func(c byte) bool { return c >= ' ' && c != 0x7f || c == '\t' })
)

func byteSet(holds func(byte) bool) (set [256]bool) {
	for c := range set {
		set[c] = holds(byte(c))
	}
	return set
}

func allIn(set *[256]bool, text string) bool {
	for i := range len(text) {
		if !set[text[i]] {
			return false
		}
	}
	return true
}

// check keeps a field from ending its line early, and so from becoming another field or request.
func (h Header) check() error {
	for _, f := range h {
		if f.Name == "" || !allIn(&inName, f.Name) || !allIn(&inValue, f.Value) {
			return fmt.Errorf("the header %q holds a character that HTTP does not allow", f.Name)
		}
	}
	return nil
}

// appendTo ends with the blank line. As in net/http, an empty User-Agent means none.
func (h Header) appendTo(out []byte, bodyBytes int) []byte {
	for _, f := range h {
		if f.Value != "" || f.Name != "User-Agent" {
			out = append(append(out, f.Name...), ": "...)
			out = append(append(out, f.Value...), "\r\n"...)
		}
	}
	out = strconv.AppendInt(append(out, "Content-Length: "...), int64(bodyBytes), 10)
	return append(out, "\r\n\r\n"...)
}

func (h Header) standard() http.Header {
	header := make(http.Header, len(h))
	for _, f := range h {
		header[f.Name] = append(header[f.Name], f.Value)
	}
	return header
}
