package topic

import (
	"cmp"
	"slices"
	"sort"
)

// Len is how many offsets the span has.
func (s Span) Len() int64 { return max(s.End-s.First, 0) }

// Spans is a set of offsets. Its spans are in order, and none is empty or touches the next.
type Spans []Span

// Union makes a set of spans that are in any order, and reuses their memory.
func Union(spans []Span) Spans {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	return Spans(spans).bridged(0)
}

// bridged joins, in place, the spans that are at most gap apart.
func (ss Spans) bridged(gap int64) Spans {
	joined := ss[:0]
	for _, s := range ss {
		joined = joined.add(s, gap)
	}
	return joined
}

func (ss Spans) add(s Span, gap int64) Spans {
	if s.Len() == 0 {
		return ss
	}
	if last := len(ss) - 1; last >= 0 && s.First-ss[last].End <= gap {
		ss[last].End = max(ss[last].End, s.End)
		return ss
	}
	return append(ss, s)
}

// Add takes a span that starts no earlier than any in the set.
func (ss Spans) Add(s Span) Spans { return ss.add(s, 0) }

// Coarsened fills the smallest gaps, in place, until there are at most limit spans.
func (ss Spans) Coarsened(limit int) Spans {
	for gap := int64(1); len(ss) > max(limit, 1); gap *= 2 {
		ss = ss.bridged(gap)
	}
	return ss
}

// from returns the spans that end after an offset.
func (ss Spans) from(offset int64) Spans {
	return ss[sort.Search(len(ss), func(i int) bool { return ss[i].End > offset }):]
}

// Next is the set's first offset from offset on, or end if it has none before that.
func (ss Spans) Next(offset, end int64) int64 {
	if rest := ss.from(offset); len(rest) > 0 {
		return min(max(offset, rest[0].First), end)
	}
	return end
}

// RunFrom is how many offsets of the set follow without a break from one that is in it.
func (ss Spans) RunFrom(offset int64) int64 { return ss.from(offset)[0].End - offset }

// Overlaps reports whether the set has any offset of a span.
func (ss Spans) Overlaps(s Span) bool { return ss.Next(s.First, s.End) < s.End }

// Within returns a new set, of the offsets that are also in a span.
func (ss Spans) Within(s Span) Spans { return ss.And(Spans{s}) }

// And returns a new set, of the offsets that are in both.
func (ss Spans) And(other Spans) (both Spans) {
	for _, o := range other {
		for _, s := range ss.from(o.First) {
			if s.First >= o.End {
				break
			}
			both = both.Add(Span{max(s.First, o.First), min(s.End, o.End)})
		}
	}
	return both
}

// Len is how many offsets the set has.
func (ss Spans) Len() (n int64) {
	for _, s := range ss {
		n += s.Len()
	}
	return n
}

// AddKept adds to a set the offsets from offset on that are retained or pinned. It looks at no more
// than maxPins pins, and returns where to go on, which is the log's end once it is done.
func (p *Partition) AddKept(kept Spans, offset int64, maxPins int) (_ Spans, next int64) {
	first, _ := p.find(offset)
	for i, pin := range p.pins[first:] {
		if pin.First >= p.Start.Offset {
			break
		} else if i == maxPins {
			return kept, pin.First
		}
		kept = kept.Add(pin.Span)
	}
	return kept.Add(Span{p.Start.Offset, p.End.Offset}), p.End.Offset
}
