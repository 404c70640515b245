package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const (
	firstDeliverySeconds = "s from the restart to the first delivery"
	allDeliveringSeconds = "s until every subscription has had one"

	outageNamespaces, outageFanout = 10, 20
	outageTopic                    = "orders"
)

func compareOutage(name, settings string, capMiB float64) comparison {
	side := fmt.Sprintf("%s under %.0f MiB", cmp.Or(settings, "default settings"), capMiB)
	return comparison{
		name: "outage-" + name, family: "outage", messages: 500_000, growth: true, once: true, timeout: time.Hour,
		work: "fill each of 200 subscriptions in 10 namespaces, kill the server, restart it and drain; " + capMethod,
		contenders: []contender{onServer(side, settings, func(_ context.Context, s *server) (runner, error) {
			return func(ctx context.Context, events int) (figures, error) { return s.rideOutage(ctx, events, capMiB) }, nil
		})},
		targets: append([]target{{unit: firstDeliverySeconds, of: side, atMost: 2}, {unit: peakMemory, of: side, atMost: capMiB}}, lockTargets(side)...),
	}
}

func (s *server) rideOutage(ctx context.Context, events int, capMiB float64) (figures, error) {
	// A batch makes twice as many records as one of the usual size does for a single subscription.
	load := keyedLoad{events: events, keys: min(events, 10_000), batchBytes: 2 * keyedBatchBytes / outageFanout}
	subs := make([]client.Subscription, outageFanout)
	for i := range subs {
		subs[i].Name = "subscriber-" + strconv.Itoa(i)
	}
	var namespaces []*client.Client
	var drains []*keyedDrain
	for i := range outageNamespaces {
		c, err := client.New(s.URL(), client.Options{Namespace: "team-" + strconv.Itoa(i)})
		if err == nil {
			err = subscribeOrdered(ctx, c, outageTopic, subs...)
		}
		if err != nil {
			return nil, err
		}
		namespaces = append(namespaces, c)
		for _, sub := range subs {
			drains = append(drains, load.drainOf(c, sub.Name))
		}
	}
	records := float64(events * len(drains))

	began := time.Now()
	err := s.underCap(ctx, capMiB, allAtOnce(namespaces, func(ctx context.Context, c *client.Client) error {
		defer c.Close() // Its connections will not survive the kill.
		return load.publish(ctx, c, outageTopic)
	}))
	if err != nil {
		return nil, fmt.Errorf("fill: %w", err)
	}
	measured := figures{"records made per second": records / time.Since(began).Seconds()}

	restartedAt, err := s.crash(ctx, measured)
	if err != nil {
		return nil, err
	}
	const perReceive = 1000
	err = s.underCap(ctx, capMiB, allAtOnce(drains, func(ctx context.Context, d *keyedDrain) error { return d.run(ctx, 1, perReceive) }))
	if err != nil {
		return nil, fmt.Errorf("drain: %w", err)
	}
	measured[drainRate] = records / time.Since(restartedAt).Seconds()
	var waits []float64
	for _, d := range drains {
		waits = append(waits, d.firstAt.Sub(restartedAt).Seconds())
	}
	measured[firstDeliverySeconds], measured[allDeliveringSeconds] = slices.Min(waits), slices.Max(waits)
	return measured, s.recordPeaks(ctx, measured)
}

// allAtOnce is the work of calling do for every item, each in its own goroutine.
func allAtOnce[T any](items []T, do func(context.Context, T) error) func(context.Context) error {
	return func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for _, item := range items {
			group.Go(func() error { return do(ctx, item) })
		}
		return group.Wait()
	}
}
