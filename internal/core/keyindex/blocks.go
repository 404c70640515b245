package keyindex

import (
	"slices"

	"waybill/internal/event/pack"
)

// A block is the rows of some neighbouring buckets, stored as one value. A small segment would
// otherwise pay for a thousand keys in the store.

// blockRuns is about how many runs a block should hold.
const blockRuns = 512

// BlocksFor is how many blocks a segment of that many runs is cut into: zero, or a power of two.
func BlocksFor(runs int64) (blocks int) {
	if runs > 0 {
		for blocks = 1; blocks < Buckets && int64(blocks)*blockRuns < runs; {
			blocks *= 2
		}
	}
	return blocks
}

// BlockOf says which of that many blocks holds a bucket.
func BlockOf(bucket uint16, blocks int) int { return int(bucket) * blocks / Buckets }

// Block is a decoded block: its buckets in order, and the row of each.
type Block struct {
	buckets []uint16
	rows    [][]byte
}

// Add takes buckets in rising order, and leaves out an empty row.
func (b *Block) Add(bucket uint16, row []byte) {
	if len(row) > 0 {
		b.buckets, b.rows = append(b.buckets, bucket), append(b.rows, row)
	}
}

// Encode returns the stored form, which is never empty.
func (b *Block) Encode() (stored []byte) {
	for i, bucket := range b.buckets {
		stored = pack.Bytes(pack.Uint(stored, bucket), b.rows[i])
	}
	return pack.AppendChecksum(stored, 0)
}

// DecodeBlock is the inverse of Encode. The block aliases stored.
func DecodeBlock(stored []byte) (b Block, _ error) {
	in := pack.NewCheckedReader(stored)
	for in.More() {
		b.Add(uint16(in.Uint()), in.Bytes())
	}
	return b, in.Err()
}

// Each visits the runs in one bucket: those of some prefixes, or all for nil.
func (b *Block) Each(bucket uint16, only []Prefix, visit func(Prefix, Run)) error {
	if i, found := slices.BinarySearch(b.buckets, bucket); found {
		return Each(bucket, b.rows[i], only, visit)
	}
	return nil
}

// Merger makes one row of the runs that several segments have in a bucket.
type Merger struct {
	// order holds a prefix above its place in runs, as a Segment's postings do.
	order  []uint64
	runs   []Run
	writer rowWriter
}

// NewMerger is for runs that start at base or later.
func NewMerger(base uint64) *Merger { return &Merger{writer: rowWriter{base: base}} }

// Add takes a run of the present bucket.
func (m *Merger) Add(p Prefix, r Run) {
	m.order, m.runs = append(m.order, uint64(p)<<placeBits|uint64(len(m.runs))), append(m.runs, r)
}

// Finish returns the bucket's row, or nil if it has no runs, and is ready for the next.
func (m *Merger) Finish() (row []byte, runs int) {
	if runs = len(m.runs); runs == 0 {
		return nil, 0
	}
	slices.Sort(m.order)
	for _, posting := range m.order {
		m.writer.add(PrefixOf(posting), m.runs[posting&(1<<placeBits-1)])
	}
	m.order, m.runs = m.order[:0], m.runs[:0]
	return m.writer.finish(), runs
}
