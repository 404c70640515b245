package log

import (
	"cmp"
	"slices"
	"time"

	"waybill/internal/broker/commit"
)

// progress is what an operator is told of a partition's compaction. The namespace's lock guards it, and it is not stored.
type progress struct {
	// dueSince is when compaction became due, or was first put off by a replay. It is zero if it owes nothing.
	dueSince int64
	// failure is why the last pass failed, or nil.
	failure error
}

// CompactionState says what a partition's compaction is doing, or waits for.
type CompactionState string

// The states, of which a partition is in the first that applies.
const (
	CompactionFailing        CompactionState = "failing"
	CompactionAwaitsReplay   CompactionState = "waiting_for_replay"
	CompactionDue            CompactionState = "due"
	CompactionAwaitsCommit   CompactionState = "waiting_for_transaction"
	CompactionAwaitsChanges  CompactionState = "waiting_for_changes"
	CompactionAwaitsDelivery CompactionState = "waiting_for_deliveries"
	CompactionDone           CompactionState = "done"
)

// CompactionProgress describes one partition of a compacted topic.
type CompactionProgress struct {
	Topic     string
	Partition int32
	State     CompactionState
	// DirtyBytes is the size of the events that no pass has seen yet.
	DirtyBytes int64
	// DueSince is zero unless a pass is due, failing or put off by a replay.
	DueSince time.Time
	Failure  error
}

func (p *Partition) awaitsReplay() bool {
	held := p.heldFrom()
	return held < p.durableEnd.Offset && held <= max(p.books.Dirty().Offset, p.books.Compaction.Goal-1)
}

func (p *Partition) compactionProgress() CompactionProgress {
	dirty := p.books.Dirty()
	c := CompactionProgress{
		Topic: p.Topic.Name, Partition: p.Index, State: CompactionDone, DirtyBytes: p.durableEnd.Bytes - dirty.Bytes,
		DueSince: commit.TimeOf(p.progress.dueSince), Failure: p.progress.failure,
	}
	switch {
	case c.Failure != nil:
		c.State = CompactionFailing
	case p.awaitsReplay():
		c.State = CompactionAwaitsReplay
	case p.progress.dueSince != 0:
		c.State = CompactionDue
	case p.stableOffset() < p.durableEnd.Offset && p.stableOffset() <= dirty.Offset:
		c.State = CompactionAwaitsCommit
	case dirty.Offset < p.durableEnd.Offset:
		c.State = CompactionAwaitsChanges
	case p.books.Compaction.Blocked:
		c.State = CompactionAwaitsDelivery
	}
	return c
}

// noteDue is called under the lock.
func (p *Partition) noteDue(due bool) {
	if due {
		p.progress.dueSince = cmp.Or(p.progress.dueSince, p.log.commits.Now)
	} else {
		p.progress = progress{}
	}
}

// noteProgress keeps the outcome of a look or a pass. owing says that it has left work that is due.
func (p *Partition) noteProgress(owing bool, failure error) {
	_ = p.log.commits.Locked(func() error {
		p.noteDue(owing || failure != nil || p.awaitsReplay())
		p.progress.failure = failure
		return nil
	})
}

// Compaction describes each partition of a topic, or none if it is not compacted.
func (ls Logs) Compaction(topic string) (all []CompactionProgress, _ error) {
	err := ls.withTopic(topic, func(t *Topic) { all = t.appendCompaction(nil) })
	return all, err
}

// Compactions describes each partition of every compacted topic, in order.
func (ls Logs) Compactions() (all []CompactionProgress, _ error) {
	l := ls.Current()
	err := l.eachOf(l.compacted, func(t *Topic) { all = t.appendCompaction(all) })
	slices.SortStableFunc(all, func(a, b CompactionProgress) int { return cmp.Compare(a.Topic, b.Topic) })
	return all, err
}

func (t *Topic) appendCompaction(all []CompactionProgress) []CompactionProgress {
	if t.Compact && !t.Deleted {
		for _, p := range t.partitions {
			all = append(all, p.compactionProgress())
		}
	}
	return all
}
