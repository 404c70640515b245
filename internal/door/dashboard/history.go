package dashboard

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/delivery"
)

// The charts' memory: about 7 KiB for each subscription that is followed.
const (
	sampleInterval = 5 * time.Second
	historySpan    = 15 * time.Minute
	maxSamples     = int(historySpan / sampleInterval)
	// maxFollowed is for each namespace. The worst subscriptions are followed first.
	maxFollowed = 1000
)

// sample is one reading of a subscription. delivered and failed are running totals.
type sample struct {
	unixMilli         int64
	age               time.Duration
	pending           int64
	delivered, failed int64
}

func sampleOf(s *delivery.Stats, now time.Time) sample {
	reading := sample{unixMilli: now.UnixMilli(), age: s.OldestPendingAge, pending: s.Pending, delivered: s.Delivered}
	for _, n := range s.Failures {
		reading.failed += n
	}
	return reading
}

type history struct {
	mu         sync.Mutex
	namespaces map[string]namespaceHistory
}

// namespaceHistory holds samples by subscription id, so that one made again under an old name starts
// afresh. The map is replaced and the slices are only appended to, so readers need no copy.
type namespaceHistory struct {
	began   time.Time
	samples map[uint32][]sample
	// calm says that nothing was pending after that many commits. Until the next, nothing changes.
	calm    bool
	commits int64
}

// Run takes the samples that the charts draw, until ctx ends.
func (d *Dashboard) Run(ctx context.Context) {
	for ticks := time.Tick(sampleInterval); wait.For(ctx, ticks); {
		d.Sample()
	}
}

// Sample reads every subscription once. One goroutine calls it.
func (d *Dashboard) Sample() {
	next := map[string]namespaceHistory{}
	for _, ns := range d.config.Directory.Namespaces() {
		next[ns.Name()] = d.history.of(ns.Name()).extended(partsOf(ns))
	}
	d.history.mu.Lock()
	defer d.history.mu.Unlock()
	d.history.namespaces = next
}

func (h namespaceHistory) extended(ns *namespace) namespaceHistory {
	now := ns.Now()
	next := namespaceHistory{began: cmp.Or(h.began, now), samples: map[uint32][]sample{}, calm: true, commits: ns.Stats().Commits}
	add := func(id uint32, reading sample) {
		old := h.samples[id]
		next.samples[id] = append(old[max(0, len(old)+1-maxSamples):], reading)
		next.calm = next.calm && reading.pending == 0
	}
	if h.calm && h.commits == next.commits {
		for id, old := range h.samples {
			reading := old[len(old)-1]
			reading.unixMilli = now.UnixMilli()
			add(id, reading)
		}
		return next
	}
	ranked, err := worstFirst(ns)
	if err != nil {
		// A namespace that is reloading keeps the samples it has.
		return h
	}
	for _, s := range ranked[:min(len(ranked), maxFollowed)] {
		add(s.Settings.ID, sampleOf(s.Stats, now))
	}
	return next
}

func (h *history) of(name string) namespaceHistory {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.namespaces[name]
}

// trend is what the charts draw of one subscription.
type trend struct {
	age, pending, delivered, failed series
	// watched is how long the namespace has been sampled, so that all its charts share one axis.
	watched time.Duration
}

// trend ends the gauges with the present value, so that a chart agrees with the number beside it.
// The rates come from stored samples alone, since a very short last interval would make them jump.
func (v *Visit) trend(s standing) trend {
	h := v.dashboard.history.of(v.NS.Name())
	stored := h.samples[s.Settings.ID]
	t := trend{watched: v.Now.Sub(cmp.Or(h.began, v.Now))}
	for i, now := range append(slices.Clip(stored), sampleOf(s.Stats, v.Now)) {
		ago := v.Now.Sub(time.UnixMilli(now.unixMilli))
		t.age = append(t.age, point{ago, now.age.Seconds()})
		t.pending = append(t.pending, point{ago, float64(now.pending)})
		if i == 0 || i == len(stored) {
			continue
		}
		// A total can step back when a namespace reloads after a failed commit.
		before := stored[i-1]
		if seconds := float64(now.unixMilli-before.unixMilli) / 1000; seconds > 0 {
			t.delivered = append(t.delivered, point{ago, float64(max(0, now.delivered-before.delivered)) / seconds})
			t.failed = append(t.failed, point{ago, float64(max(0, now.failed-before.failed)) / seconds})
		}
	}
	return t
}
