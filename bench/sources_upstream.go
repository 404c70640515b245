package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/interop/peers"
)

type kafkaUpstream struct {
	*peers.Kafka
	producer *kgo.Client
}

func startKafkaUpstream(ctx context.Context) (upstream, error) {
	k, err := peers.StartKafka(ctx, peers.KafkaOptions{FullSpeed: true, Properties: []string{"log.segment.delete.delay.ms=0"}})
	if err != nil {
		return nil, err
	}
	producer, err := kgo.NewClient(kgo.SeedBrokers(k.Addr), kgo.MetadataMinAge(10*time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return kafkaUpstream{k, producer}, nil
}

func (k kafkaUpstream) fill(ctx context.Context, name string, messages int) (client.Source, error) {
	source := client.Source{Kafka: &client.KafkaSource{Brokers: []string{k.Addr}, Topic: name}}
	if _, err := kadm.NewClient(k.producer).CreateTopic(ctx, kafkaPartitions, 1, nil, name); err != nil {
		return source, err
	}
	payload, outcome := make([]byte, payloadBytes), kgo.AbortingFirstErrPromise(k.producer)
	rand.Read(payload)
	for n := range uint32(messages) {
		k.producer.Produce(ctx, &kgo.Record{Topic: name, Key: binary.BigEndian.AppendUint32(nil, n), Value: payload}, outcome.Promise())
	}
	return source, outcome.Err()
}

func (k kafkaUpstream) consume(ctx context.Context, name string, messages int) error {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(k.Addr), kgo.ConsumerGroup(name), kgo.ConsumeTopics(name), kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	// Closing waits for a last fetch, and is no part of the work.
	defer func() { go consumer.Close() }()
	for messages > 0 {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		messages -= fetches.NumRecords()
	}
	return consumer.CommitUncommittedOffsets(ctx)
}

func (k kafkaUpstream) remove(ctx context.Context, name string) error {
	k.producer.PurgeTopicsFromClient(name)
	_, err := kadm.NewClient(k.producer).DeleteTopic(ctx, name)
	return err
}

func (k kafkaUpstream) stop() {
	k.producer.Close()
	_ = k.Close()
}

type rabbitUpstream struct {
	*peers.RabbitMQ
	dir string
}

func startRabbitUpstream(ctx context.Context) (upstream, error) {
	dir, err := os.MkdirTemp("", "rabbitmq-")
	if err != nil {
		return nil, err
	}
	r, err := peers.StartRabbitMQ(ctx, dir)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return rabbitUpstream{r, dir}, nil
}

func (r rabbitUpstream) onChannel(use func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(r.URL())
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(channel)
}

func (r rabbitUpstream) fill(_ context.Context, name string, messages int) (client.Source, error) {
	source := client.Source{RabbitMQ: &client.RabbitMQSource{URL: r.URL(), Queue: name, IDFrom: "message_id"}}
	return source, r.onChannel(func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
		if err := errors.Join(err, channel.Confirm(false)); err != nil {
			return err
		}
		message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: make([]byte, payloadBytes)}
		rand.Read(message.Body)
		confirmations := make([]*amqp.DeferredConfirmation, messages)
		for n := range confirmations {
			message.MessageId = strconv.Itoa(n)
			if confirmations[n], err = channel.PublishWithDeferredConfirm("", name, false, false, message); err != nil {
				return err
			}
		}
		for _, confirmation := range confirmations {
			if !confirmation.Wait() {
				return errors.New("RabbitMQ did not take a message")
			}
		}
		return nil
	})
}

// consume acknowledges many at once, as a source does.
func (r rabbitUpstream) consume(ctx context.Context, name string, messages int) error {
	return r.onChannel(func(channel *amqp.Channel) error {
		if err := channel.Qos(sourcePrefetch, 0, false); err != nil {
			return err
		}
		deliveries, err := channel.ConsumeWithContext(ctx, name, "", false, false, false, false, nil)
		for left := messages - 1; err == nil && left >= 0; left-- {
			delivery, open := <-deliveries
			if !open {
				return fmt.Errorf("the consumer ended with %d messages to go", left+1)
			}
			if left%(sourcePrefetch/10) == 0 {
				err = delivery.Ack(true)
			}
		}
		return err
	})
}

func (r rabbitUpstream) remove(_ context.Context, name string) error {
	return r.onChannel(func(channel *amqp.Channel) error {
		_, err := channel.QueueDelete(name, false, false, false)
		return err
	})
}

func (r rabbitUpstream) stop() {
	r.Kill()
	_ = os.RemoveAll(r.dir)
}
