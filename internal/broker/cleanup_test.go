package broker_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/rows"
	"waybill/internal/event"
	"waybill/internal/store"
)

// keepFor has topic "t", and a new subscription "s", keep everything for that long.
func (f *fixture) keepFor(d time.Duration) {
	f.topic("t", func(t *catalog.Topic) { t.Retention = catalog.Retention{Age: d, DedupWindow: d} })
	f.subscribe("s", func(s *catalog.Subscription) { s.RecordRetention = d })
}

func withDedupKeys(first, count int) []event.Event {
	events := numbered(first, count, 0)
	for i := range events {
		events[i].DedupKey = fmt.Sprint("d", first+i)
	}
	return events
}

func (f *fixture) wantRows(what string, want map[rows.Kind]int) {
	f.Helper()
	f.offline(func(s store.Store) {
		for kind, count := range want {
			equal(f, fmt.Sprintf("%c rows %s", kind, what), len(f.rowsOf(s, kind)), count)
		}
	})
	f.open()
}

func TestOnePassExpiresAnyNumberOfTasksWithFewReads(t *testing.T) {
	// Each step leaves a task.
	const steps = 20_000
	f := start(t, broker.Options{})
	f.keepFor(time.Minute)
	disk := f.watched()
	for i := range steps {
		_, _, err := f.ns.Begin(t.Context(), broker.Step{Publications: []broker.Publication{{Topic: "t", Events: withDedupKeys(i, 1)}}})
		f.ok(err)
	}
	f.advance(0)
	equal(f, "delivered", len(f.drain("s")), steps)
	f.crash()
	before := disk.reads.Load()
	f.advance(2 * time.Minute)
	if reads := disk.reads.Load() - before; reads > 20 {
		t.Errorf("clean-up made %d reads", reads)
	}
	f.wantRows("after one pass", map[rows.Kind]int{rows.Dedup: 0, rows.Page: 0, rows.Cleanup: 0})
}

func TestExpiryOfAnOldUseSparesADedupKeyThatWasUsedAgain(t *testing.T) {
	f := start(t, broker.Options{})
	window := func(d time.Duration) { f.topic("t", func(t *catalog.Topic) { t.Retention.DedupWindow = d }) }
	repeats := func() bool { return f.send(withDedupKeys(0, 1)...)[0].Duplicate }
	for _, restart := range []bool{false, true} {
		window(time.Hour)
		equal(f, "the first use is a repeat", repeats(), false)
		// A shorter window lets the key be used again while its first task still waits.
		window(time.Minute)
		f.advance(50 * time.Minute)
		equal(f, "a use after the window is a repeat", repeats(), false)
		if window(time.Hour); restart {
			f.crash()
		}
		f.advance(20 * time.Minute)
		equal(f, "a use within the new window is a repeat", repeats(), true)
		f.advance(2 * time.Hour)
		f.wantRows("in the end", map[rows.Kind]int{rows.Dedup: 0, rows.Cleanup: 0})
	}
}

type syncedBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *syncedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func (b *syncedBuffer) count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.String(), text)
}

func TestCleanUpStepsOverDamageAndTriesAgainLater(t *testing.T) {
	var logged syncedBuffer
	f := start(t, broker.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	f.keepFor(time.Minute)
	f.send(withDedupKeys(0, 2000)...)
	f.drain("s")
	f.offline(func(s store.Store) {
		var damage store.Batch
		first := func() rows.Key { return rows.Cleanup.All().Add64(1) }
		damage.Set(first(), []byte{})
		damage.Set(append(first(), '?').Add32(1).Add64(1), []byte{})
		damage.Set(append(first(), byte(rows.Dedup)).Add32(1).Add64(1), []byte("short"))
		f.ok(s.Commit(t.Context(), &damage))
	})
	f.open()
	f.advance(2 * time.Minute)
	for _, line := range []string{"key is malformed", "of no known kind", "task is malformed"} {
		if logged.count(line) == 0 {
			t.Errorf("the log does not say %q", line)
		}
	}
	f.advance(time.Minute)
	equal(f, "lines about a task before its retry", logged.count("of no known kind"), 1)
	f.wantRows("beside the damage", map[rows.Kind]int{rows.Dedup: 0, rows.Page: 0, rows.Cleanup: 3})
	f.advance(time.Hour)
	equal(f, "lines about a task after its retry", logged.count("of no known kind"), 2)
}
