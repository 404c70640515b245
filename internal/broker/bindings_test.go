package broker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/store"
)

// watchedDisk shows each commit to before, whose error fails it, and counts the reads.
type watchedDisk struct {
	brokertest.Disk
	before atomic.Pointer[func(*store.Batch) error]
	reads  atomic.Int64
}

type watchedStore struct {
	store.Store
	disk *watchedDisk
}

func (d *watchedDisk) Open(ctx context.Context) (store.Store, error) {
	s, err := d.Disk.Open(ctx)
	return watchedStore{s, d}, err
}

func (d *watchedDisk) watch(before func(*store.Batch) error) { d.before.Store(&before) }

func (s watchedStore) Commit(ctx context.Context, batch *store.Batch) error {
	if err := (*s.disk.before.Load())(batch); err != nil {
		return err
	}
	return s.Store.Commit(ctx, batch)
}

func (s watchedStore) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	s.disk.reads.Add(1)
	return s.Store.Get(ctx, keys...)
}

func anyCommit(*store.Batch) error { return nil }

// watched reopens the namespace on a watchedDisk.
func (f *fixture) watched() *watchedDisk {
	disk := &watchedDisk{Disk: f.disk}
	disk.watch(anyCommit)
	f.disk = disk
	f.crash()
	return disk
}

// offline closes the namespace and gives its store to work.
func (f *fixture) offline(work func(store.Store)) {
	f.ok(f.ns.Close())
	s, err := f.disk.Open(f.Context())
	f.ok(err)
	work(s)
	f.ok(s.Close())
}

func (f *fixture) rowsOf(s store.Store, kind rows.Kind) []store.Row {
	found, err := s.Scan(f.Context(), store.Range{From: kind.All(), To: kind.All().End(), MaxRows: 1 << 20})
	f.ok(err)
	return found
}

func (f *fixture) wantBindings(name string, want []route.Binding) {
	f.Helper()
	s, err := f.ns.Subscriptions.Get(name)
	f.ok(err)
	if len(s.Bindings)+len(want) > 0 && !reflect.DeepEqual(s.Bindings, want) {
		f.Fatalf("%s has %d bindings, want %d: %.300v, want %.300v", name, len(s.Bindings), len(want), fmt.Sprint(s.Bindings), fmt.Sprint(want))
	}
}

func (f *fixture) changeBinding(name string, b route.Binding, unbind bool) bool {
	f.Helper()
	changed, err := f.ns.Subscriptions.ChangeBinding(f.Context(), name, catalog.BindingChange{Binding: b, Unbind: unbind})
	f.ok(err)
	return changed
}

func manyBindings(topic string, count int) []route.Binding {
	bindings := make([]route.Binding, count)
	for i := range bindings {
		bindings[i] = route.Binding{Topic: topic, Pattern: fmt.Sprint("k", i)}
	}
	return bindings
}

func TestBindingsKeepTheirOrderThroughAnyChanges(t *testing.T) {
	f, random := start(t, broker.Options{}), rand.New(rand.NewPCG(3, 4))
	f.topic("u", nil)
	want := []route.Binding{{Topic: "t"}}
	f.subscribe("s", nil)
	for round := range 600 {
		b := route.Binding{Topic: []string{"t", "u"}[random.IntN(2)], Pattern: fmt.Sprint("k", random.IntN(20))}
		at := slices.IndexFunc(want, func(other route.Binding) bool { return reflect.DeepEqual(b, other) })
		switch choice := random.IntN(20); {
		case choice < 10:
			if !f.changeBinding("s", b, at >= 0) || f.changeBinding("s", b, at >= 0) {
				t.Fatalf("round %d: a change of %v, and its repeat, were not one change", round, b)
			}
			if want = append(want, b); at >= 0 {
				want = slices.Delete(want[:len(want)-1], at, at+1)
			}
		case choice < 18:
			if at >= 0 {
				want = slices.Delete(want, at, at+1)
			}
			want = slices.Insert(want, random.IntN(len(want)+1), b)
			f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = slices.Concat(want, want[:1]) })
		case choice == 18:
			f.ok(f.ns.Logs.DeleteTopic(t.Context(), "u", false, nil))
			f.topic("u", nil)
			want = slices.DeleteFunc(want, func(b route.Binding) bool { return b.Topic == "u" })
		case round%3 == 0:
			f.crash()
		}
		f.wantBindings("s", want)
		placements, err := f.ns.Publish(t.Context(), broker.Publication{Topic: b.Topic, Events: []event.Event{{Type: b.Pattern}}})
		f.ok(err)
		if routed := slices.ContainsFunc(want, func(w route.Binding) bool {
			return w.Topic == b.Topic && (w.Pattern == "" || w.Pattern == b.Pattern)
		}); placements[0].Routed != routed {
			t.Fatalf("round %d: routed is %v for %v among %v", round, !routed, b, want)
		}
	}
	// This uses up the gap before the first binding.
	for _, b := range manyBindings("t", 50)[20:] {
		want = slices.Insert(want, 0, b)
		f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = want })
	}
	f.crash()
	f.wantBindings("s", want)
}

