package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	topRate = 10_000
	// leadIn is how long each rate is kept before anything is measured.
	leadIn = 250 * time.Millisecond
	// latencyPatience is how long after the last message was due a side may take to deliver them all.
	latencyPatience = 500 * time.Millisecond
)

// latencyRates are in messages a second. Each is kept for as long as topRate takes over a run's messages.
var latencyRates = []int{1000, topRate}

// A route is a publisher and a consumer of one new queue, on connections of their own.
type route struct {
	// publish does not wait for the confirm. It may keep the body.
	publish func(ctx context.Context, body []byte) error
	// consume passes on each body and then acknowledges it, until ctx ends.
	consume func(ctx context.Context, arrived func(body []byte)) error
}

// A router sets up a route for measure, and removes it afterwards.
type router func(ctx context.Context, measure func(route) (figures, error)) (figures, error)

func compareLatency() comparison {
	waybill := waybillLatency()
	synced := []contender{jetStreamLatency("JetStream, sync_interval always", waitsForSync, syncAlways), rabbitMQLatency(),
		kafkaLatency("Apache Kafka, flush.messages=1", waitsForSync, "log.flush.interval.messages=1")}
	lazy := []contender{jetStreamLatency("JetStream", waitsForNoSync, ""), kafkaLatency("Apache Kafka", waitsForNoSync)}
	c := comparison{
		name: "latency", work: "from when a publish was due until its delivery, at fixed rates", messages: 2 * topRate,
		timeout: time.Minute, contenders: slices.Concat([]contender{waybill}, synced, lazy),
	}
	for _, rate := range latencyRates {
		for _, peer := range synced {
			c.targets = append(c.targets, target{unit: atRate(rate, p99Millis), of: waybill.name, over: peer.name, atMost: 1})
		}
	}
	return c
}

func atRate(rate int, unit string) string { return fmt.Sprintf("%s at %d a second", unit, rate) }

// run is a runner. Each rate has a route of its own, so that none meets what another left behind.
func (withRoute router) run(ctx context.Context, messages int) (figures, error) {
	all := figures{}
	for _, rate := range latencyRates {
		measured, err := withRoute(ctx, func(r route) (figures, error) { return r.measure(ctx, rate, max(1, messages*rate/topRate)) })
		if err != nil {
			return nil, fmt.Errorf("at %d a second: %w", rate, err)
		}
		maps.Copy(all, measured)
	}
	return all, nil
}

// measure times each message from when it was due, so that a side which holds up its publisher pays for the wait.
func (r route) measure(ctx context.Context, rate, messages int) (figures, error) {
	gap := time.Second / time.Duration(rate)
	unmeasured := int(leadIn / gap)
	began, arrivals, err := r.exchange(ctx, gap, unmeasured+messages)
	if err != nil {
		return nil, err
	}
	var millis []float64
	for i, at := range arrivals {
		if i >= unmeasured && !at.IsZero() {
			millis = append(millis, 1000*at.Sub(began.Add(time.Duration(i)*gap)).Seconds())
		}
	}
	slices.Sort(millis)
	measured := figures{atRate(rate, "% delivered"): 100 * float64(len(millis)) / float64(messages)}
	for unit, perMille := range map[string]int{p50Millis: 500, p99Millis: 990, "p99.9 ms": 999} {
		if measured[atRate(rate, unit)] = math.Inf(1); len(millis) == messages {
			measured[atRate(rate, unit)] = millis[messages*perMille/1000]
		}
	}
	return measured, nil
}

// exchange has message i due at began + i*gap. The time of arrival is zero for one that came too late.
func (r route) exchange(ctx context.Context, gap time.Duration, messages int) (began time.Time, arrivals []time.Time, _ error) {
	// One more message goes ahead of the rest, and shows that the consumer is ready.
	probe := messages
	arrivals = make([]time.Time, messages+1)
	running, finish := context.WithCancel(ctx)
	defer finish()
	ready, missing := make(chan struct{}), messages
	both, running := errgroup.WithContext(running)
	unlessFinished := func(err error) error {
		if running.Err() != nil {
			return nil
		}
		return errors.Join(errors.New("a client stopped early"), err)
	}
	both.Go(func() error {
		return unlessFinished(r.consume(running, func(body []byte) {
			i := int(binary.BigEndian.Uint64(body))
			if running.Err() != nil || len(body) != payloadBytes || !arrivals[i].IsZero() {
				return
			}
			if arrivals[i] = time.Now(); i == probe {
				close(ready)
			} else if missing--; missing == 0 {
				finish()
			}
		}))
	})
	both.Go(func() error {
		payload := pushPayload()
		publish := func(i int) error {
			binary.BigEndian.PutUint64(payload, uint64(i))
			return r.publish(running, slices.Clone(payload))
		}
		if err := publish(probe); err != nil {
			return err
		}
		select {
		case <-ready:
		case <-running.Done():
			return errors.New("the first message did not arrive")
		}
		began = time.Now()
		time.AfterFunc(time.Duration(messages)*gap+latencyPatience, finish)
		if err := pace(running, began, gap, messages, publish); err != nil {
			return unlessFinished(err)
		}
		return nil
	})
	err := errors.Join(both.Wait(), ctx.Err())
	return began, arrivals[:messages], err
}
