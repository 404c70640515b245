package amqp

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/semaphore"

	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

const (
	streamReadBytes  = 1 << 20
	streamReadEvents = 1024
)

func (k *consumer) prepareStream(given wire.Table, r rabbit.Resource) (start func(), err error) {
	ch, c := k.channel, k.channel.conn
	if k.noAck {
		return nil, notImplemented.because("automatic acknowledgement not supported by stream queues %v", r)
	}
	if ch.prefetch == 0 {
		return nil, preconditionFailed.because("consumer prefetch count is not set for stream %v", r)
	}
	// A consumer that starts at the end must not be given what this connection published before it.
	if err := c.awaitLastCommit(); err != nil {
		return nil, err
	}
	log, err := c.ns.Topics.Settings(rabbit.StreamTopic(k.Queue))
	if err != nil {
		return nil, err
	}
	if log.Partitions > 1 {
		return nil, preconditionFailed.because("%v has been given %d partitions, and a stream can have only one", r, log.Partitions)
	}
	offset, err := c.topology.StreamStart(c.lasting, k.Queue, given)
	if err != nil {
		return nil, err
	}
	k.window = semaphore.NewWeighted(int64(ch.prefetch))
	return func() {
		k.stop = k.spawn(func(ctx context.Context) error { return k.followStream(ctx, log.UID, offset) })
	}, nil
}

func (k *consumer) followStream(ctx context.Context, uid [16]byte, offset int64) error {
	ns, name := k.channel.conn.ns, rabbit.StreamTopic(k.Queue)
	grown := make(chan struct{}, 1)
	stopWatching, err := ns.Logs.Watch(name, grown)
	if err != nil {
		return err
	}
	defer stopWatching()
	for ctx.Err() == nil {
		// A stream that was deleted and declared again is another stream.
		if log, err := ns.Topics.Settings(name); err != nil || log.UID != uid {
			return cmp.Or(err, errs.ErrNotFound)
		}
		bounds, err := k.channel.conn.topology.StreamBounds(k.Queue)
		if err != nil {
			return err
		}
		// Retention may have overtaken this consumer.
		if offset = max(offset, bounds.Start); offset < bounds.End {
			if offset, err = k.sendFromStream(ctx, bounds, offset); err != nil && !errors.Is(err, errs.ErrOffsetOutOfRange) {
				return err
			}
			continue
		}
		select {
		case <-grown:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// sendFromStream sends as much from offset on as the prefetch allows, and returns the offset after
// it. It waits for the client only before it reads, so a client that stalls holds no events.
func (k *consumer) sendFromStream(ctx context.Context, bounds log.Bounds, offset int64) (int64, error) {
	if err := k.window.Acquire(ctx, 1); err != nil {
		return offset, err
	}
	credit := 1
	for int64(credit) < bounds.End-offset && credit < streamReadEvents && k.window.TryAcquire(1) {
		credit++
	}
	var deliveries []delivery.Delivery
	defer func() { k.window.Release(int64(credit - len(deliveries))) }()
	maxBytes := min(credit*bounds.EventBytes(), streamReadBytes)
	expected, _ := bounds.Estimate(offset, maxBytes)
	defer k.releaseRoom()
	if err := k.reserveRoom(ctx, credit, expected); err != nil {
		return offset, err
	}
	batches, outcomes, _, err := k.channel.conn.ns.Logs.ReadStable(ctx, rabbit.StreamTopic(k.Queue), 0, offset, maxBytes)
	for i := 0; i < len(batches) && len(deliveries) < credit && err == nil; i++ {
		if outcomes.Of(batches[i]) != log.Committed {
			offset = batches[i].End()
			continue
		}
		var events []*event.Event
		if events, err = batches[i].EventsFrom(offset); len(events) > credit-len(deliveries) {
			events, offset = events[:credit-len(deliveries)], events[credit-len(deliveries)].ID.Offset
		} else if err == nil {
			offset = batches[i].End()
		}
		for _, e := range events {
			exchange, _ := rabbit.StoredProperties(e)
			deliveries = append(deliveries, delivery.Delivery{Event: e, Topic: string(exchange)})
		}
	}
	k.send(deliveries)
	return offset, err
}
