package log

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/keyindex"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Erasure selects the events to erase, whether they are retained or only pinned, and whatever has become of their transactions.
type Erasure struct {
	Key []byte
	// Topics is empty for all, which includes the hidden and the deleted ones.
	Topics []string
	// Before is a Mark. An event published since stays, unless it is an earlier one's forwarded copy.
	Before uint64
	// Also names events that go although they have another key.
	Also []event.ID
}

// Covers reports whether the erasure reaches into a topic.
func (e *Erasure) Covers(topic string) bool {
	return len(e.Topics) == 0 || slices.Contains(e.Topics, topic)
}

func (e *Erasure) takes(id event.ID, key []byte, deaths []event.Death) bool {
	if !bytes.Equal(key, e.Key) {
		return slices.Contains(e.Also, id)
	}
	return id.Seq < e.Before || slices.ContainsFunc(deaths, func(d event.Death) bool { return d.Event.Seq < e.Before })
}

// Erasing reports whether an erasure under way takes the event, which must then get no new record or copy.
func (p *Partition) Erasing(ev *event.Event) bool {
	e := p.log.erasing
	return e != nil && e.Covers(p.Topic.Name) && e.takes(ev.ID, ev.Key, ev.Deaths)
}

// Erasures counts those that have ended. An event that was read at a lower count may be gone. It needs no lock.
func (p *Partition) Erasures() uint64 { return p.log.erasures.Load() }

// CountErasure counts the events that an erasure would take.
func (ls Logs) CountErasure(ctx context.Context, e *Erasure) (count int64, _ error) {
	err := ls.Current().eachErased(ctx, e, func(_ *Partition, ids []event.ID) error {
		count += int64(len(ids))
		return nil
	})
	return count, err
}

