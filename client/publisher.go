package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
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
	// The rate rises with the size of a batch, but nginx by default refuses more than 1 MiB.
	defaultBatchBytes  = 1 << 20
	maxBatchBytes      = 2<<20 - 64<<10
	defaultBufferBytes = 8 << 20
	maxSpareBuffers    = 16
	// maxSending lets one batch travel while another is being synced.
	maxSending = 2
	// After a failure this many batches go alone. A server that is older, or a topic that keeps no
	// dedup keys, refuses every batch that follows another.
	aloneAfterFailure = 64
)

// Publisher gathers the events of any number of goroutines into batches for one topic. No timer
// delays an event: a batch is whatever arrived while the one before was being confirmed.
//
// A batch is retried under one idempotency key. A full one may follow another that is not confirmed
// yet, and the server then stores it only after that one. So events are stored once each, in the order in
// which they were given. If a batch fails for good, those behind it fail too, since storing them would
// leave a gap in a key's events.
type Publisher struct {
	client *Client
	path   string
	opts   PublisherOptions
	// ctx ends when Close gives up waiting.
	ctx    context.Context
	cancel context.CancelFunc

	mu sync.Mutex
	// queue holds the batches that have no result, oldest first. The first few are sending, each on a
	// goroutine of its own, and finish in order. If the last is not, it may still grow.
	queue   []*outgoing
	sending int
	// alone is how many more batches must wait for the answer to the one before.
	alone    int
	buffered int
	// failure is an error that no caller is known to have seen. It stops the publisher until a
	// Flush has returned it.
	failure error
	closed  bool
	encoder encoder
	spare   [][]byte
}

type outgoing struct {
	encodedBatch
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
		if err := p.await(ctx, p.queue[0]); err != nil {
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
	p.dispatch()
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
	if len(p.queue) == p.sending {
		p.beginBatch()
	}
	batch := p.queue[len(p.queue)-1]
	grown := wire.AppendEvent(batch.body, e)
	encoded := grown[len(batch.body):]
	if len(grown) > p.opts.BatchBytes && batch.count > 0 {
		batch = p.beginBatch()
		// After one full batch the next is likely to fill too.
		grown = append(slices.Grow(batch.body, len(grown)-len(batch.body)), encoded...)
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
	batch := &outgoing{encodedBatch: encodedBatch{path: p.path, idempotencyKey: rand.Text(), body: wire.Begin(buffer, 0)}, done: make(chan struct{})}
	p.buffered += len(batch.body)
	p.queue = append(p.queue, batch)
	return batch
}

// dispatch sends the batches whose turn it is.
func (p *Publisher) dispatch() {
	if p.sending == 0 && len(p.queue) > 0 {
		p.sending, p.alone = 1, max(p.alone-1, 0)
		go p.send(p.queue[0], nil)
	}
	for ; p.sending < min(maxSending, len(p.queue)-1) && p.alone == 0; p.sending++ {
		go p.send(p.queue[p.sending], p.queue[p.sending-1])
	}
}

func (p *Publisher) send(batch, earlier *outgoing) {
	wire.SetCount(batch.body, batch.count)
	placements, err := p.storeInOrder(batch, earlier)

	p.mu.Lock()
	defer p.mu.Unlock()
	if batch.hasFailed {
		p.alone = aloneAfterFailure
	} else if len(p.spare) < maxSpareBuffers && cap(batch.body) <= 2*p.opts.BatchBytes {
		p.spare = append(p.spare, batch.body)
	}
	p.finishFirst(placements, err)
	// A batch that is on its way may yet show that this one was stored, so it decides for the rest.
	for p.sending--; err != nil && p.sending == 0 && len(p.queue) > 0; {
		p.finishFirst(nil, givenUp(err))
	}
	p.dispatch()
}

// storeInOrder tries once to follow the earlier batch, if there is one, and otherwise waits for its result.
func (p *Publisher) storeInOrder(batch, earlier *outgoing) ([]Placement, error) {
	if earlier != nil {
		attempt, cancel := context.WithTimeout(p.ctx, attemptTimeout)
		placements, err := p.client.storeAfter(attempt, &batch.encodedBatch, earlier.idempotencyKey)
		cancel()
		if <-earlier.done; err == nil {
			return placements, nil
		} else if earlier.err != nil {
			return nil, givenUp(earlier.err)
		}
	}
	return p.client.store(p.ctx, &batch.encodedBatch)
}

func givenUp(cause error) error {
	return fmt.Errorf("given up, because an earlier batch failed: %w", cause)
}

func (p *Publisher) finishFirst(placements []Placement, err error) {
	batch := p.queue[0]
	p.queue[0], p.queue = nil, p.queue[1:]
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
	if n := len(p.queue); n > 0 {
		if err := p.await(ctx, p.queue[n-1]); err != nil {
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
