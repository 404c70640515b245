// Package log holds the events of a namespace: it appends them to partitions in chunks, reads them
// back through a cache, remembers their dedup keys, finds them by key, and lets them go by retention and compaction.
package log

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"waybill/internal/base/wait"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/cleanup"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/damage"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/store/tier"
)

// Log is the events of one load of a namespace. Here and in a Partition, methods that take a context
// take the namespace's lock themselves, and the others need it held.
type Log struct {
	commits *commit.Pipeline
	catalog *catalog.Catalog
	cleanup *cleanup.Queue
	// nonce is the random part of the ids that this load gives.
	nonce uint64
	// loadedAt is when the topics' meters began.
	loadedAt int64
	// topics also holds those that are hidden, or deleted but still needed.
	topics map[uint32]*Topic
	cache  *Cache
	// tier is nil without an archive.
	tier *tier.Store
	// serving is set by Start. Until then no commit ends, so damage is only reported.
	serving atomic.Bool
	damage  damage.Register

	// touched and filling belong to the open commit; sealed and ends to the one that is syncing.
	touched         []*Partition
	filling, sealed []*openChunk
	ends            []partitionEnd

	// dedupLocks holds, for each key in use, what is closed when it is free.
	dedupLocks map[dedupID]chan struct{}
	// unrevealedKeys are those of the publications that are not durable yet.
	unrevealedKeys map[dedupID]struct{}
	awaitedKeys    map[dedupID]*awaitedKey
	// trimming admits one at a time of those who move the starts of partitions.
	trimming sync.Mutex
	// tended holds the topics that retention may have work on, so that idle ones cost nothing.
	tended map[*Topic]struct{}
	// compacted holds the topics that ask for it. hasGaps is set once any partition has lost events to that, to erasure or to damage.
	compacted map[*Topic]struct{}
	hasGaps   atomic.Bool
	// erasing is the erasure under way, and erasures counts those that have ended.
	erasing  *Erasure
	erasures atomic.Uint64
	// toIndex holds the partitions whose key index may need work, and indexWake hurries that.
	toIndex   []*Partition
	indexWake chan struct{}
	// indexBytes is how much of key indexes the open commit has.
	indexBytes int
	// stretchEvents is the length at which a tail is closed.
	stretchEvents int64
}

// Topic is the partitions of one entry of the catalog.
type Topic struct {
	*catalog.TopicEntry
	partitions []*Partition
	// nextUnkeyed takes turns over the partitions for events with no key.
	nextUnkeyed int
	// fanOut is how many records each of the latest events made.
	fanOut int
	meter  *topic.Meter
	// dedupDisturbedAt is explained in dedup_expiry.go. Only the latest of all topics' is stored.
	dedupDisturbedAt int64
	watchers         map[*chan<- struct{}]struct{}
}

// New returns a log that follows the catalog's topics.
func New(commits *commit.Pipeline, settings *catalog.Catalog, tasks *cleanup.Queue, cache *Cache) *Log {
	l := &Log{
		commits: commits, catalog: settings, cleanup: tasks, nonce: commits.Random.Uint64N(1 << 49), // seven bytes as a varint
		topics: map[uint32]*Topic{}, cache: cache, indexWake: make(chan struct{}, 1), loadedAt: commits.Now,
		dedupLocks: map[dedupID]chan struct{}{}, unrevealedKeys: map[dedupID]struct{}{}, awaitedKeys: map[dedupID]*awaitedKey{},
		tended: map[*Topic]struct{}{}, compacted: map[*Topic]struct{}{},
	}
	settings.OnTopic = l.applySettings
	return l
}

func (l *Log) applySettings(entry *catalog.TopicEntry) {
	t := l.topics[entry.ID]
	if t == nil {
		t = &Topic{TopicEntry: entry, dedupDisturbedAt: l.commits.DedupDisturbedAt}
		l.topics[entry.ID] = t
	}
	for len(t.partitions) < t.Partitions {
		t.partitions = append(t.partitions, &Partition{Topic: t, Index: int32(len(t.partitions)), log: l})
	}
	for _, p := range t.partitions {
		p.keepNothingIfAsked()
	}
	if t.Deleted {
		t.wakeWatchers()
	}
	l.tended[t] = struct{}{}
	if delete(l.compacted, t); t.Compact && !t.Deleted {
		l.compacted[t] = struct{}{}
	}
}

