package keyindex

import (
	"slices"
	"testing"

	"waybill/internal/base/fuzztest"
	"waybill/internal/core/topic"
	"waybill/internal/event/pack"
)

// FuzzRows reads its input as postings, a block and a directory, under a right checksum.
func FuzzRows(f *testing.F) {
	var segment Segment
	for seq := range uint64(3) {
		segment.Add((seq+1)<<placeBits, seq)
	}
	postings := segment.Encode().ByBucket[0]
	var block Block
	block.Add(0, postings)
	directory := Directory{Strays: true, Stretches: []Stretch{{Span: topic.Span{First: 1, End: 9}, ID: 1, Blocks: 2, Runs: 3}}}
	for _, row := range [][]byte{postings, block.Encode(), directory.Encode()} {
		f.Add(row[:len(row)-pack.ChecksumBytes])
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		row := pack.AppendChecksum(slices.Clip(content), 0)
		fuzztest.InProportion(t, len(row), func() {
			runs := 0
			if err := Each(0, row, nil, func(Prefix, Run) { runs++ }); err == nil && runs > len(content)/tagBytes {
				t.Fatalf("%d bytes hold %d runs", len(content), runs)
			}
			_ = Each(0, row, []Prefix{2}, func(p Prefix, _ Run) {
				if p != 2 {
					t.Fatalf("asked for the prefix 2, and got %d", p)
				}
			})
		})
		fuzztest.RoundTrip(t, row, DecodeBlock, func(b Block) []byte { return b.Encode() })
		// An empty directory has no row.
		if d, err := DecodeDirectory(row); err == nil && !d.Empty() {
			fuzztest.RoundTrip(t, row, DecodeDirectory, Directory.Encode)
		}
	})
}
