package event

import (
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Field names a part of an event: FieldKey, FieldType, or FieldHeader followed by a name.
type Field string

// The forms of a Field.
const (
	FieldKey    Field = "key"
	FieldType   Field = "type"
	FieldHeader Field = "header:"
)

// Of returns that part of an event. The empty Field is the key.
func (f Field) Of(ev *Event) []byte {
	switch f {
	case "", FieldKey:
		return ev.Key
	case FieldType:
		return []byte(ev.Type)
	}
	value, _ := ev.Header(strings.TrimPrefix(string(f), string(FieldHeader)))
	return value
}

// HashKey is zero for an empty key, and for no other. It is stored, so it must never change.
func HashKey(key []byte) uint64 {
	if len(key) == 0 {
		return 0
	}
	return max(xxhash.Sum64(key), 1)
}
