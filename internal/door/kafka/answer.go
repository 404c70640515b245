package kafka

import (
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/buffers"
)

const (
	writeTimeout = 2 * time.Minute
	minLoanBytes = 8 << 10
	lengthBytes  = 4
)

// answers gathers responses on their way out, so that the produces which one commit confirms cost
// one write. Whoever is about to wait must flush first. Large pieces are sent from where they are.
type answers struct {
	socket net.Conn
	budget *buffers.Budget
	// share is what a fetch holds of the budget, until its answer is flushed.
	share buffers.Share
	// err is from the first write that failed, after which none is tried.
	err error
	// sentAt is when the latest write ended.
	sentAt time.Time

	// own is borrowed from pooled only when a response begins, so that a long poll holds no buffer.
	own    []byte
	pooled *[]byte
	// loans are in order, and each goes out after the first at bytes of own.
	loans []loan
	lent  int
	// The latest response has its length at lengthAt in own, and sizeBefore bytes come before its content.
	lengthAt, sizeBefore int
}

type loan struct {
	at    int
	bytes []byte
}

func (a *answers) size() int { return len(a.own) + a.lent }

func (a *answers) begin() {
	if a.pooled == nil {
		a.pooled = answerBuffers.get()
		a.own = *a.pooled
	}
	a.lengthAt = len(a.own)
	a.own = append(a.own, make([]byte, lengthBytes)...)
	a.sizeBefore = a.size()
}

// add appends a piece, which must not change until it is sent.
func (a *answers) add(piece []byte) {
	if len(piece) < minLoanBytes {
		a.own = append(a.own, piece...)
	} else {
		a.loans, a.lent = append(a.loans, loan{len(a.own), piece}), a.lent+len(piece)
	}
}

func (a *answers) end() {
	binary.BigEndian.PutUint32(a.own[a.lengthAt:], uint32(a.size()-a.sizeBefore))
}

func (a *answers) beginResponse(h header, resp kmsg.Response) {
	a.begin()
	a.own = kbin.AppendInt32(a.own, h.correlationID)
	// A client reads ApiVersions before it knows what the server speaks, so that header never has tags.
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		a.own = append(a.own, 0)
	}
}

func (a *answers) respond(h header, resp kmsg.Response) {
	a.beginResponse(h, resp)
	a.own = resp.AppendTo(a.own)
	a.end()
}

func (a *answers) flush() {
	if a.pooled == nil {
		return
	}
	pieces, sent := make(net.Buffers, 0, 2*len(a.loans)+1), 0
	for _, l := range a.loans {
		pieces, sent = append(pieces, a.own[sent:l.at], l.bytes), l.at
	}
	pieces = append(pieces, a.own[sent:])
	size, pooled := a.size(), a.pooled
	*pooled = a.own
	*a = answers{socket: a.socket, budget: a.budget, share: a.share, err: a.err, sentAt: a.sentAt}

	var content io.WriterTo
	if size > buffers.Allowance && a.err == nil {
		spool := a.budget.Outgoing(func() { answerBuffers.put(pooled) }, pieces...)
		defer spool.Close()
		content = spool
	} else {
		defer answerBuffers.put(pooled)
		content = new(pieces)
	}
	if a.share.Release(); a.err == nil {
		_ = a.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
		_, a.err = content.WriteTo(a.socket)
		a.sentAt = time.Now()
	}
}
