package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const (
	// numberBytes is the whole body of a keyed event: its place in the order of publishing.
	numberBytes = 8
	// stallTime is how long a receive waits for a record that is due before the run fails.
	stallTime = client.Duration(time.Minute)
	// longLease outlasts any wait for an ack, so that a second delivery is always a fault.
	longLease = client.Duration(time.Hour)
	// bulkReceive is how many deliveries a receive asks for when it has the server to itself.
	bulkReceive = 4096
)

// keyedLoad is a run of small numbered events that take their keys in turn. They are small so that
// the work is the server's bookkeeping, and not the copying of bodies.
type keyedLoad struct {
	events, keys int
	// like gives every event's other fields.
	like client.Event
	// batchBytes is keyedBatchBytes if zero.
	batchBytes int
}

// subscribeOrdered makes a topic, and subscriptions to all of it that keep each key in order.
func subscribeOrdered(ctx context.Context, c *client.Client, topic string, subs ...client.Subscription) error {
	if _, err := c.PutTopic(ctx, client.Topic{Name: topic}); err != nil {
		return err
	}
	for _, sub := range subs {
		sub.Bindings, sub.Order = []client.Binding{{Topic: topic}}, "key"
		if _, err := c.PutSubscription(ctx, sub); err != nil {
			return err
		}
	}
	return nil
}

func (l keyedLoad) publish(ctx context.Context, c *client.Client, topic string) (err error) {
	publisher := c.NewPublisher(topic, client.PublisherOptions{BatchBytes: cmp.Or(l.batchBytes, keyedBatchBytes)})
	e := l.like
	e.Body = make([]byte, numberBytes)
	for n := 0; n < l.events && err == nil; n++ {
		e.Key = strconv.Itoa(n % l.keys)
		binary.LittleEndian.PutUint64(e.Body, uint64(n))
		_, err = publisher.Send(ctx, e)
	}
	return cmp.Or(publisher.Close(ctx), err)
}

// keyedDrain takes one subscription's share of a keyedLoad, and fails unless every event comes
// once, and after the one before it on its key.
type keyedDrain struct {
	load         keyedLoad
	client       *client.Client
	subscription string

	mu sync.Mutex
	// turns counts the arrivals of each key, and arrived those of all.
	turns   []int32
	arrived int
	firstAt time.Time
}

func (l keyedLoad) drainOf(c *client.Client, subscription string) *keyedDrain {
	return &keyedDrain{load: l, client: c, subscription: subscription, turns: make([]int32, l.keys)}
}

// run has each receiver take and ack up to perReceive deliveries at a time.
func (d *keyedDrain) run(ctx context.Context, receivers, perReceive int) error {
	group, working := errgroup.WithContext(ctx)
	receiving, stop := context.WithCancel(working)
	defer stop()
	for range receivers {
		group.Go(func() error {
			for {
				deliveries, err := receiveDue(receiving, d.client, d.subscription, perReceive)
				arrived, checkErr := d.check(deliveries)
				if err != nil && arrived == d.load.events {
					return nil
				}
				if err = cmp.Or(err, checkErr); err != nil {
					return fmt.Errorf("%s, after %d of %d events: %w", d.subscription, arrived, d.load.events, err)
				}
				if arrived == d.load.events {
					stop()
				}
				if _, err := d.client.Ack(working, d.subscription, receiptsOf(deliveries)...); err != nil {
					return err
				}
			}
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return wantBacklog(ctx, d.client, d.subscription, 0)
}

func (d *keyedDrain) check(deliveries []client.Delivery) (arrived int, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.arrived == 0 {
		d.firstAt = time.Now()
	}
	for i := range deliveries {
		delivery := &deliveries[i]
		key, err := strconv.Atoi(delivery.Key)
		if err != nil || key < 0 || key >= d.load.keys || len(delivery.Body) != numberBytes {
			return d.arrived, fmt.Errorf("nobody published %x with the key %q", delivery.Body, delivery.Key)
		}
		got, want := int(binary.LittleEndian.Uint64(delivery.Body)), int(d.turns[key])*d.load.keys+key
		if got != want {
			return d.arrived, fmt.Errorf("key %d gave event %d in the place of %d", key, got, want)
		}
		d.turns[key]++
		d.arrived++
	}
	return d.arrived, nil
}

// receiveDue receives from a subscription that is known to have something to give.
func receiveDue(ctx context.Context, c *client.Client, subscription string, most int) ([]client.Delivery, error) {
	deliveries, err := c.Receive(ctx, subscription, client.ReceiveOptions{Max: most, Wait: stallTime, Lease: longLease})
	if err == nil && len(deliveries) == 0 {
		err = errors.New("nothing was delivered for " + stallTime.String())
	}
	return deliveries, err
}

func receiptsOf(deliveries []client.Delivery) []string {
	receipts := make([]string, len(deliveries))
	for i := range deliveries {
		receipts[i] = deliveries[i].Receipt
	}
	return receipts
}

func wantBacklog(ctx context.Context, c *client.Client, subscription string, want int) error {
	sub, err := c.Subscription(ctx, subscription)
	if err == nil && sub.Stats.Pending != int64(want) {
		err = fmt.Errorf("%s has %d pending records, not %d", subscription, sub.Stats.Pending, want)
	}
	return err
}

// keyedBatchBytes is about 2,000 events. A publish is atomic, so it holds the lock for a time in proportion to its records.
const keyedBatchBytes = 64 << 10
