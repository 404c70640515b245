package jsoncheck_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"waybill/internal/door/common/jsoncheck"
)

// FuzzMeasure holds the counts to what encoding/json finds.
func FuzzMeasure(f *testing.F) {
	f.Add([]byte(` {"a": [1, [], {"b,\\": "\"[{"}], "": { }, "c": [[[0]]]}`))
	f.Add([]byte(strings.Repeat(`{"":`, 12) + "[0,0,0]" + strings.Repeat("}", 12)))
	f.Add([]byte(`]],["\ud83d"`))
	f.Fuzz(func(t *testing.T, text []byte) {
		got := jsoncheck.Measure(text, -1)
		if half := jsoncheck.FromHalfCharacter(text); half != nil && len(half) < jsoncheck.EscapeBytes {
			t.Fatalf("%q is too short for an escape", half)
		}
		if !json.Valid(text) {
			return
		}
		var want jsoncheck.Size
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		var walk func(depth int)
		walk = func(depth int) {
			opening, _ := decoder.Token()
			if _, nests := opening.(json.Delim); !nests {
				return
			}
			isObject, values := opening == json.Delim('{'), 0
			for ; decoder.More(); values++ {
				if isObject {
					_, _ = decoder.Token()
				}
				walk(depth + 1)
			}
			_, _ = decoder.Token()
			if want.Values += values; depth == 1 {
				want.Members = values
			}
			if isObject {
				want.Objects++
			} else if depth <= 8 {
				want.LongestList = max(want.LongestList, values)
			}
		}
		if walk(1); got != want {
			t.Errorf("%s has %+v, and not %+v", text, want, got)
		}
		if most := max(want.Values, want.Objects); jsoncheck.Measure(text, most-1) != want {
			t.Errorf("%s was not measured, though it has a count of %d", text, most)
		}
	})
}
