package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"waybill/internal/base/wait"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

// ErrClosed is the answer of a Publisher that has been closed.
var ErrClosed = errors.New("the publisher is closed")

// PublisherOptions bound a Publisher. Zero means the default.
type PublisherOptions struct {
	// BatchBytes bounds a batch: 1 MiB by default, and at most 2 MiB. A larger event goes alone.
	BatchBytes int
	// BufferBytes is how much may be unconfirmed before Send waits: 8 MiB by default.
	BufferBytes int
}

const (
	// With one batch in flight the rate rises with its size, but nginx by default refuses more than 1 MiB.
	defaultBatchBytes  = 1 << 20
	maxBatchBytes      = 2<<20 - 64<<10
	defaultBufferBytes = 8 << 20
	maxSpareBuffers    = 16
)

// Publisher gathers the events of any number of goroutines into batches for one topic. No timer
// delays an event: a batch is whatever arrived while the one before was being confirmed.
//
// Only one batch is on its way at a time, and it is retried under one idempotency key. So events
// are stored once each, in the order in which they were given. If a batch fails for good, those
// behind it fail too, since storing them would leave a gap in a key's events.
type Publisher struct {
	client *Client
	path   string
	opts   PublisherOptions
	// ctx ends when Close gives up waiting.
	ctx    context.Context
	cancel context.CancelFunc

	mu sync.Mutex
	// queue holds the batches not yet sent, oldest first; the last may still grow.
	queue []*outgoing
	// sending is the batch on its way. A goroutine runs exactly while there is one.
	sending  *outgoing
	buffered int
	// failure is an error that no caller is known to have seen. It stops the publisher until a
	// Flush has returned it.
	failure error
	closed  bool
	encoder encoder
	spare   [][]byte
}

type outgoing struct {
	body  []byte
	count int
	// unwatched is set if an event came from Send, whose caller may never look at the result.
	unwatched bool

	// The results may be read once done is closed.
	done       chan struct{}
	placements []Placement
	err        error
}

// Promise is the result to come of one Send.
type Promise struct {
	batch *outgoing
	index int
}

// Wait returns once the event is durable or has failed. If ctx ends first, it may still be stored.
func (p Promise) Wait(ctx context.Context) (Placement, error) {
	if !wait.For(ctx, p.batch.done) {
		return Placement{}, ctx.Err()
	}
	if p.batch.err != nil {
		return Placement{}, p.batch.err
	}
	return p.batch.placements[p.index], nil
}

// NewPublisher returns a publisher to a topic. Close it to learn that everything was stored.
func (c *Client) NewPublisher(topic string, opts PublisherOptions) *Publisher {
	opts.BatchBytes = min(cmp.Or(max(opts.BatchBytes, 0), defaultBatchBytes), maxBatchBytes)
	opts.BufferBytes = cmp.Or(max(opts.BufferBytes, 0), defaultBufferBytes)
	p := &Publisher{client: c, path: topicPath(topic, "batch"), opts: opts}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Send copies the event into the buffer, waiting only while that is full. If an event that was
// sent fails, Send gives that error until Flush has returned it.
func (p *Publisher) Send(ctx context.Context, e Event) (Promise, error) { return p.add(ctx, &e, true) }

// Publish returns once the event is durable. Concurrent calls share batches.
func (p *Publisher) Publish(ctx context.Context, e Event) (Placement, error) {
	promise, err := p.add(ctx, &e, false)
	if err != nil {
		return Placement{}, err
	}
	return promise.Wait(ctx)
}

func (p *Publisher) add(ctx context.Context, e *Event, unwatched bool) (Promise, error) {
	if err := ctx.Err(); err != nil {
		return Promise{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.buffered >= p.opts.BufferBytes && !p.closed {
		if err := p.await(ctx, p.sending); err != nil {
			return Promise{}, err
		}
	}
	if p.closed {
		return Promise{}, ErrClosed
	}
	if p.failure != nil {
		return Promise{}, p.failure
	}
	converted, err := p.encoder.convert(e)
	if err != nil {
		return Promise{}, err
	}
	batch := p.enqueue(converted)
	batch.unwatched = batch.unwatched || unwatched
	if p.sending == nil {
		go p.send(p.takeNext())
	}
	return Promise{batch, batch.count - 1}, nil
}

// await releases the lock until the batch is done.
func (p *Publisher) await(ctx context.Context, batch *outgoing) error {
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-batch.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// enqueue encodes the event at the end of the queue, and returns the batch that holds it.
func (p *Publisher) enqueue(e *event.Event) *outgoing {
	if len(p.queue) == 0 {
		p.beginBatch()
	}
	batch := p.queue[len(p.queue)-1]
	grown := wire.AppendEvent(batch.body, e)
	encoded := grown[len(batch.body):]
	if len(grown) > p.opts.BatchBytes && batch.count > 0 {
		batch = p.beginBatch()
		grown = append(batch.body, encoded...)
	}
	batch.body = grown
	batch.count++
	p.buffered += len(encoded)
	return batch
}

func (p *Publisher) beginBatch() *outgoing {
	var buffer []byte
	if n := len(p.spare); n > 0 {
		buffer, p.spare = p.spare[n-1], p.spare[:n-1]
	}
	batch := &outgoing{body: wire.Begin(buffer, 0), done: make(chan struct{})}
	p.buffered += len(batch.body)
	p.queue = append(p.queue, batch)
	return batch
}

func (p *Publisher) takeNext() *outgoing {
	p.sending = nil
	if len(p.queue) > 0 {
		p.sending, p.queue[0], p.queue = p.queue[0], nil, p.queue[1:]
	}
	return p.sending
}

func (p *Publisher) send(batch *outgoing) {
	for batch != nil {
		wire.SetCount(batch.body, batch.count)
		placements, attempts, err := p.client.publishEncoded(p.ctx, p.path, batch.body, batch.count)

		p.mu.Lock()
		if err == nil && attempts == 1 && len(p.spare) < maxSpareBuffers && cap(batch.body) <= 2*p.opts.BatchBytes {
			p.spare = append(p.spare, batch.body)
		}
		p.finish(batch, placements, err)
		if err != nil {
			for _, behind := range p.queue {
				p.finish(behind, nil, fmt.Errorf("not sent, because an earlier batch failed: %w", err))
			}
			p.queue = nil
		}
		batch = p.takeNext()
		p.mu.Unlock()
	}
}

func (p *Publisher) finish(batch *outgoing, placements []Placement, err error) {
	p.buffered -= len(batch.body)
	batch.body, batch.placements, batch.err = nil, placements, err
	if batch.unwatched && p.failure == nil {
		p.failure = err
	}
	close(batch.done)
}

// Flush waits for every event given so far. It returns the first failure of a Send since the last
// Flush, after which the publisher works again.
func (p *Publisher) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.sending
	if n := len(p.queue); n > 0 {
		last = p.queue[n-1]
	}
	if last != nil {
		if err := p.await(ctx, last); err != nil {
			return err
		}
	}
	err := p.failure
	p.failure = nil
	return err
}

// Close refuses further events and flushes. If ctx ends first, what is unconfirmed is given up.
func (p *Publisher) Close(ctx context.Context) error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	defer p.cancel()
	return p.Flush(ctx)
}
