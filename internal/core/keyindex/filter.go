package keyindex

import (
	"math/bits"

	"waybill/internal/event/pack"
)

// Filter is a Bloom filter of prefixes. Each lies in one word, so a test costs one cache miss.
type Filter struct {
	words []uint64
	// room is how many more prefixes it takes before it says "maybe" much more often than it was built to.
	room int
}

// NewFilter returns a filter for about that many prefixes, or nil if maxBytes is too few for a useful one.
// With the three bytes each that it would like, it is wrong about one in 200 by the time that it is overfull.
func NewFilter(prefixes, maxBytes int) *Filter {
	if prefixes = max(prefixes, 4096); !FilterFits(prefixes, maxBytes) {
		return nil
	}
	return &Filter{words: make([]uint64, min(3*prefixes, maxBytes)/8), room: prefixes + prefixes/2}
}

// FilterFits reports whether a useful filter of that many prefixes fits in maxBytes.
func FilterFits(prefixes, maxBytes int) bool { return maxBytes >= prefixes }

func (f *Filter) locate(p Prefix) (word *uint64, mask uint64) {
	// Words are in the order of the prefixes, so that filling the filter bucket by bucket stays in the cache.
	// An odd multiplier spreads the bits that this leaves over the mask.
	i, _ := bits.Mul64(uint64(p)<<placeBits, uint64(len(f.words)))
	spread := uint64(p) * 0xc2b2ae3d27d4eb4f
	for range 5 {
		mask |= 1 << (spread >> 58)
		spread <<= 6
	}
	return &f.words[i], mask
}

// Add makes MayHave true of a prefix.
func (f *Filter) Add(p Prefix) {
	if word, mask := f.locate(p); *word&mask != mask {
		*word |= mask
		f.room--
	}
}

// AddRow adds the prefixes in one bucket's row of a segment.
func (f *Filter) AddRow(bucket uint16, row []byte) error {
	in := pack.NewCheckedReader(row)
	for tags := in.Bytes(); len(tags) >= tagBytes; tags = tags[tagBytes:] {
		f.Add(prefixOfTag(bucket, tags))
	}
	if in.More() {
		return nil
	}
	return pack.ErrDamaged
}

// MayHave is false only of a prefix that was never added.
func (f *Filter) MayHave(p Prefix) bool {
	word, mask := f.locate(p)
	return *word&mask == mask
}

// Overfull reports whether a new filter would do much better.
func (f *Filter) Overfull() bool { return f.room < 0 }

// Bytes is the filter's size, which for nil is zero.
func (f *Filter) Bytes() int {
	if f == nil {
		return 0
	}
	return 8 * len(f.words)
}
