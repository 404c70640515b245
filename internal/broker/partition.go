package broker

import (
	"cmp"
	"math"

	"waybill/internal/event"
	"waybill/internal/topic"
)

// chunkBytes is the size at which a chunk is closed. It bounds what one straggler pins and what
// one retry must read. Pebble reuses its buffers only for values under 256 KiB.
const chunkBytes = 224 << 10

type partition struct {
	topic.Partition
	topic *topicState
	index int32
	// durableEnd is as far as readers may see.
	durableEnd topic.Position
	// filling is the chunk that takes new events; it belongs to the open commit.
	filling *openChunk
	// touched is set while the open commit knows of the partition, and moved if its row must be written.
	touched, moved bool

	// cursors are the replays that have yet to pass here. Retention waits for them.
	cursors []*cursorSource
	// oldestAt is the time of the first retained chunk, or zero if that must be looked up.
	oldestAt int64
	// cached is in order of offset, and guarded by the cache's lock.
	cached []*cachedChunk
}

type openChunk struct {
	event.Chunk
	partition *partition
	entry     topic.Entry
}

func (p *partition) rowsOf(kind byte) key { return ownedBy(kind, p.topic.id).add32(uint32(p.index)) }

func (p *partition) key(kind byte, offset int64) key { return p.rowsOf(kind).add64(uint64(offset)) }

func (e *engine) partitionByID(topicID uint32, index int32) *partition {
	if t := e.topicsByID[topicID]; t != nil && index >= 0 && int(index) < len(t.partitions) {
		return t.partitions[index]
	}
	return nil
}

func (e *engine) partitionOf(id event.ID) *partition { return e.partitionByID(id.Topic, id.Partition) }

func (e *engine) touchPartition(p *partition) {
	if !p.touched {
		p.touched = true
		e.touchedPartitions = append(e.touchedPartitions, p)
		e.tend(p.topic)
		e.pending()
	}
}

// stamp gives an event its id and time. ahead is how many stamped events are not yet appended.
func (e *engine) stamp(p *partition, ev *event.Event, ahead int) {
	ev.Time = e.now
	ev.ID = event.ID{Seq: e.nextSeq, Nonce: e.nonce, Topic: p.topic.id, Partition: p.index, Offset: p.End.Offset + int64(ahead)}
	e.nextSeq++
}

// append adds stamped events to the log, pinned for that many records. If they came as a Kafka
// batch it is kafka; otherwise there is one.
func (e *engine) append(p *partition, events []event.Event, kafka []byte, records int) {
	if p.filling == nil || p.filling.Size() >= chunkBytes {
		p.filling = &openChunk{partition: p, entry: topic.Entry{Start: p.End, ProducedAt: math.MinInt64}}
		e.open.chunks = append(e.open.chunks, p.filling)
		if !p.topic.hidden {
			if row := p.BeginEpoch(e.epoch); row != nil {
				e.set(p.rowsOf(epochsRow), row)
			}
		}
		p.moved = true
		e.touchPartition(p)
	}
	chunk := p.filling
	before := chunk.Size()
	if kafka != nil {
		chunk.AppendKafka(kafka, events)
	} else {
		chunk.Append(&events[0])
	}
	bytes := chunk.Size() - before
	p.Append(chunk.entry.Start.Offset, len(events), int64(bytes), int64(records))
	e.open.bytes += bytes
	e.open.records += records

	for i := range events {
		chunk.entry.ProducedAt = max(chunk.entry.ProducedAt, producedAt(&events[i]))
	}
	p.LatestProducedAt = max(p.LatestProducedAt, chunk.entry.ProducedAt)
	chunk.entry.End, chunk.entry.Time, chunk.entry.ProducedSoFar = p.End, e.now, p.LatestProducedAt
}

func producedAt(ev *event.Event) int64 { return cmp.Or(ev.ProducedAt, ev.Time) }

func (e *engine) flushPartition(p *partition) {
	p.FlushPins(func(first int64, value []byte) { e.set(p.key(pinRow, first), value) })
	if p.moved {
		e.set(p.rowsOf(partitionRow), p.Encode(nil))
		e.open.ends = append(e.open.ends, partitionEnd{p, p.End})
	}
	p.filling, p.touched, p.moved = nil, false, false
}

func (p *partition) reveal(end topic.Position) {
	if end == p.durableEnd {
		return
	}
	p.durableEnd = end
	p.keepNothingIfAsked()
	p.topic.wakeWatchers()
}

// keepNothingIfAsked applies a retention of zero, which needs no look at the store.
func (p *partition) keepNothingIfAsked() {
	if p.topic.Retention.Age == 0 && len(p.cursors) == 0 {
		p.Start, p.oldestAt = p.durableEnd, 0
	}
}

func (t *topicState) applyRetention() {
	for _, p := range t.partitions {
		p.keepNothingIfAsked()
	}
}

func (t *topicState) wakeWatchers() {
	for wake := range t.watchers {
		signal(*wake)
	}
}
