package commit

import (
	"slices"
	"time"
)

// HistogramBounds are the upper bounds of a Histogram's buckets.
var HistogramBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second, 5 * time.Minute, time.Hour,
}

// Histogram counts durations since start-up. Counts[i] is of those up to HistogramBounds[i] and
// above the bound before; the last is of the rest.
type Histogram struct {
	Counts [len(HistogramBounds) + 1]uint64
	Sum    time.Duration
}

// Observe counts one duration.
func (h *Histogram) Observe(d time.Duration) {
	i, _ := slices.BinarySearch(HistogramBounds[:], d)
	h.Counts[i]++
	h.Sum += d
}

// HoldBounds are the upper bounds of the buckets of Holds.
var HoldBounds = [...]time.Duration{
	10 * time.Microsecond, 100 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond,
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, time.Second,
}

// Holds is a Histogram, over HoldBounds, of how long the lock was held.
type Holds struct {
	Counts       [len(HoldBounds) + 1]uint64
	Sum, Longest time.Duration
}

func (h *Holds) observe(d time.Duration) {
	// Nearly every hold is in the first buckets, so this is faster than a binary search.
	i := 0
	for i < len(HoldBounds) && d > HoldBounds[i] {
		i++
	}
	h.Counts[i]++
	h.Sum += d
	h.Longest = max(h.Longest, d)
}
