package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"waybill/client"
	"waybill/interop/harness"
)

const syncsAlways = "syncs before every confirm, delivery and ack"

// A server is the real program with a client for it.
type server struct {
	*harness.Waybill
	client *client.Client
}

func startServer(ctx context.Context, opts harness.Options) (*server, error) {
	w, err := harness.Start(ctx, opts)
	if err != nil {
		return nil, err
	}
	c, err := client.New(w.URL(), client.Options{})
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return &server{w, c}, nil
}

// onServer is a contender with a server of its own.
func onServer(name, settings string, prepare func(context.Context, *server) (runner, error)) contender {
	startProgram := func(program string) starter {
		return withServer(harness.Options{Settings: settings, Program: program}, prepare)
	}
	return contender{name: name, durability: syncsAlways, start: startProgram(""), startProgram: startProgram}
}

// withServer is a contender's start. prepare may fill the server before the first run.
func withServer(opts harness.Options, prepare func(context.Context, *server) (runner, error)) starter {
	return func(ctx context.Context) (runner, func(), error) {
		s, err := startServer(ctx, opts)
		if err != nil {
			return nil, nil, err
		}
		run, err := prepare(ctx, s)
		if err != nil {
			return nil, nil, errors.Join(err, s.Close())
		}
		return run, func() { _ = s.Close() }, nil
	}
}

// crash records the server's peaks, kills it and starts it again. It returns once the server is
// ready, with the time at which the new process was started.
func (s *server) crash(ctx context.Context, measured figures) (time.Time, error) {
	if err := s.recordPeaks(ctx, measured); err != nil {
		return time.Time{}, err
	}
	for _, unit := range []string{peakMemory, lockP999Millis, lockLongestMillis} {
		measured[unit+", before the kill"] = measured[unit]
	}
	s.Kill()
	s.client.Close()
	restartedAt := time.Now()
	return restartedAt, s.Restart(ctx)
}

// subscribe makes the topic, and an unordered subscription to all of it.
func (s *server) subscribe(ctx context.Context, topic client.Topic, sub client.Subscription) error {
	if _, err := s.client.PutTopic(ctx, topic); err != nil {
		return err
	}
	sub.Bindings, sub.Order = []client.Binding{{Topic: topic.Name}}, "none"
	_, err := s.client.PutSubscription(ctx, sub)
	return err
}

// publish sends events as fast as they are confirmed, for as long as next, given how many came
// before, fills in another.
func (s *server) publish(ctx context.Context, topic string, next func(sent int, e *client.Event) bool) (err error) {
	publisher := s.client.NewPublisher(topic, client.PublisherOptions{})
	e := client.Event{Body: pushPayload()}
	for sent := 0; err == nil && next(sent, &e); sent++ {
		_, err = publisher.Send(ctx, e)
	}
	return cmp.Or(publisher.Close(ctx), err)
}

func (s *server) fill(ctx context.Context, topic string, events int) error {
	return s.publish(ctx, topic, func(sent int, _ *client.Event) bool { return sent < events })
}

// consume counts whole payloads until ctx ends or an option says so.
func (s *server) consume(ctx context.Context, subscription string, count *atomic.Int64, options ...client.ConsumeOption) error {
	return s.client.Consume(ctx, subscription, func(_ context.Context, d *client.Delivery) error {
		if len(d.Body) == payloadBytes {
			count.Add(1)
		}
		return nil
	}, append(options, client.Prefetch(4096))...)
}

// drain takes all of a subscription's events, and returns the rate.
func (s *server) drain(ctx context.Context, subscription string, events int) (float64, error) {
	var count atomic.Int64
	began := time.Now()
	if err := s.consume(ctx, subscription, &count, client.MaxDeliveries(events)); err != nil {
		return 0, err
	}
	rate := float64(events) / time.Since(began).Seconds()
	sub, err := s.client.Subscription(ctx, subscription)
	if err == nil && (count.Load() != int64(events) || sub.Stats.Pending > 0) {
		err = fmt.Errorf("%d of %d events arrived, and %d are pending", count.Load(), events, sub.Stats.Pending)
	}
	return rate, err
}
