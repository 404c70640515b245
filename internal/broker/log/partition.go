package log

import (
	"sync/atomic"
	"time"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Partition is one log.
type Partition struct {
	Topic *Topic
	Index int32

	log   *Log
	books topic.Partition
	// durableEnd is as far as readers may see.
	durableEnd topic.Position
	// filling is the chunk that takes new events; it belongs to the open commit.
	filling *openChunk
	// touched is set while the open commit knows of the partition, and moved if its row must be written.
	touched, moved bool

	transactions transactions
	keys         keyIndex

	holds []*Hold
	// oldestAt is the time of the first retained chunk, or zero if that must be looked up.
	oldestAt  int64
	schedule  schedule
	progress  progress
	archiving archiving
	// cached is in order of offset. rewrites counts the commits that have replaced chunks. The cache's lock guards both.
	cached   []*cachedChunk
	rewrites uint64
	readers  readTurns

	// writeOffs counts the chunks given up as damaged. blindAt is when a bad block of keys was last met; trimming guards it.
	writeOffs atomic.Uint64
	blindAt   time.Time
	// stuckAt, if set, is an offset that could be neither read nor passed. The namespace's lock guards it.
	stuckAt *int64
}

func (p *Partition) rowsOf(kind rows.Kind) rows.Key {
	return kind.Of(p.Topic.ID).Add32(uint32(p.Index))
}

func (p *Partition) key(kind rows.Kind, offset int64) rows.Key {
	return p.rowsOf(kind).Add64(uint64(offset))
}

// touch has the open commit store what has changed.
func (p *Partition) touch() {
	if l := p.log; !p.touched {
		p.touched, l.touched = true, append(l.touched, p)
		if l.topics[p.Topic.ID] == p.Topic {
			l.tended[p.Topic] = struct{}{}
		}
		l.commits.Open()
	}
}

// Bounds describes a partition's durable, retained log: offsets from Start up to, not including, End.
type Bounds struct {
	Start, End int64
	Bytes      int64
	// Gaps counts the offsets whose events have been compacted away, erased or lost.
	Gaps int64
	// Stable is the last stable offset, from Start to End. No event before it is in an open transaction.
	Stable int64
	// Markers leaves out those that are not next to Start or End.
	Markers topic.Markers
}

// Behind counts the retained offsets from a position up to the last event.
func (b Bounds) Behind(position int64) int64 {
	return max(b.End-b.Markers.BeforeEnd-max(position, b.Start), 0)
}

// Overtaken counts the offsets from a position up to the last event that has left the log.
func (b Bounds) Overtaken(position int64) int64 {
	return max(b.Start-b.Markers.BeforeStart-position, 0)
}

// EventBytes is the average size of an event.
func (b Bounds) EventBytes() int { return int(b.Bytes / max(b.Events(), 1)) }

// Estimate guesses what a Read from offset will return: its size, and the memory that its decoded
// events take beyond that.
func (b Bounds) Estimate(offset int64, maxBytes int) (bytes, decodedBytes int) {
	events, each := int(max(min(b.End-offset, b.Events()), 0)), b.EventBytes()
	return min(events*each, max(maxBytes, each)), min(events*event.StructBytes, maxDecodedRatio*maxBytes)
}

// Bounds is what readers may see.
func (p *Partition) Bounds() Bounds {
	gaps := p.books.Gaps
	return Bounds{
		Start: p.books.Start.Offset, End: p.durableEnd.Offset, Bytes: p.durableEnd.Bytes - p.books.Start.Bytes - gaps.Bytes,
		Gaps: gaps.Events - gaps.BeforeStart, Stable: p.stableOffset(),
		Markers: topic.Markers{BeforeStart: p.books.Markers.BeforeStart, BeforeEnd: p.transactions.lastMarkers},
	}
}

// boundsNow takes the lock.
func (p *Partition) boundsNow() Bounds {
	p.log.commits.Lock()
	defer p.log.commits.Unlock()
	return p.Bounds()
}

// NextOffset is past every event appended, durable or not.
func (p *Partition) NextOffset() int64 { return p.books.End.Offset }

// Keeps reports whether the offset is retained or pinned. If it is only retained, it may be in a gap.
func (p *Partition) Keeps(offset int64) bool { return p.books.Keeps(offset) }

// Pin holds a retained chunk, of that many bytes, for one more record.
func (p *Partition) Pin(chunk topic.Span, bytes int64) {
	p.books.Pin(chunk, bytes)
	p.touch()
}

// Unpin lets go of the events of records that have settled.
func (l *Log) Unpin(ids []event.ID) {
	var p *Partition
	for _, id := range ids {
		if p == nil || !p.Has(id) {
			p = l.PartitionOf(id)
			p.touch()
		}
		p.books.Unpin(id.Offset)
	}
}

// Has reports whether the event was put in this partition.
func (p *Partition) Has(id event.ID) bool { return p.Topic.ID == id.Topic && p.Index == id.Partition }

// Missing is the error for an event that should be stored, and is not.
func (p *Partition) Missing(offset int64) error {
	return errs.Damaged("the event at offset %d of topic %d, partition %d is missing", offset, p.Topic.ID, p.Index)
}
