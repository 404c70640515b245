package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/interop/harness"
)

const (
	dashboardBacklog = 1_000_000
	dashboardKeys    = 10_000
	slowestMillis    = "slowest ms"
)

func compareDashboard() comparison {
	const quiet, watched = "no page open", "pages open"
	var backlog backloggedServer
	return comparison{
		name:     "dashboard",
		work:     "publish, receive and ack one at a time beside a backlog of a million, while every page is fetched without a pause",
		messages: 3000, growth: true,
		contenders: []contender{
			{name: quiet, durability: "sync on every commit", start: func(ctx context.Context) (runner, func(), error) {
				return backlog.roundTrips, func() { _ = backlog.Close() }, backlog.start(ctx)
			}},
			// It shares the first's server, since filling one takes longer than all the runs.
			{name: watched, durability: "sync on every commit", start: func(context.Context) (runner, func(), error) {
				return backlog.roundTripsWhileBrowsing, func() {}, nil
			}},
		},
		targets: []target{{unit: perSecond, of: watched, over: quiet}, {unit: p99Millis, of: watched, over: quiet}},
	}
}

// backloggedServer has a subscription named stuck, with a million records and some failures, and
// one named live that keeps up.
type backloggedServer struct {
	*server
	// pages holds addresses by the name of their figure.
	pages map[string]string
}

func (b *backloggedServer) start(ctx context.Context) (err error) {
	if b.server, err = startServer(ctx, harness.Options{}); err != nil {
		return err
	}
	if err := b.makeBacklog(ctx); err != nil {
		return errors.Join(err, b.Close())
	}
	return nil
}

func (b *backloggedServer) makeBacklog(ctx context.Context) (err error) {
	for _, name := range []string{"stuck", "live"} {
		if _, err := b.client.PutTopic(ctx, client.Topic{Name: name}); err != nil {
			return err
		}
		if _, err := b.client.PutSubscription(ctx, client.Subscription{Name: name, Bindings: []client.Binding{{Topic: name}}}); err != nil {
			return err
		}
	}
	batch, body := make([]client.Event, dashboardKeys), make([]byte, payloadBytes)
	for i := range batch {
		batch[i] = client.Event{Key: "key-" + strconv.Itoa(i), Body: body}
	}
	var placed []client.Placement
	for range dashboardBacklog / len(batch) {
		if placed, err = b.client.PublishBatch(ctx, "stuck", batch); err != nil {
			return err
		}
	}
	b.pages = map[string]string{
		"overview": "/", "subscription": "/subscription?name=stuck", "event": "/event?id=" + placed[0].ID,
		"pending records": "/records?name=stuck&state=pending", "dead letters": "/records?name=stuck&state=dead_lettered",
		"records that match nothing": "/records?name=stuck&key=absent", "search for a key": "/search?q=key-77",
		"topics": "/topics", "topic": "/topic?name=stuck", "activity": "/activity",
		"count to discard": "/discard?name=stuck&state=pending", "count to discard by key": "/discard?name=stuck&state=pending&key=key-77",
		"count to redrive": "/redrive?name=stuck", "count to replay": "/replay?name=stuck&from=earliest",
	}
	return errors.Join(b.fail(ctx, "invalid_payload"), b.fail(ctx, "timeout"))
}

func (b *backloggedServer) fail(ctx context.Context, class client.Class) error {
	deliveries, err := b.client.Receive(ctx, "stuck", client.ReceiveOptions{Max: 1000})
	if err != nil {
		return err
	}
	var receipts []string
	for _, d := range deliveries {
		receipts = append(receipts, d.Receipt)
	}
	_, err = b.client.Nack(ctx, "stuck", client.Failure{Class: class}, receipts...)
	return err
}

func (b *backloggedServer) roundTrips(ctx context.Context, messages int) (figures, error) {
	return b.roundTripsUntil(ctx, func(done int) bool { return done >= messages })
}

func (b *backloggedServer) roundTripsUntil(ctx context.Context, enough func(done int) bool) (figures, error) {
	var millis []float64
	body, start := make([]byte, payloadBytes), time.Now()
	for !enough(len(millis)) {
		began := time.Now()
		placed, err := b.client.Publish(ctx, "live", client.Event{Body: body})
		if err != nil {
			return nil, err
		}
		got, err := b.client.Receive(ctx, "live", client.ReceiveOptions{})
		if err != nil || len(got) != 1 || got[0].EventID != placed.ID {
			return nil, errors.Join(err, fmt.Errorf("event %s was not delivered", placed.ID))
		}
		if _, err := b.client.Ack(ctx, "live", got[0].Receipt); err != nil {
			return nil, err
		}
		millis = append(millis, 1000*time.Since(began).Seconds())
	}
	slices.Sort(millis)
	n := len(millis)
	return figures{perSecond: float64(n) / time.Since(start).Seconds(), p50Millis: millis[n/2], p99Millis: millis[n*99/100], slowestMillis: millis[n-1]}, nil
}

// roundTripsWhileBrowsing goes on until every page has been fetched, so that a stall by any of them shows.
func (b *backloggedServer) roundTripsWhileBrowsing(ctx context.Context, messages int) (measured figures, err error) {
	group, ctx := errgroup.WithContext(ctx)
	var seenAll, finished atomic.Bool
	group.Go(func() (err error) {
		defer finished.Store(true)
		measured, err = b.roundTripsUntil(ctx, func(done int) bool { return done >= messages && seenAll.Load() })
		return err
	})
	slowest := figures{}
	group.Go(func() error {
		for ; !finished.Load(); seenAll.Store(true) {
			for name, address := range b.pages {
				began := time.Now()
				if err := fetchPage(ctx, b.URL()+address); err != nil {
					return err
				}
				unit := "ms at worst, page: " + name
				slowest[unit] = max(slowest[unit], 1000*time.Since(began).Seconds())
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	maps.Copy(measured, slowest)
	return measured, nil
}

func fetchPage(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", address, response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
