package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const idleCPU = "% of a core when idle"

func compareSubscriptions() comparison {
	const few, many = "1,000", "10,000"
	return comparison{
		name: "subscriptions", work: "publish to subscriptions on distinct routing keys, each in turn", messages: 100_000, growth: true,
		contenders: []contender{manySubscriptions(few, 1000), manySubscriptions(many, 10_000)},
		targets:    []target{{unit: cpuPerMillion, of: many, over: few, atMost: 1.25}, {unit: idleCPU, of: many, atMost: 0.5}},
	}
}

func manySubscriptions(name string, count int) contender {
	return onServer(name, "", func(ctx context.Context, s *server) (runner, error) {
		if _, err := s.client.PutTopic(ctx, client.Topic{Name: "orders"}); err != nil {
			return nil, err
		}
		keys := make([]string, count)
		group, creating := errgroup.WithContext(ctx)
		group.SetLimit(32)
		for i := range keys {
			keys[i] = "order." + strconv.Itoa(i)
			group.Go(func() error {
				_, err := s.client.PutSubscription(creating, client.Subscription{Name: keys[i], Bindings: []client.Binding{{Topic: "orders", Pattern: keys[i]}}})
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}

		// Making them leaves work for up to half a minute, and Go collects an idle heap every two minutes.
		const settle, idleFor = 30 * time.Second, 2 * time.Minute
		if err := rest(ctx, settle); err != nil {
			return nil, err
		}
		idle, err := cpuDuring(s.PID(), func() error { return rest(ctx, idleFor) })
		if err != nil {
			return nil, err
		}
		memory, err := residentMiB(s.PID())
		published := 0
		return func(ctx context.Context, messages int) (figures, error) {
			published += messages
			measured, err := s.publishInTurn(ctx, keys, messages)
			if err != nil {
				return nil, err
			}
			measured[idleCPU], measured[idleMemory] = 100*idle.Seconds()/idleFor.Seconds(), memory
			return measured, s.wantPending(ctx, published)
		}, err
	})
}

func (s *server) publishInTurn(ctx context.Context, keys []string, messages int) (figures, error) {
	began := time.Now()
	cpu, err := cpuDuring(s.PID(), func() error {
		return s.publish(ctx, "orders", func(sent int, e *client.Event) bool {
			e.Type = keys[sent%len(keys)]
			return sent < messages
		})
	})
	return figures{perSecond: float64(messages) / time.Since(began).Seconds(), cpuPerMillion: cpu.Seconds() * 1e6 / float64(messages)}, err
}

func (s *server) wantPending(ctx context.Context, want int) error {
	subscriptions, err := s.client.Subscriptions(ctx)
	pending := 0
	for _, sub := range subscriptions {
		pending += int(sub.Stats.Pending)
	}
	if err == nil && pending != want {
		err = fmt.Errorf("%d records are pending, not %d", pending, want)
	}
	return err
}
