package ledger

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"waybill/internal/event"
)

var orderedRules = Rules{policy: Policy{Ordered: true, HoldKeys: true}, catchUpSeq: math.MaxUint64}

// The model test holds a census of one pass to its reference. This holds those of several to that.
func TestACensusIsTheSameInAnyNumberOfPasses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	hashes := make([]uint64, 5000)
	for i := range hashes {
		hashes[i] = random.Uint64()
	}
	records := make([]*Record, 12_000)
	for i := range records {
		r := []Record{
			{State: Pending}, {State: Pending}, {State: Pending, flags: inFlight}, {State: Pending, Class: Timeout, Due: 1},
			{State: DeadLettered, Class: Timeout, flags: holdsKey}, {State: Delivered},
		}[random.IntN(6)]
		r.Event.Seq, r.KeyHash = uint64(i+1), hashes[random.IntN(len(hashes))]
		records[i] = &r
	}
	take := func(maxKeys int) (c *KeyCensus, passes int) {
		c = NewKeyCensus(orderedRules, len(records), maxKeys)
		for again := true; again; again = c.EndPass() {
			passes++
			for _, r := range records {
				if c.Add(r); len(c.keys) > maxKeys {
					t.Fatalf("the table has %d keys, over %d", len(c.keys), maxKeys)
				}
			}
		}
		return c, passes
	}
	whole, passes := take(len(hashes))
	if passes != 1 || whole.Behind == 0 || len(whole.Blocked) != BlockedKeysKept {
		t.Fatalf("%d passes found %d behind and %v", passes, whole.Behind, whole.Blocked)
	}
	for _, maxKeys := range []int{4000, 500, 30} {
		if got, passes := take(maxKeys); passes < 2 || got.Behind != whole.Behind || !slices.Equal(got.Blocked, whole.Blocked) {
			t.Errorf("with room for %d, %d passes found %d behind and %v, want %d and %v", maxKeys, passes, got.Behind, got.Blocked, whole.Behind, whole.Blocked)
		}
	}
}

func TestACensusOfManyKeysStaysSmall(t *testing.T) {
	const records, maxKeys = 1_000_000, 75_000
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for keys, mostPasses := range map[uint64]int{1: 1, records: 2, records / 2: 10} {
		before, passes := heap(), 0
		c := NewKeyCensus(orderedRules, records, maxKeys)
		for again := true; again; again = c.EndPass() {
			passes++
			for i := range uint64(records) {
				c.Add(&Record{Event: event.ID{Seq: i + 1}, State: Pending, KeyHash: (i%keys + 1) * 0x9e3779b97f4a7c15})
			}
			if grown := heap() - before; grown > 100*maxKeys {
				t.Fatalf("%d keys took %d bytes in pass %d", keys, grown, passes)
			}
		}
		if c.Behind != int64(records-keys) || passes > mostPasses {
			t.Errorf("%d keys: %d passes found %d behind", keys, passes, c.Behind)
		}
	}
}
