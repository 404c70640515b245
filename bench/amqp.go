package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"waybill/interop/peers"
)

const (
	amqpConfirmWindow = 1000
	amqpPrefetch      = 500

	amqpWaybill  = "Waybill"
	amqpRabbitMQ = "RabbitMQ quorum"
)

func compareAMQP() comparison {
	return comparison{
		name: "amqp", work: "AMQP, one queue: confirm window 1,000, prefetch 500, single acks", messages: 100_000,
		contenders: amqpContenders(amqpThroughput(1)),
		targets: []target{
			{unit: perSecond, of: amqpWaybill, over: amqpRabbitMQ, atLeast: 3},
			{unit: cpuPerMillion, of: amqpWaybill, over: amqpRabbitMQ, atMost: 1.0 / 3},
		},
	}
}

func compareAMQPFanout() comparison {
	return comparison{
		name: "amqp-fanout", work: "AMQP, fan-out to 4 queues, counting deliveries", messages: 30_000,
		contenders: amqpContenders(amqpThroughput(4)),
		targets:    []target{{unit: perSecond, of: amqpWaybill, over: amqpRabbitMQ, atLeast: 3}},
	}
}

func compareAMQPConfirm() comparison {
	return comparison{
		name: "amqp-confirm", work: "AMQP, one confirmed publish at a time", messages: 2000,
		contenders: amqpContenders(amqpLatency),
		targets: []target{
			{unit: p50Millis, of: amqpWaybill, over: amqpRabbitMQ, atMost: 1},
			{unit: p99Millis, of: amqpWaybill, over: amqpRabbitMQ, atMost: 1},
		},
	}
}

// amqpWork is one run against the broker at url, whose process is pid.
type amqpWork func(ctx context.Context, url string, pid, messages int) (figures, error)

func (work amqpWork) against(url string, pid int) runner {
	return func(ctx context.Context, messages int) (figures, error) { return work(ctx, url, pid, messages) }
}

// onRabbitMQ is a starter.
func (work amqpWork) onRabbitMQ(ctx context.Context) (runner, func(), error) {
	dir, err := os.MkdirTemp("", "rabbitmq-")
	if err != nil {
		return nil, nil, err
	}
	r, err := peers.StartRabbitMQ(ctx, dir)
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	return work.against(r.URL(), r.PID()), func() { r.Kill(); _ = os.RemoveAll(dir) }, nil
}

func amqpContenders(work amqpWork) []contender {
	return []contender{
		onServer(amqpWaybill, "", func(_ context.Context, s *server) (runner, error) {
			return work.against("amqp://guest:guest@"+s.AMQP, s.PID()), nil
		}),
		{name: amqpRabbitMQ, durability: "syncs before each confirm", start: work.onRabbitMQ},
	}
}

// amqpRun is a fanout exchange with quorum queues, and a publisher in confirm mode.
type amqpRun struct {
	url, exchange string
	queues        []string
	connections   []*amqp.Connection
	publisher     *amqp.Channel
	confirms      chan amqp.Confirmation
	body          []byte
}

// withAMQPRun sets one up for measure, and removes it afterwards.
func withAMQPRun(url string, queues int, measure func(*amqpRun) (figures, error)) (_ figures, err error) {
	r := &amqpRun{url: url, exchange: "bench-" + rand.Text(), body: make([]byte, payloadBytes)}
	_, _ = rand.Read(r.body)
	defer func() {
		for _, conn := range r.connections {
			_ = conn.Close()
		}
	}()
	if r.publisher, err = r.connect(); err != nil {
		return nil, err
	}
	ch := r.publisher
	r.confirms = ch.NotifyPublish(make(chan amqp.Confirmation, amqpConfirmWindow))
	if err := errors.Join(ch.Confirm(false), ch.ExchangeDeclare(r.exchange, "fanout", true, true, false, false, nil)); err != nil {
		return nil, err
	}
	for i := range queues {
		name := fmt.Sprint(r.exchange, "-", i)
		_, err := ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
		if err := errors.Join(err, ch.QueueBind(name, "", r.exchange, false, nil)); err != nil {
			return nil, err
		}
		r.queues = append(r.queues, name)
	}
	measured, err := measure(r)
	for _, name := range r.queues {
		_, deleteErr := ch.QueueDelete(name, false, false, false)
		err = errors.Join(err, deleteErr)
	}
	return measured, err
}

