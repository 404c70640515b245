// Package wire reads and writes the frames, methods, field tables and properties of AMQP 0-9-1,
// in the dialect that RabbitMQ and its clients speak. What it reads are views of the input.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// ProtocolHeader opens a connection, and answers a client that opened with anything else.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

// The kinds of frame.
const (
	FrameMethod    = 1
	FrameHeader    = 2
	FrameBody      = 3
	FrameHeartbeat = 8
)

const (
	framePrefixBytes = 7
	frameEnd         = 0xCE
	// FrameOverheadBytes is what a frame adds to its payload.
	FrameOverheadBytes = framePrefixBytes + 1
	// MinFrameBytes is the frame size that every peer must accept.
	MinFrameBytes = 4096

	// A reader's buffer grows only while reads keep filling it, so idle connections stay small.
	idleBufferBytes = 512
	busyBufferBytes = 256 << 10
)

// ErrMalformed is wrapped by every error about bytes that are not AMQP.
var ErrMalformed = errors.New("malformed frame")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// Frame is one frame. Its payload is valid until the reader's next call.
type Frame struct {
	Kind    byte
	Channel uint16
	Payload []byte
}

// Reader splits a stream into frames.
type Reader struct {
	// MaxPayloadBytes is checked before any room is made for a frame.
	MaxPayloadBytes int

	source     io.Reader
	buf        []byte
	start, end int
	progressed bool
	// shrunk is set from Shrink until bytes come: a frame that stops halfway takes its room again.
	shrunk bool
}

// NewReader returns a reader that takes frames of up to maxPayloadBytes.
func NewReader(source io.Reader, maxPayloadBytes int) *Reader {
	return &Reader{MaxPayloadBytes: maxPayloadBytes, source: source, buf: make([]byte, idleBufferBytes)}
}

// Ready reports whether Next can return a frame without reading from the source.
func (r *Reader) Ready() bool {
	unread := r.buf[r.start:r.end]
	return len(unread) >= FrameOverheadBytes &&
		uint64(len(unread)-FrameOverheadBytes) >= uint64(binary.BigEndian.Uint32(unread[3:]))
}

// Progressed reports whether the latest wait for the source brought any bytes.
func (r *Reader) Progressed() bool { return r.progressed }

// Drained reports whether the latest read left room in the buffer, and so took all that the source had.
func (r *Reader) Drained() bool { return r.end < len(r.buf) }

// HasSpareRoom reports whether Shrink would free enough to be worth it.
func (r *Reader) HasSpareRoom() bool { return len(r.buf) > MinFrameBytes && !r.shrunk }

// Shrink lets go of a buffer that a burst has made large.
func (r *Reader) Shrink() {
	unread := r.buf[r.start:r.end]
	r.buf = make([]byte, max(len(unread), idleBufferBytes))
	r.start, r.end, r.shrunk = 0, copy(r.buf, unread), true
}

// Next returns the next frame. After an error of the source it may be called again.
func (r *Reader) Next() (Frame, error) {
	if err := r.fill(framePrefixBytes); err != nil {
		return Frame{}, err
	}
	kind, size := r.buf[r.start], binary.BigEndian.Uint32(r.buf[r.start+3:])
	if (kind < FrameMethod || kind > FrameBody) && kind != FrameHeartbeat {
		return Frame{}, malformed("unknown frame type %d", kind)
	}
	if uint64(size) > uint64(r.MaxPayloadBytes) {
		return Frame{}, malformed("%d bytes in one frame, and the limit is %d", size, r.MaxPayloadBytes)
	}
	total := int(size) + FrameOverheadBytes
	if err := r.fill(total); err != nil {
		return Frame{}, err
	}
	raw := r.buf[r.start : r.start+total]
	if raw[total-1] != frameEnd {
		return Frame{}, malformed("the frame does not end where its size says")
	}
	r.start += total
	return Frame{Kind: kind, Channel: binary.BigEndian.Uint16(raw[1:]), Payload: raw[framePrefixBytes : total-1]}, nil
}

func (r *Reader) fill(need int) error {
	if r.end-r.start >= need {
		return nil
	}
	unread := r.buf[r.start:r.end]
	if wasFull := r.end == len(r.buf); need > len(r.buf) || wasFull && len(r.buf) < busyBufferBytes {
		r.buf = make([]byte, max(need, min(2*len(r.buf), busyBufferBytes)))
	}
	r.start, r.end = 0, copy(r.buf, unread)
	n, err := io.ReadAtLeast(r.source, r.buf[r.end:], need-r.end)
	r.end += n
	r.progressed, r.shrunk = n > 0, r.shrunk && n == 0
	return err
}

// Unread is what has been read from the source and not yet returned as a frame.
func (r *Reader) Unread() []byte { return r.buf[r.start:r.end] }

// SkipMethod drops frames from source up to and including a method, and reads nothing beyond it.
func SkipMethod(source io.Reader) error {
	for {
		var prefix [framePrefixBytes]byte
		if _, err := io.ReadFull(source, prefix[:]); err != nil {
			return err
		}
		_, err := io.CopyN(io.Discard, source, int64(binary.BigEndian.Uint32(prefix[3:]))+1)
		if err != nil || prefix[0] == FrameMethod {
			return err
		}
	}
}
