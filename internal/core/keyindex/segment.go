// Package keyindex encodes an index from the hash of a key to the sequence numbers at which it may
// occur. It keeps only a prefix of each hash, so whoever uses an answer verifies it. It does no I/O.
//
// The index grows a segment at a time. A segment is cut into one row for each bucket of hashes, so a
// store that orders rows by bucket answers for a key with one scan, however many segments there are.
package keyindex

import (
	"slices"
	"sort"

	"waybill/internal/event/pack"
)

// A Prefix is the top bits of a hash. Its own top bits are its bucket, and the rest are stored.
type Prefix uint64

const (
	bucketBits = 10
	tagBits    = 24
	// placeBits is what a hash has left below its prefix.
	placeBits = 64 - bucketBits - tagBits

	// Buckets is how many rows a segment has at most.
	Buckets = 1 << bucketBits
)

// PrefixOf returns a hash's prefix.
func PrefixOf(hash uint64) Prefix { return Prefix(hash >> placeBits) }

// Bucket says which row of a segment would hold the prefix.
func (p Prefix) Bucket() uint16 { return uint16(p >> tagBits) }

// Run is the sequence numbers from From to To, both included. The key is at both ends, and often between.
type Run struct{ From, To uint64 }

// runGap is how many places apart two occurrences may be and still share a run. It makes a hot key cost one posting.
const runGap = 128

// Segment gathers the postings of a stretch of sequence numbers.
type Segment struct {
	// MaxGap, if positive, is also the most by which neighbours in a run may differ.
	MaxGap uint64
	// postings holds a prefix above its place in seqs, so that one sort of numbers orders both.
	postings []uint64
	seqs     []uint64
}

// NewSegment has room for that many sequence numbers. The zero Segment is good too.
func NewSegment(room int) *Segment {
	return &Segment{postings: make([]uint64, 0, room), seqs: make([]uint64, 0, room)}
}

// Add takes sequence numbers in rising order. A hash of zero only takes up a place.
func (s *Segment) Add(hash, seq uint64) {
	if hash != 0 {
		s.postings = append(s.postings, uint64(PrefixOf(hash))<<placeBits|uint64(len(s.seqs)))
	}
	s.seqs = append(s.seqs, seq)
}

// Rows is an encoded segment.
type Rows struct {
	ByBucket map[uint16][]byte
	// Runs counts them, and Last is the highest sequence number added.
	Runs int
	Last uint64
}

// Encode returns a row for each bucket that has a posting.
func (s *Segment) Encode() Rows {
	if len(s.postings) == 0 {
		return Rows{}
	}
	slices.Sort(s.postings)
	rows := Rows{ByBucket: map[uint16][]byte{}, Last: s.seqs[len(s.seqs)-1]}
	place := func(i int) uint64 { return s.postings[i] & (1<<placeBits - 1) }
	w := rowWriter{base: s.seqs[0]}
	for i := 0; i < len(s.postings); {
		bucket := PrefixOf(s.postings[i]).Bucket()
		for ; i < len(s.postings) && PrefixOf(s.postings[i]).Bucket() == bucket; i++ {
			prefix, from := PrefixOf(s.postings[i]), s.seqs[place(i)]
			for i+1 < len(s.postings) && PrefixOf(s.postings[i+1]) == prefix && s.shareRun(place(i), place(i+1)) {
				i++
			}
			w.add(prefix, Run{from, s.seqs[place(i)]})
			rows.Runs++
		}
		rows.ByBucket[bucket] = w.finish()
	}
	return rows
}

func (s *Segment) shareRun(place, next uint64) bool {
	return next-place <= runGap && (s.MaxGap == 0 || s.seqs[next]-s.seqs[place] <= s.MaxGap)
}

// rowWriter takes one bucket's runs in order of prefix. None starts below base.
type rowWriter struct {
	base       uint64
	tags, runs []byte
}

func (w *rowWriter) add(p Prefix, r Run) {
	w.tags = append(w.tags, byte(p>>16), byte(p>>8), byte(p))
	w.runs = pack.Uint(pack.Uint(w.runs, r.From-w.base), r.To-r.From)
}

// finish returns the row, and is ready for the next.
func (w *rowWriter) finish() []byte {
	// The tags come first and have one size, so that a row can be ruled out without decoding it.
	row := pack.Bytes(make([]byte, 0, len(w.tags)+len(w.runs)+20), w.tags)
	row = pack.AppendChecksum(append(pack.Uint(row, w.base), w.runs...), 0)
	w.tags, w.runs = w.tags[:0], w.runs[:0]
	return row
}

const tagBytes = tagBits / 8

func prefixOfTag(bucket uint16, tag []byte) Prefix {
	return Prefix(bucket)<<tagBits | Prefix(tag[0])<<16 | Prefix(tag[1])<<8 | Prefix(tag[2])
}

// Each visits the runs in one bucket's row: those of some prefixes, or all for nil.
func Each(bucket uint16, row []byte, only []Prefix, visit func(Prefix, Run)) error {
	in := pack.NewCheckedReader(row)
	tags := in.Bytes()
	count := len(tags) / tagBytes
	prefixAt := func(i int) Prefix { return prefixOfTag(bucket, tags[i*tagBytes:]) }
	if count > 0 && only != nil && !slices.ContainsFunc(only, func(p Prefix) bool {
		i := sort.Search(count, func(i int) bool { return prefixAt(i) >= p })
		return i < count && prefixAt(i) == p
	}) {
		return nil
	}
	base := in.Uint()
	for i := range count {
		from := base + in.Uint()
		if to := from + in.Uint(); only == nil || slices.Contains(only, prefixAt(i)) {
			visit(prefixAt(i), Run{from, to})
		}
	}
	return in.Err()
}
