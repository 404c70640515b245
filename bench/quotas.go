package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

const (
	tenantQuota = 2 << 20
	// A tenant sends batches of this many events, at a steady pace, and ignores Retry-After.
	tenantBatch    = 100
	overQuotaTimes = "tenant's intake over its quota"
)

func compareQuotas() comparison {
	const alone, within, over = "alone", "beside a tenant at its quota", "beside a tenant at ten times its quota"
	beside := func(name string, times int) contender {
		return onServer(name, errorsOnly, func(ctx context.Context, s *server) (runner, error) {
			tenant, err := s.startTenant(ctx)
			return func(ctx context.Context, messages int) (figures, error) {
				return s.probeBeside(ctx, tenant, times, messages)
			}, errors.Join(err, s.subscribeHealthy(ctx))
		})
	}
	return comparison{
		name: "quotas", work: "a namespace's latency at 1,000 events a second, beside one whose quota is 2 MiB a second",
		messages: 4000, growth: true, alternate: true,
		contenders: []contender{
			onServer(alone, errorsOnly, func(ctx context.Context, s *server) (runner, error) { return s.probeFor, s.subscribeHealthy(ctx) }),
			beside(within, 1), beside(over, 10),
		},
		targets: []target{{unit: p99Millis, of: over, over: alone, atMost: 1.5}, {unit: p99Millis, of: over, over: within}},
	}
}

func (s *server) startTenant(ctx context.Context) (*client.Client, error) {
	_, err := s.client.PutNamespace(ctx, client.Namespace{Name: "tenant", Quota: client.Quota{PublishBytesPerSecond: new(int64(tenantQuota))}})
	if err != nil {
		return nil, err
	}
	tenant, err := client.New(s.URL(), client.Options{Namespace: "tenant", RetryFor: -1})
	if err == nil {
		_, err = tenant.PutTopic(ctx, client.Topic{Name: "flood"})
	}
	return tenant, err
}

// probeBeside starts to measure once the tenant has had time to spend the second that it may save up.
func (s *server) probeBeside(ctx context.Context, tenant *client.Client, times, messages int) (figures, error) {
	const batchBytes, headStart = tenantBatch * payloadBytes, 300 * time.Millisecond
	// The batch is encoded once, so that the sender takes little of the machine from the probe.
	batch := wire.Begin(nil, tenantBatch)
	for range tenantBatch {
		batch = wire.AppendEvent(batch, &event.Event{Body: pushPayload()})
	}
	header := http.Header{"Content-Type": {wire.MediaType}, "Accept": {wire.MediaType}}
	var stored atomic.Int64
	var done atomic.Bool
	var flood errgroup.Group
	const senders = 4
	began, gap := time.Now(), time.Second*batchBytes/time.Duration(times*tenantQuota)
	for sender := range senders {
		flood.Go(func() error {
			for turn := sender; !done.Load() && rest(ctx, time.Until(began.Add(time.Duration(turn)*gap))) == nil; turn += senders {
				response, err := tenant.Open(ctx, http.MethodPost, "/v1/topics/flood/batch", header, bytes.NewReader(batch))
				if err == nil {
					stored.Add(batchBytes)
					_, err = new(bytes.Buffer).ReadFrom(response.Body)
					err = errors.Join(err, response.Body.Close())
				}
				if err != nil && client.StatusOf(err) != http.StatusTooManyRequests {
					return err
				}
			}
			return nil
		})
	}
	_ = rest(ctx, headStart) // If ctx has ended, the probe says so.
	measured, err := s.probeFor(ctx, messages)
	done.Store(true)
	if err := errors.Join(err, flood.Wait()); err != nil {
		return nil, err
	}
	allowed := tenantQuota*(time.Since(began).Seconds()+1) + batchBytes
	if measured[overQuotaTimes] = float64(stored.Load()) / allowed; stored.Load() == 0 || measured[overQuotaTimes] > 1 {
		return nil, fmt.Errorf("the tenant stored %d bytes, and its quota allowed %.0f", stored.Load(), allowed)
	}
	return measured, nil
}
