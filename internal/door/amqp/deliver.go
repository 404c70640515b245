package amqp

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

// source is a queue as its deliveries need it.
type source struct {
	rabbit.Rendering
	// shedsFirst drops a requeued message that is over the length limit even if a consumer has room, as classic queues do.
	shedsFirst bool
	// window is set for a stream, whose acks only make room for more. It counts towards the prefetch.
	window *semaphore.Weighted
	// timeout is how long a delivery may go unacknowledged; zero is for ever.
	timeout time.Duration
}

func (c *connection) sourceOf(q *rabbit.Queue) source {
	return source{Rendering: q.Rendering(), shedsFirst: q.IsClassic(), timeout: cmp.Or(q.ConsumerTimeout(), c.server.config.ConsumerTimeout)}
}

// deliveryCost is about the memory that deliveries take, as they are read and again as frames.
func deliveryCost(count, bodyBytes int) int {
	const envelopeBytes = 256
	return 2*bodyBytes + count*envelopeBytes + log.ReadFootprint(count)
}

// send puts deliveries in the outbox. It does not wait, so whoever calls it first waits for room.
func (k *consumer) send(deliveries []delivery.Delivery) {
	ch := k.channel
	for len(deliveries) > 0 {
		ch.mu.Lock()
		if !k.noAck {
			ch.unacked.reserve(len(deliveries))
		}
		ch.conn.out.deliver(func(w *wire.Writer) {
			for len(deliveries) > 0 && len(w.Bytes) < deliveryBacklogBytes {
				k.write(w, &deliveries[0])
				deliveries = deliveries[1:]
			}
		})
		ch.mu.Unlock()
	}
}

// write needs the channel's lock.
func (k *consumer) write(w *wire.Writer, d *delivery.Delivery) {
	ch := k.channel
	w.Method(ch.id, wire.BasicDeliver).ShortString(k.tag)
	ch.writeEnvelope(w, &k.source, d, k.noAck)
	w.End()
	ch.writeContent(w, &k.source, d)
}

// writeEnvelope gives a delivery its tag, and writes the fields that deliver and get-ok share.
func (ch *channel) writeEnvelope(w *wire.Writer, from *source, d *delivery.Delivery, noAck bool) {
	ch.lastTag++
	if d.Limited {
		ch.conn.consumesLimited.Store(true)
	}
	if !noAck {
		l := lease{tag: ch.lastTag, receipt: d.Receipt, from: from}
		if from.timeout > 0 {
			l.due = ch.conn.age() + from.timeout
			ch.watch(l.due)
		}
		ch.unacked.add(l)
	}
	w.LongLong(ch.lastTag).Flags(d.Receipt.Attempt > 1).ShortString(d.Topic).ShortString(d.Event.Type)
}

func (ch *channel) writeContent(w *wire.Writer, from *source, d *delivery.Delivery) {
	frameBytes := ch.conn.frameBytes
	w.Content(ch.id, from.Properties(d, frameBytes), d.Event.Body, frameBytes)
}

func (ch *channel) get(d *wire.Decoder) error {
	c := ch.conn
	name := readFirstName(d)
	noAck := d.Flag()
	if err := ch.finishQueueMethod(d, &name); err != nil {
		return err
	}
	q, err := c.topology.QueueToRead(name)
	if err != nil {
		return err
	}
	if q.IsStream {
		return notImplemented.because("basic.get not supported by stream queues %v", c.topology.QueueNamed(name))
	}
	if err := c.out.awaitAnswerRoom(c.ctx); err != nil {
		return lostPeer{err}
	}
	defer c.share.Release()
	got, err := c.ns.Workers.Receive(c.lasting, name, delivery.ReceiveOptions{
		Max: 1, Volatile: true, AutoAck: noAck, Owner: c.topology.Owner,
		BeforeRead: func(ctx context.Context, count, bodyBytes int) error {
			return c.share.Reserve(ctx, deliveryCost(count, bodyBytes))
		},
	})
	if err != nil {
		return err
	}
	if len(got) == 0 {
		ch.replyWith(wire.BasicGetEmpty, false, func(w *wire.Writer) { w.ShortString("") })
		return nil
	}
	// The count is only advice, and the delivery must go out even if its queue has just gone.
	depth, _ := c.topology.Depth(&q)
	from := c.sourceOf(&q)
	ch.mu.Lock()
	defer ch.mu.Unlock()
	c.out.answer(func(w *wire.Writer) {
		ch.writeEnvelope(w.Method(ch.id, wire.BasicGetOK), &from, &got[0], noAck)
		w.Long(count32(depth.Ready)).End()
		ch.writeContent(w, &from, &got[0])
	})
	return nil
}
