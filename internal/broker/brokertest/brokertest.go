// Package brokertest runs the real engine in tests, on a store in memory.
package brokertest

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/broker"
	"waybill/internal/store/pebble"
)

// NewRegistry returns a registry that is closed when the test ends.
func NewRegistry(t testing.TB, opts broker.Options) *broker.Registry {
	t.Helper()
	db := OpenDB(t, vfs.NewMem())
	registry := broker.NewRegistry(db.Opener, opts, nil)
	t.Cleanup(func() { _ = registry.Close() })
	return registry
}

// OpenDB opens a store on fs, and closes it when the test ends.
func OpenDB(t testing.TB, fs vfs.FS) *pebble.DB {
	t.Helper()
	db, err := pebble.Open("data", pebble.Options{FS: fs, MemTableBytes: 4 << 20})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// Open returns the default namespace of a new registry.
func Open(t testing.TB, opts broker.Options) *broker.Namespace {
	t.Helper()
	ns, err := NewRegistry(t, opts).Namespace(t.Context(), broker.DefaultNamespace)
	if err != nil {
		t.Fatal(err)
	}
	return ns
}

// Clock is a wall clock that moves only when told to.
type Clock struct{ unixNano atomic.Int64 }

// NewClock returns a clock that stands at the present second.
func NewClock() *Clock {
	c := &Clock{}
	c.unixNano.Store(time.Now().Truncate(time.Second).UnixNano())
	return c
}

// Now is for broker.Options.Now.
func (c *Clock) Now() time.Time { return time.Unix(0, c.unixNano.Load()) }

// Advance moves the clock, backwards if d is negative. Call the namespace's Tick afterwards.
func (c *Clock) Advance(d time.Duration) { c.unixNano.Add(int64(d)) }
