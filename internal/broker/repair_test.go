package broker_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

func (f *fixture) listedIDs(subscription string, filter delivery.Filter) (ids []event.ID) {
	f.Helper()
	for cursor := uint64(0); ; {
		records, next, err := f.ns.Records.List(f.Context(), subscription, filter, cursor, 150)
		f.ok(err)
		for _, r := range records {
			ids = append(ids, r.EventID)
		}
		if cursor = next; next == 0 {
			return ids
		}
	}
}

// Delays and a replay make records due long after their events were published, and the small window parks them.
func TestFiltersOnTheEventAgreeWithAPlainSearch(t *testing.T) {
	f := start(t, broker.Options{Window: 300})
	f.topic("t", func(t *catalog.Topic) { t.Partitions = 3 })
	f.subscribe("s", nil)
	random, began := rand.New(rand.NewPCG(18, 0)), f.clock.Now()
	types, versions := []string{"", "paid", "sent"}, []string{"", "1", "2"}
	var left []event.Event
	for minute := range 10 {
		events := numbered(minute*500, 500, 40)
		for i := range events {
			events[i].Type, events[i].Version = types[random.IntN(3)], versions[random.IntN(3)]
			if minute > 2 && random.IntN(5) == 0 {
				events[i].Delay = time.Hour
			}
		}
		for i, placed := range f.send(events...) {
			events[i].ID, events[i].Time = placed.ID, f.clock.Now().UnixMilli()
		}
		if left = append(left, events...); minute == 1 {
			f.drain("s")
		}
		f.advance(time.Minute)
	}
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "s", delivery.Replay{From: catalog.Earliest}))
	f.advance(0)

	for round := range 12 {
		filter := delivery.Filter{States: []ledger.State{ledger.Pending}, Type: types[random.IntN(3)], Version: versions[random.IntN(3)]}
		first := random.IntN(10)
		if round%3 != 0 {
			filter.From = began.Add(time.Duration(first) * time.Minute)
		}
		if round%4 != 1 {
			filter.To = began.Add(time.Duration(first+1+random.IntN(2)) * time.Minute)
		}
		var want []event.ID
		left = slices.DeleteFunc(left, func(e event.Event) bool {
			matches := (filter.Type == "" || e.Type == filter.Type) && (filter.Version == "" || e.Version == filter.Version) &&
				(filter.From.IsZero() || e.Time >= filter.From.UnixMilli()) && (filter.To.IsZero() || e.Time < filter.To.UnixMilli())
			if matches {
				want = append(want, e.ID)
			}
			return matches
		})
		if got := f.listedIDs("s", filter); !slices.Equal(got, want) {
			t.Fatalf("%+v listed %d records, want %d", filter, len(got), len(want))
		}
		for _, dryRun := range []bool{true, false} {
			count, err := f.ns.Records.Discard(f.Context(), "s", filter, dryRun)
			f.ok(err)
			equal(f, fmt.Sprintf("the count of %+v", filter), count, int64(len(want)))
		}
		equal(f, "pending", f.stats("s").Pending, int64(len(left)))
	}
	_, _, err := f.ns.Records.List(f.Context(), "s", delivery.Filter{From: began, To: began}, 0, 0)
	f.fails(err, errs.ErrInvalid)
}

func TestARecordThatHasOutlivedItsEventIsFoundByTimeAndVersion(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Retention.Age = time.Second })
	f.subscribe("s", nil)
	published := f.clock.Now()
	f.send(event.Event{Type: "paid", Version: "2"})
	f.drain("s")
	f.advance(time.Hour)
	equal(f, "in its range", len(f.listedIDs("s", delivery.Filter{Version: "2", From: published, To: published.Add(time.Second)})), 1)
	equal(f, "before its range", len(f.listedIDs("s", delivery.Filter{To: published})), 0)
	equal(f, "by type", len(f.listedIDs("s", delivery.Filter{Type: "paid"})), 0)
}

func (f *fixture) replayPart(r delivery.Replay, wantCount int64) {
	f.Helper()
	count, err := f.ns.Subscriptions.CountReplay(f.Context(), "s", r)
	f.ok(err)
	equal(f, "the count of the replay", count, wantCount)
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "s", r))
}

func TestReplayOfARangeOrAKey(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Partitions = 2 })
	f.subscribe("s", nil)
	var at []time.Time
	for _, n := range []string{"1", "2", "3"} {
		at = append(at, f.clock.Now())
		f.publish("a"+n, "b"+n)
		f.advance(time.Minute)
	}
	f.drain("s")
	for _, test := range []struct {
		delivery.Replay
		want []string
	}{
		{delivery.Replay{From: at[1], To: at[2]}, []string{"a2", "b2"}},
		{delivery.Replay{From: at[2], To: at[2].Add(time.Hour)}, []string{"a3", "b3"}},
		{delivery.Replay{From: catalog.Earliest, To: at[0]}, nil},
		{delivery.Replay{From: catalog.Earliest, Key: []byte("b")}, []string{"b1", "b2", "b3"}},
		{delivery.Replay{From: at[0], To: at[2], Key: []byte("a")}, []string{"a1", "a2"}},
		{delivery.Replay{From: catalog.Earliest, Key: []byte("nobody")}, nil},
	} {
		f.replayPart(test.Replay, int64(len(test.want)))
		equal(f, "replayed", fmt.Sprint(bodies(f.drain("s"))), fmt.Sprint(test.want))
	}

	f.subscribe("s", func(s *catalog.Subscription) { s.OrderBy = event.FieldType })
	f.send(event.Event{Type: "a", Key: []byte("x"), Body: []byte("typed")})
	f.drain("s")
	f.replayPart(delivery.Replay{From: catalog.Earliest, Key: []byte("a")}, 1)
	f.expect("s", "typed")
	f.fails(f.ns.Subscriptions.Replay(f.Context(), "s", delivery.Replay{From: at[1], To: at[0]}), errs.ErrInvalid)
}

// The log takes many slices to walk, and most of it has no record in the subscription.
func TestReplayOfAKeyInALongLog(t *testing.T) {
	for _, field := range []event.Field{event.FieldKey, event.FieldType} {
		t.Run(string(field), func(t *testing.T) {
			f := start(t, broker.Options{Window: 500})
			f.topic("t", func(t *catalog.Topic) { t.Partitions = 3 })
			const batch, keys = 5000, 1000
			var want []string
			var middle time.Time
			for n := range 6 {
				if n == 3 {
					middle = f.clock.Now()
				}
				events := numbered(n*batch, batch, keys)
				for i := range events {
					if events[i].Type = string(events[i].Key); events[i].Type == "k7" && n < 3 {
						want = append(want, string(events[i].Body))
					}
				}
				f.send(events...)
				f.advance(time.Minute)
			}
			f.subscribe("s", func(s *catalog.Subscription) { s.OrderBy = field })
			f.replayPart(delivery.Replay{From: catalog.Earliest, To: middle, Key: []byte("k7")}, int64(len(want)))
			f.crash()
			equal(f, "replayed", fmt.Sprint(bodies(f.drain("s"))), fmt.Sprint(want))
		})
	}
}
