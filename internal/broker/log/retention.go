package log

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"math"
	"slices"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/store"
)

// Hold keeps retention from passing an offset, for a reader that has yet to get there.
type Hold struct {
	From      int64
	partition *Partition
}

// Hold holds the whole log, until its From is raised.
func (p *Partition) Hold() *Hold {
	p.holds = append(p.holds, &Hold{partition: p})
	return p.holds[len(p.holds)-1]
}

// Release ends the hold.
func (h *Hold) Release() {
	p := h.partition
	p.holds = slices.DeleteFunc(p.holds, func(other *Hold) bool { return other == h })
	p.keepNothingIfAsked()
}

// heldFrom is the offset that retention may not pass.
func (p *Partition) heldFrom() int64 {
	offset := p.durableEnd.Offset
	for _, h := range p.holds {
		offset = min(offset, h.From)
	}
	return offset
}

// keepNothingIfAsked applies a retention of zero, which needs no look at the store.
func (p *Partition) keepNothingIfAsked() {
	if p.Topic.Retention.Age == 0 && len(p.holds) == 0 {
		p.books.Start, p.books.Gaps, p.books.Markers.BeforeStart, p.oldestAt = p.durableEnd, topic.Gaps{}, p.transactions.lastMarkers, 0
	}
}

// ApplyRetention moves the start of every log past what has expired, and deletes the chunks that nothing needs.
func (l *Log) ApplyRetention(ctx context.Context) error {
	l.trimming.Lock()
	defer l.trimming.Unlock()
	var aging []*Partition
	err := l.eachTended(func(t *Topic) {
		for _, p := range t.partitions {
			if p.books.Start.Offset < p.heldFrom() && p.limits(l.commits.Now).Expired(topic.Entry{Start: p.books.Start, Time: p.oldestAt}) {
				aging = append(aging, p)
			}
		}
	})
	for _, p := range aging {
		err = cmp.Or(err, l.applyRetention(ctx, p))
	}
	return cmp.Or(err, l.eachTended(l.sweep))
}

func (l *Log) eachTended(visit func(*Topic)) error { return l.eachOf(l.tended, visit) }

// eachOf visits a set of topics under the lock, which it lets go of between slices of them.
func (l *Log) eachOf(set map[*Topic]struct{}, visit func(*Topic)) error {
	return l.eachIn(maps.Keys(set), visit)
}

// eachIn is eachOf for a sequence, which it reads under the lock.
func (l *Log) eachIn(all iter.Seq[*Topic], visit func(*Topic)) error {
	const slicePartitions = 1024
	topics, err := commit.View(l.commits, func() ([]*Topic, error) {
		return slices.Collect(all), nil
	})
	for err == nil && len(topics) > 0 {
		err = l.commits.Locked(func() error {
			for visited := 0; visited < slicePartitions && len(topics) > 0; topics = topics[1:] {
				if t := topics[0]; l.topics[t.ID] == t {
					visit(t)
					visited += len(t.partitions)
				}
			}
			return nil
		})
	}
	return err
}

func (p *Partition) limits(now int64) topic.Limits {
	retention := p.Topic.Retention
	limits := topic.Limits{Cutoff: now - retention.Age.Milliseconds(), MaxBytes: retention.Bytes, End: p.durableEnd}
	limits.End.Bytes -= p.books.Gaps.Bytes
	if retention.Age == catalog.Forever {
		limits.Cutoff = math.MinInt64
	}
	return limits
}

// entries returns the descriptions of some chunks, from the one that holds offset.
func (p *Partition) entries(ctx context.Context, offset int64, limit int) ([]topic.Entry, error) {
	found, err := p.log.commits.Store.Scan(ctx, store.Range{
		From: p.key(rows.ChunkEntry, offset), To: p.rowsOf(rows.ChunkEntry).End(), MaxRows: limit, MaxBytes: 256 << 10,
	})
	entries := make([]topic.Entry, len(found))
	for i, row := range found {
		// One that ends before its key would keep a walk from ever getting past it.
		if entries[i], err = topic.DecodeEntry(row.Value); err != nil || entries[i].End.Offset <= offset {
			return nil, errs.Damaged("the index of topic %d, partition %d is malformed", p.Topic.ID, p.Index)
		}
	}
	return entries, err
}

