package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"waybill/internal/event"
)

func readLines(format lineFormat, text string) (events []string, err error) {
	for e, err := range format.events("f", strings.NewReader(text)) {
		if err != nil {
			return events, err
		}
		events = append(events, fmt.Sprintf("%s=%s", e.Key, e.Body))
	}
	return events, nil
}

func TestJSONLinesAsPeopleSaveThem(t *testing.T) {
	lines := []string{`{"order": {"id":  9007199254740993}}`, `{"Order":{"ID":"caf\u00e9"}}`, `{"order.id":true}`}
	want := []string{"9007199254740993=" + lines[0], "café=" + lines[1], "true=" + lines[2]}
	clean := strings.Join(lines, "\n") + "\n"
	for name, text := range map[string]string{
		"clean":            clean,
		"no final newline": strings.TrimSpace(clean),
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines":      "\n" + strings.ReplaceAll(clean, "\n", "\n \t\n"),
		"UTF-16":           must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
	} {
		if got, err := readLines(lineFormat{keyField: "order.id"}, text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestBadJSONLinesAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{"id":1`:              "not one whole JSON value",
		`{"id":1} {"id":2}`:    "not one whole JSON value",
		"{\"id\":\"caf\xe9\"}": "not UTF-8",
		`[{"id":1}]`:           "not a JSON object",
		`{"a":1,"b":2}`:        `field "id": missing; the fields are a, b`,
		`{"ID":1,"Id":2}`:      "missing; the fields are ID, Id",
		`{"id":null}`:          "it is empty",
		`{"id":{}}`:            "a string or a number",
		`{"id":"` + strings.Repeat("k", event.MaxKeyBytes+1) + `"}`: "key bytes, and the limit is",
	} {
		_, err := readLines(lineFormat{keyField: "id"}, "{\"id\":0}\n\n"+line)
		if err == nil || !strings.HasPrefix(err.Error(), "f:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want line 3 and %q", line, err, want)
		}
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("a\x1b[2J\r\n\x7f\u009b\u202e\xff\"é")
	f.Fuzz(func(t *testing.T, text string) {
		if shown := printable(text); strings.ContainsFunc(shown, steersTerminal) || shown != strings.ToValidUTF8(shown, "") {
			t.Errorf("printable gave %q", shown)
		}
		text = strings.ToValidUTF8(text, "")
		encoded := printableJSON(must(json.Marshal(text)))
		var decoded string
		if err := json.Unmarshal(encoded, &decoded); err != nil || decoded != text || strings.ContainsFunc(string(encoded), steersTerminal) {
			t.Errorf("printableJSON gave %q, %v", encoded, err)
		}
	})
}
