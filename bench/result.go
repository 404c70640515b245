package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
)

type result struct {
	Name       string            `json:"name"`
	Work       string            `json:"work"`
	Messages   int               `json:"messages"`
	Contenders []contenderResult `json:"contenders"`
	// Seconds is how long the whole comparison took.
	Seconds float64 `json:"seconds"`

	targets []target
	growth  bool
}

type contenderResult struct {
	Name       string    `json:"name"`
	Durability string    `json:"durability"`
	Runs       []figures `json:"runs"`
}

func (c contenderResult) spread(unit string) (low, median, high float64) {
	var values []float64
	for _, run := range c.Runs {
		values = append(values, run[unit])
	}
	slices.Sort(values)
	n := len(values)
	return values[0], (values[(n-1)/2] + values[n/2]) / 2, values[n-1]
}

func (r result) contender(name string) contenderResult {
	return r.Contenders[slices.IndexFunc(r.Contenders, func(c contenderResult) bool { return c.Name == name })]
}

func (r result) median(contender, unit string) float64 {
	_, median, _ := r.contender(contender).spread(unit)
	return median
}

// ratioSpread describes the ratios of single rounds, whose runs met much the same noise.
func (r result) ratioSpread(t target) string {
	var ratios []float64
	for round, run := range r.contender(t.of).Runs {
		ratios = append(ratios, run[t.unit]/r.contender(t.over).Runs[round][t.unit])
	}
	slices.Sort(ratios)
	n := len(ratios)
	if n == 1 {
		return ""
	}
	spread := fmt.Sprintf("; rounds from %.2fx to %.2fx", ratios[0], ratios[n-1])
	if n >= 4 {
		spread += fmt.Sprintf(", the middle half from %.2fx to %.2fx", ratios[n/4], ratios[n-1-n/4])
	}
	return spread
}

func (r result) print(out io.Writer) {
	fmt.Fprintf(out, "%s: %s (%d messages a run; it took %.0f s)\n", r.Name, r.Work, r.Messages, r.Seconds)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, c := range r.Contenders {
		for _, unit := range slices.Sorted(maps.Keys(c.Runs[0])) {
			low, median, high := c.spread(unit)
			fmt.Fprintf(table, "  %s\t%s %s\t(%s to %s)\t%s\n", c.Name, figure(median), unit, figure(low), figure(high), c.Durability)
		}
	}
	_ = table.Flush()
	for _, t := range r.targets {
		fmt.Fprintln(out, " ", r.describe(t))
		if t.or != nil {
			fmt.Fprintln(out, "    or", r.describe(*t.or))
		}
	}
	fmt.Fprintln(out)
}

func (r result) describe(t target) string {
	value := r.value(t)
	if t.over == "" {
		return fmt.Sprintf("%s, %s: %s%s", t.of, t.unit, figure(value), r.verdict(t))
	}
	for _, side := range []string{t.of, t.over} {
		if math.IsInf(r.median(side, t.unit), 0) {
			return fmt.Sprintf("%s / %s, %s: %s did not keep the rate%s", t.of, t.over, t.unit, side, r.verdict(t))
		}
	}
	return fmt.Sprintf("%s / %s, %s: %.2fx%s%s", t.of, t.over, t.unit, value, r.verdict(t), r.ratioSpread(t))
}

// value is what a target bounds.
func (r result) value(t target) float64 {
	if t.over == "" {
		return r.median(t.of, t.unit)
	}
	return r.median(t.of, t.unit) / r.median(t.over, t.unit)
}

func (r result) meets(t target) bool {
	value := r.value(t)
	return value >= t.atLeast && (t.atMost == 0 || value <= t.atMost)
}

func (r result) verdict(t target) string {
	bound := "at least " + figure(t.atLeast)
	switch {
	case t.atMost > 0:
		bound = "at most " + figure(t.atMost)
	case t.atLeast == 0:
		return ""
	}
	switch {
	case r.meets(t):
		return " (target " + bound + ": met)"
	case t.or != nil && r.meets(*t.or):
		return " (target " + bound + ": met in the other way)"
	}
	return " (target " + bound + ": MISSED)"
}

// MarshalJSON gives null for an infinite latency, or a ratio of nothing to nothing, for which JSON has no number.
func (f figures) MarshalJSON() ([]byte, error) {
	finite := map[string]*float64{}
	for unit, value := range f {
		if finite[unit] = &value; math.IsInf(value, 0) || math.IsNaN(value) {
			finite[unit] = nil
		}
	}
	return json.Marshal(finite)
}

func figure(v float64) string {
	if math.IsInf(v, 0) {
		return "unbounded"
	}
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'f', 2, 64)
}
