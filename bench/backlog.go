package main

import (
	"context"
	"time"

	"waybill/client"
)

const (
	restartSeconds = "s from kill -9 to the first delivery"
	drainRate      = "drained per second"
)

func compareBacklog() comparison {
	const one, ten, small = "1 million", "10 million", "1 million, memory: 150MiB"
	return comparison{
		name: "backlog", work: "fill one subscription, kill the server, restart it and drain", messages: 1_000_000, growth: true, once: true,
		contenders: []contender{backlogOf(one, "", 1), backlogOf(ten, "", 10), backlogOf(small, "memory: 150MiB", 1)},
		targets: []target{
			{unit: peakMemory, of: ten, over: one},
			{unit: peakMemory, of: ten, atMost: 450},
			{unit: drainRate, of: ten, over: one, atLeast: 0.8},
			{unit: restartSeconds, of: ten, atMost: 5},
		},
	}
}

func backlogOf(name, settings string, times int) contender {
	return onServer(name, settings, func(ctx context.Context, s *server) (runner, error) {
		return func(ctx context.Context, messages int) (figures, error) {
			return s.fillAndDrain(ctx, times*messages)
		}, s.subscribe(ctx, client.Topic{Name: "deep"}, client.Subscription{Name: "deep"})
	})
}

func (s *server) fillAndDrain(ctx context.Context, events int) (figures, error) {
	// What the next contender measures must not share the disk with this one's compactions.
	defer func() { s.Kill() }()
	began := time.Now()
	if err := s.fill(ctx, "deep", events); err != nil {
		return nil, err
	}
	measured := figures{fillRate: float64(events) / time.Since(began).Seconds()}
	filling, err := peakResidentMiB(s.PID())
	if err != nil {
		return nil, err
	}

	began = time.Now()
	if err := s.Restart(ctx); err != nil {
		return nil, err
	}
	s.client.Close()
	first, err := s.client.Receive(ctx, "deep", client.ReceiveOptions{Wait: client.Duration(time.Minute)})
	if err != nil {
		return nil, err
	}
	measured[restartSeconds] = time.Since(began).Seconds()
	for _, d := range first {
		if _, err := s.client.Ack(ctx, "deep", d.Receipt); err != nil {
			return nil, err
		}
	}

	if measured[drainRate], err = s.drain(ctx, "deep", events-1); err != nil {
		return nil, err
	}
	draining, err := peakResidentMiB(s.PID())
	measured[peakMemory] = max(filling, draining)
	return measured, err
}
