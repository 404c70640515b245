package push

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
)

// trackedDestination lets a test see that a destination was closed, and then collected.
type trackedDestination struct {
	Destination
	open *atomic.Int64
}

func (d *trackedDestination) Close() {
	d.Destination.Close()
	d.open.Add(-1)
}

func TestNothingIsKeptForDeletedSubscriptions(t *testing.T) {
	var (
		mu   sync.Mutex
		made []weak.Pointer[trackedDestination]
		open atomic.Int64
	)
	r := newRig(t)
	r.reconfigure(func(c *Config) {
		opener := c.Open
		c.Open = func(s catalog.Subscription) (Destination, error) {
			inner, err := opener(s)
			d := &trackedDestination{inner, &open}
			open.Add(1)
			mu.Lock()
			defer mu.Unlock()
			made = append(made, weak.Make(d))
			return d, err
		}
	})
	hooks := []*hook{newHook(t, nil), newHook(t, answering(http.StatusServiceUnavailable)), newHook(t, func(_ http.ResponseWriter, c call) { <-c.Context().Done() })}
	before := runtime.NumGoroutine()

	const rounds = 40
	for round := range rounds {
		calls := make([]int, len(hooks))
		for i, h := range hooks {
			calls[i] = len(h.seen())
			r.subscribe(fmt.Sprint(round, "-", i), catalog.Push{URL: h.URL}, neverRetry)
		}
		r.publish(withBody("x"))
		for i, h := range hooks {
			h.await(t, calls[i]+1)
			_, err := r.ns.Subscriptions.Delete(t.Context(), fmt.Sprint(round, "-", i), delivery.DeleteGuard{})
			r.must(err)
		}
	}

	eventually(t, "every destination to close", func() bool { return open.Load() == 0 })
	// The store may have started a few goroutines of its own.
	eventually(t, "the senders and their connections to end", func() bool { return runtime.NumGoroutine() < before+rounds/4 })
	mu.Lock()
	defer mu.Unlock()
	if len(made) < rounds*len(hooks) {
		t.Fatalf("only %d destinations were made", len(made))
	}
	for _, d := range made {
		eventually(t, "a destination to be collected", func() bool {
			if d.Value() != nil {
				runtime.GC()
			}
			return d.Value() == nil
		})
	}
}

// A new push subscription is opened by the next listing, so its wait shows how often those come.
func TestOnlyPushSubscriptionsAreListedAndManySeldom(t *testing.T) {
	const declarers, queuesEach, listings = 100, 40, 4
	r, h := newRig(t), newHook(t, nil)
	var declaring sync.WaitGroup
	for i := range declarers {
		declaring.Go(func() {
			for j := range queuesEach {
				if _, err := r.ns.Subscriptions.Put(t.Context(), fmt.Sprint(i, "-", j), func(s *catalog.Subscription, _ bool) error {
					if j%2 == 0 {
						s.Push = &catalog.Push{URL: h.URL}
					}
					return nil
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	declaring.Wait()
	pushed, err := r.ns.Subscriptions.Pushed()
	if err != nil || len(pushed) != declarers*queuesEach/2 {
		t.Fatalf("%d subscriptions are listed: %v", len(pushed), err)
	}
	opened := make(chan struct{}, listings)
	r.reconfigure(func(c *Config) {
		opener := c.Open
		c.Open = func(s catalog.Subscription) (Destination, error) {
			if strings.HasPrefix(s.Name, "push-") {
				opened <- struct{}{}
			}
			return opener(s)
		}
	})

	began := time.Now()
	for i := range listings {
		r.subscribe(fmt.Sprint("push-", i), catalog.Push{URL: h.URL})
		<-opened
	}
	if took, least := time.Since(began), (listings-1)*50*time.Millisecond; took < least {
		t.Errorf("%d listings came in %v, want no less than %v", listings, took, least)
	}
}