// Load reads where each partition stands, and no events. The catalog has been loaded.
func (l *Log) Load(ctx context.Context) error {
	load := func(kind rows.Kind, restore func(p *Partition, k rows.Key, value []byte) error) error {
		return l.commits.Store.Decode(ctx, kind, func(k rows.Key, value []byte) error {
			if p := l.Partition(k.Owner(), k.Partition()); p != nil {
				return restore(p, k, value)
			}
			return rows.ErrOrphan
		})
	}
	return cmp.Or(
		l.damage.Load(ctx, l.commits),
		load(rows.Partition, func(p *Partition, _ rows.Key, value []byte) error {
			err := p.books.Decode(value)
			p.durableEnd, p.transactions.lastMarkers = p.books.End, p.books.Markers.BeforeEnd
			p.openIndex()
			l.hasGaps.Store(l.hasGaps.Load() || p.books.Gaps.Events > 0)
			return err
		}),
		load(rows.Stretches, func(p *Partition, _ rows.Key, value []byte) error { p.restoreIndex(value); return nil }),
		load(rows.Epochs, func(p *Partition, _ rows.Key, value []byte) error { return p.books.RestoreEpochs(value) }),
		load(rows.Pin, func(p *Partition, k rows.Key, value []byte) error {
			return p.books.RestorePin(int64(k.Last64()), value)
		}),
		load(rows.Producer, func(p *Partition, k rows.Key, value []byte) error {
			return p.books.RestoreProducer(int64(k.Last64()), value)
		}),
	)
}

// Start begins a new epoch, and applies retentions of zero. That must wait until each Hold is restored.
func (l *Log) Start() {
	l.serving.Store(true)
	// Readers of a topic learn the epoch, so it is stored at once: the clock may be set back before the next load.
	l.commits.Epoch = topic.NextEpoch(l.commits.Epoch, l.commits.Now)
	if topics, _ := l.catalog.Count(); topics > 0 {
		l.commits.SaveCounters()
	}
	for _, t := range l.topics {
		l.applySettings(t.TopicEntry)
	}
}

// Stop wakes those who wait for events, and leaves the cache to others.
func (l *Log) Stop() {
	for _, t := range l.topics {
		for _, p := range t.partitions {
			l.cache.forget(p)
			p.forgetTail(p.NextOffset())
		}
		t.wakeWatchers()
	}
}

// Topic returns the log of an entry of the catalog.
func (l *Log) Topic(entry *catalog.TopicEntry) *Topic { return l.topics[entry.ID] }

// Partition returns nil if there is no such partition.
func (l *Log) Partition(topicID uint32, index int32) *Partition {
	if t := l.topics[topicID]; t != nil && index >= 0 && int(index) < len(t.partitions) {
		return t.partitions[index]
	}
	return nil
}

// PartitionOf returns the partition that an event was put in, or nil if that is gone.
func (l *Log) PartitionOf(id event.ID) *Partition { return l.Partition(id.Topic, id.Partition) }

// All returns the topic's partitions, which the caller must not change.
func (t *Topic) All() []*Partition { return t.partitions }

// Rotate has events with no key go to the next partition.
func (t *Topic) Rotate() { t.nextUnkeyed++ }

// PartitionFor is where Kafka's Java client would put an event with that key.
func (t *Topic) PartitionFor(key []byte) *Partition {
	if len(key) == 0 || len(t.partitions) == 1 {
		return t.partitions[t.nextUnkeyed%len(t.partitions)]
	}
	return t.partitions[topic.ForKey(key, len(t.partitions))]
}

func (t *Topic) wakeWatchers() {
	for wake := range t.watchers {
		wait.Wake(*wake)
	}
}
