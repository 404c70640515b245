package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const (
	p99AfterKill      = "p99 ms just after kill -9"
	firstEventSeconds = "s from the restart to the first new event"

	// behindName names the topic and the subscription.
	behindName  = "behind"
	newEventGap = 2500 * time.Microsecond
	newKey      = "new-"
)

// An obstacle is a backlog that new events must pass.
type obstacle struct {
	name, work string
	// size is the number of records, or of keys, at scale 1.
	size int
	// build leaves size records pending.
	build func(ctx context.Context, c *client.Client, size int) error
	// priority is that of the new events.
	priority uint8
}

var (
	delayedEvents = obstacle{name: "delayed", work: "events that are due in a week, each with its own key", size: 10_000_000,
		build: func(ctx context.Context, c *client.Client, size int) error {
			week := client.Event{Delay: client.Duration(7 * 24 * time.Hour)}
			return keyedLoad{events: size, keys: size, like: week}.publish(ctx, c, behindName)
		}}
	oneBlockedKey = obstacle{name: "key", work: "events on one key that a dead letter blocks", size: 10_000_000,
		build: func(ctx context.Context, c *client.Client, size int) error {
			return publishBlocked(ctx, c, keyedLoad{events: size, keys: 1})
		}}
	manyBlockedKeys = obstacle{name: "keys", work: "keys that each have a dead letter and an event behind it", size: 2_000_000,
		build: func(ctx context.Context, c *client.Client, size int) error {
			return publishBlocked(ctx, c, keyedLoad{events: size, keys: size})
		}}
	lowerPriority = obstacle{name: "priority", work: "due events of a lower priority, each with its own key", size: 10_000_000, priority: 9,
		build: func(ctx context.Context, c *client.Client, size int) error {
			return keyedLoad{events: size, keys: size}.publish(ctx, c, behindName)
		}}
)

func compareBehind(o obstacle) comparison {
	const behind, empty = "behind", "empty"
	return comparison{
		name: "behind-" + o.name, family: "behind", work: "new events' latency behind " + o.work, messages: o.size, growth: true, once: true,
		// The empty one goes second, so that no filling lies between the two measurements.
		contenders: []contender{o.contender(behind, true), o.contender(empty, false)},
		targets: append([]target{
			{unit: p99Millis, of: behind, over: empty, atMost: 2},
			{unit: p99AfterKill, of: behind, over: empty, atMost: 2},
			{unit: firstEventSeconds, of: behind},
			{unit: peakMemory, of: behind},
		}, lockTargets(behind)...),
	}
}

func (o obstacle) contender(name string, filled bool) contender {
	return onServer(name, "", func(ctx context.Context, s *server) (runner, error) {
		return func(ctx context.Context, size int) (figures, error) {
			// The next contender must not share the disk with this one's compactions.
			defer func() { s.Kill() }()
			newEvents := max(200, 2000*size/o.size)
			if !filled {
				return o.pass(ctx, s, newEvents, 0)
			}
			if err := o.build(ctx, s.client, size); err != nil {
				return nil, err
			}
			return o.pass(ctx, s, newEvents, size)
		}, subscribeOrdered(ctx, s.client, behindName, client.Subscription{Name: behindName})
	})
}

// publishBlocked makes a dead letter on each of the load's keys, and publishes the load behind them.
func publishBlocked(ctx context.Context, c *client.Client, load keyedLoad) error {
	if err := (keyedLoad{events: load.keys, keys: load.keys}).publish(ctx, c, behindName); err != nil {
		return err
	}
	for blocked := 0; blocked < load.keys; {
		heads, err := receiveDue(ctx, c, behindName, bulkReceive)
		if err == nil {
			_, err = c.Nack(ctx, behindName, client.Failure{Class: client.InvalidPayload}, receiptsOf(heads)...)
		}
		if err != nil {
			return fmt.Errorf("after blocking %d keys: %w", blocked, err)
		}
		blocked += len(heads)
	}
	return load.publish(ctx, c, behindName)
}

// pass times new events, kills the server, and times as many from the moment that it is ready again.
func (o obstacle) pass(ctx context.Context, s *server, newEvents, pending int) (figures, error) {
	millis, _, err := o.timeNewEvents(ctx, s.client, newEvents)
	if err != nil {
		return nil, err
	}
	measured := figures{p50Millis: percentile(millis, 50), p99Millis: percentile(millis, 99)}
	restartedAt, err := s.crash(ctx, measured)
	if err != nil {
		return nil, err
	}
	millis, firstAt, err := o.timeNewEvents(ctx, s.client, newEvents)
	if err != nil {
		return nil, fmt.Errorf("after the restart: %w", err)
	}
	measured[p99AfterKill], measured[firstEventSeconds] = percentile(millis, 99), firstAt.Sub(restartedAt).Seconds()
	return measured, errors.Join(wantBacklog(ctx, s.client, behindName, pending), s.recordPeaks(ctx, measured))
}

// timeNewEvents publishes at a steady pace, and receives once for each confirm: a receiver that
// asked for more would drain a backlog of a lower priority. Latency counts from when an event was
// to be sent, or a stall would hide the waiting that it causes.
func (o obstacle) timeNewEvents(ctx context.Context, c *client.Client, events int) (millis []float64, firstAt time.Time, _ error) {
	const mostUnfinished = 256
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(mostUnfinished)
	millis, arrivals := make([]float64, events), make([]time.Time, events)
	began := time.Now()
	for n := 0; n < events && ctx.Err() == nil; n++ {
		due := time.Duration(n) * newEventGap
		time.Sleep(due - time.Since(began))
		group.Go(func() error {
			e := client.Event{Key: newKey + strconv.Itoa(n), Priority: o.priority, Body: binary.LittleEndian.AppendUint64(nil, uint64(due))}
			if _, err := c.Publish(ctx, behindName, e); err != nil {
				return err
			}
			deliveries, err := receiveDue(ctx, c, behindName, 1)
			if err != nil {
				return err
			}
			// It may be another of the new events than the one just published.
			d := deliveries[0]
			if !strings.HasPrefix(d.Key, newKey) {
				return fmt.Errorf("an event of the backlog, with the key %q, came in the place of a new one", d.Key)
			}
			arrivals[n] = time.Now()
			millis[n] = 1000 * (arrivals[n].Sub(began) - time.Duration(binary.LittleEndian.Uint64(d.Body))).Seconds()
			_, err = c.Ack(ctx, behindName, d.Receipt)
			return err
		})
	}
	err := group.Wait()
	return millis, slices.MinFunc(arrivals, time.Time.Compare), err
}

func percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[len(values)*percent/100]
}
