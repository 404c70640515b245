package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/internal/base/wait"
	"waybill/internal/bridge"
)

var errCancelled = errors.New("RabbitMQ cancelled the consumer, as it does when a queue is deleted")

// Read is the bridge.Reader for RabbitMQ.
func Read(ctx context.Context, source bridge.Source, sink *bridge.Sink, dial bridge.Dial) error {
	settings, incoming := source.RabbitMQ, &screen{}
	conn, err := connect(ctx, &settings.RabbitMQ, "waybill source "+source.Name, dial, incoming)
	if err != nil {
		return err
	}
	incoming.frameBytes.Store(int64(conn.Config.FrameSize))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	prefetch := cmp.Or(settings.Prefetch, bridge.DefaultPrefetch)
	// What arrives during one commit makes the next. The prefetch keeps this from ever filling.
	arrived := make(chan *amqp.Delivery, prefetch)
	helpers.Go(func() { measureLag(ctx, conn, settings.Queue, sink, arrived) })

	if err := sink.AwaitReady(ctx); err != nil {
		conn.close()
		return err
	}
	c, err := subscribe(ctx, conn, settings.Queue, prefetch)
	if err != nil {
		conn.close()
		return fmt.Errorf("consume from %s: %w", settings.Queue, err)
	}
	defer conn.close(c.channel)
	sink.Healthy()

	helpers.Go(func() {
		defer close(arrived)
		for delivery := range c.deliveries {
			select {
			case arrived <- &delivery:
			case <-ctx.Done():
				return // Passing a later one on would have this one acknowledged with it.
			}
		}
	})

	for {
		messages, lastTag := gather(ctx, arrived, settings, incoming)
		// What can no longer be acknowledged will come again, so storing it would only repeat it.
		if len(messages) == 0 || c.channel.IsClosed() {
			return fmt.Errorf("consume from %s: %w", settings.Queue, whyClosed(c.closed, errCancelled))
		}
		// A pause may come between two commits of a batch, and what the first has stored must not come again.
		stored, err := sink.StoreSome(ctx, messages)
		if stored > 0 {
			if err := c.channel.Ack(lastTag-uint64(len(messages)-stored), true); err != nil {
				return fmt.Errorf("acknowledge: %w", whyClosed(c.closed, err))
			}
		}
		if err != nil {
			return err
		}
	}
}

type consumer struct {
	channel    *amqp.Channel
	closed     chan *amqp.Error
	deliveries <-chan amqp.Delivery
}

func subscribe(ctx context.Context, conn *connection, queue string, prefetch int) (c consumer, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, conn.abort)()
	if c.channel, err = conn.Channel(); err != nil {
		return c, err
	}
	c.closed = c.channel.NotifyClose(make(chan *amqp.Error, 1))
	if err = c.channel.Qos(prefetch, 0, false); err == nil {
		c.deliveries, err = c.channel.Consume(queue, "waybill", false, false, false, false, nil)
	}
	return c, err
}

// gather waits for a delivery, and takes those that are there with it. It returns none once ctx
// or the consumer has ended.
func gather(ctx context.Context, arrived <-chan *amqp.Delivery, settings *bridge.RabbitMQSource, incoming *screen) (messages []bridge.Message, lastTag uint64) {
	var delivery *amqp.Delivery
	select {
	case delivery = <-arrived:
	case <-ctx.Done():
	}
	if delivery == nil || ctx.Err() != nil {
		return nil, 0
	}
	messages = make([]bridge.Message, 0, 1+len(arrived))
	for bytes := 0; ; delivery = <-arrived {
		messages, bytes = append(messages, messageOf(delivery, settings, incoming)), bytes+len(delivery.Body)
		if len(messages) == cap(messages) || bytes >= bridge.BatchBytes {
			return messages, delivery.DeliveryTag
		}
	}
}

// measureLag has a channel of its own, which a refusal may close. The user may be allowed to
// consume and not to look, so a failure only leaves the lag as it was.
func measureLag(ctx context.Context, conn *connection, queue string, sink *bridge.Sink, arrived <-chan *amqp.Delivery) {
	const afterRefusal = time.Minute
	for ctx.Err() == nil {
		channel, err := conn.Channel()
		for err == nil && ctx.Err() == nil {
			var state amqp.Queue
			if state, err = channel.QueueDeclarePassive(queue, false, false, false, false, nil); err == nil {
				sink.SetLag(int64(state.Messages + len(arrived)))
				wait.Sleep(ctx, bridge.LagInterval)
			}
		}
		wait.Sleep(ctx, afterRefusal)
	}
}
