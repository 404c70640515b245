package keyindex

import (
	"math/rand/v2"
	"testing"

	"waybill/internal/core/topic"
)

func TestStretchesStayFewAndAreSeldomRewritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, size := range map[string]func() int64{
		"full":   func() int64 { return 1 << 14 },
		"uneven": func() int64 { return 1 + random.Int64N(1<<random.IntN(18)) },
	} {
		var d Directory
		var end, written int64
		var id uint64
		put := func(old []Stretch, span topic.Span) {
			id, written = id+1, written+span.Len()
			d.Stretches = d.Replaced(old, Stretch{Span: span, ID: id, Runs: span.Len(), Kept: span.Len()})
		}
		for end < 50_000_000 {
			span := topic.Span{First: end, End: end + size()}
			put(nil, span)
			end = span.End
			for kept := (topic.Spans{{End: end}}); d.NextMerge(kept) != nil; {
				inputs := d.NextMerge(kept)
				put(inputs, topic.Span{First: inputs[0].First, End: inputs[len(inputs)-1].End})
			}
		}
		if len(d.Stretches) > 100 || written > 5*end || len(d.Holes(end)) > 0 {
			t.Errorf("%s: %d stretches, with holes %v, after writing each posting %.1f times", name, len(d.Stretches), d.Holes(end), float64(written)/float64(end))
		}
	}
}

func TestAMergeNeverCoversAHoleThatHasEvents(t *testing.T) {
	var d Directory
	for i := range int64(mergeFactor) {
		d.Stretches = append(d.Stretches, Stretch{Span: topic.Span{First: 10 * i, End: 10*i + 9}, ID: uint64(i)})
	}
	if inputs := d.NextMerge(topic.Spans{{First: 39, End: 40}}); inputs != nil {
		t.Errorf("it merges %v", inputs)
	}
	if inputs := d.NextMerge(topic.Spans{{First: 30, End: 39}}); len(inputs) != mergeFactor {
		t.Errorf("it merges only %v", inputs)
	}
}
