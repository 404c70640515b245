package ledger

import (
	"bytes"
	"slices"
	"testing"

	"waybill/internal/base/fuzztest"
	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// FuzzRows reads its input as a page, a header and an attempt, under a right checksum where the row has one.
func FuzzRows(f *testing.F) {
	const first = 7
	tried := &Record{
		Event: event.ID{Seq: 9, Topic: 2, Nonce: 5, Offset: 4}, KeyHash: 1, Since: 100, Due: 200, ExpiresAt: 300, Class: Timeout, Priority: 3, Group: 8,
		version: new("2"), Progress: &Progress{Attempt: 2, FirstAttemptAt: 90, LastAttemptAt: 110},
	}
	records := []*Record{{Event: event.ID{Seq: first}, Progress: untouched}, tried}
	troubled := header{revisitFrom: 3, recent: Recent{Redriven: true}}
	for _, row := range [][]byte{
		Page{First: first, Records: records}.encode(nil), Page{First: first, Records: records, Parked: true}.encode(nil),
		new(header).encodeHeader(nil), troubled.encodeHeader(nil),
	} {
		f.Add(row[:len(row)-pack.ChecksumBytes])
	}
	f.Add((&Attempt{Number: 1, Class: Timeout, Status: 504, Excerpt: "too slow", Duplicate: true}).Encode(nil))
	f.Fuzz(func(t *testing.T, content []byte) {
		row := pack.AppendChecksum(slices.Clip(content), 0)
		fuzztest.RoundTrip(t, content, DecodeAttempt, func(a Attempt) []byte { return a.Encode(nil) })
		fuzztest.RoundTrip(t, row,
			func(row []byte) (*header, error) { h := new(header); return h, h.RestoreHeader(row) },
			func(h *header) []byte { return h.encodeHeader(nil) })

		var page Page
		var err error
		fuzztest.InProportion(t, len(row), func() { page, err = DecodePage(first, row) })
		visited := Page{First: first, Parked: page.Parked}
		visitErr := VisitPage(first, row, func(r *Record) { visited.Records = append(visited.Records, new(*r)) })
		if (err == nil) != (visitErr == nil) {
			t.Fatalf("decoding gave %v, and visiting %v", err, visitErr)
		} else if err != nil {
			return
		}
		// A record can be stored in several ways, so it is the encodings that are compared.
		stored := page.encode(nil)
		if again, err := DecodePage(first, stored); err != nil || !bytes.Equal(again.encode(nil), stored) || !bytes.Equal(visited.encode(nil), stored) {
			t.Fatalf("%x came back as %x and was visited as %x, %v", stored, again.encode(nil), visited.encode(nil), err)
		}
	})
}
