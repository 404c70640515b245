package delivery

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"waybill/internal/core/ledger"
)

// The upper bounds of a Backlog's buckets.
var (
	BacklogAgeBounds     = [...]time.Duration{10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 24 * time.Hour}
	BacklogAttemptBounds = [...]uint32{0, 1, 2, 5, 20}
)

const blockedKeysShown = 20

// Backlog breaks down the pending records. Buckets work as in a Histogram.
type Backlog struct {
	ByAge      [len(BacklogAgeBounds) + 1]int64
	ByAttempts [len(BacklogAttemptBounds) + 1]int64
	ByWait     [ledger.NumWaits]int64
	// BeyondWindow counts the pending records that are only on disk; they are in no bucket.
	BeyondWindow int64
	// BlockedKeys holds the 20 keys with the most records behind a failed or dead-lettered one.
	BlockedKeys []BlockedKey
}

// BlockedKey is a key whose first record has failed.
type BlockedKey struct {
	// Head is the record that the others wait for; its Key is the key.
	Head    Record
	Waiting int64
}

// Backlog walks the window in slices, so it does not stall deliveries.
func (ss Subscriptions) Backlog(ctx context.Context, name string) (backlog Backlog, _ error) {
	d := ss.Current()
	s, err := d.find(name)
	if err != nil {
		return backlog, err
	}
	var heads []foundRecord
	var waiting []int
	visit := func(r *ledger.Record) {
		if r.State == ledger.Pending {
			backlog.ByAge[bucket(BacklogAgeBounds[:], millis(d.commits.Now-r.Since))]++
			backlog.ByAttempts[bucket(BacklogAttemptBounds[:], r.Attempt)]++
			backlog.ByWait[s.waitOf(d.commits.Now, r, false)]++
		}
		if behind := s.ledger.Blocks(r); behind > 0 && (len(waiting) < blockedKeysShown || behind > waiting[blockedKeysShown-1]) {
			at := 0
			for at < len(waiting) && waiting[at] >= behind {
				at++
			}
			keep := min(len(waiting)+1, blockedKeysShown)
			heads, waiting = slices.Insert(heads, at, foundRecord{s, r.Snapshot()})[:keep], slices.Insert(waiting, at, behind)[:keep]
		}
	}
	for from := uint64(0); from != math.MaxUint64 && err == nil; {
		err = cmp.Or(ctx.Err(), d.commits.Locked(func() error {
			from = s.ledger.Window.Walk(from, math.MaxUint64, visit)
			if from == math.MaxUint64 {
				backlog.BeyondWindow = s.ledger.Status().OnDisk
			}
			return nil
		}))
	}
	if err != nil {
		return backlog, err
	}
	records, err := d.describe(ctx, heads)
	for i, head := range records {
		backlog.BlockedKeys = append(backlog.BlockedKeys, BlockedKey{head, int64(waiting[i])})
	}
	return backlog, err
}

func bucket[T cmp.Ordered](bounds []T, v T) int {
	i, _ := slices.BinarySearch(bounds, v)
	return i
}
