package main

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
)

// Every publisher asks for confirms, sends at once and does not wait for them. Every consumer is
// durable, acknowledges in its client's usual way, and may hold more than it ever needs to.
const latencyPrefetch = 4096

const (
	waitsForSync   = "a delivery waits for the message's sync"
	waitsForNoSync = "a delivery waits for no sync"
)

func waybillLatency() contender {
	c := onServer("Waybill", "", func(_ context.Context, s *server) (runner, error) { return router(s.withRoute).run, nil })
	c.durability = "a delivery waits for the message's sync, and its own"
	return c
}

func (s *server) withRoute(ctx context.Context, measure func(route) (figures, error)) (figures, error) {
	name := "bench-" + rand.Text()
	if err := s.subscribe(ctx, client.Topic{Name: name}, client.Subscription{Name: name}); err != nil {
		return nil, err
	}
	publisher := s.client.NewPublisher(name, client.PublisherOptions{})
	measured, err := measure(route{
		publish: func(ctx context.Context, body []byte) error {
			_, err := publisher.Send(ctx, client.Event{Body: body})
			return err
		},
		consume: func(ctx context.Context, arrived func([]byte)) error {
			return s.client.Consume(ctx, name, func(_ context.Context, d *client.Delivery) error {
				arrived(d.Body)
				return nil
			}, client.Prefetch(latencyPrefetch))
		},
	})
	return measured, errors.Join(err, publisher.Close(ctx), s.client.DeleteSubscription(ctx, name), s.client.DeleteTopic(ctx, name))
}

func jetStreamLatency(name, durability, settings string) contender {
	return contender{name: name, durability: durability, start: onNATS(settings, func(address string) runner {
		return router(func(ctx context.Context, measure func(route) (figures, error)) (figures, error) {
			return withJetStreamRoute(ctx, address, measure)
		}).run
	})}
}

func withJetStreamRoute(ctx context.Context, address string, measure func(route) (figures, error)) (figures, error) {
	publisher, err := connectJetStream(address)
	if err != nil {
		return nil, err
	}
	defer publisher.Conn().Close()
	own, err := connectJetStream(address)
	if err != nil {
		return nil, err
	}
	defer own.Conn().Close()
	name := "bench-" + rand.Text()
	if _, err := own.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name}, Storage: jetstream.FileStorage}); err != nil {
		return nil, err
	}
	consumer, err := own.CreateConsumer(ctx, name, jetstream.ConsumerConfig{Durable: name, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: latencyPrefetch})
	if err != nil {
		return nil, err
	}
	measured, err := measure(route{
		publish: func(ctx context.Context, body []byte) error {
			for {
				// It gives up after a moment if its window stays full.
				if _, err := publisher.PublishAsync(name, body); !errors.Is(err, jetstream.ErrTooManyStalledMsgs) || ctx.Err() != nil {
					return err
				}
			}
		},
		consume: func(ctx context.Context, arrived func([]byte)) error {
			stream, err := consumer.Messages(jetstream.PullMaxMessages(latencyPrefetch))
			if err != nil {
				return err
			}
			defer stream.Stop()
			defer context.AfterFunc(ctx, stream.Stop)()
			for err == nil {
				var message jetstream.Msg
				if message, err = stream.Next(); err == nil {
					arrived(message.Data())
					err = message.Ack()
				}
			}
			return err
		},
	})
	return measured, errors.Join(err, own.DeleteStream(ctx, name))
}

func rabbitMQLatency() contender {
	return contender{name: amqpRabbitMQ, durability: waitsForSync, start: amqpWork(func(ctx context.Context, url string, _, messages int) (figures, error) {
		return router(func(_ context.Context, measure func(route) (figures, error)) (figures, error) {
			return withAMQPRun(url, 1, func(r *amqpRun) (figures, error) { return measure(r.route()) })
		}).run(ctx, messages)
	}).onRabbitMQ}
}

func (r *amqpRun) route() route {
	go func() {
		for range r.confirms { // A message that is refused shows as one that was not delivered.
		}
	}()
	return route{
		publish: func(_ context.Context, body []byte) error {
			return r.publisher.Publish(r.exchange, "", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
		},
		consume: func(ctx context.Context, arrived func([]byte)) error {
			ch, deliveries, err := r.attach(r.queues[0], latencyPrefetch)
			if err != nil {
				return err
			}
			defer context.AfterFunc(ctx, func() { _ = ch.Close() })()
			for d := range deliveries {
				arrived(d.Body)
				if err := d.Ack(false); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func kafkaLatency(name, durability string, properties ...string) contender {
	return contender{name: name, durability: durability, start: kafkaRun(func(ctx context.Context, address string, _, messages int) (figures, error) {
		return router(func(ctx context.Context, measure func(route) (figures, error)) (figures, error) {
			return withKafkaRoute(ctx, address, measure)
		}).run(ctx, messages)
	}).onApacheKafka(properties...)}
}

// withKafkaRoute has one partition, so that there is one file to sync.
func withKafkaRoute(ctx context.Context, address string, measure func(route) (figures, error)) (figures, error) {
	return withKafkaClients(ctx, address, 1, kgo.ProducerLinger(0), func(producer, consumer *kgo.Client) (figures, error) {
		return measure(route{
			publish: func(ctx context.Context, body []byte) error {
				producer.Produce(ctx, &kgo.Record{Value: body}, nil)
				return nil
			},
			consume: func(ctx context.Context, arrived func([]byte)) error {
				for {
					fetches := consumer.PollFetches(ctx)
					if err := fetches.Err(); err != nil {
						return err
					}
					fetches.EachRecord(func(r *kgo.Record) { arrived(r.Value) })
				}
			},
		})
	})
}
