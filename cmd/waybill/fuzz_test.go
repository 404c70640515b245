package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/base/fuzztest"
	"waybill/internal/text/units"
)

// FuzzTypedValue reads its input as a duration, a size and a point in a log, as flags, settings and forms give them.
func FuzzTypedValue(f *testing.F) {
	for _, text := range []string{"1.5d2h3ms", "Forever", "1.5 GiB", "4096", "2026-01-31t09:00:00.5+01:00", "Earliest"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, ok := fuzztest.RoundTrip(t, text, client.ParseDuration, client.Duration.String); ok && d < 0 && d != client.Forever {
			t.Errorf("%q is %v", text, time.Duration(d))
		}
		fuzztest.RoundTrip(t, text, admin.ParsePoint, admin.FormatPoint)
		size, ok := fuzztest.RoundTrip(t, []byte(text),
			func(text []byte) (s units.Size, err error) { err = s.UnmarshalText(text); return s, err },
			func(s units.Size) []byte { return must(s.MarshalText()) })
		if ok && size < 0 {
			t.Errorf("%q is %d bytes", text, size)
		}
	})
}

// FuzzJSONLines reads its input as a file of bodies and as a file of whole events.
func FuzzJSONLines(f *testing.F) {
	f.Add([]byte("\uFEFF" + `{"order": {"id": 7}, "kind": "paid"}` + "\r\n\r\n[]"))
	f.Add([]byte(`{"key_base64": "/w==", "type": "t", "headers": {"a": "b"}, "body": "text", "delay": "1s"}` + "\n" + `{"key": "k", "tombstone": true}`))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		for _, format := range []lineFormat{{keyField: "order.id", typeField: "kind"}, {envelopes: true}} {
			fuzztest.InProportion(t, len(file), func() {
				for e, err := range format.events("f.jsonl", bytes.NewReader(file)) {
					if err != nil && !strings.Contains(err.Error(), "f.jsonl") {
						t.Fatalf("the error does not name the file: %v", err)
					} else if err != nil {
						return
					}
					sent := must(json.Marshal(e.Event))
					var received client.Event
					if err := json.Unmarshal(sent, &received); err != nil || received.Key != e.Key || !bytes.Equal(received.Body, e.Body) {
						t.Fatalf("%+v was sent as %s, and read as %+v, %v", e.Event, sent, received, err)
					}
				}
			})
		}
	})
}
