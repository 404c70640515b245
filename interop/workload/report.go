package workload

import (
	"encoding/json"
	"errors"
	"os"
	"testing"
)

// Round is one line of a report. Rounds from any number of runs can be added up, which the program in ./sum does.
type Round struct {
	Soak    string               `json:"soak"`
	Seed    uint64               `json:"seed"`
	Failed  bool                 `json:"failed"`
	Counts  map[string]int       `json:"counts"`
	Seconds map[string][]float64 `json:"seconds,omitempty"`
}

// Report appends a round's line to a file when its test ends, unless the path is empty. Call it before New.
func Report(t *testing.T, path, soak string, seed uint64, counts *Counts) {
	t.Cleanup(func() {
		if path == "" {
			return
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		must(t, err)
		must(t, errors.Join(json.NewEncoder(file).Encode(Round{soak, seed, t.Failed(), counts.All(), counts.times()}), file.Close()))
	})
}

// AddRound adds what a round counted.
func (c *Counts) AddRound(r Round) {
	for name, n := range r.Counts {
		c.Add(n, name)
	}
	for name, all := range r.Seconds {
		for _, seconds := range all {
			c.Time(seconds, name)
		}
	}
}

// SaveHistory stops the clients, and writes their history to a file as JSON.
func (l *Load) SaveHistory(path string) error {
	l.Network.Hold(false)
	l.StopProducing()
	l.stopConsuming()
	text, err := json.Marshal(l.History)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}
