package main

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

// sequences checks that each key's events, numbered from zero, arrive in order. A repeat is allowed
// only of the latest, whose ack a crash may have cut off.
type sequences struct {
	mu   sync.Mutex
	next map[string]int
	errs []string
}

func (s *sequences) handle(_ context.Context, d *client.Delivery) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch n, _ := strconv.Atoi(string(d.Body)); n {
	case s.next[d.Key]:
		s.next[d.Key]++
	case s.next[d.Key] - 1:
	default:
		s.errs = append(s.errs, fmt.Sprintf("key %s got %d, not %d", d.Key, n, s.next[d.Key]))
	}
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestPauseAndResumeUnderLoadAndAcrossACrash(t *testing.T) {
	const keys, rounds = 50, 60
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	dir := t.TempDir()
	p := must(startServer(dir, scriptEnvironment()))
	defer func() { _ = p.stop(syscall.SIGKILL) }()
	waybill := func(args ...string) {
		t.Helper()
		cmd := exec.Command("waybill", append(args, "--server", p.address)...)
		cmd.Env = scriptEnvironment()
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	waybill("topic", "create", "shipments")
	waybill("sub", "create", "warehouse", "--topic", "shipments", "--lease", "1s", "--retry-initial", "0s")

	c := must(client.New("http://"+p.address, client.Options{RetryFor: patience}))
	await := func(holds func(*client.Stats) bool) *client.Stats {
		t.Helper()
		for ; ; time.Sleep(2 * time.Millisecond) {
			if sub, err := c.Subscription(ctx, "warehouse"); err == nil && holds(sub.Stats) {
				return sub.Stats
			} else if ctx.Err() != nil {
				t.Fatalf("gave up waiting, at %+v, %v", sub.Stats, err)
			}
		}
	}
	seen := &sequences{next: map[string]int{}}
	consuming, stopConsuming := context.WithCancel(ctx)
	var consumer, producer errgroup.Group
	consumer.Go(func() error {
		return c.Consume(consuming, "warehouse", seen.handle, client.Concurrency(8), client.OnError(func(err error) { t.Log(err) }))
	})

	// Each third of the load is published while the next step is being taken.
	publishThird := func(third int) {
		producer.Go(func() error {
			for round := third * rounds / 3; round < (third+1)*rounds/3; round++ {
				batch := make([]client.Event, keys)
				for key := range batch {
					batch[key] = client.Event{Key: strconv.Itoa(key), Body: []byte(strconv.Itoa(round))}
				}
				if _, err := c.PublishBatch(ctx, "shipments", batch); err != nil {
					return err
				}
			}
			return nil
		})
	}
	publishThird(0)
	await(func(s *client.Stats) bool { return s.Delivered > 0 })
	waybill("pause", "warehouse")
	must(0, producer.Wait())

	publishThird(1)
	before := await(func(s *client.Stats) bool { return s.InFlight == 0 && s.Pending > 0 })
	_ = p.stop(syscall.SIGKILL)
	p = must(startServer(dir, scriptEnvironment(), "--http", p.address))
	must(0, producer.Wait())
	after := await(func(s *client.Stats) bool { return s.InFlight == 0 })
	if !after.Paused || after.Attempts != before.Attempts || after.Pending+after.Delivered != keys*rounds*2/3 {
		t.Errorf("a paused subscription must only collect: before the crash %+v, after it %+v", before, after)
	}
	if after.OldestPendingAgeSeconds <= before.OldestPendingAgeSeconds {
		t.Errorf("age went from %v s to %v s while paused", before.OldestPendingAgeSeconds, after.OldestPendingAgeSeconds)
	}

	publishThird(2)
	waybill("resume", "warehouse")
	must(0, producer.Wait())
	end := await(func(s *client.Stats) bool { return s.Pending == 0 })
	stopConsuming()
	must(0, consumer.Wait())
	for key := range keys {
		if got := seen.next[strconv.Itoa(key)]; got != rounds {
			t.Errorf("key %d got %d events of %d", key, got, rounds)
		}
	}
	if end.Delivered != keys*rounds || len(seen.errs) > 0 {
		t.Errorf("%d of %d were delivered; out of order: %v", end.Delivered, keys*rounds, seen.errs)
	}
}
