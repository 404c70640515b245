package amqp

import (
	"context"
	"io"
	"sync"
	"time"

	"waybill/internal/door/amqp/wire"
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

var bufferPool = sync.Pool{New: func() any { return new(wire.Writer) }}

// outbox gathers a connection's frames, so that all that is ready leaves in one write.
// Writing never blocks: those who make output without bound wait for room first.
type outbox struct {
	wake chan struct{}

	mu sync.Mutex
	// pending is nil while nothing waits, so that an idle connection holds no buffer.
	pending     *wire.Writer
	answerBytes int
	// taken, if anyone waits for room, is closed when the writer takes what is pending.
	taken  chan struct{}
	closed bool
}

func newOutbox() *outbox { return &outbox{wake: make(chan struct{}, 1)} }

// answer adds frames other than deliveries.
func (o *outbox) answer(encode func(*wire.Writer)) {
	w := o.lock()
	defer o.unlock()
	before := len(w.Bytes)
	encode(w)
	o.answerBytes += len(w.Bytes) - before
}

// deliver adds deliveries. encode should stop once the writer holds deliveryBacklogBytes.
func (o *outbox) deliver(encode func(*wire.Writer)) {
	w := o.lock()
	defer o.unlock()
	encode(w)
}

// close adds the last frames. The writer ends when it has sent them.
func (o *outbox) close(encode func(*wire.Writer)) {
	w := o.lock()
	defer o.unlock()
	encode(w)
	o.closed = true
}

func (o *outbox) lock() *wire.Writer {
	o.mu.Lock()
	if o.pending == nil {
		o.pending = bufferPool.Get().(*wire.Writer)
	}
	return o.pending
}

func (o *outbox) unlock() {
	o.mu.Unlock()
	notify(o.wake)
}

func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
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

func (o *outbox) take() (w *wire.Writer, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	w, o.pending, o.answerBytes = o.pending, nil, 0
	if o.taken != nil {
		close(o.taken)
		o.taken = nil
	}
	return w, o.closed
}

// writeTo sends frames until the outbox is closed, with a heartbeat every half period.
func (o *outbox) writeTo(socket io.Writer, heartbeat time.Duration) error {
	var beats <-chan time.Time
	if heartbeat > 0 {
		ticker := time.NewTicker(heartbeat / 2)
		defer ticker.Stop()
		beats = ticker.C
	}
	for {
		select {
		case <-o.wake:
		case <-beats:
			o.deliver((*wire.Writer).Heartbeat)
		}
		w, last := o.take()
		if w == nil {
			continue
		}
		_, err := socket.Write(w.Bytes)
		if w.Bytes = w.Bytes[:0]; cap(w.Bytes) <= pooledBufferBytes {
			bufferPool.Put(w)
		}
		if err != nil || last {
			return err
		}
	}
}
