package topic

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"waybill/internal/event/pack"
)

// MaxProducers is how many idempotent producers a partition remembers.
const MaxProducers = 50_000

// uncrowded is how many are left after some had to make room.
const uncrowded = MaxProducers * 9 / 10

// A producer's id is the time at which it was given, followed by this many bits of counter.
const producerCounterBits = 10

// NextProducerID goes by the clock, so that a store which was restored or started afresh gives no
// id that a running producer has. Two with one id would have batches dropped as each other's repeats.
func NextProducerID(previous, now int64) int64 { return max(previous+1, now<<producerCounterBits) }

// rememberedBatches is how many requests a Kafka producer may have in flight.
const rememberedBatches = 5

// Producer is what an idempotent producer puts on a batch.
type Producer struct {
	ID            int64
	Epoch         int16
	FirstSequence int32
}

// producerState is what a partition remembers of one idempotent producer.
type producerState struct {
	epoch   int16
	seenAt  int64
	batches []producedBatch
}

type producedBatch struct {
	firstSequence, count int32
	offset               int64
}

// Standing is how a batch relates to its producer's earlier ones.
type Standing uint8

// The standings.
const (
	Next Standing = iota
	Repeat
	Gap
	Fenced
)

// CheckSequence places a batch of count events. For a Repeat it gives the offset of the original.
//
// An unknown producer may start anywhere, since it may have been forgotten. But one whose id was
// given after rememberedSince cannot have been, and must start at zero. Otherwise its second batch
// could overtake a first that was refused or lost, which then could never be stored in order.
func (p *Partition) CheckSequence(s Producer, count int, rememberedSince int64) (Standing, int64) {
	known := p.producers[s.ID]
	switch {
	case known == nil && s.FirstSequence != 0 && s.ID>>producerCounterBits > rememberedSince && len(p.producers) < uncrowded:
		return Gap, 0
	case known == nil:
		return Next, 0
	case s.Epoch < known.epoch:
		return Fenced, 0
	}
	var expected int32
	if s.Epoch == known.epoch {
		for _, b := range known.batches {
			if b.firstSequence == s.FirstSequence && int(b.count) == count {
				return Repeat, b.offset
			}
			expected = (b.firstSequence + b.count) & math.MaxInt32
		}
	}
	if s.FirstSequence != expected {
		return Gap, 0
	}
	return Next, 0
}

// RecordSequence notes a batch that is about to be appended, and returns the producer's row.
func (p *Partition) RecordSequence(now int64, s Producer, count int) []byte {
	known := p.producers[s.ID]
	if known == nil || known.epoch != s.Epoch {
		known = &producerState{epoch: s.Epoch}
		p.setProducer(s.ID, known)
	}
	known.seenAt = now
	known.batches = slices.Delete(known.batches, 0, max(0, len(known.batches)+1-rememberedBatches))
	known.batches = append(known.batches, producedBatch{s.FirstSequence, int32(count), p.End.Offset})
	return known.encode()
}

// RaiseProducerEpoch notes the epoch of a transaction's marker, which fences the batches of earlier
// ones. It returns the producer's row if that has changed. An unknown producer stays so, since it may
// have been forgotten in the middle of its sequence.
func (p *Partition) RaiseProducerEpoch(now, id int64, epoch int16) []byte {
	if known := p.producers[id]; known == nil || known.epoch >= epoch {
		return nil
	}
	raised := &producerState{epoch: epoch, seenAt: now}
	p.setProducer(id, raised)
	return raised.encode()
}

func (known *producerState) encode() []byte {
	const usualRowBytes = 64
	row := pack.Int(pack.Int(make([]byte, 0, usualRowBytes), int32(known.epoch)), known.seenAt)
	for _, b := range known.batches {
		row = pack.Int(pack.Int(pack.Int(row, b.firstSequence), b.count), b.offset)
	}
	return row
}

// RestoreProducer reads a row that RecordSequence returned.
func (p *Partition) RestoreProducer(id int64, stored []byte) error {
	r := pack.NewReader(stored)
	known := &producerState{epoch: int16(r.Int()), seenAt: r.Int()}
	for r.More() {
		known.batches = append(known.batches, producedBatch{int32(r.Int()), int32(r.Int()), r.Int()})
	}
	p.setProducer(id, known)
	return r.Err()
}

func (p *Partition) setProducer(id int64, known *producerState) {
	if p.producers == nil {
		p.producers = map[int64]*producerState{}
	}
	p.producers[id] = known
}

// ForgetProducers drops those last seen at or before cutoff and, past MaxProducers, the longest
// silent tenth. It returns their ids.
func (p *Partition) ForgetProducers(cutoff int64) (ids []int64) {
	crowded := len(p.producers) > MaxProducers
	if len(p.producers) == 0 || (cutoff < p.earliestSeenAt && !crowded) {
		return nil
	}
	type seen struct{ at, id int64 }
	// Sorting is the slow part, so it is kept to those that may go.
	var candidates []seen
	p.earliestSeenAt = math.MaxInt64
	for id, known := range p.producers {
		if crowded || known.seenAt <= cutoff {
			candidates = append(candidates, seen{known.seenAt, id})
		} else {
			p.earliestSeenAt = min(p.earliestSeenAt, known.seenAt)
		}
	}
	slices.SortFunc(candidates, func(a, b seen) int { return cmp.Compare(a.at, b.at) })
	for _, s := range candidates {
		if s.at > cutoff && len(p.producers) <= uncrowded {
			p.earliestSeenAt = s.at
			break
		}
		ids = append(ids, s.id)
		delete(p.producers, s.id)
	}
	if len(p.producers) == 0 {
		p.earliestSeenAt = 0
	}
	return ids
}

// HasProducers reports whether ForgetProducers could ever have something to forget.
func (p *Partition) HasProducers() bool { return len(p.producers) > 0 }

// ProducerSummary describes a remembered producer.
type ProducerSummary struct {
	ID    int64
	Epoch int16
	// LastSequence is -1 until it has written in this epoch.
	LastSequence int32
	SeenAt       int64
}

// Producers visits them in no order.
func (p *Partition) Producers() iter.Seq[ProducerSummary] {
	return func(yield func(ProducerSummary) bool) {
		for id, known := range p.producers {
			summary := ProducerSummary{ID: id, Epoch: known.epoch, LastSequence: -1, SeenAt: known.seenAt}
			if n := len(known.batches); n > 0 {
				summary.LastSequence = (known.batches[n-1].firstSequence + known.batches[n-1].count - 1) & math.MaxInt32
			}
			if !yield(summary) {
				return
			}
		}
	}
}
