package kafka

import (
	"encoding/binary"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// answer is one response on its way out. Large pieces are sent from where they are, uncopied.
type answer struct {
	// own is borrowed from pooled only when the answer begins, so that a long poll holds no buffer.
	own    []byte
	pooled *[]byte
	// loans are in order, and each goes out after the first at bytes of own.
	loans []loan
}

type loan struct {
	at    int
	bytes []byte
}

const minLoanBytes = 8 << 10

// add appends a piece, which must not change until the answer is sent.
func (a *answer) add(piece []byte) {
	if len(piece) < minLoanBytes {
		a.own = append(a.own, piece...)
	} else {
		a.loans = append(a.loans, loan{len(a.own), piece})
	}
}

// begin keeps the first four bytes of own for the length.
func (a *answer) begin() {
	a.pooled = answerBuffers.get()
	a.own = append(*a.pooled, 0, 0, 0, 0)
}

func (a *answer) release() {
	if a.pooled != nil {
		*a.pooled = a.own
		answerBuffers.put(a.pooled)
	}
	*a = answer{}
}

func (a *answer) writeTo(socket io.Writer) error {
	pieces := make(net.Buffers, 0, 2*len(a.loans)+1)
	size, sent := len(a.own)-4, 0
	for _, l := range a.loans {
		pieces, sent, size = append(pieces, a.own[sent:l.at], l.bytes), l.at, size+len(l.bytes)
	}
	binary.BigEndian.PutUint32(a.own, uint32(size))
	pieces = append(pieces, a.own[sent:])
	_, err := pieces.WriteTo(socket)
	return err
}

func (a *answer) beginResponse(h header, resp kmsg.Response) {
	a.begin()
	a.own = kbin.AppendInt32(a.own, h.correlationID)
	// A client reads ApiVersions before it knows what the server speaks, so that header never has tags.
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		a.own = append(a.own, 0)
	}
}

func (a *answer) respond(h header, resp kmsg.Response) {
	a.beginResponse(h, resp)
	a.own = resp.AppendTo(a.own)
}
