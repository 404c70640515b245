package log

import (
	"cmp"
	"context"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Logs is a namespace's logs, for callers that do not hold its lock.
type Logs struct{ Current func() *Log }

// withTopic runs use under the lock.
func (ls Logs) withTopic(name string, use func(*Topic)) error {
	l := ls.Current()
	return l.commits.Locked(func() error {
		entry, err := l.catalog.Topic(name)
		if err == nil {
			use(l.Topic(entry))
		}
		return err
	})
}

func (ls Logs) find(topic string, index int32) (p *Partition, bounds Bounds, _ error) {
	err := ls.withTopic(topic, func(t *Topic) {
		if index >= 0 && int(index) < len(t.partitions) {
			p, bounds = t.partitions[index], t.partitions[index].Bounds()
		}
	})
	if err == nil && p == nil {
		err = errs.NoPartition(topic, index)
	}
	return p, bounds, err
}

// Partitions returns the bounds of each partition of a topic.
func (ls Logs) Partitions(topic string) (all []Bounds, _ error) {
	err := ls.withTopic(topic, func(t *Topic) { all = t.bounds() })
	return all, err
}

func (t *Topic) bounds() []Bounds {
	all := make([]Bounds, len(t.partitions))
	for i, p := range t.partitions {
		all[i] = p.Bounds()
	}
	return all
}

// FanOut is how many subscriptions a topic's latest events reached, and at least one.
func (ls Logs) FanOut(topic string) (n int) {
	_ = ls.withTopic(topic, func(t *Topic) { n = t.fanOut })
	return max(n, 1)
}

// maxDecodedRatio ends a read of tiny events, which take far more memory than their size says.
const maxDecodedRatio = 2

// Read returns whole batches, from the one that holds offset, until they add up to maxBytes or their
// decoded events to more; at least one unless offset is End.
// The first may begin before offset, and any may have gaps or be empty. Outside the bounds it gives
// the bounds and ErrOffsetOutOfRange. A missing partition is ErrNotFound.
func (ls Logs) Read(ctx context.Context, topic string, partition int32, offset int64, maxBytes int) ([]*event.Batch, Bounds, error) {
	p, bounds, err := ls.find(topic, partition)
	if err != nil {
		return nil, bounds, err
	}
	return p.read(ctx, bounds, offset, bounds.End, maxBytes)
}

// read is Read for the batches that start before end.
func (p *Partition) read(ctx context.Context, bounds Bounds, offset, end int64, maxBytes int) ([]*event.Batch, Bounds, error) {
	if offset < bounds.Start || offset > bounds.End {
		return nil, bounds, errs.ErrOffsetOutOfRange
	}
	var batches []*event.Batch
	bytes, decodedBytes := 0, 0
	full := func() bool { return bytes > 0 && (bytes >= maxBytes || decodedBytes/maxDecodedRatio >= maxBytes) }
	for offset < end && !full() {
		chunk, err := p.retainedChunk(ctx, offset)
		switch {
		case chunk == nil && len(batches) > 0:
			return batches, bounds, nil // the next read will tell why
		case chunk == nil:
			return nil, p.boundsNow(), cmp.Or(err, errs.ErrOffsetOutOfRange)
		}
		// A Kafka consumer that is told of an abort drops its producer's batches up to the marker, or else to the end of the answer.
		last := p.mayHaveLostAbort(chunk)
		for _, batch := range chunk.From(offset) {
			batches, offset = append(batches, batch), batch.End()
			if batch.Kafka == nil {
				decodedBytes += batch.Held() * event.StructBytes
			}
			if bytes += batch.Size(); full() || offset >= end {
				break
			}
		}
		if last {
			break
		}
	}
	return batches, bounds, nil
}

// retainedChunk returns nil, and no error, only if retention has passed the offset meanwhile.
func (p *Partition) retainedChunk(ctx context.Context, offset int64) (*event.Chunk, error) {
	chunk, err := p.ChunkAt(ctx, offset, 16*chunkEvents)
	if err == nil && chunk == nil && offset >= p.boundsNow().Start {
		err = p.Missing(offset)
	}
	return chunk, err
}

// Watch sends on wake, without blocking, whenever the topic has new durable events or is deleted,
// and when the namespace stops.
func (ls Logs) Watch(topic string, wake chan<- struct{}) (stop func(), _ error) {
	err := ls.withTopic(topic, func(t *Topic) {
		if t.watchers == nil {
			t.watchers = map[*chan<- struct{}]struct{}{}
		}
		t.watchers[&wake] = struct{}{}
		commits := t.partitions[0].log.commits
		stop = func() {
			commits.Lock()
			defer commits.Unlock()
			delete(t.watchers, &wake)
		}
	})
	return stop, err
}

// Event returns a stored event and its topic's name, or ErrNotFound.
func (ls Logs) Event(ctx context.Context, id event.ID) (*event.Event, string, error) {
	l := ls.Current()
	if err := l.commits.Err(); err != nil {
		return nil, "", err
	}
	ev, topic, err := l.Kept(ctx, &Reader{}, id)
	if err == nil && ev == nil {
		err = errs.NotFound("event", id.String())
	}
	return ev, topic, err
}

// EventBytesNear is the average size of the events in the partition that holds an id.
func (ls Logs) EventBytesNear(id event.ID) int {
	l := ls.Current()
	l.commits.Lock()
	defer l.commits.Unlock()
	if p := l.PartitionOf(id); p != nil {
		return p.Bounds().EventBytes()
	}
	return 0
}

// Mark is a point after every event published so far.
func (ls Logs) Mark() (uint64, error) {
	commits := ls.Current().commits
	return commit.View(commits, func() (uint64, error) { return commits.NextSeq, nil })
}

// Epoch numbers the present load of the namespace. Each is higher than any before, also after a restore.
func (ls Logs) Epoch() int32 { return ls.Current().commits.Epoch }

// Epochs describes a partition's durable log.
func (ls Logs) Epochs(topicName string, partition int32) (topic.Epochs, error) {
	p, _, err := ls.find(topicName, partition)
	if err != nil {
		return topic.Epochs{}, err
	}
	commits := p.log.commits
	return commit.View(commits, func() (topic.Epochs, error) { return p.books.Epochs(commits.Epoch, p.durableEnd.Offset), nil })
}
