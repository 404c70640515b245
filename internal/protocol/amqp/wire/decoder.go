package wire

import "encoding/binary"

// Decoder reads the fields of a payload in order. After the first error it returns zeros, so a
// caller reads all its fields and then checks End once.
type Decoder struct {
	rest []byte
	err  error
}

// Decode starts reading a payload.
func Decode(payload []byte) Decoder { return Decoder{rest: payload} }

// End returns the first error, or an error if bytes are left over.
func (d *Decoder) End() error {
	if d.err == nil && len(d.rest) > 0 {
		d.fail(malformed("%d bytes follow the last field", len(d.rest)))
	}
	return d.err
}

func (d *Decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.rest = nil
}

func (d *Decoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.fail(malformed("a field runs past the end of the frame"))
		return nil
	}
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

// Rest takes all that is left.
func (d *Decoder) Rest() []byte { return d.take(uint64(len(d.rest))) }

func bigEndian(b []byte) (n uint64) {
	if len(b) == 8 {
		return binary.BigEndian.Uint64(b)
	}
	for _, octet := range b {
		n = n<<8 | uint64(octet)
	}
	return n
}

// Octet reads an 8-bit integer.
func (d *Decoder) Octet() uint8 { return uint8(bigEndian(d.take(1))) }

// Short reads a 16-bit integer.
func (d *Decoder) Short() uint16 { return uint16(bigEndian(d.take(2))) }

// Long reads a 32-bit integer.
func (d *Decoder) Long() uint32 { return uint32(bigEndian(d.take(4))) }

// LongLong reads a 64-bit integer.
func (d *Decoder) LongLong() uint64 { return bigEndian(d.take(8)) }

// Method reads the class and method ids that start a method frame.
func (d *Decoder) Method() Method { return Method(d.Long()) }

// Flag reads a boolean that has its octet to itself.
func (d *Decoder) Flag() bool { return d.Octet()&1 != 0 }

// Flags reads an octet of packed booleans into its arguments, in order. A nil skips one.
func (d *Decoder) Flags(flags ...*bool) {
	bits := d.Octet()
	for i, flag := range flags {
		if flag != nil {
			*flag = bits>>i&1 != 0
		}
	}
}

// ShortBytes reads a short string without copying it.
func (d *Decoder) ShortBytes() []byte { return d.take(uint64(d.Octet())) }

// ShortString reads a short string.
func (d *Decoder) ShortString() string { return string(d.ShortBytes()) }

// LongBytes reads a long string without copying it.
func (d *Decoder) LongBytes() []byte { return d.take(uint64(d.Long())) }

// Table reads and checks a field table.
func (d *Decoder) Table() Table {
	table, err := ParseTable(d.LongBytes())
	if err != nil {
		d.fail(err)
	}
	return table
}
