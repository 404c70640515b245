package bridge_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"waybill/client"
)

// transport is one of the systems that the scenarios run over.
type transport interface {
	newQueue(t *testing.T) queue
	// loseAcks keeps Waybill's acknowledgements from upstream until its connections are next cut.
	loseAcks()
	// cut ends what is left of the connections of a Waybill that was killed.
	cut()
	// interrupt takes the system away, and brings it back once during has returned.
	interrupt(t *testing.T, during func())
}

// survivesCrashes sends a stream through a source and on to a destination. Waybill is killed when
// it has stored messages that upstream does not know it has, and then upstream goes away.
func survivesCrashes(t *testing.T, over transport) {
	const step, total = 42, 4 * 42
	r, in, out := newRig(t), over.newQueue(t), over.newQueue(t)
	r.pushTo("onward", out.push)
	r.read("in", in.source)
	in.send(numbered(0, step)...)
	r.awaitEvents(step)
	r.awaitSource("in", drained)

	over.loseAcks()
	in.send(numbered(step, 2*step)...)
	r.awaitEvents(step + 1)
	r.server.Kill()
	over.cut()
	in.send(numbered(2*step, 3*step)...)
	must(t, r.server.Restart(r.ctx))
	r.awaitEvents(3 * step)

	over.interrupt(t, func() { r.awaitSource("in", failing) })
	in.send(numbered(3*step, total)...)
	r.awaitEvents(total)
	r.awaitSource("in", drained)
	r.wantLog(total)

	r.awaitSubscription("onward", func(s *client.Stats) bool { return s.Delivered == total })
	wantOnceInKeyOrder(t, takeOnce(t, out, total), total)
}

// takeOnce reads as a consumer that drops repeats by their idempotency key.
func takeOnce(t *testing.T, from queue, count int) (got []message) {
	t.Helper()
	handled := map[string]bool{}
	eventually(t, func() error {
		for batch := from.take(); len(batch) > 0; batch = from.take() {
			for _, m := range batch {
				if key := m.headers["waybill-idempotency-key"]; !handled[key] {
					handled[key], got = true, append(got, m)
				}
			}
			if len(got) >= count {
				return nil
			}
		}
		return fmt.Errorf("the destination has %d messages of %d", len(got), count)
	})
	return got
}

// carriesEverything pushes events out, and reads them back in through a source.
func carriesEverything(t *testing.T, over transport) {
	sender, receiver, q := newRig(t), newRig(t), over.newQueue(t)
	sender.pushTo("out", q.push)
	sent := []client.Event{
		{Key: "k", Type: "order.placed", Version: "2", ContentType: "application/json", Body: []byte(`{"é":1}`), Headers: map[string]string{"shop": "north"}},
		{Key: "k", Body: []byte{0, 0xff, 1}, Headers: map[string]string{"raw": "\xff\x00"}},
		{Key: "k", Headers: map[string]string{"waybill-idempotency-key": "of an earlier hop"}},
		{Key: "k", Tombstone: true},
		{Key: "no group id: \xff", Body: []byte("last")},
	}
	for i, e := range sent {
		sender.publish(e)
		sender.awaitSubscription("out", func(s *client.Stats) bool { return s.Delivered == int64(i+1) })
	}
	receiver.read("back", q.source)

	arrived := map[string]client.StoredEvent{}
	for _, e := range receiver.awaitEvents(len(sent)) {
		id, _ := strings.CutSuffix(e.Headers["waybill-idempotency-key"], ":out")
		arrived[id] = e
	}
	for _, want := range sender.awaitEvents(len(sent)) {
		got := arrived[want.ID]
		same := got.Key == want.Key && got.Type == want.Type && got.Version == want.Version &&
			got.ContentType == want.ContentType && string(got.Body) == string(want.Body)
		for _, name := range []string{"shop", "raw"} {
			same = same && got.Headers[name] == want.Headers[name]
		}
		// Only Kafka has tombstones. The others carry a header.
		if deletes := got.Tombstone || got.Headers["waybill-tombstone"] == "true"; !same || deletes != want.Tombstone {
			t.Errorf("%+v came back as %+v", want, got)
		}
	}
}

// setsAside has upstream hold, between two messages, one that is past a limit.
func setsAside(t *testing.T, over transport, unfit message, reason string) {
	r, q := newRig(t), over.newQueue(t)
	q.send(numbered(0, 1)[0], unfit, numbered(1, 2)[0])
	r.read("in", q.source)
	r.wantLog(2)
	if stats := r.awaitSource("in", drained); stats.SetAside != 1 || !strings.Contains(stats.LastSetAside, reason) {
		t.Errorf("got %+v, want one set aside for %q", stats, reason)
	}
}

// deadLettersOnlyTheOversized pushes, among small events, one that the destination is too small for.
func deadLettersOnlyTheOversized(t *testing.T, push client.Push, bytes int) {
	r := newRig(t)
	r.pushTo("out", push)
	events := make([]client.Event, 40)
	for i := range events {
		events[i].Body = []byte("small")
	}
	events[30].Body = incompressible(bytes)
	r.publish(events...)
	r.awaitSubscription("out", func(s *client.Stats) bool { return s.Pending == 0 })
	if stats := sure(r.Subscription(r.ctx, "out"))(t).Stats; stats.Delivered != 39 || stats.DeadLettered != 1 {
		t.Errorf("got %+v, want 39 delivered and one dead letter", stats)
	}
}

func incompressible(bytes int) []byte {
	body := make([]byte, bytes)
	rand.Read(body)
	return body
}
