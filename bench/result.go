package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"text/tabwriter"
)

type result struct {
	Name       string            `json:"name"`
	Work       string            `json:"work"`
	Messages   int               `json:"messages"`
	Contenders []contenderResult `json:"contenders"`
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

func (r result) median(contender, unit string) float64 {
	i := slices.IndexFunc(r.Contenders, func(c contenderResult) bool { return c.Name == contender })
	_, median, _ := r.Contenders[i].spread(unit)
	return median
}

func (r result) print(out io.Writer, targets []target) {
	fmt.Fprintf(out, "%s: %s (%d messages a run)\n", r.Name, r.Work, r.Messages)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, c := range r.Contenders {
		for _, unit := range slices.Sorted(maps.Keys(c.Runs[0])) {
			low, median, high := c.spread(unit)
			fmt.Fprintf(table, "  %s\t%s %s\t(%s to %s)\t%s\n", c.Name, figure(median), unit, figure(low), figure(high), c.Durability)
		}
	}
	_ = table.Flush()
	for _, t := range targets {
		ratio := r.median(t.of, t.unit) / r.median(t.over, t.unit)
		fmt.Fprintf(out, "  %s / %s, %s: %.2fx%s\n", t.of, t.over, t.unit, ratio, t.verdict(ratio))
	}
	fmt.Fprintln(out)
}

func (t target) verdict(ratio float64) string {
	bound, met := fmt.Sprintf("at least %.2fx", t.atLeast), ratio >= t.atLeast
	switch {
	case t.atMost > 0:
		bound, met = fmt.Sprintf("at most %.2fx", t.atMost), ratio <= t.atMost
	case t.atLeast == 0:
		return ""
	}
	if met {
		return " (target " + bound + ": met)"
	}
	return " (target " + bound + ": MISSED)"
}

func figure(v float64) string {
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'f', 2, 64)
}
