package amqp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"

	"waybill/internal/access/connections"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
	"waybill/internal/protocol/amqp/wire"
)

// maxConsumers is for a whole connection, since each has a goroutine.
const maxConsumers = 10_000

// consumer is one basic.consume.
type consumer struct {
	source
	channel *channel
	tag     string
	noAck   bool
	// readAheadBytes is its part of the connection's, and share its part of the budget. Both belong to its loop.
	readAheadBytes int64
	share          buffers.Share
	// stop ends it. Nothing more is delivered once stop returns.
	stop func()
	// These are for inspection, and do not change. Only a queue's consumer is attached.
	shown    connections.Consumer
	attached *delivery.Consumer
}

func (ch *channel) setPrefetch(d *wire.Decoder) error {
	size, count := d.Long(), int(d.Short())
	global := d.Flag()
	if err := d.End(); err != nil {
		return err
	}
	if size != 0 {
		return notImplemented.because("prefetch_size!=0 (%d)", size)
	}
	if !global {
		ch.prefetch = count
	}
	if global || ch.conn.prefetchIsShared {
		ch.sharedPrefetch = count
		ch.credit.SetLimit(count)
	}
	ch.reply(wire.BasicQosOK, false)
	return nil
}

func (ch *channel) consume(d *wire.Decoder) error {
	name := readFirstName(d)
	k := &consumer{channel: ch, tag: d.ShortString(), share: ch.conn.server.config.Buffers.Share()}
	var exclusive, noWait bool
	d.Flags(nil, &k.noAck, &exclusive, &noWait)
	given := d.Table()
	if err := ch.finishQueueMethod(d, &name); err != nil {
		return err
	}
	if k.tag == "" {
		k.tag = "amq.ctag-" + rand.Text()
	}
	ch.mu.Lock()
	_, reused := ch.consumers[k.tag]
	ch.mu.Unlock()
	if reused {
		return notAllowed.because("attempt to reuse consumer tag '%s'", k.tag)
	}
	if ch.conn.consumerCount() >= maxConsumers {
		return notAllowed.because("reached maximum (%d) of consumers per connection", maxConsumers)
	}
	start, err := k.prepare(name, exclusive, given)
	if err != nil {
		return err
	}
	k.show(name, exclusive, given)
	ch.mu.Lock()
	ch.consumers[k.tag] = k
	ch.mu.Unlock()
	// No delivery may come before the answer.
	ch.replyWith(wire.BasicConsumeOK, noWait, func(w *wire.Writer) { w.ShortString(k.tag) })
	start()
	return nil
}

func (c *connection) consumerCount() (n int) {
	for _, ch := range c.open {
		ch.mu.Lock()
		n += len(ch.consumers)
		ch.mu.Unlock()
	}
	return n
}

// prepare does all of starting a consumer that can fail.
func (k *consumer) prepare(name string, exclusive bool, given wire.Table) (start func(), err error) {
	ch, c := k.channel, k.channel.conn
	if name == replyQueue {
		return k.prepareReplies()
	}
	q, err := c.topology.QueueToRead(name)
	if err != nil {
		return nil, err
	}
	r := c.topology.QueueNamed(name)
	k.source = c.sourceOf(&q)
	settings, err := c.topology.ConsumerSettings(&q, given)
	if err != nil {
		return nil, err
	}
	k.Rendering, k.timeout = settings.Rendering, cmp.Or(settings.Timeout, k.timeout)
	if q.IsStream {
		return k.prepareStream(given, r)
	}
	opts := delivery.ConsumerOptions{
		Shared: ch.credit, Exclusive: exclusive, AutoAck: k.noAck, Owner: c.topology.Owner, Priority: settings.Priority, BeforeRead: k.reserveRoom,
	}
	if !c.prefetchIsShared {
		opts.Prefetch = ch.prefetch
	} else if k.noAck {
		// That client's prefetch only stands in for one that would not hold this consumer back.
		opts.Shared = nil
	}
	attached, err := c.ns.Workers.Attach(name, opts)
	if errors.Is(err, errs.ErrExclusive) {
		return nil, accessRefused.because("%v in exclusive use", r)
	}
	k.attached = attached
	return func() { k.startQueue(attached) }, err
}

