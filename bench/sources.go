package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"waybill/client"
	"waybill/interop/harness"
)

// sourcePrefetch is a source's default, and the bare consumer's too.
const sourcePrefetch = 1000

// An upstream is another broker, whose backlog is drained.
type upstream interface {
	// fill makes a queue of that name with the messages in it, and returns the source that reads it.
	fill(ctx context.Context, name string, messages int) (client.Source, error)
	// consume reads and acknowledges them, and keeps nothing.
	consume(ctx context.Context, name string, messages int) error
	remove(ctx context.Context, name string) error
	stop()
}

func compareSource(name, work string, messages int, start func(context.Context) (upstream, error)) comparison {
	const source, bare = "Waybill source", "bare consumer"
	return comparison{
		name: name, work: work, messages: messages,
		contenders: []contender{
			{name: source, durability: "syncs each event and a delivery record before upstream is told", start: func(ctx context.Context) (runner, func(), error) {
				return startSource(ctx, start)
			}},
			{name: bare, durability: "stores nothing", start: func(ctx context.Context) (runner, func(), error) {
				from, err := start(ctx)
				if err != nil {
					return nil, nil, err
				}
				return drainer(from, func(ctx context.Context, source client.Source, messages int) (time.Duration, error) {
					began := time.Now()
					err := from.consume(ctx, source.Name, messages)
					return time.Since(began), err
				}), from.stop, nil
			}},
		},
		targets: []target{{unit: perSecond, of: source, over: bare, atLeast: 0.5}},
	}
}

// drainer fills a new queue for each run. drain is timed from before it connects.
func drainer(from upstream, drain func(context.Context, client.Source, int) (time.Duration, error)) runner {
	return func(ctx context.Context, messages int) (figures, error) {
		name := "bench-" + rand.Text()
		source, err := from.fill(ctx, name, messages)
		if err != nil {
			return nil, err
		}
		source.Name, source.Topic = name, name
		elapsed, err := drain(ctx, source, messages)
		return figures{perSecond: float64(messages) / elapsed.Seconds()}, errors.Join(err, from.remove(ctx, name))
	}
}

func startSource(ctx context.Context, start func(context.Context) (upstream, error)) (runner, func(), error) {
	from, err := start(ctx)
	if err != nil {
		return nil, nil, err
	}
	// A server of its own for each run leaves no clean-up to slow the rival's.
	return drainer(from, func(ctx context.Context, source client.Source, messages int) (time.Duration, error) {
		s, err := startServer(ctx, harness.Options{})
		if err != nil {
			return 0, err
		}
		defer s.Close()
		defer s.client.Close()
		return drainThroughSource(ctx, s.client, source, int64(messages))
	}), from.stop, nil
}

func drainThroughSource(ctx context.Context, c *client.Client, source client.Source, messages int64) (time.Duration, error) {
	if _, err := c.PutTopic(ctx, client.Topic{Name: source.Topic}); err != nil {
		return 0, err
	}
	if _, err := c.PutSubscription(ctx, client.Subscription{Name: "records", Bindings: []client.Binding{{Topic: source.Topic}}}); err != nil {
		return 0, err
	}
	began := time.Now()
	source, err := c.PutSource(ctx, source)
	for err == nil && source.Stats.Published < messages {
		if source.Stats.State == "failing" {
			return 0, errors.New(source.Stats.LastError)
		}
		time.Sleep(10 * time.Millisecond)
		source, err = c.Source(ctx, source.Name)
	}
	elapsed := time.Since(began)
	if err != nil {
		return 0, err
	}
	records, err := c.Subscription(ctx, "records")
	if err == nil && records.Stats.Pending != messages {
		err = fmt.Errorf("%d messages made %d delivery records", messages, records.Stats.Pending)
	}
	return elapsed, errors.Join(err, c.DeleteSource(ctx, source.Name))
}
