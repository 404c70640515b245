package outbox

import (
	"encoding/json"
	"testing"

	"waybill/internal/base/fuzztest"
)

// FuzzHeaders checks that a row's headers keep every member that is not null, and a string's text.
func FuzzHeaders(f *testing.F) {
	f.Add([]byte(`{"a": "\u00e9", "b": null, "c": [1, {"d": 2.50}], "": true}`))
	f.Fuzz(func(t *testing.T, object []byte) {
		fuzztest.InProportion(t, len(object), func() {
			var members map[string]any
			headers, err := headersOf(object)
			if err != nil || json.Unmarshal(object, &members) != nil {
				return
			}
			for _, h := range headers {
				if text, is := members[h.Name].(string); is && text != string(h.Value) || !is && !json.Valid(h.Value) {
					t.Errorf("%v became %q", members[h.Name], h.Value)
				}
				delete(members, h.Name)
			}
			for name, value := range members {
				if value != nil {
					t.Errorf("%q was left out", name)
				}
			}
		})
	})
}
