package event

import (
	"slices"
	"sort"

	"waybill/internal/event/pack"
)

// Removing events leaves gaps. A batch keeps the offsets that it was given, so batches still follow
// one another without a break, and those that have lost all their events join into one empty batch.

// Tombstone reports whether the event deletes its key. That is Kafka's null value, and not an empty body.
func (e *Event) Tombstone() bool { return e.Body == nil }

// Held is the number of events that the batch still has.
func (b *Batch) Held() int { return b.Count - b.gaps }

// Held is the number of events that the chunk still has.
func (c *Chunk) Held() (events int) {
	for _, b := range c.Batches {
		events += b.Held()
	}
	return events
}

// EventsFrom returns the batch's events at and after an offset.
func (b *Batch) EventsFrom(offset int64) ([]*Event, error) {
	events, err := b.Events()
	if err != nil {
		return nil, err
	}
	if b.gaps == 0 {
		return events[min(max(offset-b.First.Offset, 0), int64(len(events))):], nil
	}
	return events[sort.Search(len(events), func(i int) bool { return events[i].ID.Offset >= offset }):], nil
}

// Next returns the chunk's first event at or after an offset, or nil.
func (c *Chunk) Next(offset int64) (*Event, error) {
	for _, b := range c.From(offset) {
		if events, err := b.EventsFrom(offset); err != nil {
			return nil, err
		} else if len(events) > 0 {
			return events[0], nil
		}
	}
	return nil, nil
}

// Brief is as much of an event as it takes to decide whether the event stays.
type Brief struct {
	Offset    int64
	Key       []byte
	Tombstone bool
}

// Skim visits the batch's events in order, at a fraction of the cost of Events.
func (b *Batch) Skim(visit func(Brief)) error {
	if b.Kafka != nil {
		return b.eachKafkaRecord(func(r *kafkaRecord) { visit(r.Brief) })
	}
	for _, e := range b.events {
		visit(Brief{e.ID.Offset, e.Key, e.Tombstone()})
	}
	return nil
}

// Without returns a chunk of the same offsets that lacks the events at some of them, which are in
// order. The others keep their ids. It shares no memory with c.
func (c *Chunk) Without(offsets []int64) (*Chunk, error) {
	var rest Chunk
	for _, b := range c.Batches {
		n, _ := slices.BinarySearch(offsets, b.End())
		b, err := b.without(offsets[:n])
		if err != nil {
			return nil, err
		}
		rest.add(b)
		offsets = offsets[n:]
	}
	return DecodeChunk(rest.Encode(make([]byte, 0, rest.size+64*len(rest.Batches))))
}

// Join extends a chunk that no reader has by the one that follows it.
func (c *Chunk) Join(next *Chunk) {
	for _, b := range next.Batches {
		c.add(b)
	}
}

func (c *Chunk) add(b *Batch) {
	if b.Held() == 0 && len(c.Batches) > 0 && c.last().Held() == 0 {
		c.Batches[len(c.Batches)-1] = emptyBatch(c.last().First.Offset, b.End())
		return
	}
	c.Batches = append(c.Batches, b)
	c.size += b.Size()
	c.footprint += b.footprint()
}

func emptyBatch(first, end int64) *Batch {
	return &Batch{First: ID{Offset: first}, Count: int(end - first), gaps: int(end - first), events: []*Event{}}
}

func (b *Batch) without(offsets []int64) (_ *Batch, err error) {
	if len(offsets) == 0 {
		return b, nil
	}
	rest := &Batch{First: b.First, Time: b.Time, Count: b.Count, gaps: b.Count}
	// stays is asked about each event in order, and counts those that do.
	stays := func(offset int64, size int) bool {
		for len(offsets) > 0 && offsets[0] < offset {
			offsets = offsets[1:]
		}
		if len(offsets) > 0 && offsets[0] == offset {
			return false
		}
		rest.gaps, rest.contentBytes = rest.gaps-1, rest.contentBytes+size
		return true
	}
	if b.Kafka != nil {
		rest.Kafka, err = b.filterKafka(stays)
	} else {
		rest.events = slices.DeleteFunc(slices.Clone(b.events), func(e *Event) bool { return !stays(e.ID.Offset, e.Size()) })
	}
	if rest.Held() == 0 {
		return emptyBatch(b.First.Offset, b.End()), err
	}
	return rest, err
}

// encodeCount starts with a zero, which no whole batch has, if there are gaps.
func (b *Batch) encodeCount(out []byte) []byte {
	if b.gaps == 0 {
		return pack.Uint(out, b.Count)
	}
	return pack.Uint(pack.Uint(append(out, 0), b.Count), b.gaps)
}

func (b *Batch) decodeCount(r *pack.Reader) {
	if b.Count = int(r.Uint()); b.Count == 0 {
		b.Count, b.gaps = int(r.Uint()), int(r.Uint())
	}
	if b.gaps < 0 || b.Held() < 0 || b.Kafka == nil && b.Held() > r.Len() || b.Kafka != nil && b.Held() > MaxKafkaBatchRecords {
		b.Count, b.gaps = 0, 0
		r.Fail()
	}
}

// EmptyChunk returns a chunk that has lost every event from offset first up to end.
func EmptyChunk(first, end int64) *Chunk {
	c := &Chunk{}
	c.add(emptyBatch(first, end))
	return c
}
