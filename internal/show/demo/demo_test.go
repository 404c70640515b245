package demo

import (
	"os"
	"slices"
	"testing"
	"time"

	"waybill/client"
)

func TestTheRealServerKeepsItsPromises(t *testing.T) {
	d, err := Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	report, err := d.Play(t.Context(), func(step string) { t.Log(step) })
	if closeErr := d.Close(); err != nil || closeErr != nil {
		t.Fatal(err, closeErr)
	}
	if !report.Kept() {
		t.Errorf("%+v", report.Promises)
	}
	tallies := report.Subscribers
	if tallies[slices.Index(subscribers, warehouse)].Retried == 0 || tallies[slices.Index(subscribers, email)].DuplicatesSuppressed == 0 {
		t.Errorf("the faults left no mark: %+v", tallies)
	}
	if len(report.Trace) != len(subscribers) {
		t.Errorf("the trace is %+v", report.Trace)
	}
	if _, err := os.Stat(d.dir); !os.IsNotExist(err) {
		t.Errorf("the directory is left behind: %v", err)
	}
}

func blamelessEvidence() evidence {
	e := evidence{
		name:         school,
		published:    []update{{id: "a", shipment: "s", body: "1"}, {id: "b", shipment: "s", body: "2"}, {id: "c", shipment: "s", body: "{", malformed: true}},
		duringOutage: 3, outageEnd: time.Unix(100, 0),
		stats: client.Stats{Delivered: 2, DeadLettered: 1},
	}
	for _, u := range e.published {
		e.calls = append(e.calls, call{at: time.Unix(50, 0), eventID: u.id, idempotencyKey: u.id + ":school", attempt: 1, body: u.body})
	}
	e.calls[2].result = refusedAsMalformed
	return e
}

func TestTheVerdictCatchesEachKindOfFault(t *testing.T) {
	if report := judge([]evidence{blamelessEvidence()}); !report.Kept() {
		t.Fatalf("%+v", report.Promises)
	}
	for name, c := range map[string]struct {
		rule  int
		plant func(*evidence)
	}{
		"lost":                {0, func(e *evidence) { e.calls = e.calls[1:] }},
		"applied twice":       {0, func(e *evidence) { e.calls = append(e.calls, e.calls[1]) }},
		"out of order":        {1, func(e *evidence) { slices.Reverse(e.calls) }},
		"key changed":         {2, func(e *evidence) { e.calls[0].idempotencyKey = "other" }},
		"body changed":        {2, func(e *evidence) { e.calls[0].body = "9" }},
		"forged":              {2, func(e *evidence) { e.calls[0].result = refusedAsForged }},
		"never published":     {2, func(e *evidence) { e.calls[0].eventID = "z" }},
		"delayed":             {3, func(e *evidence) { e.calls[1].at = time.Unix(101, 0) }},
		"repeated":            {3, func(e *evidence) { e.calls = append(e.calls, call{eventID: "a", result: suppressed}) }},
		"malformed retried":   {4, func(e *evidence) { e.calls = append(e.calls, e.calls[2]) }},
		"no dead letter":      {4, func(e *evidence) { e.stats.DeadLettered = 0 }},
		"miscounted":          {5, func(e *evidence) { e.stats.Delivered++ }},
		"stuck":               {5, func(e *evidence) { e.stats.Pending++ }},
		"imagined duplicates": {5, func(e *evidence) { e.stats.Duplicates++ }},
	} {
		e := blamelessEvidence()
		c.plant(&e)
		if report := judge([]evidence{e}); report.Kept() || report.Promises[c.rule].Broken == "" {
			t.Errorf("%s: %+v", name, report.Promises)
		}
	}
}
