package topic

import (
	"bytes"
	"encoding/binary"
	"math"
)

// A KeyMap's entries are packed into blocks, each of which has room for the longest key.
const (
	keyBlockBytes = 128 << 10
	slotBytes     = 8
	distanceBytes = 4
)

// KeyMap holds the latest offset of each key in a stretch of log, within a fixed amount of memory.
// It compares whole keys, so two with one hash are never taken for each other.
type KeyMap struct {
	hash func([]byte) uint64
	base int64
	// A slot is zero, or the high half of a key's hash and then one more than its entry's place.
	slots []uint64
	// An entry is an offset's distance from base, the key's length, and the key.
	blocks          [][]byte
	keys, maxBlocks int
}

// NewKeyMap returns a map for the offsets in a span, of at most about maxBytes. It has room for at least one key.
func NewKeyMap(span Span, maxBytes int, hash func([]byte) uint64) *KeyMap {
	// Slots get up to a third of the memory, which suits short keys. Long ones fill the blocks first.
	slots := max(min(2*(span.End-span.First), int64(maxBytes/3/slotBytes)), 4)
	keyBytes := min(int64(maxBytes)-slots*slotBytes, math.MaxInt32)
	return &KeyMap{hash: hash, base: span.First, slots: make([]uint64, slots), maxBlocks: int(max(keyBytes/keyBlockBytes, 1))}
}

// Bytes is the memory that the map holds.
func (m *KeyMap) Bytes() int { return len(m.slots)*slotBytes + len(m.blocks)*keyBlockBytes }

// find returns the key's slot and entry, or else the free slot for it and nil.
func (m *KeyMap) find(key []byte, hash uint64) (slot *uint64, entry []byte) {
	for i := int(uint64(uint32(hash)) * uint64(len(m.slots)) >> 32); ; i++ {
		if i == len(m.slots) {
			i = 0
		}
		if slot = &m.slots[i]; *slot == 0 {
			return slot, nil
		}
		if *slot>>32 != hash>>32 {
			continue
		}
		place := uint32(*slot) - 1
		entry = m.blocks[place/keyBlockBytes][place%keyBlockBytes:]
		length, n := binary.Uvarint(entry[distanceBytes:])
		if bytes.Equal(entry[distanceBytes+n:][:length], key) {
			return slot, entry
		}
	}
}

// Put takes offsets in order. It reports false, and changes nothing, if there is no room.
func (m *KeyMap) Put(key []byte, offset int64) bool {
	if offset-m.base > math.MaxUint32 {
		return false
	}
	hash := m.hash(key)
	slot, entry := m.find(key, hash)
	if entry != nil {
		binary.LittleEndian.PutUint32(entry, uint32(offset-m.base))
		return true
	}
	if m.keys >= len(m.slots)*3/4 {
		return false
	}
	last := len(m.blocks) - 1
	if last < 0 || len(m.blocks[last])+distanceBytes+binary.MaxVarintLen32+len(key) > keyBlockBytes {
		if len(m.blocks) == m.maxBlocks {
			return false
		}
		m.blocks, last = append(m.blocks, make([]byte, 0, keyBlockBytes)), last+1
	}
	block := m.blocks[last]
	*slot = hash>>32<<32 | uint64(last*keyBlockBytes+len(block)+1)
	block = binary.LittleEndian.AppendUint32(block, uint32(offset-m.base))
	m.blocks[last] = append(binary.AppendUvarint(block, uint64(len(key))), key...)
	m.keys++
	return true
}

// Supersedes reports whether the map has the key at a later offset.
func (m *KeyMap) Supersedes(key []byte, offset int64) bool {
	if m.keys == 0 {
		return false
	}
	_, entry := m.find(key, m.hash(key))
	return entry != nil && m.base+int64(binary.LittleEndian.Uint32(entry)) > offset
}
