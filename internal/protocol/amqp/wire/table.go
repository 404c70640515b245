package wire

import (
	"encoding/binary"
	"iter"
)

// MaxNesting bounds how deep tables and arrays may lie inside one another.
const MaxNesting = 64

// Table is a well-formed field table in its wire form, without the length before it. Keeping
// that form makes a round trip exact, and costs no memory beyond the frame's own bytes.
type Table []byte

// ParseTable checks a table. It rewrites the tag L, which Celery's client uses for large integers
// and most other clients cannot read, to l, in place.
func ParseTable(raw []byte) (Table, error) {
	if err := checkFields(raw, true, 1); err != nil {
		return nil, err
	}
	return raw, nil
}

func checkFields(raw []byte, named bool, depth int) error {
	if depth > MaxNesting {
		return malformed("tables and arrays are nested more than %d deep", MaxNesting)
	}
	d := Decode(raw)
	for len(d.rest) > 0 {
		if named {
			d.ShortBytes()
		}
		if len(d.rest) > 0 && d.rest[0] == 'L' {
			d.rest[0] = 'l'
		}
		if v := d.value(); v.Tag == TagTable || v.Tag == TagArray {
			if err := checkFields(v.Data, v.Tag == TagTable, depth+1); err != nil {
				return err
			}
		}
	}
	return d.err
}

// A value whose size is lengthPrefixed starts with its length in 32 bits.
const (
	lengthPrefixed = -1
	unknownTag     = -2
)

func valueBytes(tag byte) int {
	switch tag {
	case TagVoid:
		return 0
	case TagBool, 'b', 'B':
		return 1
	case 's', 'u':
		return 2
	case 'I', 'i', 'f':
		return 4
	case TagDecimal:
		return 5
	case 'l', 'd', TagTimestamp:
		return 8
	case TagString, TagBytes, TagArray, TagTable:
		return lengthPrefixed
	}
	return unknownTag
}

func (d *Decoder) value() Value {
	tag := d.Octet()
	switch size := valueBytes(tag); size {
	case unknownTag:
		d.fail(malformed("unknown field type %q", tag))
		return Value{}
	case lengthPrefixed:
		return Value{tag, d.LongBytes()}
	default:
		return Value{tag, d.take(uint64(size))}
	}
}

func appendValue(b []byte, v Value) []byte {
	b = append(b, v.Tag)
	if valueBytes(v.Tag) == lengthPrefixed {
		b = binary.BigEndian.AppendUint32(b, uint32(len(v.Data)))
	}
	return append(b, v.Data...)
}

// All yields the names and values in order.
func (t Table) All() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		for d := Decode(t); len(d.rest) > 0; {
			if !yield(d.ShortBytes(), d.value()) {
				return
			}
		}
	}
}

// Get returns the first value with that name.
func (t Table) Get(name string) (Value, bool) {
	for field, v := range t.All() {
		if string(field) == name {
			return v, true
		}
	}
	return Value{}, false
}

// With appends a field, as append does. The name must fit a short string.
func (t Table) With(name string, v Value) Table {
	return appendValue(append(append(t, byte(len(name))), name...), v)
}

// Without returns a copy that lacks the fields whose names drop accepts.
func (t Table) Without(drop func(name string) bool) Table {
	kept := make(Table, 0, len(t))
	for name, v := range t.All() {
		if name := string(name); !drop(name) {
			kept = kept.With(name, v)
		}
	}
	return kept
}
