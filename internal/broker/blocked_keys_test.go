package broker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

func (f *fixture) blockedKeys(limit int) (keys []delivery.BlockedKey) {
	for cursor := uint64(0); ; {
		page, next, err := f.ns.Subscriptions.BlockedKeys(f.Context(), "s", cursor, limit)
		f.ok(err)
		if keys, cursor = append(keys, page...), next; next == 0 {
			return keys
		}
	}
}

func TestBlockedKeysOfEachKindAreListed(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	keyed := func(key string, delay time.Duration) event.Event { return event.Event{Key: []byte(key), Delay: delay} }
	f.send(keyed("dead", 0), keyed("retry", 0), keyed("alone", 0), keyed("delay", time.Hour), keyed("all-delayed", time.Hour))
	f.nack("s", ledger.InvalidPayload, f.receive("s", 1)...)
	f.nack("s", ledger.Timeout, f.receive("s", 2)...)
	f.send(keyed("delay", 0), keyed("retry", 0), keyed("dead", 0), keyed("dead", 0), keyed("all-delayed", time.Hour), keyed("free", 0), keyed("free", 0))
	list := func(limit int) (text string) {
		for _, key := range f.blockedKeys(limit) {
			text += fmt.Sprintf("%s:%d ", key.Head.Key, key.Waiting)
		}
		return text
	}
	equal(f, "one to a page", list(1), "dead:2 retry:1 delay:1 ")
	_, err := f.ns.Records.Redrive(f.Context(), "s", delivery.Filter{}, false)
	f.ok(err)
	equal(f, "after a redrive", list(10), "retry:1 delay:1 ")
}

func TestBlockedKeysThatAreParkedAreCountedAndListed(t *testing.T) {
	const keys, each = 3000, 8
	f := start(t, broker.Options{Window: 1000})
	f.subscribe("s", nil)
	f.send(numbered(0, keys, keys)...)
	for dead := 0; dead < keys; {
		got := f.receive("s", 500)
		f.nack("s", ledger.InvalidPayload, got...)
		dead += len(got)
	}
	f.send(numbered(keys, keys*each, keys)...)
	f.advance(time.Minute)
	f.crash()

	// The backlog is too large to count in the call, which only asks for that.
	var stats delivery.Stats
	for deadline := time.Now().Add(time.Minute); !stats.KeysCounted && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		f.ok(f.ns.Subscriptions.CountBlockedKeys(f.Context()))
		var err error
		stats, err = f.ns.Subscriptions.Stats("s")
		f.ok(err)
	}
	equal(f, "keys counted", stats.Blockages[ledger.DeadLetter].Keys, keys)
	equal(f, "most are on disk", stats.InMemory < keys, true)

	listed := f.blockedKeys(700)
	equal(f, "keys listed", len(listed), keys)
	for i, key := range listed {
		if key.Waiting != each || key.Head.State != ledger.DeadLettered || i > 0 && key.Head.EventID.Seq <= listed[i-1].Head.EventID.Seq {
			t.Fatalf("key %d is %+v", i, key)
		}
	}
}

func TestARetryThatHasEndedIsNotBlamedUntilTheNextLargeCount(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.send(numbered(0, 4, 2)...)
	f.nack("s", ledger.Timeout, f.receive("s", 1)...)
	f.advance(time.Second)
	retried := f.receive("s", 2)
	f.nack("s", ledger.Timeout, slices.DeleteFunc(slices.Clone(retried), func(d delivery.Delivery) bool { return d.Failures > 0 })...)
	f.send(numbered(4, 21_000, 0)...)
	blocked := func() int64 {
		stats, err := f.ns.Subscriptions.Stats("s")
		f.ok(err)
		return stats.Blockages[ledger.Retry].Keys
	}
	_, err := f.ns.Subscriptions.Backlog(f.Context(), "s")
	f.ok(err)
	equal(f, "at the count", blocked(), 2)

	f.ack("s", slices.DeleteFunc(retried, func(d delivery.Delivery) bool { return d.Failures == 0 })...)
	f.ok(f.ns.Subscriptions.CountBlockedKeys(f.Context()))
	equal(f, "once the one that it names is delivered", blocked(), 0)
}

func TestALargeCountTakesItsMemoryFromTheCache(t *testing.T) {
	const cacheBytes, records = 1 << 20, 45_000
	cache := log.NewCache(cacheBytes)
	f := start(t, broker.Options{Cache: cache})
	f.subscribe("s", nil)
	f.send(numbered(0, records, records-100)...)

	// This stands for a count in another namespace.
	bytes, giveBack, err := cache.Borrow(f.Context(), 10*cacheBytes)
	f.ok(err)
	equal(f, "borrowed", bytes, cacheBytes/2)
	equal(f, "the cache counts it, and keeps its limit", cache.Bytes() >= bytes && cache.Bytes() <= cacheBytes, true)
	brief, cancel := context.WithTimeout(f.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = f.ns.Subscriptions.Backlog(brief, "s")
	equal(f, "it waits for its turn", errors.Is(err, context.DeadlineExceeded), true)

	giveBack()
	backlog, err := f.ns.Subscriptions.Backlog(f.Context(), "s")
	f.ok(err)
	equal(f, "behind their keys, which are more than its table holds", backlog.ByWait[ledger.OnKey], 100)
}
