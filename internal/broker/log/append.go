package log

import (
	"cmp"
	"math"
	"slices"

	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/store"
)

// chunkBytes is the size at which a chunk is closed. It bounds what one straggler pins and what
// one retry must read. Pebble reuses its buffers only for values under 256 KiB.
const chunkBytes = 224 << 10

// chunkEvents closes a chunk of small events, which take ten times their size once a reader has decoded them.
const chunkEvents = 256

type openChunk struct {
	event.Chunk
	partition *Partition
	entry     topic.Entry
}

type partitionEnd struct {
	*Partition
	end               topic.Position
	unstable, markers int64
}

// Identify gives an event its id and time. ahead is how many identified events are not yet appended.
func (p *Partition) Identify(ev *event.Event, ahead int) {
	commits := p.log.commits
	ev.Time = commits.Now
	ev.ID = event.ID{Seq: commits.NextSeq, Nonce: p.log.nonce, Topic: p.Topic.ID, Partition: p.Index, Offset: p.NextOffset() + int64(ahead)}
	commits.NextSeq++
}

// Append adds identified events to the log, pinned for that many records. If they came as a Kafka
// batch it is kafka; otherwise there is one.
func (p *Partition) Append(events []event.Event, kafka []byte, records int) {
	commits, books := p.log.commits, &p.books
	if p.filling == nil || p.filling.Size() >= chunkBytes || kafka == nil && p.filling.End()-p.filling.First() >= chunkEvents {
		p.openChunk()
	}
	if p.Topic.AppendTime {
		replaceProducedTimes(events, kafka)
	}
	chunk := p.filling
	before := chunk.Size()
	if kafka != nil {
		chunk.AppendKafka(kafka, events)
	} else {
		chunk.Append(&events[0])
	}
	bytes := chunk.Size() - before
	p.noteKeys(events)
	books.Append(chunk.entry.Start.Offset, len(events), int64(bytes), int64(records))
	p.countAppended(len(events), kafka, bytes)
	open := commits.Open()
	open.Bytes += bytes
	open.Records += max(records, len(events))
	p.Topic.fanOut = (records + len(events) - 1) / len(events)

	for i := range events {
		chunk.entry.ProducedAt = max(chunk.entry.ProducedAt, producedAt(&events[i]))
	}
	books.LatestProducedAt = max(books.LatestProducedAt, chunk.entry.ProducedAt)
	chunk.entry.End, chunk.entry.Time, chunk.entry.ProducedSoFar = books.End, commits.Now, books.LatestProducedAt
	books.Markers.BeforeEnd, chunk.entry.MarkersBeforeEnd = 0, 0
}

func (p *Partition) openChunk() {
	l := p.log
	p.filling = &openChunk{partition: p, entry: topic.Entry{Start: p.books.End, ProducedAt: math.MinInt64}}
	l.filling = append(l.filling, p.filling)
	if p.Topic.InboxOf == nil {
		if row := p.books.BeginEpoch(l.commits.Epoch); row != nil {
			l.commits.Set(p.rowsOf(rows.Epochs), row)
		}
	}
	p.moved = true
	p.touch()
}

func producedAt(ev *event.Event) int64 { return cmp.Or(ev.ProducedAt, ev.Time) }

// Seal stores, with the open commit, where the partitions that it touched stand.
func (l *Log) Seal() {
	for _, p := range l.touched {
		p.books.FlushPins(func(first int64, value []byte) { l.commits.Set(p.key(rows.Pin, first), value) })
		if p.moved {
			l.commits.Set(p.rowsOf(rows.Partition), p.books.Encode(nil))
			l.ends = append(l.ends, partitionEnd{p, p.books.End, p.unstableOffsets(), p.books.Markers.BeforeEnd})
		}
		p.sealTail()
		p.filling, p.touched, p.moved = nil, false, false
	}
	l.touched, l.filling, l.sealed, l.indexBytes = nil, nil, l.filling, 0
}

// Encode adds the sealed commit's chunks to its batch. It needs no lock.
func (l *Log) Encode(batch *store.Batch, arena []byte) []byte {
	// Each row keeps the array that it was appended to, so an arena that grew as it went would be held five times over.
	const chunkOverheadBytes = 256
	room := 0
	for _, chunk := range l.sealed {
		room += chunk.Size() + chunkOverheadBytes
	}
	arena = slices.Grow(arena, room)
	for _, chunk := range l.sealed {
		start, p := len(arena), chunk.partition
		arena = chunk.Encode(arena)
		batch.Set(p.key(rows.Chunk, chunk.End()-1), arena[start:])
		batch.Set(p.key(rows.ChunkEntry, chunk.End()-1), chunk.entry.Encode(nil))
		l.cache.add(p, &chunk.Chunk)
	}
	return arena
}

// Reveal lets readers see the events of the commit that has become durable.
func (l *Log) Reveal() {
	for _, p := range l.ends {
		if p.end != p.durableEnd {
			p.durableEnd, p.transactions.unstable, p.transactions.lastMarkers = p.end, p.unstable, p.markers
			p.keepNothingIfAsked()
			p.Topic.wakeWatchers()
		}
	}
	l.sealed, l.ends = nil, nil
}
