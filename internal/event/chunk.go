package event

import (
	"sort"
	"unsafe"

	"waybill/internal/event/pack"
)

// Chunk is the unit of the log: batches that one commit added to one partition, at consecutive
// offsets. Once stored it never changes, but a rewrite may replace it: see gaps.go.
type Chunk struct {
	Batches []*Batch
	// size is the sum of the batches' sizes.
	size int
	// footprint is that of the batches.
	footprint int
}

// Append adds an event whose ID and Time are set.
func (c *Chunk) Append(e *Event) {
	if len(c.Batches) == 0 || c.last().Kafka != nil {
		c.Batches = append(c.Batches, &Batch{First: e.ID, Time: e.Time})
		c.footprint += batchBytes
	}
	b, size := c.last(), e.Size()
	b.events = append(b.events, e)
	b.Count++
	b.contentBytes += size
	c.size += size + framingBytes
	c.footprint += size + StructBytes + cap(e.Headers)*HeaderBytes
}

// AppendKafka adds a record batch with the events decoded from it, whose sequence numbers must
// be consecutive and whose times must be equal. It does not keep them: decompressed, they may be
// thousands of times the size that a commit counts, and most batches are only ever fetched.
func (c *Chunk) AppendKafka(raw []byte, events []Event) {
	b := &Batch{First: events[0].ID, Time: events[0].Time, Count: len(events), Kafka: raw}
	for i := range events {
		b.contentBytes += events[i].Size()
	}
	c.Batches = append(c.Batches, b)
	c.size += len(raw)
	c.footprint += b.footprint()
}

func (c *Chunk) last() *Batch { return c.Batches[len(c.Batches)-1] }

// First is the offset of the first event.
func (c *Chunk) First() int64 { return c.Batches[0].First.Offset }

// End is the offset after the last event.
func (c *Chunk) End() int64 { return c.last().End() }

// Size is about the number of bytes that the chunk takes in the log.
func (c *Chunk) Size() int { return c.size }

// Footprint is about the memory that the chunk holds once all of it is unpacked. The headers of a Kafka batch count only from then on.
func (c *Chunk) Footprint() int {
	n := int(unsafe.Sizeof(*c)) + c.footprint
	for _, b := range c.Batches {
		n += int(b.unpackedHeaders.Load()) * HeaderBytes
	}
	return n
}

// OnGrowth has grown called whenever a reader has added to the Footprint, in place of any function given before.
func (c *Chunk) OnGrowth(grown func()) {
	for _, b := range c.Batches {
		if b.Kafka != nil {
			b.onUnpack.Store(&grown)
		}
	}
}

const batchBytes = int(unsafe.Sizeof(Batch{}))

// footprint is for a batch that no reader has yet.
func (b *Batch) footprint() int {
	n := batchBytes + max(len(b.Kafka), b.contentBytes) + b.Held()*StructBytes
	for _, e := range b.events {
		n += cap(e.Headers) * HeaderBytes
	}
	return n
}

// From returns the batches from the one that holds offset.
func (c *Chunk) From(offset int64) []*Batch {
	return c.Batches[sort.Search(len(c.Batches), func(i int) bool { return c.Batches[i].End() > offset }):]
}

// At returns the event at an offset inside the chunk, or nil if that has been removed.
func (c *Chunk) At(offset int64) (*Event, error) {
	events, err := c.From(offset)[0].EventsFrom(offset)
	if len(events) == 0 || events[0].ID.Offset != offset {
		return nil, err
	}
	return events[0], nil
}

// Encode appends the chunk's stored form.
func (c *Chunk) Encode(out []byte) []byte {
	start := len(out)
	for _, b := range c.Batches {
		out = b.First.Pack(out)
		out = pack.Int(out, b.Time)
		out = pack.Uint(out, b.contentBytes)
		out = pack.Bytes(out, b.Kafka)
		out = b.encodeCount(out)
		if b.Kafka != nil {
			continue
		}
		for _, e := range b.events {
			if b.gaps > 0 {
				out = pack.Int(out, e.ID.Offset-b.First.Offset)
			}
			out = pack.Uint(out, e.ID.Seq-b.First.Seq)
			out = pack.Int(out, e.Time-b.Time)
			out = e.encode(out)
		}
	}
	return pack.AppendChecksum(out, start)
}

// DecodeChunk is the inverse of Encode. The chunk aliases stored.
func DecodeChunk(stored []byte) (*Chunk, error) {
	r := pack.NewCheckedReader(stored)
	c := &Chunk{}
	for r.More() {
		b := &Batch{First: UnpackID(r), Time: r.Int(), contentBytes: int(r.Uint()), Kafka: r.Bytes()}
		if b.decodeCount(r); b.Kafka == nil {
			b.decodeEvents(r)
		}
		if b.Count <= 0 || (len(c.Batches) > 0 && b.First.Offset != c.End()) {
			r.Fail()
		}
		c.Batches = append(c.Batches, b)
		c.size += b.Size()
		c.footprint += b.footprint()
	}
	if r.Err() != nil || len(c.Batches) == 0 {
		return nil, pack.ErrDamaged
	}
	return c, nil
}

func (b *Batch) decodeEvents(r *pack.Reader) {
	events := make([]Event, b.Held())
	b.events = make([]*Event, b.Held())
	previous := &Event{}
	for i := range events {
		e := &events[i]
		e.ID = b.First
		if b.gaps > 0 {
			e.ID.Offset += r.Int()
		} else {
			e.ID.Offset += int64(i)
		}
		e.ID.Seq += r.Uint()
		e.Time = b.Time + r.Int()
		e.decode(r, previous)
		b.events[i], previous = e, e
	}
}

// ChunkTime is the server's time of a stored chunk's first batch. It decodes and verifies nothing else.
func ChunkTime(stored []byte) int64 {
	r := pack.NewReader(stored)
	UnpackID(r)
	return r.Int()
}
