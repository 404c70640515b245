package broker

import (
	"cmp"
	"context"
	"time"

	"waybill/internal/event"
	"waybill/internal/topic"
)

// Bounds describes a partition's durable, retained log: offsets from Start up to, not including, End.
type Bounds struct {
	Start, End int64
	Bytes      int64
}

func (p *partition) bounds() Bounds {
	return Bounds{Start: p.Start.Offset, End: p.durableEnd.Offset, Bytes: p.durableEnd.Bytes - p.Start.Bytes}
}

// bounds takes the lock.
func (e *engine) bounds(p *partition) Bounds {
	e.mu.Lock()
	defer e.mu.Unlock()
	return p.bounds()
}

// Partitions returns the bounds of each partition of a topic.
func (n *Namespace) Partitions(topic string) ([]Bounds, error) {
	return view(n, func(e *engine) (all []Bounds, _ error) {
		t, err := e.topic(topic)
		if err != nil {
			return nil, err
		}
		all = make([]Bounds, len(t.partitions))
		for i, p := range t.partitions {
			all[i] = p.bounds()
		}
		return all, nil
	})
}

func (n *Namespace) findPartition(topic string, index int32) (e *engine, p *partition, bounds Bounds, err error) {
	bounds, err = view(n, func(current *engine) (Bounds, error) {
		e = current
		t, err := e.topic(topic)
		if err != nil {
			return Bounds{}, err
		}
		if p = e.partitionByID(t.id, index); p == nil {
			return Bounds{}, notFoundPartition(t, index)
		}
		return p.bounds(), nil
	})
	return e, p, bounds, err
}

// ReadLog returns whole batches, from the one that holds offset, until they add up to maxBytes; at
// least one unless offset is End. The first may begin before offset. Outside the bounds it gives
// the bounds and ErrOffsetOutOfRange. A missing partition is ErrNotFound.
func (n *Namespace) ReadLog(ctx context.Context, topic string, partition int32, offset int64, maxBytes int) ([]*event.Batch, Bounds, error) {
	e, p, bounds, err := n.findPartition(topic, partition)
	if err != nil {
		return nil, bounds, err
	}
	if offset < bounds.Start || offset > bounds.End {
		return nil, bounds, ErrOffsetOutOfRange
	}
	var batches []*event.Batch
	for bytes := 0; offset < bounds.End && (bytes < maxBytes || bytes == 0); {
		chunk, err := e.retainedChunk(ctx, p, offset)
		switch {
		case chunk == nil && len(batches) > 0:
			return batches, bounds, nil // the next read will tell why
		case chunk == nil:
			return nil, e.bounds(p), cmp.Or(err, ErrOffsetOutOfRange)
		}
		for _, batch := range chunk.From(offset) {
			batches, offset = append(batches, batch), batch.End()
			if bytes += batch.Size(); bytes >= maxBytes {
				break
			}
		}
	}
	return batches, bounds, nil
}

// retainedChunk returns nil, and no error, only if retention has passed the offset meanwhile.
func (e *engine) retainedChunk(ctx context.Context, p *partition, offset int64) (*event.Chunk, error) {
	chunk, err := e.chunkAt(ctx, p, offset, 256)
	if err == nil && chunk == nil && offset >= e.bounds(p).Start {
		err = missingEvent(p, offset)
	}
	return chunk, err
}

// WatchLog sends on wake, without blocking, whenever the topic has new durable events or is
// deleted, and when the namespace stops.
func (n *Namespace) WatchLog(topic string, wake chan<- struct{}) (stop func(), err error) {
	return view(n, func(e *engine) (func(), error) {
		t, err := e.topic(topic)
		if err != nil {
			return nil, err
		}
		if t.watchers == nil {
			t.watchers = map[*chan<- struct{}]none{}
		}
		t.watchers[&wake] = none{}
		return func() {
			n.mu.Lock()
			defer n.mu.Unlock()
			delete(t.watchers, &wake)
		}, nil
	})
}

// OffsetAt is the first retained offset published at or after t by the server's clock, or End.
func (n *Namespace) OffsetAt(ctx context.Context, topic string, partition int32, t time.Time) (int64, error) {
	e, p, bounds, err := n.findPartition(topic, partition)
	if err != nil {
		return 0, err
	}
	return e.offsetAt(ctx, p, bounds, t.UnixMilli())
}

func (e *engine) offsetAt(ctx context.Context, p *partition, bounds Bounds, unixMilli int64) (int64, error) {
	if unixMilli <= 0 {
		return bounds.Start, nil
	}
	reaches := func(entry topic.Entry) bool { return entry.Time >= unixMilli }
	ev, err := e.firstEvent(ctx, p, bounds, reaches, reaches, func(ev *event.Event) bool { return ev.Time >= unixMilli })
	if ev == nil {
		return bounds.End, err
	}
	return ev.ID.Offset, nil
}

