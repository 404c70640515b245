package amqp

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/buffers"
	"waybill/internal/protocol/amqp/wire"
)

const (
	// Consumers pause while this much waits for the socket.
	deliveryBacklogBytes = 256 << 10
	// Commands and confirms pause while this much of their own output waits. They are counted
	// apart because a client that is busy with deliveries must still be able to publish and ack.
	answerBacklogBytes = 4 << 20
	// Larger buffers, which only a large message makes, are not kept.
	pooledBufferBytes = 1 << 20
)

var (
	bufferPool = sync.Pool{New: func() any { return new(wire.Writer) }}

	errNotReading = errors.New("the client has stopped reading")
)

// outbox gathers a connection's frames, so that all that is ready leaves in one write.
// Adding never blocks: those who make output without bound wait for room first.
// An idle one has neither a buffer nor a goroutine.
type outbox struct {
	socket io.Writer
	budget *buffers.Budget
	fail   func(error)
	writer sync.WaitGroup
	// pieces counts finished writes. A large message takes many, so a slow link can be told from a dead one.
	pieces atomic.Uint64

	mu sync.Mutex
	// spooled goes out before pending, which joins it on reaching deliveryBacklogBytes.
	spooled []spooledFrames
	pending *wire.Writer
	// spooledBytes adds up spooled. answerBytes counts the answers in both, and pendingAnswerBytes those in pending.
	spooledBytes, answerBytes, pendingAnswerBytes int
	// taken, if anyone waits for room, is closed when the writer takes what is pending.
	taken chan struct{}
	// writing is set while a goroutine has the duty to call write. Once closed, frames are dropped.
	writing, closed bool
	heart           *time.Timer
}

type spooledFrames struct {
	*buffers.Spool
	answerBytes int
}

// answer adds frames other than deliveries.
func (o *outbox) answer(encode func(*wire.Writer)) {
	if o.addAnswer(encode) {
		go o.write()
	}
}

// addAnswer is answer for a caller that may have time to spare. If it reports true, the caller
// must see to it that write is called.
func (o *outbox) addAnswer(encode func(*wire.Writer)) (mustWrite bool) {
	return o.add(func(w *wire.Writer) {
		before := len(w.Bytes)
		encode(w)
		o.answerBytes += len(w.Bytes) - before
		o.pendingAnswerBytes += len(w.Bytes) - before
	})
}

// deliver adds deliveries. encode should stop once the writer holds deliveryBacklogBytes.
func (o *outbox) deliver(encode func(*wire.Writer)) {
	if o.add(encode) {
		go o.write()
	}
}

// close adds the last frames.
func (o *outbox) close(encode func(*wire.Writer)) {
	o.deliver(func(w *wire.Writer) {
		encode(w)
		if o.closed = true; o.heart != nil {
			o.heart.Stop()
		}
	})
}

func (o *outbox) add(encode func(*wire.Writer)) (mustWrite bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		encode(new(wire.Writer))
		return false
	}
	if o.pending == nil {
		o.pending = bufferPool.Get().(*wire.Writer)
	}
	if encode(o.pending); len(o.pending.Bytes) >= deliveryBacklogBytes {
		w := o.pending
		o.spooled = append(o.spooled, spooledFrames{o.budget.Outgoing(func() { recycle(w) }, w.Bytes), o.pendingAnswerBytes})
		o.spooledBytes += len(w.Bytes)
		o.pending, o.pendingAnswerBytes = nil, 0
	}
	if mustWrite = !o.writing; mustWrite {
		o.writing = true
		o.writer.Add(1)
	}
	return mustWrite
}

func (o *outbox) awaitDeliveryRoom(ctx context.Context) error {
	return o.await(ctx, func() bool { return len(o.spooled) == 0 })
}

func (o *outbox) awaitAnswerRoom(ctx context.Context) error {
	return o.await(ctx, func() bool { return o.answerBytes < answerBacklogBytes })
}

func (o *outbox) await(ctx context.Context, hasRoom func() bool) error {
	for {
		o.mu.Lock()
		if hasRoom() {
			o.mu.Unlock()
			return nil
		}
		if o.taken == nil {
			o.taken = make(chan struct{})
		}
		taken := o.taken
		o.mu.Unlock()
		select {
		case <-taken:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// take returns the next frames in one of two forms. If there are none, it ends the duty to write.
func (o *outbox) take() (w *wire.Writer, spool *buffers.Spool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.spooled) > 0 {
		next := o.spooled[0]
		spool, o.spooled = next.Spool, slices.Delete(o.spooled, 0, 1)
		o.spooledBytes -= spool.Len()
		o.answerBytes -= next.answerBytes
	} else {
		w, o.pending, o.answerBytes, o.pendingAnswerBytes, o.writing = o.pending, nil, 0, 0, o.pending != nil
	}
	if o.taken != nil {
		close(o.taken)
		o.taken = nil
	}
	return w, spool
}

// write sends frames until none wait. After a failure it keeps the duty, so nothing more is sent.
func (o *outbox) write() {
	defer o.writer.Done()
	for {
		var err error
		switch w, spool := o.take(); {
		case spool != nil:
			_, err = spool.WriteTo(o)
			spool.Close()
		case w != nil:
			_, err = o.Write(w.Bytes)
			recycle(w)
		default:
			return
		}
		if err != nil {
			o.fail(err)
			return
		}
	}
}

// Write is for the goroutine that has the duty.
func (o *outbox) Write(piece []byte) (int, error) {
	defer o.pieces.Add(1)
	return o.socket.Write(piece)
}

func recycle(w *wire.Writer) {
	if w.Bytes = w.Bytes[:0]; cap(w.Bytes) <= pooledBufferBytes {
		bufferPool.Put(w)
	}
}

// discard lets go of what a connection that has ended never sent.
func (o *outbox) discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, frames := range o.spooled {
		frames.Close()
	}
	o.spooled, o.closed = nil, true
}

// beat sends a heartbeat at each interval, and gives up on a write that has made no progress for
// longer than patience. The reader cannot notice such a client's silence, since it may be waiting
// for room, and what the client holds would never be requeued.
func (o *outbox) beat(interval, patience time.Duration) {
	var pieces uint64
	var stalled time.Duration
	o.mu.Lock()
	defer o.mu.Unlock()
	o.heart = time.AfterFunc(interval, func() {
		if o.add(func(w *wire.Writer) {
			if o.closed {
				return
			}
			w.Heartbeat()
			o.heart.Reset(interval)
			if now := o.pieces.Load(); now != pieces || !o.writing {
				pieces, stalled = now, 0
			} else if stalled += interval; stalled > patience {
				o.fail(errNotReading)
			}
		}) {
			o.write()
		}
	})
}
