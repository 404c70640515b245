package loadgen

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// maxSamples bounds the latencies kept for one subscription; past it, every nth event is timed.
const maxSamples = 100_000

// tally checks and counts what reaches one subscription. One goroutine calls count.
type tally struct {
	subscription string
	opts         Options
	body         []byte
	// seen has a bit for each event.
	seen       []uint64
	arrived    atomic.Int64
	duplicates int
	latencies  []time.Duration
}

func newTally(subscription string, opts Options, body []byte) *tally {
	return &tally{subscription: subscription, opts: opts, body: body, seen: make([]uint64, opts.Count/64+1)}
}

func (t *tally) missing() int { return t.opts.Count - int(t.arrived.Load()) }

func (t *tally) has(i uint64) bool { return t.seen[i/64]&(1<<(i%64)) != 0 }

func (t *tally) count(body []byte, start time.Time) error {
	if len(body) != len(t.body) || !bytes.Equal(body[MinSize:], t.body[MinSize:]) || binary.LittleEndian.Uint64(body) >= uint64(t.opts.Count) {
		return fmt.Errorf("%s got a body that was never published", t.subscription)
	}
	i, keys := binary.LittleEndian.Uint64(body), uint64(t.opts.Keys)
	if t.has(i) {
		t.duplicates++
		return nil
	}
	if keys > 0 && i >= keys && !t.has(i-keys) {
		return fmt.Errorf("%s got event %d before event %d of the same key", t.subscription, i, i-keys)
	}
	t.seen[i/64] |= 1 << (i % 64)
	t.arrived.Add(1)
	if i%uint64(t.opts.Count/maxSamples+1) == 0 {
		t.latencies = append(t.latencies, time.Since(start)-time.Duration(binary.LittleEndian.Uint64(body[8:])))
	}
	return nil
}

func summarize(tallies []*tally, events int, elapsed time.Duration) Result {
	result := Result{Events: events, Elapsed: elapsed, Rate: float64(events) / elapsed.Seconds()}
	var latencies []time.Duration
	for _, t := range tallies {
		result.Deliveries += int(t.arrived.Load())
		result.Duplicates += t.duplicates
		latencies = append(latencies, t.latencies...)
	}
	slices.Sort(latencies)
	result.DeliveryRate = float64(result.Deliveries) / elapsed.Seconds()
	result.P50, result.P99 = latencies[len(latencies)/2], latencies[len(latencies)*99/100]
	return result
}