// FirstProducedAt is the first retained event whose ProducedAt (its Time, if that is zero) is at
// least unixMilli, or nil.
func (n *Namespace) FirstProducedAt(ctx context.Context, topicName string, partition int32, unixMilli int64) (*event.Event, error) {
	e, p, bounds, err := n.findPartition(topicName, partition)
	if err != nil {
		return nil, err
	}
	return e.firstEvent(ctx, p, bounds,
		func(entry topic.Entry) bool { return entry.ProducedSoFar >= unixMilli },
		func(entry topic.Entry) bool { return entry.ProducedAt >= unixMilli },
		func(ev *event.Event) bool { return producedAt(ev) >= unixMilli })
}

// LatestProduced is the first retained event with the highest such time, or nil.
func (n *Namespace) LatestProduced(ctx context.Context, topicName string, partition int32) (*event.Event, error) {
	e, p, bounds, err := n.findPartition(topicName, partition)
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	latest := p.LatestProducedAt
	e.mu.Unlock()
	best, err := n.FirstProducedAt(ctx, topicName, partition, latest)
	if best != nil || err != nil {
		return best, err
	}
	// Retention has taken the event with the highest time of all, so every chunk is a candidate.
	_, err = e.firstEvent(ctx, p, bounds,
		func(topic.Entry) bool { return true },
		func(entry topic.Entry) bool { return best == nil || entry.ProducedAt > producedAt(best) },
		func(ev *event.Event) bool {
			if best == nil || producedAt(ev) > producedAt(best) {
				best = ev
			}
			return false
		})
	return best, err
}

// firstEvent returns the first event within bounds that matches, or nil. It bisects to the first
// chunk for which reached holds, as it must for all later ones, and from there opens the chunks
// that mayHold one.
func (e *engine) firstEvent(ctx context.Context, p *partition, bounds Bounds,
	reached, mayHold func(topic.Entry) bool, matches func(*event.Event) bool,
) (*event.Event, error) {
	offset := bounds.Start
	for high := bounds.End; offset < high; {
		middle := (offset + high) / 2
		entries, err := e.entries(ctx, p, middle, 1)
		switch {
		case err != nil:
			return nil, err
		case len(entries) == 0 || reached(entries[0]):
			high = middle
		default:
			offset = entries[0].End.Offset
		}
	}
	for offset < bounds.End {
		entries, err := e.entries(ctx, p, offset, 64)
		if err != nil || len(entries) == 0 {
			return nil, err
		}
		for _, entry := range entries {
			offset = max(offset, entry.Start.Offset)
			if offset < bounds.End && mayHold(entry) {
				if ev, err := e.firstInChunk(ctx, p, offset, matches); ev != nil || err != nil {
					return ev, err
				}
			}
			offset = entry.End.Offset
		}
	}
	return nil, nil
}

func (e *engine) firstInChunk(ctx context.Context, p *partition, offset int64, matches func(*event.Event) bool) (*event.Event, error) {
	chunk, err := e.chunkAt(ctx, p, offset, 1)
	for ; chunk != nil && offset < chunk.End(); offset++ {
		ev, err := chunk.At(offset)
		if err != nil {
			return nil, damaged("%v", err)
		}
		if matches(ev) {
			return ev, nil
		}
	}
	return nil, err
}

// Event returns a stored event and its topic's name, or ErrNotFound.
func (n *Namespace) Event(ctx context.Context, id event.ID) (*event.Event, string, error) {
	e, err := n.current()
	if err != nil {
		return nil, "", err
	}
	ev, topic, err := e.keptEvent(ctx, &eventReader{engine: e}, id)
	if err == nil && ev == nil {
		err = notFound("event", id.String())
	}
	return ev, topic, err
}

// keptEvent returns nil if there is no such event, or it is neither retained nor pinned.
func (e *engine) keptEvent(ctx context.Context, reader *eventReader, id event.ID) (_ *event.Event, topic string, _ error) {
	e.mu.Lock()
	p := e.partitionOf(id)
	kept := p != nil && id.Offset < p.durableEnd.Offset && p.Keeps(id.Offset)
	if p != nil {
		topic = p.topic.Name
	}
	e.mu.Unlock()
	if !kept {
		return nil, topic, nil
	}
	ev, err := reader.read(ctx, p, id.Offset, 0)
	if ev == nil || ev.ID != id {
		return nil, topic, err
	}
	return ev, topic, nil
}

// Epochs says which load of the namespace wrote each part of a log.
type Epochs = topic.Epochs

// Epoch numbers the present load of the namespace. Each is higher than any before, also after a restore.
func (n *Namespace) Epoch() int32 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.engine.epoch
}

// Epochs describes a partition's durable log.
func (n *Namespace) Epochs(topic string, partition int32) (Epochs, error) {
	e, p, _, err := n.findPartition(topic, partition)
	if err != nil {
		return Epochs{}, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return p.Epochs(e.epoch, p.durableEnd.Offset), nil
}
