package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const (
	enduranceSeconds = 15 * 60
	enduranceParts   = 5
	retained         = 20 * time.Second
	// maxLead keeps the publisher from building a backlog, which would be growth of another kind.
	maxLead = 100_000
)

func compareEndurance() comparison {
	return comparison{
		name: "endurance", work: "publish, receive and ack at full speed with 20 s of retention; the size is in seconds",
		messages: enduranceSeconds, growth: true, once: true,
		contenders: []contender{onServer("Waybill", "", func(ctx context.Context, s *server) (runner, error) {
			keep := new(client.Duration(retained))
			topic := client.Topic{Name: "steady", Retention: keep, DedupWindow: keep}
			return s.endure, s.subscribe(ctx, topic, client.Subscription{Name: "steady", RecordRetention: keep})
		})},
	}
}

func (s *server) endure(ctx context.Context, seconds int) (figures, error) {
	var published, delivered atomic.Int64
	group, running := errgroup.WithContext(ctx)
	watching, stopPublishing := context.WithCancel(running)
	defer stopPublishing()
	consuming, stopConsuming := context.WithCancel(running)
	defer stopConsuming()
	group.Go(func() error { return s.consume(consuming, "steady", &delivered) })
	group.Go(func() error {
		defer stopConsuming()
		catchUp := func(lead int64) {
			for published.Load()-delivered.Load() > lead && running.Err() == nil {
				time.Sleep(time.Millisecond)
			}
		}
		defer catchUp(0)
		return s.publish(running, "steady", func(sent int, _ *client.Event) bool {
			published.Store(int64(sent))
			catchUp(maxLead)
			return watching.Err() == nil
		})
	})

	measured := figures{}
	var err error
	for part := 1; part <= enduranceParts && err == nil; part++ {
		err = s.watch(watching, measured, fmt.Sprintf("in part %d", part), max(1, seconds/enduranceParts), &delivered)
	}
	stopPublishing()
	if err = errors.Join(err, group.Wait()); err != nil {
		return nil, err
	}
	if published.Load() != delivered.Load() {
		return nil, fmt.Errorf("%d of %d events arrived", delivered.Load(), published.Load())
	}
	if err := rest(ctx, 3*retained); err != nil {
		return nil, err
	}
	measured["disk MiB a minute after the drain"], err = diskMiB(s.DataDir)
	return measured, err
}

// watch adds the rate, and the most memory and disk that it sees in a look each second.
func (s *server) watch(ctx context.Context, measured figures, when string, seconds int, delivered *atomic.Int64) error {
	began, before := time.Now(), delivered.Load()
	var mostMemory, mostDisk float64
	for range seconds {
		resting := rest(ctx, time.Second)
		memory, memoryErr := residentMiB(s.PID())
		disk, diskErr := diskMiB(s.DataDir)
		if err := errors.Join(resting, memoryErr, diskErr); err != nil {
			return err
		}
		mostMemory, mostDisk = max(mostMemory, memory), max(mostDisk, disk)
	}
	measured["per second "+when] = float64(delivered.Load()-before) / time.Since(began).Seconds()
	measured["memory MiB "+when], measured["disk MiB "+when] = mostMemory, mostDisk
	return nil
}
