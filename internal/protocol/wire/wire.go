// Package wire is what the Go client and the HTTP door agree on beyond plain JSON: header
// names, the way JSON carries arbitrary bytes, and the binary encoding of the hot routes.
//
// The binary encoding is made of the fields of package pack. Every message starts with its
// number of items as eight little-endian bytes, so that a batch can be filled in place.
package wire

import (
	"encoding/binary"
	"errors"
	"strings"

	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// MediaType selects the binary encoding, in Content-Type and in Accept.
const MediaType = "application/vnd.waybill.v1"

// NamespaceHeader names the namespace of a request.
const NamespaceHeader = "Waybill-Namespace"

// IdempotencyHeader makes a repeat of a publish store nothing.
const IdempotencyHeader = "Idempotency-Key"

// AfterParameter holds the idempotency key of the batch that a batch must follow. It is in the query
// because an older server refuses any query there, and would ignore a header.
const AfterParameter = "after"

// OriginsHeader, on a receive, asks for the marks of AppendFromServer. The first clients refuse an
// answer that has them, and the first servers refuse any other Accept, so neither can be the default.
const OriginsHeader = "Waybill-Origins"

// ErrMalformed means the bytes are not a message of the expected kind.
var ErrMalformed = errors.New("the body is not valid " + MediaType)

// Begin empties b and starts a message of n items in it.
func Begin(b []byte, n int) []byte { return binary.LittleEndian.AppendUint64(b[:0], uint64(n)) }

// SetCount corrects the number given to Begin.
func SetCount(b []byte, n int) { binary.LittleEndian.PutUint64(b, uint64(n)) }

// open reads a message's count, refusing one that its length cannot hold.
func open(b []byte, minItemBytes int) (*pack.Reader, int) {
	r := pack.NewReader(b)
	n := r.Fixed64()
	if n > uint64(len(b)/minItemBytes) {
		r.Fail()
		return r, 0
	}
	return r, int(n)
}

func finish(r *pack.Reader) error {
	if r.Err() != nil {
		return ErrMalformed
	}
	return nil
}

func appendFlag(b []byte, set bool) []byte {
	if set {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendID(b []byte, id event.ID) []byte {
	var text [64]byte
	return pack.Bytes(b, id.Append(text[:0]))
}

// arena makes many short strings with one allocation. They do not alias the message, because
// a caller that keeps an id would then keep every body that came with it.
type arena struct{ block strings.Builder }

const maxArenaBlockBytes = 16 << 10

func (a *arena) join(b []byte, suffix string) string {
	if need := len(b) + len(suffix); a.block.Cap()-a.block.Len() < need {
		size := max(need, min(4*a.block.Cap(), maxArenaBlockBytes))
		a.block.Reset()
		a.block.Grow(size)
	}
	start := a.block.Len()
	a.block.Write(b)
	a.block.WriteString(suffix)
	return a.block.String()[start:]
}

func (a *arena) text(b []byte) string { return a.join(b, "") }

// QuotaHeader names the quota behind a 429.
const QuotaHeader = "Waybill-Quota"
