package brokertest

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/store"
)

// MemoryStore is a sorted list of rows. It costs next to nothing to make or to copy, so each run of a
// fuzz target can have its own, and what fails can be repeated from its input alone.
type MemoryStore struct {
	mu   sync.Mutex
	rows []store.Row
}

// Clone returns a store with the same rows.
func (s *MemoryStore) Clone() *MemoryStore {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &MemoryStore{rows: slices.Clone(s.rows)}
}

// Open is a store.Opener.
func (s *MemoryStore) Open(context.Context) (store.Store, error) { return s, nil }

func (s *MemoryStore) find(key []byte) (int, bool) {
	return slices.BinarySearchFunc(s.rows, key, func(row store.Row, key []byte) int { return bytes.Compare(row.Key, key) })
}

func (s *MemoryStore) span(from, to []byte) (first, end int) {
	first, _ = s.find(from)
	if end = len(s.rows); to != nil {
		end, _ = s.find(to)
	}
	return first, max(first, end)
}

// Commit implements store.Store.
func (s *MemoryStore) Commit(_ context.Context, batch *store.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range batch.RangeDeletes {
		first, end := s.span(r.From, r.To)
		s.rows = slices.Delete(s.rows, first, end)
	}
	for _, w := range batch.Writes {
		i, found := s.find(w.Key)
		if found {
			s.rows = slices.Delete(s.rows, i, i+1)
		}
		if !w.Delete {
			s.rows = slices.Insert(s.rows, i, copyRow(w.Key, w.Value))
		}
	}
	return nil
}

func copyRow(key, value []byte) store.Row {
	return store.Row{Key: bytes.Clone(key), Value: append([]byte{}, value...)}
}

// Get implements store.Store.
func (s *MemoryStore) Get(_ context.Context, keys ...[]byte) ([][]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := make([][]byte, len(keys))
	for i, key := range keys {
		if at, found := s.find(key); found {
			values[i] = bytes.Clone(s.rows[at].Value)
		}
	}
	return values, nil
}

// Scan implements store.Store.
func (s *MemoryStore) Scan(_ context.Context, r store.Range) (found []store.Row, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, end := s.span(r.From, r.To)
	for i, total := 0, 0; i < min(end-first, r.MaxRows) && (r.MaxBytes <= 0 || total < r.MaxBytes); i++ {
		row := s.rows[first+i]
		if r.Reverse {
			row = s.rows[end-1-i]
		}
		found, total = append(found, copyRow(row.Key, row.Value)), total+len(row.Value)
	}
	return found, nil
}

// Scrub implements store.Store.
func (*MemoryStore) Scrub(context.Context) error { return nil }

// Close leaves the rows, so that the store can be opened again.
func (*MemoryStore) Close() error { return nil }

// Registry serves the store as the default namespace, and any other from a new one. When the test ends it
// is closed, and the store must then pass broker.Check.
func (s *MemoryStore) Registry(t testing.TB) *broker.Registry {
	registry := broker.NewRegistry(func(namespace string) store.Opener {
		if namespace != broker.DefaultNamespace {
			return new(MemoryStore).Open
		}
		return s.Open
	}, broker.Options{}, nil)
	t.Cleanup(func() {
		_ = registry.Close()
		if _, err := broker.Check(context.Background(), s); err != nil {
			t.Errorf("the store was left unsound: %v", err)
		}
	})
	if _, err := registry.Namespace(t.Context(), broker.DefaultNamespace); err != nil {
		t.Fatal(err)
	}
	return registry
}

// Sample returns a store with the topic "shipments" and its subscription "warehouse", whose events have the keys
// "dead", "leased" and "pending" and are in those states. Ids differ from one call to the next, so a seed
// says $EVENT for the dead letter's and $RECEIPT for the lease, and names puts them in.
func Sample(t testing.TB) (s *MemoryStore, names *strings.Replacer) {
	check := func(_ any, err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	s = new(MemoryStore)
	ns, err := broker.Open(ctx, broker.DefaultNamespace, s.Open, broker.Options{})
	check(ns, err)
	defer ns.Close()
	check(ns.Topics.Put(ctx, "shipments", func(*catalog.Topic, bool) error { return nil }))
	check(ns.Subscriptions.Put(ctx, "warehouse", func(s *catalog.Subscription, _ bool) error {
		s.Bindings, s.Lease = []route.Binding{{Topic: "shipments"}}, time.Hour
		return nil
	}))
	var events []event.Event
	for _, key := range []string{"dead", "leased", "pending"} {
		events = append(events, event.Event{Key: []byte(key), Type: "parcel.sent", Body: []byte(`{"total": 3}`)})
	}
	check(ns.Publish(ctx, broker.Publication{Topic: "shipments", Events: events}))
	got, err := ns.Workers.Receive(ctx, "warehouse", delivery.ReceiveOptions{Max: 2})
	check(got, err)
	check(ns.Workers.Settle(ctx, "warehouse", ledger.Outcome{Action: ledger.Nack, Class: ledger.InvalidPayload}, got[0].Receipt))
	return s, strings.NewReplacer("$EVENT", got[0].Event.ID.String(), "$RECEIPT", got[1].Receipt.String())
}
