package push

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testTopic = "shipments"
	patience  = time.Minute
)

// rig is a real engine with its senders running.
type rig struct {
	t      *testing.T
	ns     *broker.Namespace
	config Config
	// stop returns once the senders have.
	stop func()
}

func newRig(t *testing.T) *rig { return newRigOn(t, brokertest.Open(t, broker.Options{})) }

func newRigOn(t *testing.T, ns *broker.Namespace) *rig {
	r := &rig{t: t, config: Config{Open: HTTP(Guard{AllowPrivate: true}, nil), Grace: time.Millisecond}}
	r.start(ns)
	_, err := ns.Topics.Put(t.Context(), testTopic, func(*catalog.Topic, bool) error { return nil })
	r.must(err)
	return r
}

func (r *rig) start(ns *broker.Namespace) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	config := r.config
	running.Go(func() { Run(ctx, Engine{ns, ns.Subscriptions, ns.Workers}, config) })
	r.ns, r.stop = ns, func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
}

// reconfigure restarts the senders under another Config.
func (r *rig) reconfigure(edit func(*Config)) {
	r.stop()
	edit(&r.config)
	r.start(r.ns)
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// subscribe creates or replaces a push subscription that retries quickly.
func (r *rig) subscribe(name string, p catalog.Push, edits ...func(*catalog.Subscription)) {
	r.t.Helper()
	_, err := r.ns.Subscriptions.Put(r.t.Context(), name, func(s *catalog.Subscription, _ bool) error {
		s.Bindings, s.Push = []route.Binding{{Topic: testTopic}}, &p
		s.Retry.Initial, s.Retry.Max = 5*time.Millisecond, 20*time.Millisecond
		for _, edit := range edits {
			edit(s)
		}
		return nil
	})
	r.must(err)
}

func neverRetry(s *catalog.Subscription) { s.Retry.Initial, s.Retry.Max = time.Hour, time.Hour }

func (r *rig) publish(events ...event.Event) []event.ID {
	r.t.Helper()
	placements, err := r.ns.Publish(r.t.Context(), broker.Publication{Topic: testTopic, Events: events})
	r.must(err)
	ids := make([]event.ID, len(placements))
	for i, p := range placements {
		ids[i] = p.ID
	}
	return ids
}

// numbered makes events whose bodies count from 0, spread over that many keys; none if zero.
func numbered(count, keys int) []event.Event {
	events := make([]event.Event, count)
	for i := range events {
		events[i].Body = fmt.Append(nil, i)
		if keys > 0 {
			events[i].Key = fmt.Append(nil, "key-", i%keys)
		}
	}
	return events
}

func withBody(body string) event.Event { return event.Event{Body: []byte(body)} }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// await returns the first stats that satisfy holds.
func (r *rig) await(name string, holds func(delivery.Stats) bool) (stats delivery.Stats) {
	r.t.Helper()
	defer func() {
		if r.t.Failed() {
			r.t.Logf("%s: %+v", name, stats)
		}
	}()
	eventually(r.t, name, func() bool {
		var err error
		stats, err = r.ns.Subscriptions.Stats(name)
		return err == nil && holds(stats)
	})
	return stats
}

func delivered(n int) func(delivery.Stats) bool {
	return func(s delivery.Stats) bool { return s.Delivered == int64(n) }
}

func breakerIsOpen(s delivery.Stats) bool { return !s.BreakerOpenedAt.IsZero() }

// record returns an event's only record, once that many of its attempts have ended.
func (r *rig) record(id event.ID, ended int) (record delivery.Record) {
	r.t.Helper()
	eventually(r.t, "an attempt to end", func() bool {
		records, err := r.ns.Records.Trace(r.t.Context(), id)
		r.must(err)
		record = records[0]
		return len(record.Attempts) >= ended && record.Attempts[ended-1].EndedAt != 0
	})
	return record
}

// hook is an endpoint that keeps what it is sent.
type hook struct {
	*httptest.Server
	mu    sync.Mutex
	calls []call
}

type call struct {
	*http.Request
	body string
}

func (c call) isFirstAttempt() bool { return c.Header.Get("Waybill-Attempt") == "1" }

func newHook(t *testing.T, answer func(http.ResponseWriter, call)) *hook {
	h := unstartedHook(t, answer)
	h.Start()
	return h
}

func unstartedHook(t *testing.T, answer func(http.ResponseWriter, call)) *hook {
	h := new(hook)
	h.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		c := call{r, string(body)}
		h.mu.Lock()
		h.calls = append(h.calls, c)
		h.mu.Unlock()
		if answer != nil {
			answer(w, c)
		}
	}))
	t.Cleanup(func() {
		h.CloseClientConnections()
		h.Close()
	})
	return h
}

func answering(status int) func(http.ResponseWriter, call) {
	return func(w http.ResponseWriter, _ call) { w.WriteHeader(status) }
}

func (h *hook) seen() []call {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.calls)
}

func (h *hook) await(t *testing.T, count int) []call {
	t.Helper()
	eventually(t, fmt.Sprint(count, " calls"), func() bool { return len(h.seen()) >= count })
	return h.seen()
}
