// Package backup copies namespaces to a file and back. The file is the same for every store, so
// it is also how data moves from one kind to another.
//
// A file is the line "waybill backup", then an S2 stream of records. A record is a kind and two
// fields, each field a uvarint length and that many bytes:
//
//	begin      store format, time in RFC 3339    first, once
//	namespace  name, -                           the rows after it are its own
//	row        key, value
//	failure    message, -                        the writer gave up; nothing follows
//	end        SHA-256 of the records before, -  last, once
package backup

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/klauspost/compress/s2"
)

const magic = "waybill backup\n"

const (
	kindBegin     = 'B'
	kindNamespace = 'N'
	kindRow       = 'R'
	kindFailure   = 'F'
	kindEnd       = 'E'
)

// maxFieldBytes is well above the largest row, which is one commit's events for one partition.
const maxFieldBytes = 256 << 20

// trustedFieldBytes is how much is allocated on the word of a length alone.
const trustedFieldBytes = 2 << 20

// ErrDamaged means the file is not a whole, unchanged backup.
var ErrDamaged = errors.New("the backup is damaged")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

type record struct {
	kind          byte
	first, second []byte
}

func (r record) writeTo(w io.Writer) error {
	for _, part := range [][]byte{
		binary.AppendUvarint([]byte{r.kind}, uint64(len(r.first))), r.first,
		binary.AppendUvarint(nil, uint64(len(r.second))), r.second,
	} {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}

// encoder writes records. S2's checksums find a changed block; the digest finds a missing or moved one.
type encoder struct {
	stream *s2.Writer
	digest hash.Hash
}

func newEncoder(w io.Writer) (*encoder, error) {
	_, err := io.WriteString(w, magic)
	// One goroutine, so that a backup leaves the other processors to the broker.
	return &encoder{s2.NewWriter(w, s2.WriterConcurrency(1)), sha256.New()}, err
}

func (e *encoder) write(r record) error { return r.writeTo(io.MultiWriter(e.stream, e.digest)) }

// finish writes the last record, which says why if the backup failed.
func (e *encoder) finish(failure error) error {
	last := record{kind: kindEnd, first: e.digest.Sum(nil)}
	if failure != nil {
		last = record{kind: kindFailure, first: []byte(failure.Error())}
	}
	return cmp.Or(failure, e.write(last), e.stream.Close())
}

type decoder struct {
	stream *bufio.Reader
	digest hash.Hash
}

func newDecoder(r io.Reader) (*decoder, error) {
	start := make([]byte, len(magic))
	if _, err := io.ReadFull(r, start); err != nil && !isEOF(err) {
		return nil, err
	}
	if string(start) != magic {
		return nil, errors.New("this is not a Waybill backup: it does not begin as one")
	}
	return &decoder{bufio.NewReader(s2.NewReader(r)), sha256.New()}, nil
}

// next gives io.EOF only after an end record that vouches for all that came before.
func (d *decoder) next() (r record, err error) {
	if r.kind, err = d.stream.ReadByte(); err == nil {
		if r.first, err = d.field(); err == nil {
			r.second, err = d.field()
		}
	}
	switch {
	case isEOF(err):
		return r, damaged("it ends too soon")
	case errors.Is(err, s2.ErrCRC) || errors.Is(err, s2.ErrCorrupt) || errors.Is(err, s2.ErrUnsupported) || errors.Is(err, s2.ErrTooLarge):
		return r, damaged("a block is cut short or fails its checksum")
	case err != nil:
		return r, err
	case r.kind == kindFailure:
		return r, fmt.Errorf("the backup was not completed: %s", r.first)
	case r.kind != kindEnd:
		return r, r.writeTo(d.digest)
	case string(r.first) != string(d.digest.Sum(nil)):
		return r, damaged("its SHA-256 does not match")
	}
	if _, err := d.stream.ReadByte(); !errors.Is(err, io.EOF) {
		return r, damaged("something follows its end")
	}
	return r, io.EOF
}

// field makes room for a large one as its bytes arrive, since its length may be false.
func (d *decoder) field() (field []byte, _ error) {
	size, err := d.length()
	for field = []byte{}; len(field) < size && err == nil; {
		have := len(field)
		field = append(field, make([]byte, min(size-have, max(have, trustedFieldBytes)))...)
		_, err = io.ReadFull(d.stream, field[have:])
	}
	return field, err
}

// length reads a uvarint. binary.ReadUvarint would not tell one that overflows from a failure to read.
func (d *decoder) length() (int, error) {
	var size uint64
	for shift := 0; shift < 32; shift += 7 {
		b, err := d.stream.ReadByte()
		if size |= uint64(b&0x7f) << shift; err != nil || b < 0x80 && size <= maxFieldBytes {
			return int(size), err
		} else if b < 0x80 {
			break
		}
	}
	return 0, damaged("a record declares more bytes than the limit of %d", maxFieldBytes)
}

func isEOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
