package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const (
	retained = 20 * time.Second
	// maxLead keeps the publisher from building a backlog, which would be growth of another kind.
	maxLead = 100_000
)

func compareLevelling() comparison {
	const name = "Waybill"
	return comparison{
		name: "levelling", work: "publish with a dedup key on every event, receive and ack at full speed, with 20 s of retention; the size is in seconds",
		messages: 30 * 60, growth: true, once: true, timeout: 3 * time.Hour,
		contenders: []contender{onServer(name, "", func(ctx context.Context, s *server) (runner, error) {
			keep := new(client.Duration(retained))
			topic := client.Topic{Name: "steady", Retention: keep, DedupWindow: keep}
			return s.endure, s.subscribe(ctx, topic, client.Subscription{Name: "steady", RecordRetention: keep})
		})},
		targets: lockTargets(name),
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
		return s.publish(running, "steady", func(sent int, e *client.Event) bool {
			e.DedupKey = strconv.Itoa(sent)
			published.Store(int64(sent))
			catchUp(maxLead)
			return watching.Err() == nil
		})
	})

	measured := figures{}
	var err error
	// A run too short for whole minutes still shows a trend.
	parts := max(seconds/60, min(seconds, 6))
	for part := 1; part <= parts && err == nil; part++ {
		err = s.watch(watching, measured, fmt.Sprintf("up to second %4d", part*(seconds/parts)), seconds/parts, &delivered)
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
	return measured, errors.Join(err, s.recordPeaks(ctx, measured))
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
