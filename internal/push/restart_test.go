package push

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/store"
	"waybill/internal/store/pebble"
)

// disk is a store that outlives its namespaces, and can be made to lose every commit.
type disk struct {
	t    *testing.T
	db   *pebble.DB
	dead atomic.Bool
	lost atomic.Int64
}

func newDisk(t *testing.T) *disk {
	db, err := pebble.Open(t.TempDir(), pebble.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return &disk{t: t, db: db}
}

func (d *disk) open() *broker.Namespace {
	ns, err := broker.Open(d.t.Context(), broker.DefaultNamespace, func(ctx context.Context) (store.Store, error) {
		s, err := d.db.Opener(broker.DefaultNamespace)(ctx)
		return dyingStore{s, d}, err
	}, broker.Options{})
	if err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(func() { ns.Close() })
	return ns
}

type dyingStore struct {
	store.Store
	disk *disk
}

func (s dyingStore) Commit(ctx context.Context, batch *store.Batch) error {
	if s.disk.dead.Load() {
		s.disk.lost.Add(1)
		return errors.New("the power is off")
	}
	return s.Store.Commit(ctx, batch)
}

func (r *rig) restartOn(d *disk) {
	r.stop()
	r.ns.Close()
	d.dead.Store(false)
	r.start(d.open())
}

func TestAnAnswerThatIsNeverRecordedIsAskedForAgainAtNoCost(t *testing.T) {
	for name, comeBack := range map[string]func(*rig, *disk){
		"the sender dies":       (*rig).restartOn,
		"the namespace reloads": func(_ *rig, d *disk) { d.dead.Store(false) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var effects ledgerOfEffects
			d := newDisk(t)
			r := newRigOn(t, d.open())
			h := newHook(t, func(w http.ResponseWriter, c call) {
				if effects.apply(w, c) {
					d.dead.Store(true)
				}
			})
			r.subscribe("s", catalog.Push{URL: h.URL}, func(s *catalog.Subscription) { s.Retry.MaxAttempts = 1 })
			r.publish(withBody("x"))
			eventually(t, "the ack to be lost", func() bool { return d.lost.Load() > 0 })
			comeBack(r, d)

			stats := r.await("s", func(s delivery.Stats) bool { return s.Delivered == 1 && s.Duplicates == 1 })
			calls := h.seen()
			if effects.applied.Load() != 1 || stats.DeadLetteredTotal != 0 || calls[len(calls)-1].isFirstAttempt() {
				t.Errorf("applied %d times in %d calls; stats %+v", effects.applied.Load(), len(calls), stats)
			}
		})
	}
}

func TestPauseUnderLoadAndAcrossARestartLosesNothing(t *testing.T) {
	t.Parallel()
	const count, keys = 600, 20
	d := newDisk(t)
	r, h := newRigOn(t, d.open()), newHook(t, nil)
	r.reconfigure(func(c *Config) { c.Grace = patience })
	r.subscribe("s", catalog.Push{URL: h.URL})
	events := numbered(count, keys)
	r.publish(events[:count/2]...)
	h.await(t, 50)
	r.must(r.ns.Subscriptions.Pause(t.Context(), "s", ledger.NoClass))
	r.publish(events[count/2:]...)
	before := r.await("s", func(s delivery.Stats) bool { return s.InFlight == 0 })

	r.restartOn(d)
	after := r.await("s", func(s delivery.Stats) bool { return s.OldestPendingAge > before.OldestPendingAge+50*time.Millisecond })
	if after.Pending != before.Pending || len(h.seen()) != int(before.Delivered) {
		t.Errorf("while paused: %d calls, and stats went from %+v to %+v", len(h.seen()), before, after)
	}

	r.must(r.ns.Subscriptions.Resume(t.Context(), "s", ledger.NoClass))
	r.await("s", delivered(count))
	wantEachOnceInKeyOrder(t, h.seen(), count, keys)
}
