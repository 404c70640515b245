package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const (
	troubledRecords = 1_000_000
	// A failed attempt is logged, and there are a million of them.
	errorsOnly = "log: {level: error}\n"
	probeGap   = time.Millisecond
)

func compareIsolation() comparison {
	const alone, stuck, redrive = "alone", "beside a stuck one", "during a redrive"
	return comparison{
		name: "isolation", work: "a healthy subscription's latency at 1,000 events a second, with a neighbour of a million records",
		messages: 4000, growth: true,
		contenders: []contender{
			onServer(alone, errorsOnly, func(ctx context.Context, s *server) (runner, error) {
				return s.probeFor, s.subscribeHealthy(ctx)
			}),
			onServer(stuck, errorsOnly, func(ctx context.Context, s *server) (runner, error) {
				// It is on the same topic, so its backlog goes on growing.
				return s.probeFor, errors.Join(s.fillTroubled(ctx, "live"), s.subscribeHealthy(ctx))
			}),
			onServer(redrive, errorsOnly, func(ctx context.Context, s *server) (runner, error) {
				return s.probeDuringRedrive, errors.Join(s.fillTroubled(ctx, "other"), s.subscribeHealthy(ctx))
			}),
		},
		targets: []target{{unit: p99Millis, of: stuck, over: alone, atMost: 2}, {unit: p99Millis, of: redrive, over: alone, atMost: 2}},
	}
}

func (s *server) subscribeHealthy(ctx context.Context) error {
	return s.subscribe(ctx, client.Topic{Name: "live"}, client.Subscription{Name: "healthy"})
}

func (s *server) fillTroubled(ctx context.Context, topic string) error {
	if err := s.subscribe(ctx, client.Topic{Name: topic}, client.Subscription{Name: "troubled"}); err != nil {
		return err
	}
	return s.fill(ctx, topic, troubledRecords)
}

func (s *server) probeFor(ctx context.Context, messages int) (figures, error) {
	return s.probe(ctx, func(sent int) bool { return sent < messages })
}

// probeDuringRedrive dead-letters the whole backlog, and measures for just as long as its redrive takes.
func (s *server) probeDuringRedrive(ctx context.Context, _ int) (measured figures, _ error) {
	err := s.client.Consume(ctx, "troubled", func(context.Context, *client.Delivery) error {
		return client.Fail(client.InvalidPayload, errors.New("refused"))
	}, client.Prefetch(4096), client.MaxDeliveries(troubledRecords))
	if err == nil {
		err = rest(ctx, 2*time.Second)
	}
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	redriving, redriven := context.WithCancel(ctx)
	group.Go(func() (err error) {
		measured, err = s.probe(ctx, func(sent int) bool { return sent == 0 || redriving.Err() == nil })
		return err
	})
	began := time.Now()
	count, err := s.client.Redrive(ctx, "troubled", client.Selection{All: true})
	took := time.Since(began)
	if redriven(); err == nil && count != troubledRecords {
		err = fmt.Errorf("%d of %d were redriven", count, troubledRecords)
	}
	if err = errors.Join(err, group.Wait()); err != nil {
		return nil, err
	}
	measured["s to redrive"] = took.Seconds()
	return measured, nil
}

// probe publishes at a steady pace while more says so. Latency counts from when an event was due,
// or a stall would hide the waiting that it causes.
func (s *server) probe(ctx context.Context, more func(sent int) bool) (figures, error) {
	const lastMark = 8
	var millis []float64
	group, ctx := errgroup.WithContext(ctx)
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	began := time.Now()
	group.Go(func() error {
		return s.client.Consume(consuming, "healthy", func(_ context.Context, d *client.Delivery) error {
			due := time.Duration(binary.LittleEndian.Uint64(d.Body))
			if millis = append(millis, 1000*(time.Since(began)-due).Seconds()); d.Body[lastMark] == 1 {
				stop()
			}
			return nil
		}, client.Prefetch(4096))
	})
	total, last := 0, false
	group.Go(func() error {
		return s.publish(ctx, "live", func(sent int, e *client.Event) bool {
			if total = sent; last {
				return false
			}
			due := time.Duration(sent) * probeGap
			time.Sleep(due - time.Since(began))
			binary.LittleEndian.PutUint64(e.Body, uint64(due))
			if e.Body[lastMark], last = 0, !more(sent); last {
				e.Body[lastMark] = 1
			}
			return true
		})
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if len(millis) != total {
		return nil, fmt.Errorf("%d of %d events arrived", len(millis), total)
	}
	slices.Sort(millis)
	return figures{p50Millis: millis[total/2], p99Millis: millis[total*99/100]}, nil
}
