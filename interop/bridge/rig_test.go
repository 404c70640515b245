// Package bridge_test runs sources and destinations against Apache Kafka, RabbitMQ and moto.
package bridge_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/harness"
)

// patience bounds a wait for something that must happen. No test depends on its being short.
const patience = 3 * time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sure is must for a call that also gives a value: sure(f())(t).
func sure[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func uniqueName() string { return "q" + strings.ToLower(rand.Text()) }

// message is what all three systems can carry.
type message struct {
	key, body string
	headers   map[string]string
}

const keys = 7

// numbered makes the messages from first up to end, whose body is their number.
func numbered(first, end int) (messages []message) {
	for n := first; n < end; n++ {
		messages = append(messages, message{key: fmt.Sprint("key-", n%keys), body: strconv.Itoa(n), headers: map[string]string{"shop": "north"}})
	}
	return messages
}

// wantOnceInKeyOrder checks that got is numbered(0, count), in any order that keeps each key's.
func wantOnceInKeyOrder(t *testing.T, got []message, count int) {
	t.Helper()
	seen := map[string]int{}
	for _, m := range got {
		n := sure(strconv.Atoi(m.body))(t)
		if want := numbered(n, n+1)[0]; m.key != want.key || n/keys != seen[m.key] || m.headers["shop"] != "north" {
			t.Fatalf("after %d messages of its key came %+v", seen[m.key], m)
		}
		seen[m.key]++
	}
	if len(got) != count {
		t.Fatalf("got %d messages, want %d", len(got), count)
	}
}

// queue is a new topic or queue of the system under test.
type queue struct {
	// source and push are the settings that read from it and write to it.
	source client.Source
	push   client.Push
	// send returns once the system has the messages on disk.
	send func(...message)
	// take returns the next few, or none after a moment.
	take func() []message
}

// rig is a Waybill with the topic "orders".
type rig struct {
	*testing.T
	*client.Client
	server *harness.Waybill
	ctx    context.Context
}

func newRig(t *testing.T) *rig { return newRigWith(t, harness.Options{}) }

func newRigWith(t *testing.T, opts harness.Options) *rig {
	r := &rig{T: t, ctx: t.Context(), server: harness.StartForTest(t, opts)}
	r.Client = sure(client.New(r.server.URL(), client.Options{}))(t)
	sure(r.PutTopic(r.ctx, client.Topic{Name: "orders"}))(t)
	return r
}

func (r *rig) read(name string, source client.Source) {
	r.Helper()
	source.Name, source.Topic = name, "orders"
	sure(r.PutSource(r.ctx, source))(r.T)
}

func (r *rig) pauseSource(name string, paused bool) {
	r.Helper()
	sure(r.PatchSource(r.ctx, name, map[string]bool{"paused": paused}))(r.T)
}

func (r *rig) pushTo(name string, push client.Push) {
	r.Helper()
	sure(r.PutSubscription(r.ctx, client.Subscription{
		Name: name, Bindings: []client.Binding{{Topic: "orders"}}, Push: &push,
		Retry: client.Retry{Max: new(client.Duration(200 * time.Millisecond))},
	}))(r.T)
}

func (r *rig) publish(events ...client.Event) {
	r.Helper()
	sure(r.PublishBatch(r.ctx, "orders", events))(r.T)
}

func (r *rig) awaitSource(name string, holds func(*client.SourceStats) bool) (stats *client.SourceStats) {
	r.Helper()
	eventually(r.T, func() error {
		if stats = sure(r.Source(r.ctx, name))(r.T).Stats; !holds(stats) {
			return fmt.Errorf("source %s stays at %s", name, sure(json.Marshal(stats))(r.T))
		}
		return nil
	})
	return stats
}

func running(s *client.SourceStats) bool { return s.State == "running" }
func failing(s *client.SourceStats) bool { return s.State == "failing" }
func drained(s *client.SourceStats) bool { return running(s) && s.Lag != nil && *s.Lag == 0 }

func (r *rig) awaitSubscription(name string, holds func(*client.Stats) bool) {
	r.Helper()
	eventually(r.T, func() error {
		if stats := sure(r.Subscription(r.ctx, name))(r.T).Stats; !holds(stats) {
			return fmt.Errorf("subscription %s stays at %+v", name, stats)
		}
		return nil
	})
}

// awaitEvents returns the whole log, once it has at least count events.
func (r *rig) awaitEvents(count int) (events []client.StoredEvent) {
	r.Helper()
	eventually(r.T, func() error {
		for {
			page := sure(r.Events(r.ctx, "orders", client.EventQuery{Partition: new(int32(0)), Offset: int64(len(events)), Limit: 1000}))(r.T)
			if events = append(events, page.Events...); len(page.Events) == 0 {
				break
			}
		}
		if len(events) < count {
			return fmt.Errorf("the topic has %d events of %d", len(events), count)
		}
		return nil
	})
	return events
}

func (r *rig) wantLog(count int) {
	r.Helper()
	var got []message
	for _, e := range r.awaitEvents(count) {
		got = append(got, message{e.Key, string(e.Body), e.Headers})
	}
	wantOnceInKeyOrder(r.T, got, count)
}

// wantSourceFault makes a source that must fail, and say why.
func (r *rig) wantSourceFault(source client.Source, cause string) {
	r.Helper()
	name := uniqueName()
	r.read(name, source)
	if got := r.awaitSource(name, failing).LastError; !strings.Contains(got, cause) {
		r.Errorf("the source fails with %q, want %q in it", got, cause)
	}
	must(r.T, r.DeleteSource(r.ctx, name))
}

// wantPushFault pushes an event whose first attempt must fail, and say why.
func (r *rig) wantPushFault(push client.Push, class client.Class, cause string) {
	r.Helper()
	name := uniqueName()
	r.pushTo(name, push)
	id := sure(r.Enqueue(r.ctx, name, client.Event{Body: []byte("x")}))(r.T)[0].ID
	var attempts []client.Attempt
	eventually(r.T, func() error {
		if attempts = sure(r.Trace(r.ctx, id))(r.T)[0].Attempts; len(attempts) == 0 || attempts[0].Outcome == "in_flight" {
			return fmt.Errorf("no attempt has ended: %+v", attempts)
		}
		return nil
	})
	if got := attempts[0]; got.Class != class || !strings.Contains(got.Excerpt, cause) {
		r.Errorf("the attempt ended as %+v, want %s with %q", got, class, cause)
	}
	must(r.T, r.DeleteSubscription(r.ctx, name))
}

func (r *rig) wantNotLogged(secrets ...string) {
	r.Helper()
	for _, secret := range secrets {
		if strings.Contains(r.server.Log(), secret) {
			r.Errorf("the log holds the secret %q", secret)
		}
	}
}
