package log

import (
	"context"
	"math"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/core/txn"
	"waybill/internal/event"
	"waybill/internal/store"
)

// transactions is what a partition holds in memory of Kafka's transactions. Aborted ones are only on disk.
type transactions struct {
	topic.Transactions
	// unstable is how far the durable last stable offset lies before the durable end.
	unstable int64
	// lastMarkers counts the markers just before the durable end.
	lastMarkers int64
	// markedIn is the commit of the latest marker, or nil.
	markedIn *commit.Commit
	// aborts covers the markers of all stored aborts. Most logs have none, and so are never searched.
	aborts topic.Span
	// forgottenTo is the offset below which aborts have been deleted, along with their events.
	forgottenTo int64
}

// OpenTransaction returns the transaction that a producer has open in the partition.
func (p *Partition) OpenTransaction(producerID int64) (topic.OpenTransaction, bool) {
	return p.transactions.Of(producerID)
}

// Join makes the partition part of a producer's transaction, and reports whether it was not yet.
// With writing, the transaction's batch is about to be appended.
func (p *Partition) Join(producerID int64, number uint64, writing bool) (joined bool) {
	open, known := p.transactions.Of(producerID)
	if known && (open.First != topic.NoOffset || !writing) {
		return false
	}
	if open = (topic.OpenTransaction{Number: number, First: topic.NoOffset}); writing {
		open.First = p.NextOffset()
	}
	p.transactions.Put(producerID, open)
	p.log.commits.Set(p.key(rows.OpenTransaction, producerID), open.Encode())
	p.touch()
	return !known
}

// Dropped reports whether the partition's topic has been deleted, and its rows with it.
func (p *Partition) Dropped() bool { return p.log.topics[p.Topic.ID] != p.Topic }

// AppendMarker ends a transaction that the partition has joined. A deleted topic gets its marker
// too, since a replay may still be reading it.
func (p *Partition) AppendMarker(ending *txn.Ending) {
	commits, t, by := p.log.commits, &p.transactions, ending.Marker
	open := t.Remove(by.ID)
	if p.Dropped() {
		return
	}
	commits.Set(p.key(rows.OpenTransaction, by.ID), nil)
	if row := p.books.RaiseProducerEpoch(commits.Now, by.ID, by.Epoch); row != nil {
		commits.Set(p.key(rows.Producer, by.ID), row)
	}
	marker, fanOut, running := []event.Event{event.MarkerRecord(ending.Commit)}, p.Topic.fanOut, p.books.Markers.BeforeEnd+1
	p.Identify(&marker[0], 0)
	p.Append(marker, event.MarkerBatch(&marker[0], by.ID, by.Epoch), 0)
	p.Topic.fanOut, t.markedIn = fanOut, commits.Open()
	p.books.Markers.BeforeEnd, p.filling.entry.MarkersBeforeEnd = running, running

	if at := marker[0].ID.Offset; !ending.Commit && open.First != topic.NoOffset {
		commits.Set(p.key(rows.Abort, at), topic.Abort{ProducerID: by.ID, First: open.First, Stable: t.Stable(p.NextOffset())}.Encode())
		if t.aborts.First >= t.aborts.End {
			t.aborts.First = at
		}
		t.aborts.End = at + 1
	}
}

// stableOffset is the durable last stable offset.
func (p *Partition) stableOffset() int64 {
	return max(p.books.Start.Offset, p.durableEnd.Offset-p.transactions.unstable)
}

// unstableOffsets is how far the last stable offset lies before the end, durable or not.
func (p *Partition) unstableOffsets() int64 {
	return p.NextOffset() - p.transactions.Stable(p.NextOffset())
}

// hasTransactions is false if the partition has no rows about any.
func (p *Partition) hasTransactions() bool {
	return p.transactions.Len() > 0 || p.transactions.aborts.First < p.transactions.aborts.End
}

// keptFrom is the first offset that is retained or pinned.
func (p *Partition) keptFrom() int64 {
	if pins := p.books.Pins(); len(pins) > 0 {
		return min(p.books.Start.Offset, pins[0].First)
	}
	return p.books.Start.Offset
}

// sweepAborts deletes the aborts whose events are all gone.
func (p *Partition) sweepAborts() {
	t, keptFrom := &p.transactions, p.keptFrom()
	if t.aborts.First < min(keptFrom, t.aborts.End) {
		p.log.commits.DeleteRange(p.key(rows.Abort, t.aborts.First), p.key(rows.Abort, keptFrom))
		t.aborts.First, t.forgottenTo = keptFrom, keptFrom
	}
}

// LoadTransactions follows Load. It tells joined of each partition of each open transaction.
func (l *Log) LoadTransactions(ctx context.Context, joined func(p *Partition, producerID int64, number uint64) error) error {
	err := l.commits.Store.Decode(ctx, rows.OpenTransaction, func(k rows.Key, value []byte) error {
		p := l.Partition(k.Owner(), k.Partition())
		if p == nil {
			return rows.ErrOrphan
		}
		open, err := topic.DecodeOpenTransaction(value)
		if err != nil {
			return err
		}
		p.transactions.Put(int64(k.Last64()), open)
		p.transactions.unstable = p.unstableOffsets()
		return joined(p, int64(k.Last64()), open.Number)
	})
	if err != nil {
		return err
	}
	return l.loadAbortSpans(ctx)
}

// loadAbortSpans reads the last abort of each partition that has any, and none of the others.
func (l *Log) loadAbortSpans(ctx context.Context) error {
	for to := rows.Abort.All().End(); ; {
		found, err := l.commits.Store.Scan(ctx, store.Range{From: rows.Abort.All(), To: to, MaxRows: 1, Reverse: true})
		if len(found) == 0 {
			return err
		}
		k := rows.Key(found[0].Key)
		if len(k) != len(rows.Abort.Of(0).Add32(0).Add64(0)) || k.Last64() >= math.MaxInt64 || l.Partition(k.Owner(), k.Partition()) == nil {
			return errs.Damaged("the aborted transaction in row %x belongs to no partition", []byte(k))
		}
		p := l.Partition(k.Owner(), k.Partition())
		p.transactions.aborts, to = topic.Span{End: int64(k.Last64()) + 1}, p.rowsOf(rows.Abort)
	}
}

// CheckAborts verifies, where nothing is writing, that each abort decodes and lies within its log.
func (l *Log) CheckAborts(ctx context.Context) error {
	return l.commits.Store.Decode(ctx, rows.Abort, func(k rows.Key, value []byte) error {
		a, err := topic.DecodeAbort(int64(k.Last64()), value)
		if p := l.Partition(k.Owner(), k.Partition()); err == nil && (p == nil || a.First >= a.Marker || a.Marker >= p.NextOffset()) {
			return rows.ErrOrphan
		}
		return err
	})
}

// ActiveProducer is what a partition remembers of a producer.
type ActiveProducer struct {
	topic.ProducerSummary
	// TransactionStart is the first offset of its open transaction, or topic.NoOffset.
	TransactionStart int64
}

// Producers lists a partition's idempotent and transactional producers, in no order.
func (ls Logs) Producers(topicName string, partition int32) ([]ActiveProducer, error) {
	p, _, err := ls.find(topicName, partition)
	if err != nil {
		return nil, err
	}
	return commit.View(p.log.commits, func() (all []ActiveProducer, _ error) {
		for summary := range p.books.Producers() {
			producer := ActiveProducer{summary, topic.NoOffset}
			if open, ok := p.transactions.Of(summary.ID); ok {
				producer.TransactionStart = open.First
			}
			all = append(all, producer)
		}
		return all, nil
	})
}
