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
			return s.prepareSteady(ctx, steadyLoad{fill: func(int, *client.Event) {}, parts: func(int) (names []string) {
				for part := range enduranceParts {
					names = append(names, fmt.Sprint("in part ", part+1))
				}
				return names
			}})
		})},
	}
}

// steadyLoad is what a long run publishes, and the names of the equal parts in which it is measured.
type steadyLoad struct {
	fill  func(sent int, e *client.Event)
	parts func(seconds int) []string
}

func (s *server) prepareSteady(ctx context.Context, load steadyLoad) (runner, error) {
	keep := new(client.Duration(retained))
	topic := client.Topic{Name: "steady", Retention: keep, DedupWindow: keep}
	run := func(ctx context.Context, seconds int) (figures, error) { return s.endure(ctx, load, seconds) }
	return run, s.subscribe(ctx, topic, client.Subscription{Name: "steady", RecordRetention: keep})
}

func (s *server) endure(ctx context.Context, load steadyLoad, seconds int) (figures, error) {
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
			load.fill(sent, e)
			published.Store(int64(sent))
			catchUp(maxLead)
			return watching.Err() == nil
		})
	})

	measured := figures{}
	var err error
	for i, parts := 0, load.parts(seconds); i < len(parts) && err == nil; i++ {
		err = s.watch(watching, measured, parts[i], max(1, seconds/len(parts)), &delivered)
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
