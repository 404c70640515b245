package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const (
	// tenantsName names the topic and the subscription.
	tenantsName  = "tenants"
	tenantHeader = "tenant"
	quietTenant  = "quiet"
	quietGap     = 100 * time.Millisecond
	// quietGrace is how long the quiet tenant's last event is awaited. Without fair_by it would take ten minutes.
	quietGrace = time.Second

	tenantHandlers, handlerTime = 16, 10 * time.Millisecond

	quietMissing = "of the quiet tenant's events had not come, and count with their wait so far"
)

func compareFairness() comparison {
	const fair, unfair = "fair_by", "without"
	return comparison{
		name: "fairness", work: "a tenant's latency at 10 events a second beside another's flood, with 16 handlers of 10 ms",
		messages: 1_000_000, growth: true, once: true,
		contenders: []contender{tenantsOn(fair, "header:"+tenantHeader), tenantsOn(unfair, "")},
		targets: append([]target{
			{unit: p99Millis, of: fair, atMost: 100}, {unit: p99Millis, of: unfair}, {unit: peakMemory, of: fair},
		}, lockTargets(fair)...),
	}
}

func tenantsOn(name, fairBy string) contender {
	return onServer(name, "", func(ctx context.Context, s *server) (runner, error) {
		return s.timeQuietTenant, subscribeOrdered(ctx, s.client, tenantsName, client.Subscription{Name: tenantsName, FairBy: fairBy})
	})
}

// timeQuietTenant starts both tenants together, so that the flood's arrival is part of what the
// quiet one meets. Latency runs from when an event was to be sent until its handler starts.
func (s *server) timeQuietTenant(ctx context.Context, floodEvents int) (figures, error) {
	// The next contender must not share the disk with this one's compactions.
	defer s.Kill()
	flood := keyedLoad{events: floodEvents, keys: max(1, floodEvents/100), like: client.Event{Headers: map[string]string{tenantHeader: "flood"}}}
	// Each is a time since began, or zero for an event that has not come.
	arrivals := make([]atomic.Int64, max(30, 3*floodEvents/10_000))
	var floodHandled atomic.Int64
	began := time.Now()

	group, working := errgroup.WithContext(ctx)
	consuming, stop := context.WithCancel(working)
	defer stop()
	group.Go(func() error {
		return s.client.Consume(consuming, tenantsName, func(_ context.Context, d *client.Delivery) error {
			if d.Headers[tenantHeader] == quietTenant {
				arrivals[binary.LittleEndian.Uint64(d.Body)].CompareAndSwap(0, int64(time.Since(began)))
			} else {
				floodHandled.Add(1)
			}
			time.Sleep(handlerTime)
			return nil
		}, client.Concurrency(tenantHandlers), client.Prefetch(tenantHandlers))
	})
	group.Go(func() error { return flood.publish(working, s.client, tenantsName) })
	var ended time.Duration
	group.Go(func() error {
		defer func() { ended = time.Since(began); stop() }()
		if err := s.publishQuietly(working, began, len(arrivals)); err != nil {
			return err
		}
		return rest(working, quietGrace)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if handled := floodHandled.Load(); handled == 0 || handled >= int64(floodEvents) {
		return nil, fmt.Errorf("%d of the flood's %d events were handled, so it did not compete throughout", handled, floodEvents)
	}

	measured := figures{"of the flood handled per second": float64(floodHandled.Load()) / ended.Seconds(), quietMissing: 0}
	millis := make([]float64, len(arrivals))
	for n := range arrivals {
		arrival := time.Duration(arrivals[n].Load())
		if arrival == 0 {
			arrival = ended
			measured[quietMissing]++
		}
		millis[n] = 1000 * (arrival - time.Duration(n)*quietGap).Seconds()
	}
	measured[p50Millis], measured[p99Millis] = percentile(millis, 50), percentile(millis, 99)
	return measured, s.recordPeaks(ctx, measured)
}

func (s *server) publishQuietly(ctx context.Context, began time.Time, events int) error {
	for n := range events {
		time.Sleep(time.Duration(n)*quietGap - time.Since(began))
		_, err := s.client.Publish(ctx, tenantsName, client.Event{
			Key: quietTenant + strconv.Itoa(n), Headers: map[string]string{tenantHeader: quietTenant},
			Body: binary.LittleEndian.AppendUint64(nil, uint64(n)),
		})
		if err != nil {
			return err
		}
	}
	return nil
}
