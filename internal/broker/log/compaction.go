package log

import (
	"cmp"
	"context"
	"hash/maphash"
	"math"
	"slices"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// While the namespace takes publishes, a pass rests after each slice for this many times as long as the slice took.
const sliceRestFactor = 3

// pass is one pass of compaction over a partition. It first takes the keys of as many dirty events
// as fit in memory, and then rewrites the log up to there without the events that those supersede.
type pass struct {
	partition *Partition
	memory    *CompactionMemory
	paced     bool
	rules     topic.CompactionRules

	// worked leaves out the rests. sliceBegan and nextSeq are as of the end of the last slice.
	worked     time.Duration
	sliceBegan time.Time
	nextSeq    uint64
}

func (s *pass) run(ctx context.Context, goal int64) (reachedGoal bool, err error) {
	p, commits := s.partition, s.partition.log.commits
	wanted := func() bool { return p.Topic.Compact && !p.Topic.Deleted }
	var clean topic.Position
	if err := commits.Locked(func() error {
		if !wanted() {
			return errInterrupted
		}
		p.books.BeginCompaction(goal)
		s.rules = p.Topic.Compaction.Rules()
		clean, goal, s.nextSeq = p.books.Dirty(), p.books.Compaction.Goal, commits.NextSeq
		return nil
	}); err != nil {
		return false, err
	}
	s.sliceBegan = time.Now()
	cleaner := &topic.Cleaner{}
	if cleaner.Latest, clean, err = s.mapKeys(ctx, clean, goal); err == nil {
		err = s.clean(ctx, cleaner, clean.Offset, goal, wanted)
	}
	if err != nil {
		commits.Lock()
		p.books.AbandonCompaction()
		commits.Unlock()
		return false, err
	}
	return clean.Offset >= goal, commits.Apply(ctx, func() error {
		if p.Topic.Deleted {
			return errInterrupted
		}
		p.books.EndCompaction(clean, cleaner)
		p.moved = true
		p.touch()
		return nil
	})
}

// mapKeys takes the keys from dirty on, and returns how far it got towards goal.
func (s *pass) mapKeys(ctx context.Context, dirty topic.Position, goal int64) (_ *topic.KeyMap, reached topic.Position, _ error) {
	seed := maphash.MakeSeed()
	latest := topic.NewKeyMap(topic.Span{First: dirty.Offset, End: goal}, s.memory.limit, func(key []byte) uint64 { return maphash.Bytes(seed, key) })
	full := false
	take := func(e event.Brief) {
		if !full && e.Offset >= dirty.Offset && e.Key != nil && !latest.Put(e.Key, e.Offset) {
			full, reached.Offset = true, e.Offset
		}
	}
	for reached = dirty; reached.Offset < goal && !full; {
		chunks, err := s.partition.readStored(ctx, topic.Span{First: reached.Offset, End: goal})
		if err != nil {
			return nil, dirty, err
		}
		outcomes, err := s.outcomesOf(ctx, chunks)
		if err != nil {
			return nil, dirty, err
		}
		for i := 0; i < len(chunks) && !full; i++ {
			for _, batch := range chunks[i].Batches {
				if outcomes.Of(batch) != Committed { // It supersedes nothing.
					continue
				}
				if err := batch.Skim(take); err != nil {
					return nil, dirty, errs.Damaged("%v", err)
				}
			}
			if !full {
				reached = chunks[i].entry.End
			}
		}
		s.memory.cache.lend(latest.Bytes())
		if err := s.rest(ctx); err != nil {
			return nil, dirty, err
		}
	}
	return latest, reached, nil
}

// outcomesOf takes chunks below the last stable offset, so none is Undecided.
func (s *pass) outcomesOf(ctx context.Context, chunks []storedChunk) (Outcomes, error) {
	var batches []*event.Batch
	for _, c := range chunks {
		batches = append(batches, c.Batches...)
	}
	return s.partition.Outcomes(ctx, batches)
}

// clean has each chunk that begins below end judged and rewritten.
func (s *pass) clean(ctx context.Context, cleaner *topic.Cleaner, end, goal int64, wanted func() bool) error {
	p, commits := s.partition, s.partition.log.commits
	w := rewrite{partition: p, wanted: wanted, writeOffs: p.writeOffs.Load(), joinWithin: math.MaxInt64}
	commits.Lock()
	w.start = p.books.Start.Offset
	cleaner.Judged, cleaner.TombstoneRetention = topic.Span{First: w.start, End: end}, s.rules.TombstoneRetention
	cleaner.Unseen = p.keptFrom() < w.start
	if age := p.Topic.Retention.Age; age != catalog.Forever {
		w.joinWithin = age.Milliseconds() / 10
	}
	commits.Unlock()

	for next := w.start; next < end; {
		chunks, err := p.readStored(ctx, topic.Span{First: next, End: goal})
		if err != nil {
			return err
		}
		chunks = slices.DeleteFunc(chunks, func(c storedChunk) bool { return c.First() >= end })
		if err := s.cleanSlice(ctx, cleaner, &w, chunks); err != nil {
			return err
		}
		if err := s.rest(ctx); err != nil {
			return err
		}
		next = chunks[len(chunks)-1].End()
	}
	return w.finish(ctx)
}

func (s *pass) cleanSlice(ctx context.Context, cleaner *topic.Cleaner, w *rewrite, chunks []storedChunk) error {
	p, commits := s.partition, s.partition.log.commits
	outcomes, err := s.outcomesOf(ctx, chunks)
	if err != nil {
		return err
	}
	cleaner.Aborted = func(b *event.Batch) bool { return outcomes.Of(b) == Aborted }
	pinned := make([]bool, len(chunks))
	var now int64
	err = commits.Locked(func() error {
		for i := range chunks {
			pinned[i] = p.books.Pinned(chunks[i].entry.Span())
		}
		now = commits.Now
		return nil
	})
	for i := 0; i < len(chunks) && err == nil; i++ {
		c := chunks[i]
		verdict, judgeErr := cleaner.Judge(now, c.Chunk, c.entry.Marks, pinned[i])
		if judgeErr != nil {
			return errs.Damaged("%v", judgeErr)
		}
		if marksChanged := !slices.Equal(verdict.Marks, c.entry.Marks); pinned[i] {
			w.keep(c, verdict.Marks, marksChanged)
		} else {
			err = w.drop(c, verdict, marksChanged)
		}
		err = cmp.Or(err, w.commitIfFull(ctx))
	}
	return err
}

// rest ends a slice.
func (s *pass) rest(ctx context.Context) error {
	commits, took := s.partition.log.commits, time.Since(s.sliceBegan)
	commits.Lock()
	publishing := s.nextSeq != commits.NextSeq
	s.nextSeq = commits.NextSeq
	commits.Unlock()
	if s.worked += took; s.paced && publishing {
		wait.Sleep(ctx, min(sliceRestFactor*took, time.Second))
	}
	s.sliceBegan = time.Now()
	return ctx.Err()
}
