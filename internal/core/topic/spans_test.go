package topic

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSpansBehaveAsSets(t *testing.T) {
	const end = 60
	random := rand.New(rand.NewPCG(1, 1))
	draw := func() (Spans, [end]bool) {
		var has [end]bool
		spans := make([]Span, random.IntN(8))
		for i := range spans {
			first := random.Int64N(end - 6)
			spans[i] = Span{first, first + random.Int64N(6)}
			for offset := first; offset < spans[i].End; offset++ {
				has[offset] = true
			}
		}
		return Union(spans), has
	}
	for range 500 {
		a, inA := draw()
		b, inB := draw()
		both, coarse := a.And(b), slices.Clone(a).Coarsened(2)
		for offset := range int64(end) {
			one := Span{offset, offset + 1}
			if a.Overlaps(one) != inA[offset] || both.Overlaps(one) != (inA[offset] && inB[offset]) || inA[offset] && !coarse.Overlaps(one) || len(coarse) > 2 {
				t.Fatalf("at %d: %v and %v are %v, and the first coarsens to %v", offset, a, b, both, coarse)
			}
		}
	}
}
