// Package topic keeps the books of a partition: its offsets, which of its chunks are pinned,
// what retention may remove, and its producers' sequence numbers. It does no I/O.
package topic

import (
	"encoding/binary"

	"waybill/internal/event/pack"
)

// Position is a point in a partition: an offset, and the bytes ever written before it.
type Position struct{ Offset, Bytes int64 }

// Partition is one log. Always swept <= Start <= End.
type Partition struct {
	Start, End Position
	// LatestProducedAt is the highest producer's time so far.
	LatestProducedAt int64
	Gaps             Gaps
	Compaction       Compaction
	Markers          Markers
	// pinsSeen is set while no pin below the compaction's goal has gone since the last pass began.
	pinsSeen bool
	// Below swept, only chunks under a pin are still stored.
	swept int64
	// epochs is in order, and is replaced, never changed in place.
	epochs []epochStart

	pins        []*Pin
	changedPins []*Pin
	// idlePins is set when a pin below swept has lost its last record.
	idlePins  bool
	producers map[int64]*producerState
	// No producer was last seen before earliestSeenAt.
	earliestSeenAt int64
}

// Encode appends the stored form of the partition's offsets. Pins and producers have rows of their own.
func (p *Partition) Encode(b []byte) []byte {
	for _, v := range []int64{p.Start.Offset, p.Start.Bytes, p.End.Offset, p.End.Bytes, p.LatestProducedAt, p.swept} {
		b = pack.Int(b, v)
	}
	// Each part is stored only if it, or a later one, is in use.
	if p.Markers != (Markers{}) {
		return pack.Int(pack.Int(p.encodeCompaction(b), p.Markers.BeforeStart), p.Markers.BeforeEnd)
	} else if p.Compaction != (Compaction{}) || p.Gaps != (Gaps{}) {
		return p.encodeCompaction(b)
	}
	return b
}

// Decode is the inverse of Encode.
func (p *Partition) Decode(stored []byte) error {
	r := pack.NewReader(stored)
	p.Start = Position{r.Int(), r.Int()}
	p.End = Position{r.Int(), r.Int()}
	p.LatestProducedAt, p.swept = r.Int(), r.Int()
	if p.decodeCompaction(r); r.More() {
		p.Markers = Markers{r.Int(), r.Int()}
	}
	return r.Err()
}

// Entry describes one chunk, so that retention and look-ups by time read no bodies.
type Entry struct {
	Start, End Position
	// Time is the server's time of the chunk's last event.
	Time int64
	// ProducedAt is the highest producer's time in the chunk, and ProducedSoFar in the log up to
	// its end. Only the second is sure to rise, so only it can be bisected.
	ProducedAt, ProducedSoFar int64
	// Removed is what the chunk has lost. The times above still count those events.
	Removed Removed
	Marks   []Mark
	// MarkersBeforeEnd is as in Markers.
	MarkersBeforeEnd int64
}

// Encode appends the entry's stored form.
func (e *Entry) Encode(b []byte) []byte {
	for _, v := range []int64{e.Start.Offset, e.Start.Bytes, e.End.Offset, e.End.Bytes, e.Time, e.ProducedAt, e.ProducedSoFar} {
		b = pack.Int(b, v)
	}
	if e.MarkersBeforeEnd != 0 {
		return pack.Int(e.encodeCompaction(b), e.MarkersBeforeEnd)
	} else if e.Removed != (Removed{}) || len(e.Marks) > 0 {
		return e.encodeCompaction(b)
	}
	return b
}

// DecodeEntry is the inverse of Encode.
func DecodeEntry(stored []byte) (Entry, error) {
	r := pack.NewReader(stored)
	e := Entry{
		Start: Position{r.Int(), r.Int()}, End: Position{r.Int(), r.Int()},
		Time: r.Int(), ProducedAt: r.Int(), ProducedSoFar: r.Int(),
	}
	if e.decodeCompaction(r); r.More() {
		e.MarkersBeforeEnd = r.Int()
	}
	return e, r.Err()
}

// Limits is a retention policy at one moment.
type Limits struct {
	// Cutoff is the latest server time that has expired.
	Cutoff int64
	// MaxBytes of zero is no limit.
	MaxBytes int64
	// End is the partition's durable end, less the bytes that its retained chunks have lost.
	End Position
}

// Expired reports whether retention is done with a chunk. The newest chunk never expires by
// size, or a single large batch would be gone before anyone could read it.
func (l Limits) Expired(e Entry) bool {
	oversize := l.MaxBytes > 0 && l.End.Bytes-e.Start.Bytes > l.MaxBytes && e.End.Offset < l.End.Offset
	return e.Time <= l.Cutoff || oversize
}

// ForKey is the partition that Kafka's Java client picks for a key: murmur2 without its sign bit.
func ForKey(key []byte, partitions int) int32 {
	const mix = 0x5bd1e995
	h := 0x9747b28c ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * mix
		h = (h * mix) ^ ((k ^ k>>24) * mix)
	}
	if len(key) > 0 {
		var tail [4]byte
		copy(tail[:], key)
		h = (h ^ binary.LittleEndian.Uint32(tail[:])) * mix
	}
	h = (h ^ h>>13) * mix
	return int32(((h ^ h>>15) & 0x7fffffff) % uint32(partitions))
}