// connect opens a channel on a connection of its own.
func (r *amqpRun) connect() (*amqp.Channel, error) {
	conn, err := amqp.Dial(r.url)
	if err != nil {
		return nil, err
	}
	r.connections = append(r.connections, conn)
	return conn.Channel()
}

func (r *amqpRun) publish(number int) error {
	binary.BigEndian.PutUint64(r.body, uint64(number))
	return r.publisher.Publish(r.exchange, "", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: r.body})
}

func (r *amqpRun) awaitConfirm(ctx context.Context) error {
	select {
	case confirm := <-r.confirms:
		if !confirm.Ack {
			return errors.New("a publish was not confirmed")
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *amqpRun) publishAll(ctx context.Context, messages int) error {
	for sent, confirmed := 0, 0; confirmed < messages; {
		var err error
		if sent < messages && sent-confirmed < amqpConfirmWindow {
			err = r.publish(sent)
			sent++
		} else {
			err = r.awaitConfirm(ctx)
			confirmed++
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// attach consumes from a queue on a connection of its own.
func (r *amqpRun) attach(queue string, prefetch int) (*amqp.Channel, <-chan amqp.Delivery, error) {
	ch, err := r.connect()
	if err != nil {
		return nil, nil, err
	}
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, nil, err
	}
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	return ch, deliveries, err
}

// consumer attaches to a queue. What it returns takes the messages, each once and in order.
func (r *amqpRun) consumer(queue string, messages int) (func(context.Context) error, error) {
	ch, deliveries, err := r.attach(queue, amqpPrefetch)
	return func(ctx context.Context) error {
		defer context.AfterFunc(ctx, func() { _ = ch.Close() })()
		for want := range uint64(messages) {
			d := <-deliveries
			if len(d.Body) != payloadBytes || binary.BigEndian.Uint64(d.Body) != want {
				return fmt.Errorf("message %d of %s did not come in its turn", want, queue)
			}
			if err := d.Ack(false); err != nil {
				return err
			}
		}
		// The answer to this comes after the broker has read the last ack.
		return ch.Close()
	}, err
}

func amqpThroughput(queues int) amqpWork {
	return func(ctx context.Context, url string, pid, messages int) (figures, error) {
		return withAMQPRun(url, queues, func(r *amqpRun) (figures, error) {
			group, ctx := errgroup.WithContext(ctx)
			for _, queue := range r.queues {
				consume, err := r.consumer(queue, messages)
				if err != nil {
					return nil, err
				}
				group.Go(func() error { return consume(ctx) })
			}
			return rateAndCPU(pid, messages*queues, func() error {
				group.Go(func() error { return r.publishAll(ctx, messages) })
				return group.Wait()
			})
		})
	}
}

func amqpLatency(ctx context.Context, url string, _, messages int) (figures, error) {
	return withAMQPRun(url, 1, func(r *amqpRun) (figures, error) {
		millis := make([]float64, messages)
		for i := range millis {
			began := time.Now()
			if err := r.publish(i); err != nil {
				return nil, err
			}
			if err := r.awaitConfirm(ctx); err != nil {
				return nil, err
			}
			millis[i] = time.Since(began).Seconds() * 1000
		}
		consume, err := r.consumer(r.queues[0], messages)
		if err != nil {
			return nil, err
		}
		slices.Sort(millis)
		return figures{p50Millis: millis[messages/2], p99Millis: millis[messages*99/100]}, consume(ctx)
	})
}
