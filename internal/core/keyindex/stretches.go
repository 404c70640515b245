package keyindex

import (
	"math"
	"slices"

	"waybill/internal/core/topic"
	"waybill/internal/event/pack"
)

// Stretch is a part of a partition's log that has one segment, whose sequence numbers are offsets.
// The segment covers every event in the span that the log still keeps.
type Stretch struct {
	topic.Span
	// ID names its blocks. A stretch that takes its place has another.
	ID     uint64
	Blocks int
	Runs   int64
	// Kept and Events count the offsets that were kept when it was written, and the events at them.
	// Lost counts the events that have been rewritten away since.
	Kept, Events, Lost int64
}

// Stale reports whether most postings lead nowhere, so that the stretch is better indexed again from the log.
func (s Stretch) Stale() bool { return s.Runs > 0 && 2*s.Lost > s.Events }

// Directory lists a partition's stretches. What lies between them has no index.
type Directory struct {
	// Stretches is in order, and is replaced, never changed in place.
	Stretches []Stretch
	// Strays is set while the store may have blocks that belong to none of them.
	Strays bool
}

// Empty reports whether the store has nothing of the index.
func (d Directory) Empty() bool { return len(d.Stretches) == 0 && !d.Strays }

// Encode returns the stored form, or nil if there is nothing to store.
func (d Directory) Encode() []byte {
	if d.Empty() {
		return nil
	}
	row := []byte{0}
	if d.Strays {
		row[0] = 1
	}
	for _, s := range d.Stretches {
		row = pack.Uint(pack.Uint(row, s.ID), s.Blocks)
		for _, v := range []int64{s.First, s.End, s.Runs, s.Kept, s.Events, s.Lost} {
			row = pack.Int(row, v)
		}
	}
	return pack.AppendChecksum(row, 0)
}

// DecodeDirectory is the inverse of Encode.
func DecodeDirectory(row []byte) (d Directory, _ error) {
	in := pack.NewCheckedReader(row)
	d.Strays = in.Uint() != 0
	for end := int64(0); in.More(); {
		s := Stretch{ID: in.Uint(), Blocks: int(in.Uint())}
		s.First, s.End, s.Runs, s.Kept, s.Events, s.Lost = in.Int(), in.Int(), in.Int(), in.Int(), in.Int(), in.Int()
		if s.First < end || s.Len() == 0 || s.Blocks < 0 || s.Blocks > Buckets {
			in.Fail()
		}
		d.Stretches, end = append(d.Stretches, s), s.End
	}
	return d, in.Err()
}

// Replaced returns the stretches without some, and with others.
func (d Directory) Replaced(without []Stretch, with ...Stretch) []Stretch {
	next := slices.DeleteFunc(slices.Clone(d.Stretches), func(s Stretch) bool {
		return slices.ContainsFunc(without, func(old Stretch) bool { return old.ID == s.ID })
	})
	next = append(next, with...)
	slices.SortFunc(next, func(a, b Stretch) int { return int(a.First - b.First) })
	return next
}

// Holes returns the offsets before end that no stretch covers.
func (d Directory) Holes(end int64) (holes topic.Spans) {
	var next int64
	for _, s := range d.Stretches {
		holes, next = holes.Add(topic.Span{First: next, End: min(s.First, end)}), s.End
	}
	return holes.Add(topic.Span{First: next, End: end})
}

const (
	// As a rule, a merge makes each stretch in it at least mergeFactor times as large, so a posting is written few times.
	mergeFactor = 8
	// maxMergeRuns bounds the time of a merge, for which tails must wait, and maxMergeWidth its memory.
	maxMergeRuns  = 2 << 20
	maxMergeWidth = 64
	// leastWeight has tiny stretches merge as equals.
	leastWeight = 256
	// Stretches of very uneven sizes never make up the factor. Past maxSmallStretches, the cheapest merge is done anyway.
	maxSmallStretches = 32
)

// NextMerge returns neighbours that should become one stretch, or nil. It may be a single one, of
// which retention has left less than half.
func (d Directory) NextMerge(kept topic.Spans) []Stretch {
	all := d.Stretches
	var cheapest []Stretch
	cheapestTotal, small := int64(math.MaxInt64), 0
	for last := len(all) - 1; last >= 0; last-- {
		var total, largest int64
		var best []Stretch
		for first := last; first >= max(0, last+1-maxMergeWidth); first-- {
			inputs, weight := all[first:last+1], max(all[first].Runs, leastWeight)
			total, largest = total+weight, max(largest, weight)
			if total > maxMergeRuns || first < last && kept.Overlaps(topic.Span{First: all[first].End, End: all[first+1].First}) {
				break
			}
			// Those that could not grow by the whole factor again are merged while they still fit.
			if total >= mergeFactor*largest || total >= maxMergeRuns/2 && total >= 2*largest {
				best = inputs
			}
			if len(inputs) == mergeFactor && total < cheapestTotal {
				cheapest, cheapestTotal = inputs, total
			}
		}
		if best != nil {
			return best
		} else if all[last].Runs < maxMergeRuns/mergeFactor {
			small++
		}
	}
	if small > maxSmallStretches && cheapest != nil {
		return cheapest
	}
	for i, s := range all {
		if s.Runs > leastWeight && 2*kept.Within(s.Span).Len() < s.Kept {
			return all[i : i+1]
		}
	}
	return nil
}