// Erase removes events from their chunks and from the key index. release is given each slice of them
// first, and must durably settle their records. If it is cut short, a second call does the rest.
func (l *Log) Erase(ctx context.Context, e *Erasure, c *Compactor, x *Indexer, release func([]event.ID) error) error {
	// A pass of compaction would write back what it had read before.
	if err := acquire(ctx, c.busy); err != nil {
		return err
	}
	defer func() { <-c.busy }()
	l.commits.Lock()
	l.erasing = e
	l.commits.Unlock()
	defer func() {
		l.commits.Lock()
		defer l.commits.Unlock()
		l.erasing = nil
		l.erasures.Add(1)
	}()
	err := l.eachErased(ctx, e, func(p *Partition, ids []event.ID) error {
		offsets := make([]int64, len(ids))
		for i, id := range ids {
			offsets[i] = id.Offset
		}
		err := release(ids)
		for len(offsets) > 0 && err == nil {
			began := time.Now()
			if offsets, err = p.cut(ctx, offsets); len(offsets) > 0 {
				wait.Sleep(ctx, min(time.Since(began), time.Second)) // Publishers keep half of the commits.
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	// No search finds the chunks that have left the log and wait for a sweep.
	return cmp.Or(l.ApplyRetention(ctx), x.forget(ctx, e), l.commits.Barrier(ctx))
}

// erasedAtOnce bounds a slice of an erasure.
const erasedAtOnce = 4096

// partitionsUnder lists those that an erasure covers.
func (l *Log) partitionsUnder(e *Erasure, wanted func(*Partition) bool) (partitions []*Partition, _ error) {
	err := l.eachIn(maps.Values(l.topics), func(t *Topic) {
		for _, p := range t.partitions {
			if e.Covers(t.Name) && wanted(p) {
				partitions = append(partitions, p)
			}
		}
	})
	return partitions, err
}

// eachErased goes through each partition from its oldest event on. So in a compacted topic, an older
// value of the key never outlasts the one that replaced it.
func (l *Log) eachErased(ctx context.Context, e *Erasure, visit func(*Partition, []event.ID) error) error {
	if len(e.Key) == 0 { // It would match every event that has none.
		return errs.Invalid("an erasure needs a key")
	}
	if err := l.commits.Barrier(ctx); err != nil {
		return err
	}
	partitions, err := l.partitionsUnder(e, func(p *Partition) bool { return p.keptFrom() < p.durableEnd.Offset })
	for i := 0; i < len(partitions) && err == nil; i++ {
		err = partitions[i].eachErased(ctx, e, visit)
	}
	return err
}

func (p *Partition) eachErased(ctx context.Context, e *Erasure, visit func(*Partition, []event.ID) error) error {
	places, err := p.placesToErase(ctx, e)
	var ids []event.ID
	var visitErr error
	take := func(b *event.Batch, k keyed) bool {
		var deaths []event.Death
		if b.Kafka == nil && k.ID.Seq >= e.Before {
			events, _ := b.EventsFrom(k.ID.Offset) // Only unpacking Kafka can fail.
			deaths = events[0].Deaths
		}
		if !b.Marker() && e.takes(k.ID, k.key, deaths) {
			if ids = append(ids, k.ID); len(ids) == erasedAtOnce {
				visitErr, ids = visit(p, ids), nil
			}
		}
		return visitErr == nil
	}
	for i := 0; i < len(places) && err == nil; i++ {
		err = p.walkKeys(ctx, places[i], take)
		err = cmp.Or(visitErr, err)
	}
	if err != nil || len(ids) == 0 {
		return err
	}
	return visit(p, ids)
}

func (p *Partition) placesToErase(ctx context.Context, e *Erasure) (topic.Spans, error) {
	places, err := p.placesOf(ctx, event.HashKey(e.Key), topic.Span{End: p.boundsNow().End}, maxPlaces)
	if err != nil {
		return nil, err
	}
	for _, id := range e.Also {
		if p.Has(id) {
			places = append(places, topic.Span{First: id.Offset, End: id.Offset + 1})
		}
	}
	// If the log starts inside a chunk, that chunk still has the events before the start.
	start := p.boundsNow().Start
	first, err := p.entries(ctx, start, 1)
	if len(first) > 0 {
		places = append(places, topic.Span{First: first[0].Start.Offset, End: start})
	}
	if err != nil {
		return nil, err
	}
	// A replay may have pinned all of such a chunk after the index had left its first events out. Any pin that retention has passed may be that one.
	retains, err := commit.View(p.log.commits, func() (bool, error) { return p.Topic.Retention.Age != 0, nil })
	if retains {
		var v indexView
		v, err = p.viewIndex()
		places = append(places, v.kept.Within(topic.Span{End: start})...)
	}
	return topic.Union(places), err
}

// forget drops each stretch that has a posting of the key, also of an event that had gone before. The
// stretch becomes a hole, which is indexed again from the events that are left.
func (x *Indexer) forget(ctx context.Context, e *Erasure) error {
	if err := acquire(ctx, x.busy); err != nil {
		return err
	}
	defer func() { <-x.busy }()
	l := x.log
	partitions, err := l.partitionsUnder(e, func(p *Partition) bool { return !p.keys.Empty() })
	err = cmp.Or(err, l.commits.Barrier(ctx))
	for i := 0; i < len(partitions) && err == nil; i++ {
		err = partitions[i].forgetPostings(ctx, keyindex.PrefixOf(event.HashKey(e.Key)))
	}
	return err
}

func (p *Partition) forgetPostings(ctx context.Context, prefix keyindex.Prefix) error {
	commits := p.log.commits
	commits.Lock()
	directory := p.keys.Directory
	commits.Unlock()
	var doomed []keyindex.Stretch
	for _, s := range directory.Stretches {
		if s.Blocks == 0 {
			continue
		}
		stored, err := commits.Store.Get(ctx, p.blockKey(s.ID, keyindex.BlockOf(prefix.Bucket(), s.Blocks)))
		if err != nil {
			return err
		}
		posted := false
		block, err := keyindex.DecodeBlock(stored[0])
		if err == nil {
			err = block.Each(prefix.Bucket(), []keyindex.Prefix{prefix}, func(keyindex.Prefix, keyindex.Run) { posted = true })
		}
		if posted || err != nil {
			doomed = append(doomed, s)
		}
	}
	if len(doomed) == 0 && !directory.Strays {
		return nil
	}
	// If the partition is on its way out, all its blocks go with it.
	if err := p.dropStretches(doomed); err != nil && p.inLog() {
		return err
	}
	return commits.Locked(func() error { p.queueIndexing(); return nil })
}
