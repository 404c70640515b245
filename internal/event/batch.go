package event

import (
	"fmt"
	"sync"
	"sync/atomic"

	"waybill/internal/event/pack"
)

// Batch is a run of consecutive offsets of one partition, and those of their events that have not been removed.
type Batch struct {
	// First and Time are the id and server time of the first event.
	First ID
	Time  int64
	// Count is the number of offsets. See Held.
	Count int
	// Kafka, if set, is a producer's record batch exactly as it came, and the only stored form
	// of these events. Its base offset and leader epoch are still the producer's.
	Kafka []byte

	// gaps counts the offsets whose events have been removed.
	gaps int
	// contentBytes is the sum of the events' sizes, known without unpacking Kafka.
	contentBytes int
	events       []*Event
	unpack       sync.Once
	unpackErr    error
	// unpackedHeaders counts the headers of a Kafka batch, which is known only once it is unpacked. onUnpack is then called.
	unpackedHeaders atomic.Int64
	onUnpack        atomic.Pointer[func()]
}

// End is the offset after the batch's last.
func (b *Batch) End() int64 { return b.First.Offset + int64(b.Count) }

// Size is about the number of bytes that the batch takes in the log.
func (b *Batch) Size() int {
	if b.Kafka != nil {
		return len(b.Kafka)
	}
	return b.contentBytes + b.Held()*framingBytes
}

// EventBytesAt is the size of an event that the batch holds. In a Kafka batch, which it does not unpack, it is the average.
func (b *Batch) EventBytesAt(offset int64) int {
	if b.Kafka != nil {
		return b.contentBytes / max(b.Held(), 1)
	}
	events, _ := b.EventsFrom(offset) // Only unpacking can fail.
	return events[0].Size()
}

// framingBytes stands for an event's lengths and position, so that empty events are not free.
const framingBytes = 8

// Events returns the batch's events. A Kafka batch is unpacked on first use, so a
// reader that only copies it never pays for that.
func (b *Batch) Events() ([]*Event, error) {
	b.unpack.Do(func() {
		if b.events == nil {
			b.events, b.unpackErr = b.unpackKafka()
			b.countHeaders()
		}
	})
	return b.events, b.unpackErr
}

func (b *Batch) countHeaders() {
	headers := 0
	for _, e := range b.events {
		headers += len(e.Headers)
	}
	b.unpackedHeaders.Store(int64(headers))
	if tell := b.onUnpack.Load(); tell != nil && headers > 0 {
		(*tell)()
	}
}

func (b *Batch) unpackKafka() ([]*Event, error) {
	if b.gaps > 0 {
		return b.unpackKafkaWithGaps()
	}
	decoded, err := DecodeKafka(b.Kafka)
	if err != nil {
		return nil, b.damaged(err)
	}
	if len(decoded) != b.Count {
		return nil, fmt.Errorf("%w: Kafka batch at offset %d has the wrong count", pack.ErrDamaged, b.First.Offset)
	}
	KafkaBatch(b.Kafka).applyAppendTime(decoded)
	events := make([]*Event, len(decoded))
	for i := range decoded {
		e := &decoded[i]
		e.ID, e.Time = b.First, b.Time
		e.ID.Seq += uint64(i)
		e.ID.Offset += int64(i)
		events[i] = e
	}
	return events, nil
}
