package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"waybill/interop/history"
)

// Counts is what a run did, by name. The zero value is ready for concurrent use.
type Counts struct {
	mu sync.Mutex
	of map[string]int
}

// Add counts under a name that is made of words.
func (c *Counts) Add(n int, words ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.of == nil {
		c.of = map[string]int{}
	}
	c.of[strings.TrimSpace(fmt.Sprintln(words...))] += n
}

// All returns a copy of the counts.
func (c *Counts) All() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.of)
}

func (c *Counts) String() string {
	var text strings.Builder
	all := c.All()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		fmt.Fprintf(&text, "\n%10d  %s", all[name], name)
	}
	return text.String()
}

// AppendTo adds the counts to a file as one line of JSON, so that several runs can be added up.
func (c *Counts) AppendTo(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(c.All()), file.Close())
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
