// Package pack reads and writes the varint fields that stored rows are made of.
package pack

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// ErrDamaged means stored bytes are not what was written.
var ErrDamaged = errors.New("damaged data")

// ChecksumBytes is how much AppendChecksum adds.
const ChecksumBytes = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// AppendChecksum appends a checksum of b[from:].
func AppendChecksum(b []byte, from int) []byte {
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b[from:], castagnoli))
}

// NewCheckedReader returns a reader of what AppendChecksum covered, which has already failed if the checksum is wrong.
func NewCheckedReader(b []byte) *Reader {
	end := len(b) - ChecksumBytes
	if end < 0 || crc32.Checksum(b[:end], castagnoli) != binary.LittleEndian.Uint32(b[end:]) {
		return &Reader{failed: true}
	}
	return NewReader(b[:end])
}

// Uint appends an unsigned varint.
func Uint[T ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int](b []byte, v T) []byte {
	return binary.AppendUvarint(b, uint64(v))
}

// Int appends a signed varint.
func Int[T ~int32 | ~int64](b []byte, v T) []byte { return binary.AppendVarint(b, int64(v)) }

// String appends s after its length.
func String(b []byte, s string) []byte { return append(Uint(b, len(s)), s...) }

// Bytes appends v after its length, keeping nil apart from empty.
func Bytes(b, v []byte) []byte {
	if v == nil {
		return append(b, 0)
	}
	return append(Uint(b, len(v)+1), v...)
}

// Reader takes fields off the front of a slice. After the first bad field every read gives
// a zero value, so a decoder checks Err once, at its end.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader reads b. Slices that it returns alias b.
func NewReader(b []byte) *Reader { return &Reader{rest: b} }

// Fail marks the input as damaged.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// More reports whether input remains.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Len is how many bytes remain.
func (r *Reader) Len() int { return len(r.rest) }

// Err is ErrDamaged if a read failed or input is left over.
func (r *Reader) Err() error {
	if r.failed || r.More() {
		return ErrDamaged
	}
	return nil
}

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	v := r.Uint()
	return int64(v>>1) ^ -int64(v&1)
}

// Count reads the length of a list. Each element takes at least a byte, so a false count
// cannot make the caller allocate out of proportion to the input.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Fixed64 reads eight little-endian bytes.
func (r *Reader) Fixed64() uint64 {
	if b := r.take(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// Bytes reads what Bytes wrote.
func (r *Reader) Bytes() []byte {
	n := r.Uint()
	if n == 0 {
		return nil
	}
	return r.take(n - 1)
}

// Text reads what String wrote.
func (r *Reader) Text() string { return string(r.take(r.Uint())) }

// SkipText passes over what String wrote.
func (r *Reader) SkipText() { r.take(r.Uint()) }

// TextLike is Text, but shares previous when they are equal. Neighbouring events mostly
// repeat their type and version, and this saves an allocation for each.
func (r *Reader) TextLike(previous string) string {
	if b := r.take(r.Uint()); string(b) != previous {
		return string(b)
	}
	return previous
}

func (r *Reader) take(n uint64) []byte {
	if r.failed || n > uint64(len(r.rest)) {
		r.Fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}
