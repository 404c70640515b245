package alert

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/rows"
	"waybill/internal/event"
	"waybill/internal/store"
)

// unreadableLog fails to read the log's entries while it is broken.
type unreadableLog struct {
	store.Store
	broken func() bool
}

func (s unreadableLog) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	if s.broken() && bytes.HasPrefix(r.From, rows.ChunkEntry.All()) {
		return nil, errors.New("the disk does not answer")
	}
	return s.Store.Scan(ctx, r)
}

func TestACompactionThatFailsForAMinuteFiresOnceForItsTopic(t *testing.T) {
	r := newRig(t, Config{Checks: []Check{Compaction}})
	_, err := r.ns.Topics.Put(t.Context(), "prices", func(topic *catalog.Topic, _ bool) error {
		topic.Partitions, topic.Compact, topic.Retention.Age = 2, true, catalog.Forever
		topic.Compaction.MinLag = new(time.Hour)
		return nil
	})
	r.must(err)
	var events []event.Event
	for _, key := range strings.Repeat("abcdefgh", 2) {
		events = append(events, event.Event{Key: []byte{byte(key)}, Body: []byte("1")})
	}
	_, err = r.ns.Publish(t.Context(), broker.Publication{Topic: "prices", Events: events})
	r.must(err)
	r.reload()
	failAfter := func(d time.Duration) {
		t.Helper()
		r.advance(d)
		if r.ns.Tick(t.Context()) == nil {
			t.Fatal("the compaction did not fail")
		}
		r.must(r.watcher.Look(t.Context()))
	}

	// The fault begins with the move of the clock, so no pass in the background meets it sooner.
	r.logBreaksAt.Store(r.ns.Now().Add(time.Hour).Unix())
	failAfter(2 * time.Hour)
	failAfter(compactionFailsFor - time.Second)
	r.wantFiring()
	failAfter(time.Second)
	if a := r.wantFiring(CompactionStalled)[0]; a.Subject != "prices" || !strings.Contains(a.Detail, "Partition 0 ") || !strings.Contains(a.Detail, "It fails") {
		t.Errorf("the alert is %+v", a)
	}

	r.logBreaksAt.Store(0)
	r.pass(3 * interval)
	r.wantFiring()
}
