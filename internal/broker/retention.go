package broker

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"waybill/internal/store"
	"waybill/internal/topic"
)

const (
	housekeepingInterval = time.Second
	// producerMemory is how long a partition remembers an idempotent producer that has gone quiet.
	producerMemory = 7 * 24 * time.Hour
)

func (e *engine) keepHouse(ctx context.Context) {
	ticker := time.NewTicker(housekeepingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// The committer sleeps by a steady clock, and would miss a jump of the wall clock.
		signal(e.wake)
		if err := e.tidyUp(ctx); err != nil {
			e.complain(ctx, "housekeeping failed and will be tried again", err)
		}
	}
}

// tidyUp applies retention to every log, deletes the chunks that nothing needs, and works off the agenda.
func (e *engine) tidyUp(ctx context.Context) error {
	e.housekeeping.Lock()
	defer e.housekeeping.Unlock()
	var aging []*partition
	err := e.locked(func() error {
		for t := range e.tended {
			for _, p := range t.partitions {
				if p.Start.Offset < p.heldFrom() && p.limits(e.now).Expired(topic.Entry{Start: p.Start, Time: p.oldestAt}) {
					aging = append(aging, p)
				}
			}
		}
		return nil
	})
	for _, p := range aging {
		err = cmp.Or(err, e.applyRetention(ctx, p))
	}
	return cmp.Or(err, e.locked(func() error { e.sweep(); return nil }), e.workOffAgenda(ctx))
}

func (p *partition) limits(now int64) topic.Limits {
	retention := p.topic.Retention
	limits := topic.Limits{Cutoff: now - retention.Age.Milliseconds(), MaxBytes: retention.Bytes, End: p.durableEnd}
	if retention.Age == Forever {
		limits.Cutoff = math.MinInt64
	}
	return limits
}

// entries returns the descriptions of the chunks from the one that holds offset.
func (s rows) entries(ctx context.Context, p *partition, offset int64, limit int) ([]topic.Entry, error) {
	found, err := s.scan(ctx, store.Range{From: p.key(entryRow, offset), To: p.rowsOf(entryRow).end(), MaxRows: limit})
	entries := make([]topic.Entry, len(found))
	for i, row := range found {
		if entries[i], err = topic.DecodeEntry(row.Value); err != nil {
			return nil, damaged("the index of topic %d, partition %d is malformed", p.topic.id, p.index)
		}
	}
	return entries, err
}

func (e *engine) applyRetention(ctx context.Context, p *partition) error {
	for limit, more := 16, true; more; limit = min(4*limit, 4096) {
		entries, err := e.entries(ctx, p, e.bounds(p).Start, limit)
		if err != nil {
			return err
		}
		more = len(entries) == limit
		err = e.locked(func() error {
			limits, held := p.limits(e.now), p.heldFrom()
			for _, entry := range entries {
				if entry.End.Offset > held || !limits.Expired(entry) {
					p.oldestAt, more = entry.Time, false
					break
				}
				e.moveStart(p, entry.End)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *engine) moveStart(p *partition, to topic.Position) {
	if to.Offset > p.Start.Offset {
		p.Start, p.oldestAt, p.moved = to, 0, true
		e.touchPartition(p)
	}
}

// Truncate moves the start of the log up to offset, as retention does, and returns the new
// start. That is short of offset while a replay has yet to pass there.
func (n *Namespace) Truncate(ctx context.Context, topicName string, partition int32, offset int64) (start int64, _ error) {
	e, p, bounds, err := n.findPartition(topicName, partition)
	if err != nil {
		return 0, err
	}
	if offset < 0 || offset > bounds.End {
		return 0, ErrOffsetOutOfRange
	}
	e.housekeeping.Lock()
	defer e.housekeeping.Unlock()
	e.mu.Lock()
	offset = min(offset, p.heldFrom())
	e.mu.Unlock()
	entries, err := e.entries(ctx, p, offset, 1)
	if err != nil {
		return 0, err
	}
	err = e.commit(ctx, func() error {
		to := topic.Position{Offset: min(offset, p.heldFrom()), Bytes: p.durableEnd.Bytes}
		if len(entries) > 0 {
			to.Bytes = entries[0].Start.Bytes
		}
		e.moveStart(p, to)
		start = p.Start.Offset
		return nil
	})
	return start, err
}

// sweep deletes the chunks that have left the log and have no pin. Doing that once a second, not
// at each ack, turns a busy queue's deletes into one range.
func (e *engine) sweep() {
	cutoff := e.now - producerMemory.Milliseconds()
	for t := range e.tended {
		if t.Deleted && !slices.ContainsFunc(t.partitions, (*partition).inUse) {
			e.set(ownedBy(topicRow, t.id), nil)
			e.dropTopic(t)
			continue
		}
		for _, p := range t.partitions {
			for _, id := range p.ForgetProducers(cutoff) {
				e.set(p.key(producerRow, id), nil)
			}
			if !p.NeedsSweep() {
				continue
			}
			passed, free := p.Sweep()
			if passed.First < passed.End {
				e.deleteRange(p.key(entryRow, passed.First), p.key(entryRow, passed.End))
			}
			for _, span := range free {
				e.deleteRange(p.key(chunkRow, span.First), p.key(chunkRow, span.End))
			}
			p.moved = true
			e.touchPartition(p)
		}
		if !t.Deleted && !slices.ContainsFunc(t.partitions, (*partition).needsTending) {
			delete(e.tended, t)
		}
	}
}

// needsTending is false if only a touch can give housekeeping work here.
func (p *partition) needsTending() bool {
	return p.touched || p.Start.Offset < p.End.Offset || p.HasProducers()
}

func (p *partition) inUse() bool { return p.touched || len(p.cursors) > 0 || !p.Empty() }

// dropTopic removes the rows of a topic that nothing needs, and that the open commit does not touch.
func (e *engine) dropTopic(t *topicState) {
	for _, kind := range []byte{partitionRow, epochsRow, chunkRow, entryRow, pinRow, producerRow, dedupRow} {
		e.deleteRange(ownedBy(kind, t.id), ownedBy(kind, t.id).end())
	}
	for _, p := range t.partitions {
		e.cache.forget(p)
	}
	delete(e.topicsByID, t.id)
	delete(e.tended, t)
}

func (e *engine) tend(t *topicState) {
	if e.topicsByID[t.id] == t {
		e.tended[t] = none{}
	}
}
