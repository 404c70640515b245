package event

import (
	"encoding/base64"
	"errors"
	"strings"

	"waybill/internal/event/pack"
)

// ID says where an event is, so finding it or its delivery records needs no index.
type ID struct {
	// Seq orders the events of a namespace, across topics and partitions.
	Seq uint64
	// Nonce is drawn at each start. A restored backup reuses positions, but never with the same nonce.
	Nonce     uint64
	Offset    int64
	Topic     uint32
	Partition int32
}

// The prefix keeps an id from starting with '-', which a command line would take for a flag.
const idPrefix = 'e'

// Pack appends the id's binary form.
func (id ID) Pack(b []byte) []byte {
	b = pack.Uint(b, id.Nonce)
	b = pack.Uint(b, id.Topic)
	b = pack.Uint(b, uint32(id.Partition))
	b = pack.Uint(b, uint64(id.Offset))
	return pack.Uint(b, id.Seq)
}

// UnpackID reads what Pack wrote.
func UnpackID(r *pack.Reader) ID {
	return ID{
		Nonce: r.Uint(), Topic: uint32(r.Uint()), Partition: int32(r.Uint()),
		Offset: int64(r.Uint()), Seq: r.Uint(),
	}
}

// Append appends the id's text, which uses only A-Za-z0-9_-.
func (id ID) Append(b []byte) []byte {
	var raw [40]byte
	return base64.RawURLEncoding.AppendEncode(append(b, idPrefix), id.Pack(raw[:0]))
}

func (id ID) String() string {
	var text [56]byte
	return string(id.Append(text[:0]))
}

// ParseID is the inverse of String.
func ParseID(s string) (ID, error) {
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(s, string(idPrefix)))
	id := UnpackID(pack.NewReader(raw))
	if err != nil || id.Partition < 0 || id.Offset < 0 || id.String() != s {
		return ID{}, errors.New("not an event id")
	}
	return id, nil
}

// IdempotencyKey is the key that every attempt, redrive and replay of a delivery carries.
// Receivers store it, so its format must never change.
func IdempotencyKey(id ID, subscription string) string {
	var buf [96]byte
	return string(AppendEscaped(append(id.Append(buf[:0]), ':'), subscription))
}

// AppendEscaped appends name, percent-encoded outside A-Za-z0-9._~-.
func AppendEscaped(b []byte, name string) []byte {
	const hex = "0123456789ABCDEF"
	for _, c := range []byte(name) {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9',
			c == '.', c == '_', c == '~', c == '-':
			b = append(b, c)
		default:
			b = append(b, '%', hex[c>>4], hex[c&15])
		}
	}
	return b
}