// spawn runs a consumer's loop. The stop that it returns interrupts the loop and waits for it.
func (k *consumer) spawn(loop func(ctx context.Context) error) (stop func()) {
	ch, c := k.channel, k.channel.conn
	ctx, cancel := context.WithCancel(c.ctx)
	done := make(chan struct{})
	c.listed.StartConsuming(k.Queue)
	go func() {
		defer close(done)
		defer c.listed.StopConsuming(k.Queue)
		defer cancel()
		switch err := loop(ctx); {
		case ctx.Err() != nil:
		case errors.Is(err, errs.ErrNotFound), errors.Is(err, errs.ErrConflict):
			ch.announceCancel(k)
		default:
			c.abort(err)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func (k *consumer) startQueue(attached *delivery.Consumer) {
	out := &k.channel.conn.out
	interrupt := k.spawn(func(ctx context.Context) (err error) {
		for err == nil && ctx.Err() == nil {
			var deliveries []delivery.Delivery
			if deliveries, err = attached.Next(ctx); err == nil {
				k.send(deliveries)
			}
			if k.releaseRoom(); err == nil {
				err = out.awaitDeliveryRoom(ctx)
			}
		}
		if ctx.Err() == nil {
			attached.Detach()
		}
		return err
	})
	k.stop = func() {
		interrupt()
		attached.Detach()
	}
}

// reserveRoom waits for the client to read before it takes any of the budget that others share.
func (k *consumer) reserveRoom(ctx context.Context, count, bodyBytes int) error {
	c := k.channel.conn
	k.releaseRoom()
	readAhead := int64(min(bodyBytes, maxReadAheadBytes))
	if err := c.readAhead.Acquire(ctx, readAhead); err != nil {
		return err
	}
	k.readAheadBytes = readAhead
	if err := c.out.awaitDeliveryRoom(ctx); err != nil {
		return err
	}
	// When a connection ends, the first consumers to hear of it make room for the last.
	return cmp.Or(k.share.Reserve(ctx, deliveryCost(count, bodyBytes)), c.ctx.Err())
}

func (k *consumer) releaseRoom() {
	k.share.Release()
	k.channel.conn.readAhead.Release(k.readAheadBytes)
	k.readAheadBytes = 0
}

// announceCancel tells the client that a consumer's queue has gone, unless it is being stopped anyway.
func (ch *channel) announceCancel(k *consumer) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.consumers[k.tag] == k {
		delete(ch.consumers, k.tag)
		ch.cancelled = append(ch.cancelled, k.tag)
		ch.sendCancels()
	}
}

// sendCancels needs the channel's lock.
func (ch *channel) sendCancels() {
	if ch.deleting {
		return
	}
	for _, tag := range ch.cancelled {
		ch.replyWith(wire.BasicCancel, !ch.conn.wantsCancels, func(w *wire.Writer) { w.ShortString(tag).Flags(true) })
	}
	ch.cancelled = nil
}

// setDeleting holds back the channel's basic.cancel while its own queue.delete has yet to be answered.
func (ch *channel) setDeleting(deleting bool) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.deleting = deleting
	ch.sendCancels()
}

func (ch *channel) cancel(d *wire.Decoder) error {
	tag := d.ShortString()
	noWait := d.Flag()
	if err := d.End(); err != nil {
		return err
	}
	ch.mu.Lock()
	k := ch.consumers[tag]
	delete(ch.consumers, tag)
	ch.mu.Unlock()
	if k != nil {
		k.stop()
	}
	ch.replyWith(wire.BasicCancelOK, noWait, func(w *wire.Writer) { w.ShortString(tag) })
	return nil
}

func (ch *channel) stopConsumers() {
	ch.mu.Lock()
	consumers := slices.Collect(maps.Values(ch.consumers))
	clear(ch.consumers)
	ch.mu.Unlock()
	for _, k := range consumers {
		k.stop()
	}
}
