package topic

import "waybill/internal/event/pack"

// Removed is what rewrites have taken out of some chunks. A Position goes on counting it.
type Removed struct{ Events, Bytes int64 }

// Plus adds another tally.
func (r Removed) Plus(other Removed) Removed {
	return Removed{r.Events + other.Events, r.Bytes + other.Bytes}
}

// Minus takes one away.
func (r Removed) Minus(other Removed) Removed {
	return Removed{r.Events - other.Events, r.Bytes - other.Bytes}
}

// Gaps sums up what the retained chunks of a partition have lost.
type Gaps struct {
	Removed
	// BeforeStart is how many of those events lay before Start, if that is inside a chunk.
	BeforeStart int64
}

// Compaction is how far a partition has been compacted.
//
// Each event below Clean has been held against all those before it. What it supersedes is gone,
// or has a Mark. So a pass needs only the keys from Clean on, and may be cut short anywhere.
type Compaction struct {
	Clean Position
	// Goal is the end of a chunk, up to which passes go on until Clean is there.
	Goal int64
	// MarkedAt is the time of the earliest Mark that waits only for time to pass, or zero.
	MarkedAt int64
	// Blocked is set if the last pass left something because of a pin.
	Blocked bool
}

// Mark says that an event is on its way out.
type Mark struct {
	Offset int64
	// At is when a tombstone, or a transaction's marker, was found to have outlived the last of the
	// events that it is about. It is zero for an event that only a pin keeps.
	At int64
}

// CompactionRules are a topic's settings, with times in milliseconds.
type CompactionRules struct {
	// Events are left alone for Lag, and are worth a pass after MaxLag however few they are.
	Lag, MaxLag        int64
	TombstoneRetention int64
	// Before that, they are worth it once they are more than DirtyRatio of the log, or if all of it is within SmallBytes.
	DirtyRatio float64
	SmallBytes int64
}

// Dirty is where the events begin that no pass has taken the keys of.
func (p *Partition) Dirty() Position {
	if p.Compaction.Clean.Offset > p.Start.Offset {
		return p.Compaction.Clean
	}
	return p.Start
}

// WorthCompacting reports whether the dirty events before end call for a pass. The first of them is from dirtySince.
func (p *Partition) WorthCompacting(rules CompactionRules, now, dirtySince int64, end Position) bool {
	dirty, all := end.Bytes-p.Dirty().Bytes, end.Bytes-p.Start.Bytes-p.Gaps.Bytes
	return end.Offset > p.Dirty().Offset && now-dirtySince >= rules.Lag &&
		(now-dirtySince >= rules.MaxLag || all <= rules.SmallBytes || float64(dirty) > rules.DirtyRatio*float64(all))
}

// MidCompaction reports whether the last pass stopped short of its goal.
func (p *Partition) MidCompaction() bool { return p.Dirty().Offset < p.Compaction.Goal }

// CompactionOwed reports whether earlier passes have left something that can be done now.
func (p *Partition) CompactionOwed(rules CompactionRules, now int64) bool {
	c := &p.Compaction
	return p.MidCompaction() || c.MarkedAt != 0 && now-c.MarkedAt >= rules.TombstoneRetention || c.Blocked && !p.pinsSeen
}

// BeginCompaction starts a pass that aims at least as far as goal.
func (p *Partition) BeginCompaction(goal int64) {
	p.Compaction.Goal, p.pinsSeen = max(p.Compaction.Goal, goal), true
}

// AbandonCompaction ends a pass that was cut short.
func (p *Partition) AbandonCompaction() { p.pinsSeen = false }

// EndCompaction ends a pass whose cleaner has judged every chunk below clean.
func (p *Partition) EndCompaction(clean Position, c *Cleaner) {
	p.Compaction.Clean, p.Compaction.MarkedAt, p.Compaction.Blocked = clean, c.markedAt, c.blocked
}

// Pinned reports whether a pin covers any of the span. An idle one counts, because it can be taken
// up again, and must then still begin and end where chunks do.
func (p *Partition) Pinned(span Span) bool {
	i, _ := p.find(span.First)
	return i < len(p.pins) && p.pins[i].First < span.End
}

// Span is the chunk's offsets.
func (e *Entry) Span() Span { return Span{e.Start.Offset, e.End.Offset} }

// Join extends an entry by that of the next chunk.
func (e *Entry) Join(next Entry) {
	e.End, e.Time, e.ProducedSoFar, e.MarkersBeforeEnd = next.End, next.Time, next.ProducedSoFar, next.MarkersBeforeEnd
	e.ProducedAt = max(e.ProducedAt, next.ProducedAt)
	e.Removed, e.Marks = e.Removed.Plus(next.Removed), append(e.Marks, next.Marks...)
}

func (p *Partition) encodeCompaction(b []byte) []byte {
	c := p.Compaction
	var blocked int64
	if c.Blocked {
		blocked = 1
	}
	for _, v := range []int64{p.Gaps.Events, p.Gaps.Bytes, p.Gaps.BeforeStart, c.Clean.Offset, c.Clean.Bytes, c.Goal, c.MarkedAt, blocked} {
		b = pack.Int(b, v)
	}
	return b
}

func (p *Partition) decodeCompaction(r *pack.Reader) {
	if r.More() {
		p.Gaps = Gaps{Removed{r.Int(), r.Int()}, r.Int()}
		p.Compaction = Compaction{Clean: Position{r.Int(), r.Int()}, Goal: r.Int(), MarkedAt: r.Int(), Blocked: r.Int() != 0}
	}
}

func (e *Entry) encodeCompaction(b []byte) []byte {
	b = pack.Uint(pack.Int(pack.Int(b, e.Removed.Events), e.Removed.Bytes), len(e.Marks))
	previous := Mark{Offset: e.Start.Offset}
	for _, m := range e.Marks {
		b, previous = pack.Int(pack.Int(b, m.Offset-previous.Offset), m.At-previous.At), m
	}
	return b
}

func (e *Entry) decodeCompaction(r *pack.Reader) {
	if !r.More() {
		return
	}
	e.Removed = Removed{r.Int(), r.Int()}
	m := Mark{Offset: e.Start.Offset}
	for range r.Count() {
		m = Mark{m.Offset + r.Int(), m.At + r.Int()}
		e.Marks = append(e.Marks, m)
	}
}
