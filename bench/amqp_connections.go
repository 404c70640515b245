package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"waybill/interop/harness"
)

const (
	memoryPerConnection = "KiB a connection"

	// Each side sends a heartbeat every half period, so watching for that long sees all of them once.
	idleHeartbeat = time.Minute
	idleQueue     = "idle"
)

func compareAMQPConnections() comparison {
	const none, few, many = "none", "1,000", "10,000"
	return comparison{
		name: "amqp-connections", work: "AMQP, one queue beside idle connections that each have a consumer and confirms on",
		messages: 100_000, growth: true,
		contenders: []contender{besideConnections(none, 0), besideConnections(few, 1000), besideConnections(many, 10_000)},
		targets: []target{
			{unit: perSecond, of: many, over: none, atLeast: 0.8},
			{unit: memoryPerConnection, of: many, over: few, atMost: 1.25},
			{unit: idleCPU, of: many},
		},
	}
}

func besideConnections(name string, count int) contender {
	return contender{name: name, durability: syncsAlways, start: func(ctx context.Context) (runner, func(), error) {
		// The working pair comes on top of the idle ones.
		s, err := startServer(ctx, harness.Options{Settings: fmt.Sprintf("amqp: {max_connections: %d}", count+10)})
		if err != nil {
			return nil, nil, err
		}
		// The server's end takes the idle connections with it.
		stop, url := func() { _ = s.Close() }, "amqp://guest:guest@"+s.AMQP
		var idle figures
		if count > 0 {
			if idle, err = costOfConnections(ctx, url, s.PID(), count); err != nil {
				stop()
				return nil, nil, err
			}
		}
		return func(ctx context.Context, messages int) (figures, error) {
			measured, err := amqpThroughput(1)(ctx, url, s.PID(), messages)
			if err != nil || count == 0 {
				return measured, err
			}
			maps.Copy(measured, idle)
			return measured, wantIdleConsumers(url, count)
		}, stop, nil
	}}
}

// costOfConnections opens them, and leaves them open.
func costOfConnections(ctx context.Context, url string, pid, count int) (figures, error) {
	if err := errors.Join(wantIdleConsumers(url, 0), rest(ctx, settleTime)); err != nil {
		return nil, err
	}
	before, err := residentMiB(pid)
	if err != nil {
		return nil, err
	}
	group, opening := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := 0; i < count && opening.Err() == nil; i++ {
		group.Go(func() error { return openIdleConnection(url) })
	}
	if err := errors.Join(group.Wait(), rest(ctx, settleTime)); err != nil {
		return nil, err
	}
	const watchFor = idleHeartbeat / 2
	cpu, err := cpuDuring(pid, func() error { return rest(ctx, watchFor) })
	if err != nil {
		return nil, err
	}
	after, err := residentMiB(pid)
	return figures{memoryPerConnection: (after - before) * 1024 / float64(count), idleCPU: 100 * cpu.Seconds() / watchFor.Seconds()}, err
}

func openIdleConnection(url string) error {
	conn, err := amqp.DialConfig(url, amqp.Config{Heartbeat: idleHeartbeat})
	if err != nil {
		return err
	}
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	_, err = ch.Consume(idleQueue, "", false, false, false, false, nil)
	return errors.Join(err, ch.Confirm(false))
}

// wantIdleConsumers declares the idle queue, and counts the connections by their consumers.
func wantIdleConsumers(url string, want int) error {
	conn, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	q, err := ch.QueueDeclare(idleQueue, true, false, false, false, nil)
	if err == nil && q.Consumers != want {
		err = fmt.Errorf("%d of %d idle connections are open", q.Consumers, want)
	}
	return err
}
