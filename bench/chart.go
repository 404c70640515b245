package main

import (
	"bytes"
	"fmt"
	"html"
)

// The chart's layout, in pixels.
const (
	chartWidth, chartTop, chartRow = 860, 58, 30
	barsLeft, barsWidth            = 400, 400
)

type bar struct {
	label  string
	ratio  float64
	target target
	met    bool
}

// drawChart shows each ratio of rates that has a target, as a bar with a tick at the target.
func drawChart(results []result) []byte {
	var bars []bar
	longest := 1.0
	for _, r := range results {
		for _, t := range r.targets {
			if t.or != nil && !r.meets(t) && r.meets(*t.or) {
				t = *t.or
			}
			if !r.growth && t.unit == perSecond && t.over != "" && t.atLeast > 0 {
				bars = append(bars, bar{r.Name + " against " + t.over, r.value(t), t, r.meets(t)})
				longest = max(longest, r.value(t), t.atLeast)
			}
		}
	}
	x := func(ratio float64) float64 { return barsLeft + barsWidth*ratio/longest }
	bottom := chartTop + chartRow*len(bars)

	var svg bytes.Buffer
	line := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	line(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="system-ui, sans-serif" font-size="14" fill="#1c2430">`, chartWidth, bottom+28)
	line(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	line(`<text x="16" y="24" font-size="16" font-weight="600">Waybill's rate, as a multiple of the other side's</text>`)
	line(`<text x="16" y="44" fill="#5b6675">The tick is the target. An orange bar falls short of it.</text>`)
	line(`<path d="M%.1f %d V%d" stroke="#9aa4b2" stroke-dasharray="3 3"/>`, x(1), chartTop-4, bottom+4)
	line(`<text x="%.1f" y="%d" text-anchor="middle" fill="#5b6675">1x</text>`, x(1), bottom+20)
	for i, b := range bars {
		y, colour := chartTop+i*chartRow, "#2563c9"
		if !b.met {
			colour = "#e0821f"
		}
		line(`<text x="%d" y="%d" text-anchor="end">%s</text>`, barsLeft-10, y+19, html.EscapeString(b.label))
		line(`<rect x="%d" y="%d" width="%.1f" height="18" fill="%s"/>`, barsLeft, y+5, x(b.ratio)-barsLeft, colour)
		line(`<path d="M%.1f %d v24" stroke="#1c2430" stroke-width="2"/>`, x(b.target.atLeast), y+2)
		line(`<text x="%.1f" y="%d">%.2fx</text>`, x(max(b.ratio, b.target.atLeast))+8, y+19, b.ratio)
	}
	line(`</svg>`)
	return svg.Bytes()
}
