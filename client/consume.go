package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/base/wait"
)

const (
	// maxReceipts is the server's limit on one receive and on one report.
	maxReceipts        = 10_000
	prefetchPerHandler = 16
	defaultGrace       = 30 * time.Second
	pollWait           = 20 * time.Second
	// pollLinger lets a receive that is being answered finish when Consume stops. Cut off, its
	// deliveries would stay leased to nobody until their leases ran out.
	pollLinger = 250 * time.Millisecond
	// lastWord is how long reports may take once the handlers have stopped.
	lastWord = 10 * time.Second
	// maxPrefetchBytes stops receives while this much is leased, whatever Prefetch allows.
	maxPrefetchBytes = 64 << 20
)

// Consume calls handler for a subscription's deliveries until ctx ends. It receives while
// handlers run, extends their leases, batches their acks, and rides out restarts of the server.
//
// When ctx ends it lets running handlers finish and reports their results, gives back what no
// handler has started, and returns nil. It returns an error if the server refuses it for good,
// or if results could not be reported at the end.
func (c *Client) Consume(ctx context.Context, subscription string, handler Handler, options ...ConsumeOption) error {
	return c.consume(ctx, subscription, func(ctx context.Context, d *Delivery, _ *Output) error { return handler(ctx, d) }, options)
}

func (c *Client) consume(ctx context.Context, subscription string, handler Processor, options []ConsumeOption) error {
	opts := consumeOptions{grace: defaultGrace, onError: func(err error) {
		slog.Warn("waybill consumer", "subscription", subscription, "error", err)
	}}
	for _, set := range options {
		set(&opts)
	}
	if opts.concurrency < 0 || opts.prefetch < 0 || opts.maxDeliveries < 0 || opts.lease < 0 {
		return errors.New("an option of Consume is negative")
	}
	opts.concurrency = cmp.Or(opts.concurrency, 1)
	opts.prefetch = cmp.Or(opts.prefetch, prefetchPerHandler*opts.concurrency)
	con := &consumer{
		client: c, subscription: subscription, handler: handler, opts: opts,
		work: make(chan *lease, opts.prefetch), finished: make(chan *lease, opts.prefetch),
		freed: make(chan struct{}, 1), held: map[*haul]struct{}{}, leased: make(chan struct{}, 1),
	}
	return con.run(ctx)
}

// consumer passes each lease from fetch, by work, to a handler, and then by finished to report.
// At most opts.prefetch leases exist, so neither channel ever blocks a sender.
type consumer struct {
	client       *Client
	subscription string
	handler      Processor
	opts         consumeOptions

	work, finished chan *lease
	// outstanding counts leases from their receive until they are reported. freed signals a fall.
	outstanding, outstandingBytes atomic.Int64
	freed                         chan struct{}

	mu sync.Mutex
	// held is what keepAlive extends. leased signals an addition.
	held   map[*haul]struct{}
	leased chan struct{}
}

// haul is the leases of one receive, which are extended together.
type haul struct {
	leases []lease
	length time.Duration
	// renewAt and left are guarded by the consumer's mu.
	renewAt time.Time
	left    int
}

type lease struct {
	*Delivery
	haul *haul
	// receipt and size are copies, because a handler may change its Delivery.
	receipt string
	size    int
	// started, output and err are the handler's result.
	started bool
	output  Output
	err     error
	// reported is set as the result is sent, and lost if the server gave the delivery to another.
	// committing is set with reported, until the results that go with the ack have been answered.
	reported, committing, lost atomic.Bool
}

func (c *consumer) run(ctx context.Context) error {
	stopping, stop := context.WithCancel(ctx)
	defer stop()
	handling, endHandling := outlast(stopping, c.opts.grace)
	defer endHandling()
	handled, allHandled := context.WithCancel(context.WithoutCancel(ctx))
	reporting, endReporting := outlast(handled, lastWord)
	defer endReporting()

	var handlers, keeper sync.WaitGroup
	for range c.opts.concurrency {
		handlers.Go(func() { c.handle(stopping, handling) })
	}
	// With every handler busy, this gives back the prefetched deliveries without waiting for one.
	giveBack := make(chan struct{})
	context.AfterFunc(stopping, func() {
		defer close(giveBack)
		c.handle(stopping, handling)
	})
	keeper.Go(func() { c.keepAlive(reporting) })
	reported := make(chan error, 1)
	go func() { reported <- c.report(reporting, stopping) }()

	err := c.fetch(stopping)
	if err != nil {
		stop()
	}
	close(c.work)
	handlers.Wait()
	stop()
	<-giveBack
	close(c.finished)
	allHandled()
	err = errors.Join(err, <-reported)
	endReporting()
	keeper.Wait()
	return err
}

// outlast returns a context with parent's values that ends some time after parent does.
func outlast(parent context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	forget := context.AfterFunc(parent, func() {
		if wait.Sleep(ctx, by) {
			cancel()
		}
	})
	return ctx, func() { forget(); cancel() }
}

func (c *consumer) fetch(stopping context.Context) error {
	polling, endPolling := outlast(stopping, pollLinger)
	defer endPolling()
	var pause backoff
	for wanted := cmp.Or(c.opts.maxDeliveries, math.MaxInt); wanted > 0 && stopping.Err() == nil; {
		// Asking for half at a time keeps one receive on its way while the other half is handled.
		room := min(c.opts.prefetch-int(c.outstanding.Load()), (c.opts.prefetch+1)/2, maxReceipts, wanted)
		if room == 0 || c.outstandingBytes.Load() >= maxPrefetchBytes {
			wait.For(stopping, c.freed)
			continue
		}
		attempt, cancel := context.WithTimeout(polling, pollWait+attemptTimeout)
		deliveries, err := c.client.Receive(attempt, c.subscription,
			ReceiveOptions{Max: room, Wait: Duration(pollWait), Lease: Duration(c.opts.lease)})
		cancel()
		switch {
		case err == nil:
			pause = backoff{}
			wanted -= len(deliveries)
			c.hold(deliveries)
		case stopping.Err() != nil:
		case IsRetryable(err):
			c.opts.onError(fmt.Errorf("receive: %w", err))
			pause.wait(stopping, err)
		default:
			return err
		}
	}
	return nil
}

func (c *consumer) hold(deliveries []Delivery) {
	if len(deliveries) == 0 {
		return
	}
	h := &haul{leases: make([]lease, len(deliveries)), length: time.Duration(deliveries[0].Lease), left: len(deliveries)}
	size := 0
	for i := range deliveries {
		l, d := &h.leases[i], &deliveries[i]
		l.Delivery, l.haul, l.receipt, l.size = d, h, d.Receipt, len(d.Body)
		size += l.size
	}
	c.outstanding.Add(int64(len(deliveries)))
	c.outstandingBytes.Add(int64(size))
	c.watch(h)
	for i := range h.leases {
		c.work <- &h.leases[i]
	}
}

func (c *consumer) handle(stopping, handling context.Context) {
	for l := range c.work {
		if l.started = stopping.Err() == nil && !l.lost.Load(); l.started {
			l.err = c.handler.call(handling, l.Delivery, &l.output, c.opts.onError)
		}
		c.finished <- l
	}
}
