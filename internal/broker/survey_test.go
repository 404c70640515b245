package broker_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
)

// hookedDisk calls a function, if one is set, before each look-up of several pages.
type hookedDisk struct {
	brokertest.Disk
	beforePages atomic.Pointer[func()]
}

type hookedStore struct {
	store.Store
	disk *hookedDisk
}

func (d *hookedDisk) Open(ctx context.Context) (store.Store, error) {
	s, err := d.Disk.Open(ctx)
	return hookedStore{s, d}, err
}

func (s hookedStore) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	if hook := s.disk.beforePages.Load(); hook != nil && len(keys) > 1 && keys[0][0] == rows.Page.All()[0] {
		(*hook)()
	}
	return s.Store.Get(ctx, keys...)
}

func (f *fixture) hookDisk() *hookedDisk {
	disk := &hookedDisk{Disk: f.disk}
	f.disk = disk
	f.crash()
	return disk
}

func TestALongCountIsSharedAndHoldsUpNoDiagnosis(t *testing.T) {
	const count = 30_000
	f := start(t, broker.Options{Window: 1000})
	disk := f.hookDisk()
	f.subscribe("s", func(s *catalog.Subscription) { s.FairBy = event.FieldKey })
	f.send(numbered(0, count, 1)...)
	f.nack("s", ledger.InvalidPayload, f.expect("s", "0")...)
	f.advance(0)

	stalled := make(chan struct{})
	release := sync.OnceFunc(func() { close(stalled) })
	defer release()
	disk.beforePages.Store(new(func() { <-stalled }))
	var counts [3]delivery.Backlog
	var callers sync.WaitGroup
	for i := range counts {
		callers.Go(func() { counts[i], _ = f.ns.Subscriptions.Backlog(f.Context(), "s") })
	}
	diagnosis, err := admin.Diagnose(f.Context(), f.ns, "s")
	f.ok(err)
	equal(f, "no count has finished", diagnosis.Backlog.TakenAt.IsZero(), true)

	// Any later count would have a later time.
	takenAt := f.ns.Now()
	f.clock.Advance(time.Minute)
	release()
	callers.Wait()
	for _, got := range counts {
		equal(f, "taken at", got.TakenAt.Equal(takenAt), true)
		equal(f, "waits", got.ByWait, [ledger.NumWaits]int64{ledger.OnKey: count - 1})
		equal(f, "behind the dead letter", got.BlockedKeys[0].Waiting, count-1)
	}

	// The count took over a second, so it serves for several.
	_, err = f.ns.Records.Redrive(f.Context(), "s", delivery.Filter{Event: &counts[0].BlockedKeys[0].Head.EventID}, false)
	f.ok(err)
	f.ack("s", f.expect("s", "0")...)
	got, err := f.ns.Subscriptions.Backlog(f.Context(), "s")
	f.ok(err)
	equal(f, "reused", got.Reused && got.TakenAt.Equal(takenAt), true)
	equal(f, "keys shown as blocked", len(got.BlockedKeys), 0)
	equal(f, "groups", len(got.Groups), 1)

	f.subscribe("s", func(s *catalog.Subscription) { s.FairBy = "" })
	got, err = f.ns.Subscriptions.Backlog(f.Context(), "s")
	f.ok(err)
	equal(f, "reused after a change of fair_by", got.Reused, true)
	equal(f, "groups of the earlier setting", len(got.Groups), 0)

	_, err = f.ns.Records.Discard(f.Context(), "s", delivery.Filter{States: []ledger.State{ledger.Pending}}, false)
	f.ok(err)
	f.publish("alone")
	got, err = f.ns.Subscriptions.QuickBacklog(f.Context(), "s")
	f.ok(err)
	equal(f, "waits of what is now a small backlog", got.ByWait, [ledger.NumWaits]int64{ledger.OnWorker: 1})
}

func TestACountFindsTheRecordsOfAPageThatIsSplitMeanwhile(t *testing.T) {
	f := start(t, broker.Options{Window: 2000})
	disk := f.hookDisk()
	f.subscribe("s", nil)
	events := numbered(0, 1000, 0)
	for i := 0; i < len(events); i += 50 {
		events[i].Delay = time.Hour
	}
	f.send(events...)
	leased := f.receive("s", delivery.MaxReceive)
	disk.beforePages.Store(new(func() {
		disk.beforePages.Store(nil)
		f.ack("s", leased...)
		f.advance(0)
	}))
	got, err := f.ns.Subscriptions.Backlog(f.Context(), "s")
	f.ok(err)
	equal(f, "waits", got.ByWait, [ledger.NumWaits]int64{ledger.OnDelay: 20})
}

func TestAGroupIsNotNamedByAFieldThatDidNotMakeIt(t *testing.T) {
	f := start(t, broker.Options{})
	ev := event.Event{Key: []byte("the key"), Type: "the.type"}
	f.subscribe("s", func(s *catalog.Subscription) { s.FairBy = event.FieldKey })
	f.send(ev, ev)
	f.subscribe("s", func(s *catalog.Subscription) { s.FairBy = event.FieldType })
	f.send(ev)
	got, err := f.ns.Subscriptions.Backlog(f.Context(), "s")
	f.ok(err)
	equal(f, "groups", len(got.Groups), 2)
	equal(f, "names", string(got.Groups[0].Name)+","+string(got.Groups[1].Name), ",the.type")
}

func TestTheGroupsOfAnEarlierSettingCountAsOne(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.FairBy = event.FieldKey })
	f.send(numbered(0, 60, 30)...)
	f.subscribe("s", func(s *catalog.Subscription) { s.FairBy = event.FieldType })
	f.send(event.Event{Type: "new"})
	got, err := f.ns.Subscriptions.Backlog(f.Context(), "s")
	f.ok(err)
	equal(f, "groups", len(got.Groups), 2)
	equal(f, "names", string(got.Groups[0].Name)+","+string(got.Groups[1].Name), ",new")
	equal(f, "pending under the earlier setting", got.Groups[0].Pending, 60)
}
