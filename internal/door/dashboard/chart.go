package dashboard

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"waybill/internal/admin"
	"waybill/internal/text/units"
)

type point struct {
	ago   time.Duration
	value float64
}

// series is oldest first.
type series []point

// recent averages the last few points, since a rate over one interval jumps about.
func (s series) recent() (mean float64) {
	const points = 3
	last := s[max(0, len(s)-points):]
	for _, p := range last {
		mean += p.value / float64(len(last))
	}
	return mean
}

func (s series) peak() (peak float64) {
	for _, p := range s {
		peak = max(peak, p.value)
	}
	return peak
}

// A chart is drawn in a box of these units and stretched to fit. The margin keeps strokes inside it.
const (
	chartWidth  = 300
	chartHeight = 100
	chartMargin = 4
)

// chartWindows let the charts of a server that has just started use their whole width.
var chartWindows = []time.Duration{time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, historySpan}

// chart is what the template "chart" draws as SVG, which needs neither script nor inline style.
type chart struct {
	// Summary stands in for the picture.
	Summary string
	Window  time.Duration
	Curves  []curve
	// Threshold is the height of a dashed line, or empty for none.
	Threshold string
}

type curve struct {
	// Tone is a class of the style sheet.
	Tone       string
	Line, Area string
	values     series
}

func (t trend) chart(summary string, threshold float64, curves ...curve) chart {
	curves = slices.DeleteFunc(curves, func(c curve) bool { return len(c.values) < 2 })
	fits, _ := slices.BinarySearch(chartWindows, t.watched)
	c := chart{Summary: summary, Window: chartWindows[min(fits, len(chartWindows)-1)], Curves: curves}
	top := threshold * 1.15
	for _, curve := range curves {
		top = max(top, curve.values.peak())
	}
	top = max(top, 1)
	x := func(p point) float64 { return chartWidth * max(0, 1-p.ago.Seconds()/c.Window.Seconds()) }
	y := func(value float64) float64 { return chartHeight - chartMargin - (chartHeight-2*chartMargin)*value/top }

	for i, curve := range curves {
		var line strings.Builder
		for _, p := range curve.values {
			fmt.Fprintf(&line, "%.1f,%.0f ", x(p), y(p.value))
		}
		first, last := curve.values[0], curve.values[len(curve.values)-1]
		curves[i].Line = line.String()
		curves[i].Area = fmt.Sprintf("%s%.1f,%d %.1f,%d", &line, x(last), chartHeight, x(first), chartHeight)
	}
	if threshold > 0 {
		c.Threshold = fmt.Sprintf("%.0f", y(threshold))
	}
	return c
}

func ageChart(s standing, t trend) chart {
	tone := "calm"
	if s.Late() {
		tone = admin.Critical.String()
	}
	peak := time.Duration(t.age.peak() * float64(time.Second))
	return t.chart("Oldest pending age over time; peak "+span(peak), s.Stats.Objective.Seconds(), curve{Tone: tone, values: t.age})
}

func pendingChart(t trend) chart {
	return t.chart("Pending records over time; peak "+units.Number(int64(t.pending.peak())), 0, curve{Tone: "calm", values: t.pending})
}

func flowChart(t trend) chart {
	curves := []curve{{Tone: admin.OK.String(), values: t.delivered}}
	// Red is drawn only from the first failure on, so that a flat red line never marks a good time.
	if first := slices.IndexFunc(t.failed, func(p point) bool { return p.value > 0 }); first >= 0 {
		curves = append(curves, curve{Tone: admin.Critical.String(), values: t.failed[max(0, first-1):]})
	}
	return t.chart(fmt.Sprintf("Attempts a second over time; peaks of %s delivered and %s failed",
		units.Rate(t.delivered.peak()), units.Rate(t.failed.peak())), 0, curves...)
}

// percent is part's share of whole as an SVG length. Whatever is not zero stays visible.
func percent(part, whole float64) string {
	if part <= 0 || whole <= 0 {
		return "0%"
	}
	return fmt.Sprintf("%.1f%%", min(100, max(1.5, 100*part/whole)))
}
