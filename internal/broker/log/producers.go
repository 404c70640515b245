package log

import (
	"context"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
)

// producerMemory is how long a partition remembers an idempotent producer that has gone quiet.
const producerMemory = 7 * 24 * time.Hour

// NewProducerID returns an id that this namespace has never given out.
func (ls Logs) NewProducerID(ctx context.Context) (int64, error) {
	l := ls.Current()
	return commit.Update(ctx, l.commits, func() (int64, error) { return l.NextProducerID(), nil })
}

// NextProducerID is NewProducerID under the lock.
func (l *Log) NextProducerID() int64 {
	l.commits.ProducerID = topic.NextProducerID(l.commits.ProducerID, l.commits.Now)
	l.commits.SaveCounters()
	return l.commits.ProducerID
}

// CheckSequence gives ErrSequenceGap or ErrProducerFenced for a batch of count events that is out
// of turn. For a repeat it gives the offset of the original.
func (p *Partition) CheckSequence(by topic.Producer, count int) (repeat bool, offset int64, _ error) {
	rememberedSince := max(p.Topic.CreatedAt.UnixMilli(), p.log.commits.Now-producerMemory.Milliseconds())
	standing, offset := p.books.CheckSequence(by, count, rememberedSince)
	switch standing {
	case topic.Gap:
		return false, 0, errs.ErrSequenceGap
	case topic.Fenced:
		return false, 0, errs.ErrProducerFenced
	}
	return standing == topic.Repeat, offset, nil
}

// RecordSequence notes a producer's batch that is about to be appended.
func (p *Partition) RecordSequence(by topic.Producer, count int) {
	p.log.commits.Set(p.key(rows.Producer, by.ID), p.books.RecordSequence(p.log.commits.Now, by, count))
}
