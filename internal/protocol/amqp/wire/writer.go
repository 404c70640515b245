package wire

import (
	"encoding/binary"
	"slices"
	"strings"
)

// MaxShortBytes is the length of the longest short string.
const MaxShortBytes = 255

// Writer appends frames to Bytes. A method is written as Method, then its fields, then End.
type Writer struct {
	Bytes        []byte
	payloadStart int
}

func (w *Writer) begin(kind byte, channel uint16) *Writer {
	w.Bytes = append(w.Bytes, kind, byte(channel>>8), byte(channel), 0, 0, 0, 0)
	w.payloadStart = len(w.Bytes)
	return w
}

// Method begins a method frame.
func (w *Writer) Method(channel uint16, m Method) *Writer {
	return w.begin(FrameMethod, channel).Long(uint32(m))
}

// End finishes the frame.
func (w *Writer) End() {
	binary.BigEndian.PutUint32(w.Bytes[w.payloadStart-4:], uint32(len(w.Bytes)-w.payloadStart))
	w.Bytes = append(w.Bytes, frameEnd)
}

// Frame writes a frame as it was read.
func (w *Writer) Frame(f Frame) { w.begin(f.Kind, f.Channel).raw(f.Payload).End() }

// Heartbeat writes a heartbeat frame.
func (w *Writer) Heartbeat() { w.begin(FrameHeartbeat, 0).End() }

// Content writes a message's header frame and as many body frames as frameBytes requires.
func (w *Writer) Content(channel uint16, properties, body []byte, frameBytes int) {
	w.begin(FrameHeader, channel).Short(ClassBasic).Short(0).LongLong(uint64(len(body))).raw(properties).End()
	w.Bytes = slices.Grow(w.Bytes, len(body)+FrameOverheadBytes*(1+len(body)/(frameBytes-FrameOverheadBytes)))
	for part := range slices.Chunk(body, frameBytes-FrameOverheadBytes) {
		w.begin(FrameBody, channel).raw(part).End()
	}
}

func (w *Writer) raw(b []byte) *Writer {
	w.Bytes = append(w.Bytes, b...)
	return w
}

// Octet writes an 8-bit integer.
func (w *Writer) Octet(n uint8) *Writer {
	w.Bytes = append(w.Bytes, n)
	return w
}

// Short writes a 16-bit integer.
func (w *Writer) Short(n uint16) *Writer {
	w.Bytes = binary.BigEndian.AppendUint16(w.Bytes, n)
	return w
}

// Long writes a 32-bit integer.
func (w *Writer) Long(n uint32) *Writer {
	w.Bytes = binary.BigEndian.AppendUint32(w.Bytes, n)
	return w
}

// LongLong writes a 64-bit integer.
func (w *Writer) LongLong(n uint64) *Writer {
	w.Bytes = binary.BigEndian.AppendUint64(w.Bytes, n)
	return w
}

// Flags writes up to eight booleans as one octet.
func (w *Writer) Flags(flags ...bool) *Writer {
	var bits uint8
	for i, set := range flags {
		if set {
			bits |= 1 << i
		}
	}
	return w.Octet(bits)
}

// ShortString writes as much of s as fits, in whole characters, since clients decode it as UTF-8.
func (w *Writer) ShortString(s string) *Writer {
	if len(s) > MaxShortBytes {
		s = strings.ToValidUTF8(s[:MaxShortBytes], "")
	}
	w.Bytes = append(append(w.Bytes, byte(len(s))), s...)
	return w
}

// LongBytes writes a long string or a table.
func (w *Writer) LongBytes(b []byte) *Writer { return w.Long(uint32(len(b))).raw(b) }
