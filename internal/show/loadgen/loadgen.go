// Package loadgen measures a running server through the Go client: events are published,
// received and acked, and each one is counted where it arrives.
package loadgen

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/internal/base/wait"
	"waybill/internal/event"
)

// Defaults and bounds of Options.
const (
	DefaultCount    = 200_000
	DefaultSize     = 1024
	DefaultPrefetch = 4096

	// MinSize holds an event's number and the time at which it was sent.
	MinSize          = 16
	MaxCount         = 1_000_000_000
	MaxKeys          = 1_000_000
	MaxSubscriptions = 64
)

const (
	// stallTimeout ends a run in which nothing arrives.
	stallTimeout   = time.Minute
	cleanUpTimeout = 30 * time.Second
)

// Options describe a run. Zero means the default.
type Options struct {
	// Count is how many events to publish: 200,000 by default.
	Count int
	// Size is the bytes of each body: 1,024 by default.
	Size int
	// Keys is how many keys the events take in turn, each kept in order. Zero is no order.
	Keys int
	// Subscriptions each get every event: 1 by default.
	Subscriptions int
	// Rate is the events to publish a second. At zero, as fast as possible, latency is mostly queueing.
	Rate int
	// Prefetch is that of each subscription's consumer: 4,096 by default.
	Prefetch int
}

// Result is what a run measured.
type Result struct {
	Events, Deliveries int
	// Duplicates counts deliveries beyond the first of an event to a subscription.
	Duplicates int
	// Elapsed is from the first publish until the last ack was answered.
	Elapsed time.Duration
	// Rate is of events a second, and DeliveryRate of deliveries to all subscriptions.
	Rate, DeliveryRate float64
	// P50 and P99 are from an event's publish to its handler.
	P50, P99 time.Duration
}

func (o *Options) settle() error {
	o.Count, o.Size = cmp.Or(o.Count, DefaultCount), cmp.Or(o.Size, DefaultSize)
	o.Subscriptions, o.Prefetch = cmp.Or(o.Subscriptions, 1), cmp.Or(o.Prefetch, DefaultPrefetch)
	within := func(name string, value, low, high int) error {
		if value < low || value > high {
			return fmt.Errorf("%s must be from %d to %d", name, low, high)
		}
		return nil
	}
	return cmp.Or(
		within("count", o.Count, 1, MaxCount), within("size", o.Size, MinSize, event.MaxBodyBytes),
		within("keys", o.Keys, 0, MaxKeys), within("subscriptions", o.Subscriptions, 1, MaxSubscriptions),
		within("rate", o.Rate, 0, MaxCount), within("prefetch", o.Prefetch, 1, 100_000))
}

// Run makes a topic and subscriptions of its own, loads them, and deletes them. It fails if an
// event is missing, changed or out of its key's order.
func Run(ctx context.Context, c *client.Client, opts Options) (_ Result, err error) {
	if err := opts.settle(); err != nil {
		return Result{}, err
	}
	r := &run{client: c, opts: opts, topic: "bench-" + strings.ToLower(rand.Text()[:8]), body: make([]byte, opts.Size)}
	rand.Read(r.body)
	if _, err := c.PutTopic(ctx, client.Topic{Name: r.topic}); err != nil {
		return Result{}, err
	}
	defer func() { err = cmp.Or(err, r.cleanUp(ctx)) }()
	for i := range opts.Subscriptions {
		sub := client.Subscription{Name: fmt.Sprint(r.topic, "-", i+1), Bindings: []client.Binding{{Topic: r.topic}}}
		if opts.Keys == 0 {
			sub.Order = "none"
		}
		if _, err := c.PutSubscription(ctx, sub); err != nil {
			return Result{}, err
		}
		r.tallies = append(r.tallies, newTally(sub.Name, opts, r.body))
	}
	return r.measure(ctx)
}

type run struct {
	client  *client.Client
	opts    Options
	topic   string
	body    []byte
	tallies []*tally
	start   time.Time
}

func (r *run) measure(ctx context.Context) (Result, error) {
	r.start = time.Now()
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return r.publish(running) })
	for _, t := range r.tallies {
		group.Go(func() error { return r.consume(running, t) })
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	result := summarize(r.tallies, r.opts.Count, time.Since(r.start))
	for _, t := range r.tallies {
		sub, err := r.client.Subscription(ctx, t.subscription)
		if err != nil {
			return Result{}, err
		}
		if sub.Stats.Delivered != int64(r.opts.Count) {
			return Result{}, fmt.Errorf("the server recorded %d deliveries of %d to %s", sub.Stats.Delivered, r.opts.Count, t.subscription)
		}
	}
	return result, nil
}

func (r *run) publish(ctx context.Context) error {
	keys := make([]string, r.opts.Keys)
	for i := range keys {
		keys[i] = "key-" + strconv.Itoa(i)
	}
	publisher := r.client.NewPublisher(r.topic, client.PublisherOptions{})
	e := client.Event{Type: "bench", Body: append([]byte(nil), r.body...)}
	var err error
	for i := 0; i < r.opts.Count && err == nil; i++ {
		if len(keys) > 0 {
			e.Key = keys[i%len(keys)]
		}
		binary.LittleEndian.PutUint64(e.Body, uint64(i))
		binary.LittleEndian.PutUint64(e.Body[8:], uint64(r.awaitTurn(i)))
		_, err = publisher.Send(ctx, e)
	}
	return cmp.Or(publisher.Close(ctx), err)
}

// awaitTurn returns the time from which an event's latency counts. A paced event that is late
// counts from when it was due, or a stall would hide the waiting that it causes.
func (r *run) awaitTurn(i int) time.Duration {
	now := time.Since(r.start)
	if r.opts.Rate == 0 {
		return now
	}
	due := time.Duration(i) * time.Second / time.Duration(r.opts.Rate)
	time.Sleep(due - now)
	return due
}

func (r *run) consume(ctx context.Context, t *tally) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go r.watchForStall(ctx, t, stop)
	// Stopping at a count leaves no long poll to wait out. Only repeats make a second round.
	for t.missing() > 0 && ctx.Err() == nil {
		err := r.client.Consume(ctx, t.subscription, func(_ context.Context, d *client.Delivery) error {
			if err := t.count(d.Body, r.start); err != nil {
				stop(err)
			}
			return nil
		}, client.Prefetch(r.opts.Prefetch), client.MaxDeliveries(t.missing()))
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (r *run) watchForStall(ctx context.Context, t *tally, stop context.CancelCauseFunc) {
	for missing := t.missing(); wait.Sleep(ctx, stallTimeout); missing = t.missing() {
		if t.missing() == missing {
			stop(fmt.Errorf("%d events did not reach %s, and none has for %v", missing, t.subscription, stallTimeout))
		}
	}
}

func (r *run) cleanUp(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	for _, t := range r.tallies {
		err = cmp.Or(err, r.client.DeleteSubscription(ctx, t.subscription))
	}
	return cmp.Or(err, r.client.DeleteTopic(ctx, r.topic))
}
