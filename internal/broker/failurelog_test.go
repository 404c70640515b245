package broker_test

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/core/ledger"
)

func TestStormOfFailuresIsCountedNotLogged(t *testing.T) {
	var log bytes.Buffer
	f := start(t, broker.Options{Logger: slog.New(slog.NewJSONHandler(&log, nil)), FailureLogRate: 5})
	f.subscribe("storm", nil)
	f.subscribe("quiet", nil)
	f.send(numbered(0, 1000, 0)...)
	f.nack("storm", ledger.Timeout, f.receive("storm", 1000)...)
	f.nack("quiet", ledger.Timeout, f.receive("quiet", 2)...)
	f.ok(f.ns.Close())

	logged, skipped := map[string]int{}, map[string]int{}
	for text := range bytes.Lines(log.Bytes()) {
		var line struct {
			Subscription string
			Skipped      int `json:"lines_skipped"`
		}
		f.ok(json.Unmarshal(text, &line))
		if skipped[line.Subscription] += line.Skipped; line.Skipped == 0 {
			logged[line.Subscription]++
		}
	}
	equal(f, "lines of the storm", logged["storm"], 5)
	equal(f, "count of the rest", skipped["storm"], 995)
	equal(f, "lines of its neighbour", logged["quiet"], 2)
}