func TestAChangeOfOneBindingAmongManyWritesLittle(t *testing.T) {
	f := start(t, broker.Options{})
	many, extra := manyBindings("t", catalog.MaxBindings-1), route.Binding{Topic: "t", Pattern: "extra"}
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = many })
	before := f.ns.Stats().CommitBytes
	f.changeBinding("s", extra, false)
	_, err := f.ns.Subscriptions.ChangeBinding(t.Context(), "s", catalog.BindingChange{Binding: route.Binding{Topic: "t", Pattern: "over"}})
	if !errors.Is(err, event.ErrTooLarge) {
		t.Errorf("a binding past the limit: %v", err)
	}
	f.changeBinding("s", many[7], true)
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = slices.Insert(s.Bindings, 7, many[7]) })
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
	if written := f.ns.Stats().CommitBytes - before; written > 4096 {
		t.Errorf("four small changes wrote %d bytes", written)
	}
	f.crash()
	f.wantBindings("s", append(many, extra))

	_, err = f.ns.Subscriptions.Delete(t.Context(), "s", delivery.DeleteGuard{})
	f.ok(err)
	f.offline(func(s store.Store) {
		if left := f.rowsOf(s, rows.Binding); len(left) > 0 {
			t.Errorf("%d bindings outlived their subscription", len(left))
		}
	})
}

func TestBindingsOfADeletedTopicStayGoneAfterACrashHalfway(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("u", nil)
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = append(s.Bindings, manyBindings("u", 3)...) })
	var before store.Batch
	f.offline(func(s store.Store) {
		for _, row := range f.rowsOf(s, rows.Binding) {
			before.Set(row.Key, row.Value)
		}
	})
	f.open()
	f.ok(f.ns.Logs.DeleteTopic(t.Context(), "u", false, nil))
	f.topic("u", nil)
	f.offline(func(s store.Store) { f.ok(s.Commit(t.Context(), &before)) })

	f.open()
	want := []route.Binding{{Topic: "t"}, {Topic: "u", Pattern: "k1"}}
	f.wantBindings("s", want[:1])
	f.changeBinding("s", want[1], false)
	f.advance(0)
	f.offline(func(s store.Store) {
		if left := f.rowsOf(s, rows.Binding); len(left) != len(want) {
			t.Errorf("%d bindings are stored", len(left))
		}
	})
	f.open()
	f.wantBindings("s", want)
}

func TestAPutThatADeletionOvertakesStartsAgain(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("u", nil)
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = append(s.Bindings, route.Binding{Topic: "u"}) })
	f.subscribe("s", func(s *catalog.Subscription) {
		if err := f.ns.Logs.DeleteTopic(t.Context(), "u", false, nil); !errors.Is(err, errs.ErrNotFound) {
			f.ok(err)
		}
		s.Bindings = append(s.Bindings, route.Binding{Topic: "t", Pattern: "new"})
	})
	f.crash()
	f.wantBindings("s", []route.Binding{{Topic: "t"}, {Topic: "t", Pattern: "new"}})
}

func TestFormat1BindingsMoveThroughACrashAtEachCommit(t *testing.T) {
	f := start(t, broker.Options{})
	names, want := []string{"a", "b", "c"}, manyBindings("t", 1200)
	for i := range want {
		want[i].Tag = strings.Repeat("x", 1000)
	}
	for _, name := range names {
		f.subscribe(name, nil)
	}
	disk := f.watched()
	f.offline(func(s store.Store) {
		var batch store.Batch
		batch.DeleteRange(rows.Binding.All(), rows.Binding.All().End())
		for _, row := range f.rowsOf(s, rows.Subscription) {
			var settings catalog.Subscription
			f.ok(json.Unmarshal(row.Value, &settings))
			settings.Bindings = want
			value, err := json.Marshal(settings)
			f.ok(err)
			batch.Set(row.Key, value)
		}
		f.ok(s.Commit(t.Context(), &batch))
	})
	for range len(names) - 1 {
		commits := 0
		disk.watch(func(*store.Batch) error {
			if commits++; commits > 1 {
				return errors.New("the power is off")
			}
			return nil
		})
		if _, err := broker.Open(t.Context(), "default", disk.Open, f.opts); err == nil {
			t.Fatal("the move was over in one commit")
		}
		disk.PowerLoss()
	}
	disk.watch(anyCommit)
	f.open()
	f.changeBinding("b", want[0], true)
	f.crash()
	f.wantBindings("a", want)
	f.wantBindings("b", want[1:])
	f.wantBindings("c", want)
}
