package broker_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/delivery"
	"waybill/internal/store"
)

// readCountingStore counts the calls that would each be a round trip to PostgreSQL.
type readCountingStore struct {
	brokertest.MemoryStore
	reads atomic.Int64
}

func (s *readCountingStore) Open(context.Context) (store.Store, error) { return s, nil }

func (s *readCountingStore) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	s.reads.Add(1)
	return s.MemoryStore.Get(ctx, keys...)
}

func (s *readCountingStore) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	s.reads.Add(1)
	return s.MemoryStore.Scan(ctx, r)
}

// With priorities nothing goes out in the order of its pages, so a small window looks keys up all the time.
func TestKeysThatAreLookedUpTogetherShareTheirReads(t *testing.T) {
	t.Parallel()
	const count, batch, recurringKeys, mostReadsEach = 4000, 500, 200, 6
	counting := &readCountingStore{}
	f := &fixture{T: t, clock: brokertest.NewClock(), disk: brokertest.Reopening(counting.Open)}
	f.opts = broker.Options{Window: 200, Now: f.clock.Now}
	f.open()
	f.topic("t", nil)
	f.subscribe("s", nil)
	random := rand.New(rand.NewPCG(1, 1))
	for first := 0; first < count; first += batch {
		events := numbered(first, batch, 0)
		for i, key := range random.Perm(batch) {
			if key >= recurringKeys {
				key += first
			}
			events[i].Key, events[i].Priority = fmt.Append(nil, "k", key), uint8(random.IntN(3))
		}
		f.send(events...)
	}
	f.advance(0)

	counting.reads.Store(0)
	var all []delivery.Delivery
	for got := f.receive("s", 100); len(got) > 0; got = f.receive("s", 100) {
		f.ack("s", got...)
		all = append(all, got...)
	}
	f.inKeyOrder(all, count)
	reads := counting.reads.Load()
	if t.Logf("%d deliveries took %d reads", count, reads); reads > mostReadsEach*count {
		t.Errorf("that is more than %d each", mostReadsEach)
	}
}
