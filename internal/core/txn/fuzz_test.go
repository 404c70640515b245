package txn

import (
	"slices"
	"testing"

	"waybill/internal/base/fuzztest"
	"waybill/internal/event/pack"
)

func FuzzTransactor(f *testing.F) {
	row := (&Transactor{State: Aborted, TakesOffsets: true, Number: 3, Offsets: []Offset{{Group: "g", Topic: "t"}}}).Encode()
	f.Add(row[:len(row)-pack.ChecksumBytes])
	f.Fuzz(func(t *testing.T, content []byte) {
		fuzztest.RoundTrip(t, pack.AppendChecksum(slices.Clip(content), 0), Decode, func(stored Transactor) []byte { return stored.Encode() })
	})
}
