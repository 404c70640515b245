package log

import (
	"context"
	"slices"
	"sort"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/store"
)

// Outcome says whether a stored batch may be shown.
type Outcome uint8

const (
	// Committed is also the outcome of a batch that is in no transaction. No other may be shown.
	Committed Outcome = iota
	// Undecided is for a batch of an open transaction.
	Undecided
	Aborted
	// Marker is for a batch that ends a transaction, and holds no event.
	Marker
)

// Outcomes is what had durably become of some batches' transactions at one moment.
type Outcomes struct {
	open map[int64]topic.OpenTransaction
	// aborts is in order of marker, and so is each list in abortsOf, which is by producer.
	aborts      []topic.Abort
	abortsOf    map[int64][]topic.Abort
	forgottenTo int64
}

// Of takes one of the batches that the outcomes were found for.
func (o *Outcomes) Of(b *event.Batch) Outcome {
	if !b.Transactional() {
		return Committed
	} else if b.Marker() {
		return Marker
	}
	id, offset := b.ProducerID(), b.First.Offset
	if open, ok := o.open[id]; ok && open.Covers(offset) {
		return Undecided
	}
	its := o.abortsOf[id]
	next := sort.Search(len(its), func(i int) bool { return its[i].Marker > offset })
	// A batch that has left the log since it was read may have taken its abort with it.
	if b.End() <= o.forgottenTo || next < len(its) && its[next].First <= offset {
		return Aborted
	}
	return Committed
}

// Aborts lists the aborted transactions that overlap the batches.
func (o *Outcomes) Aborts() []topic.Abort { return o.aborts }

// Outcomes takes durable batches, in order. It costs nothing unless one of them is transactional.
func (p *Partition) Outcomes(ctx context.Context, batches []*event.Batch) (o Outcomes, _ error) {
	if !slices.ContainsFunc(batches, (*event.Batch).Transactional) {
		return o, nil
	}
	commits, t := p.log.commits, &p.transactions
	span := topic.Span{First: batches[0].First.Offset, End: batches[len(batches)-1].End()}
	var marked *commit.Commit
	var anyAborts bool
	err := commits.Locked(func() error {
		if span.End > p.durableEnd.Offset-t.unstable {
			o.open, marked = t.All(), t.markedIn
		}
		anyAborts, o.forgottenTo = t.aborts.End > span.First, t.forgottenTo
		return nil
	})
	// A transaction that memory no longer has as open may not have ended on disk yet.
	if err == nil && marked != nil {
		err = marked.Wait(ctx)
	}
	if err != nil || !anyAborts {
		return o, err
	}
	if o.aborts, err = p.abortsOver(ctx, span); err != nil {
		return o, err
	}
	o.abortsOf = map[int64][]topic.Abort{}
	for _, a := range o.aborts {
		o.abortsOf[a.ProducerID] = append(o.abortsOf[a.ProducerID], a)
	}
	o.forgottenTo, err = commit.View(commits, func() (int64, error) { return t.forgottenTo, nil })
	return o, err
}

func (p *Partition) abortsOver(ctx context.Context, span topic.Span) (aborts []topic.Abort, _ error) {
	keys := store.Range{From: p.key(rows.Abort, span.First), To: p.rowsOf(rows.Abort).End(), MaxRows: 16}
	for {
		found, err := p.log.commits.Store.Scan(ctx, keys)
		if err != nil {
			return nil, err
		}
		for _, row := range found {
			a, err := topic.DecodeAbort(int64(rows.Key(row.Key).Last64()), row.Value)
			if err != nil {
				return nil, errs.Damaged("an aborted transaction of topic %d, partition %d fails its checksum", p.Topic.ID, p.Index)
			}
			if a.First < span.End {
				aborts = append(aborts, a)
			}
			if a.Stable >= span.End {
				return aborts, nil
			}
		}
		if len(found) < keys.MaxRows {
			return aborts, nil
		}
		keys.From, keys.MaxRows = rows.Key(found[len(found)-1].Key).Next(), min(4*keys.MaxRows, 4096)
	}
}

// ReadStable is Read up to the last stable offset, with the outcomes of the batches.
func (ls Logs) ReadStable(ctx context.Context, topicName string, partition int32, offset int64, maxBytes int) ([]*event.Batch, Outcomes, Bounds, error) {
	p, bounds, err := ls.find(topicName, partition)
	if err != nil {
		return nil, Outcomes{}, bounds, err
	}
	batches, bounds, err := p.read(ctx, bounds, offset, bounds.Stable, maxBytes)
	if err != nil {
		return nil, Outcomes{}, bounds, err
	}
	outcomes, err := p.Outcomes(ctx, batches)
	if err == nil && offset < outcomes.forgottenTo {
		bounds, err = p.boundsNow(), errs.ErrOffsetOutOfRange
	}
	if err != nil {
		return nil, Outcomes{}, bounds, err
	}
	// The first batch may be a gap that begins before the offset. A consumer would never meet a marker in there.
	outcomes.aborts = slices.DeleteFunc(outcomes.aborts, func(a topic.Abort) bool { return a.Marker < offset })
	return batches, outcomes, bounds, nil
}

// hidden reports whether the event that the reader has just read must not be shown, and where its batch ends.
func (r *Reader) hidden(ctx context.Context, ev *event.Event) (_ bool, end int64, err error) {
	batch := r.chunk.From(ev.ID.Offset)[0]
	if !batch.Transactional() {
		return false, batch.End(), nil
	}
	if r.judged != r.chunk {
		if r.outcomes, err = r.partition.Outcomes(ctx, r.chunk.Batches); err != nil {
			return true, ev.ID.Offset, err
		}
		r.judged = r.chunk
	}
	return r.outcomes.Of(batch) != Committed, batch.End(), nil
}
