package amqp

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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
	// A large message is written in pieces, so that a slow link can be told from a dead one.
	pieceBytes = 512 << 10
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
	fail   func(error)
	writer sync.WaitGroup
	// pieces counts finished writes.
	pieces atomic.Uint64

	mu          sync.Mutex
	pending     *wire.Writer
	answerBytes int
	// taken, if anyone waits for room, is closed when the writer takes what is pending.
	taken chan struct{}
	// writing is set while a goroutine has the duty to call write. Once closed, frames are dropped.
	writing, closed bool
	heart           *time.Timer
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
	encode(o.pending)
	if mustWrite = !o.writing; mustWrite {
		o.writing = true
		o.writer.Add(1)
	}
	return mustWrite
}

func (o *outbox) awaitDeliveryRoom(ctx context.Context) error {
	return o.await(ctx, func() bool { return len(o.pending.Bytes) < deliveryBacklogBytes })
}

func (o *outbox) awaitAnswerRoom(ctx context.Context) error {
	return o.await(ctx, func() bool { return o.answerBytes < answerBacklogBytes })
}

func (o *outbox) await(ctx context.Context, hasRoom func() bool) error {
	for {
		o.mu.Lock()
		if o.pending == nil || hasRoom() {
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

// take ends the duty to write if it returns nil.
func (o *outbox) take() (w *wire.Writer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	w, o.pending, o.answerBytes, o.writing = o.pending, nil, 0, o.pending != nil
	if o.taken != nil {
		close(o.taken)
		o.taken = nil
	}
	return w
}

// write sends frames until none wait. After a failure it keeps the duty, so nothing more is sent.
func (o *outbox) write() {
	defer o.writer.Done()
	for w := o.take(); w != nil; w = o.take() {
		for piece := range slices.Chunk(w.Bytes, pieceBytes) {
			if _, err := o.socket.Write(piece); err != nil {
				o.fail(err)
				return
			}
			o.pieces.Add(1)
		}
		if w.Bytes = w.Bytes[:0]; cap(w.Bytes) <= pooledBufferBytes {
			bufferPool.Put(w)
		}
	}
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
