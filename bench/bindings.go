package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// bindingParts is how many parts a run's bindings are timed in. At full size a part is a thousand.
const bindingParts = 20

func compareBindings() comparison {
	const one, each = "one queue", "a queue each"
	c := comparison{
		name: "bindings", work: "AMQP, bind to one topic exchange one by one, and then unbind; the first and last twentieth are timed",
		messages: 20_000, growth: true, once: true,
		contenders: []contender{bindOneByOne(one, false), bindOneByOne(each, true)},
		targets:    lockTargets(one, each),
	}
	for _, name := range []string{one, each} {
		for _, verb := range []string{"bind", "unbind"} {
			c.targets = append(c.targets, target{unit: growthOf(verb), of: name, atMost: 1.5})
		}
	}
	return c
}

func growthOf(verb string) string {
	return "times the server CPU, " + verb + " among most over among fewest"
}

func bindOneByOne(name string, queueEach bool) contender {
	return onServer(name, "", func(_ context.Context, s *server) (runner, error) {
		return func(ctx context.Context, bindings int) (figures, error) {
			connection, err := amqp.Dial("amqp://guest:guest@" + s.AMQP)
			if err != nil {
				return nil, err
			}
			defer connection.Close()
			defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
			channel, err := connection.Channel()
			if err != nil {
				return nil, err
			}
			return s.bindAndUnbind(ctx, channel, max(bindings, bindingParts), queueEach)
		}, nil
	})
}

func (s *server) bindAndUnbind(ctx context.Context, channel *amqp.Channel, bindings int, queueEach bool) (figures, error) {
	const exchange = "amq.topic"
	queues := []string{"bound-0"}
	for i := 1; queueEach && i < bindings; i++ {
		queues = append(queues, "bound-"+strconv.Itoa(i))
	}
	for _, queue := range queues {
		if _, err := channel.QueueDeclare(queue, true, false, false, false, nil); err != nil {
			return nil, err
		}
	}
	pattern := func(i int) string { return fmt.Sprintf("order.%d.*", i) }
	measured := figures{}
	err := s.timeEnds(measured, "bind", bindings, func(i int) error {
		return channel.QueueBind(queues[i%len(queues)], pattern(i), exchange, false, nil)
	})
	if err = errors.Join(err, s.wantBindings(ctx, bindings)); err != nil {
		return nil, err
	}
	measured[growthOf("bind")] = measured[cpuOf("bind", "last")] / measured[cpuOf("bind", "first")]
	err = s.timeEnds(measured, "unbind", bindings, func(i int) error {
		return channel.QueueUnbind(queues[i%len(queues)], pattern(i), exchange, nil)
	})
	measured[growthOf("unbind")] = measured[cpuOf("unbind", "first")] / measured[cpuOf("unbind", "last")]
	return measured, errors.Join(err, s.wantBindings(ctx, 0), s.recordPeaks(ctx, measured))
}

func cpuOf(verb, part string) string { return "server CPU µs to " + verb + ", " + part + " part" }

// timeEnds makes all the calls, and adds the cost of one in the first part and in the last.
func (s *server) timeEnds(measured figures, verb string, calls int, call func(i int) error) error {
	size := calls / bindingParts
	for _, part := range []struct {
		name     string
		from, to int
	}{{"first", 0, size}, {"", size, calls - size}, {"last", calls - size, calls}} {
		began := time.Now()
		cpu, err := cpuDuring(s.PID(), func() (err error) {
			for i := part.from; i < part.to && err == nil; i++ {
				err = call(i)
			}
			return err
		})
		if err != nil {
			return err
		}
		if part.name != "" {
			measured[cpuOf(verb, part.name)] = float64(cpu.Microseconds()) / float64(size)
			measured["µs to "+verb+", "+part.name+" part"] = float64(time.Since(began).Microseconds()) / float64(size)
		}
	}
	return nil
}

func (s *server) wantBindings(ctx context.Context, want int) error {
	subscriptions, err := s.client.Subscriptions(ctx)
	count := 0
	for _, sub := range subscriptions {
		count += len(sub.Bindings)
	}
	if err == nil && count != want {
		err = fmt.Errorf("there are %d bindings, not %d", count, want)
	}
	return err
}