func (l *Log) applyRetention(ctx context.Context, p *Partition) error {
	for limit, more := 16, true; more; limit = min(4*limit, 4096) {
		entries, err := p.entries(ctx, p.boundsNow().Start, limit)
		if err != nil {
			return err
		}
		more = len(entries) > 0
		err = l.commits.Locked(func() error {
			held := p.heldFrom()
			for _, entry := range entries {
				if entry.End.Offset > held || !p.limits(l.commits.Now).Expired(entry) {
					p.oldestAt, more = entry.Time, false
					break
				}
				p.moveStart(entry.End, topic.Gaps{Removed: p.books.Gaps.Minus(entry.Removed)}, entry.MarkersBeforeEnd)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// moveStart takes the gaps that are left from there on, and the markers just before there.
func (p *Partition) moveStart(to topic.Position, gaps topic.Gaps, markers int64) {
	if to.Offset > p.books.Start.Offset {
		p.books.Start, p.books.Gaps, p.books.Markers.BeforeStart, p.oldestAt, p.moved = to, gaps, markers, 0, true
		p.touch()
	}
}

// Truncate moves the start of the log up to offset, as retention does, and returns the new
// start. That is short of offset while a replay has yet to pass there.
func (ls Logs) Truncate(ctx context.Context, topicName string, partition int32, offset int64) (start int64, _ error) {
	p, bounds, err := ls.find(topicName, partition)
	if err != nil {
		return 0, err
	}
	if offset < 0 || offset > bounds.End {
		return 0, errs.ErrOffsetOutOfRange
	}
	l := p.log
	l.trimming.Lock()
	defer l.trimming.Unlock()
	l.commits.Lock()
	offset = min(offset, p.heldFrom())
	l.commits.Unlock()
	entries, err := p.entries(ctx, offset, 1)
	if err != nil {
		return 0, err
	}
	gaps, err := p.gapsFrom(ctx, offset)
	if err != nil {
		return 0, err
	}
	err = l.commits.Apply(ctx, func() error {
		to := topic.Position{Offset: offset, Bytes: p.durableEnd.Bytes}
		if len(entries) > 0 {
			to.Bytes = entries[0].Start.Bytes
		}
		if offset <= p.heldFrom() {
			p.moveStart(to, gaps, max(offset-p.durableEnd.Offset+p.transactions.lastMarkers, 0))
		}
		start = p.books.Start.Offset
		return nil
	})
	return start, err
}

// DeleteTopic is the catalog's DeleteTopic that counts the events in the log as it acts, with those that are still
// on their way to disk. allow, if it is set, is given that count under the lock, and can refuse.
func (ls Logs) DeleteTopic(ctx context.Context, name string, ifUnused bool, allow func(events int64) error) error {
	l := ls.Current()
	return l.catalog.DeleteTopic(ctx, name, ifUnused, func(entry *catalog.TopicEntry) error {
		if allow == nil {
			return nil
		}
		var events int64
		for _, p := range l.Topic(entry).partitions {
			bounds := p.Bounds()
			if entry.Retention.Age != 0 { // Otherwise the log would not have kept them.
				bounds.End = p.NextOffset()
			}
			events += bounds.Events()
		}
		return allow(events)
	})
}

// sweep deletes the chunks that have left the log and have no pin. Doing that once a second, not
// at each ack, turns a busy queue's deletes into one range.
func (l *Log) sweep(t *Topic) {
	cutoff := l.commits.Now - producerMemory.Milliseconds()
	if t.Deleted && !slices.ContainsFunc(t.partitions, (*Partition).inUse) {
		l.catalog.ForgetTopic(t.TopicEntry)
		l.Drop(t)
		return
	}
	for _, p := range t.partitions {
		for _, id := range p.books.ForgetProducers(cutoff) {
			l.commits.Set(p.key(rows.Producer, id), nil)
		}
		if !p.books.NeedsSweep() {
			continue
		}
		passed, free := p.books.Sweep()
		if passed.First < passed.End {
			l.commits.DeleteRange(p.key(rows.ChunkEntry, passed.First), p.key(rows.ChunkEntry, passed.End))
		}
		p.sweepAborts()
		for _, span := range free {
			l.commits.DeleteRange(p.key(rows.Chunk, span.First), p.key(rows.Chunk, span.End))
		}
		p.moved = true
		p.touch()
	}
	if !t.Deleted && !slices.ContainsFunc(t.partitions, (*Partition).needsTending) {
		delete(l.tended, t)
	}
}

// needsTending is false if only a touch can give retention work here.
func (p *Partition) needsTending() bool {
	return p.touched || p.books.Start.Offset < p.books.End.Offset || p.books.HasProducers()
}

func (p *Partition) inUse() bool { return p.touched || len(p.holds) > 0 || !p.books.Empty() }

// Touched reports whether the open commit has rows of the topic, which Drop would not reach.
func (t *Topic) Touched() bool {
	return slices.ContainsFunc(t.partitions, func(p *Partition) bool { return p.touched })
}

// Drop removes the rows of a topic that nothing needs.
func (l *Log) Drop(t *Topic) {
	l.commits.DeleteOwned(t.ID, rows.Partition, rows.Epochs, rows.Chunk, rows.ChunkEntry, rows.Pin, rows.Producer, rows.Dedup)
	if slices.ContainsFunc(t.partitions, (*Partition).hasTransactions) {
		l.commits.DeleteOwned(t.ID, rows.OpenTransaction, rows.Abort)
	}
	if slices.ContainsFunc(t.partitions, func(p *Partition) bool { return !p.keys.Empty() }) {
		l.commits.DeleteOwned(t.ID, rows.Stretches, rows.IndexBlock)
	}
	for _, p := range t.partitions {
		l.cache.forget(p)
		p.forgetTail(p.NextOffset())
	}
	delete(l.topics, t.ID)
	delete(l.tended, t)
}
