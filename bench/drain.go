package main

import (
	"context"
	"time"

	"waybill/client"
)

const fillRate = "published per second"

func compareDrain() comparison {
	const one, ten = "1 million", "10 million"
	return comparison{
		name: "drain", work: "fill an ordered subscription with small keyed events, and drain it", messages: 1_000_000, growth: true, once: true,
		contenders: []contender{keyedBacklogOf(one, 1), keyedBacklogOf(ten, 10)},
		targets:    append([]target{{unit: drainRate, of: ten, over: one, atLeast: 0.9}, {unit: peakMemory, of: ten}}, lockTargets(one, ten)...),
	}
}

func keyedBacklogOf(name string, times int) contender {
	const deep, receivers = "deep", 2
	return onServer(name, "", func(ctx context.Context, s *server) (runner, error) {
		return func(ctx context.Context, messages int) (figures, error) {
			// The next contender must not share the disk with this one's compactions.
			defer s.Kill()
			// Both depths have the same keys, so that their receives can be as large.
			load := keyedLoad{events: times * messages, keys: max(1, messages/100)}
			began := time.Now()
			if err := load.publish(ctx, s.client, deep); err != nil {
				return nil, err
			}
			measured := figures{fillRate: float64(load.events) / time.Since(began).Seconds()}
			began = time.Now()
			if err := load.drainOf(s.client, deep).run(ctx, receivers, bulkReceive); err != nil {
				return nil, err
			}
			measured[drainRate] = float64(load.events) / time.Since(began).Seconds()
			return measured, s.recordPeaks(ctx, measured)
		}, subscribeOrdered(ctx, s.client, deep, client.Subscription{Name: deep})
	})
}
