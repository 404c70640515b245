package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"waybill/interop/history"
)

// Counts is what a run did, by name. The zero value is ready for concurrent use.
type Counts struct {
	mu      sync.Mutex
	of      map[string]int
	seconds map[string][]float64
}

// Add counts under a name that is made of words.
func (c *Counts) Add(n int, words ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.of == nil {
		c.of = map[string]int{}
	}
	c.of[phrase(words)] += n
}

func phrase(words []any) string { return strings.TrimSpace(fmt.Sprintln(words...)) }

// Time notes how long something took, under a name that is made of words.
func (c *Counts) Time(seconds float64, words ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seconds == nil {
		c.seconds = map[string][]float64{}
	}
	c.seconds[phrase(words)] = append(c.seconds[phrase(words)], seconds)
}

// All returns a copy of the counts.
func (c *Counts) All() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.of)
}

func (c *Counts) times() map[string][]float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.seconds)
}

const reachedPrefix = "reached:"

// Reached counts how often a mechanism was seen at work. A count of zero says that it was looked for.
func (c *Counts) Reached(n int, words ...any) { c.Add(n, reachedPrefix, phrase(words)) }

// Unreached lists the mechanisms that were looked for and never seen.
func (c *Counts) Unreached() (names []string) {
	for name, n := range c.All() {
		if mechanism, is := strings.CutPrefix(name, reachedPrefix+" "); is && n == 0 {
			names = append(names, mechanism)
		}
	}
	return slices.Sorted(slices.Values(names))
}

func (c *Counts) String() string {
	var text strings.Builder
	all := c.All()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		fmt.Fprintf(&text, "\n%10d  %s", all[name], name)
	}
	times := c.times()
	for _, name := range slices.Sorted(maps.Keys(times)) {
		seconds := slices.Sorted(slices.Values(times[name]))
		fmt.Fprintf(&text, "\n%10d  %s: median %.2f s, longest %.2f s", len(seconds), name, seconds[len(seconds)/2], seconds[len(seconds)-1])
	}
	return text.String()
}

func (l *Load) countHistory() {
	outcomes := map[history.Outcome]string{history.Done: "done", history.Failed: "failed", history.Unknown: "unknown"}
	for _, p := range l.Publishes {
		l.Counts.Add(1, "publishes", outcomes[p.Outcome])
		l.Counts.Add(1, "publishes by", p.Door, outcomes[p.Outcome])
	}
	for _, t := range l.Transactions {
		l.Counts.Add(1, "transactions by", t.Door, outcomes[t.Outcome])
	}
	for _, a := range l.Acks {
		l.Counts.Add(1, "acks", outcomes[a.Outcome])
	}
	for _, replay := range l.Replays {
		l.Counts.Add(1, "replays", outcomes[replay.Outcome])
	}
	l.Counts.Add(len(l.Deliveries), "deliveries")
}
