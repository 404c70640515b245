package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/errs"
	"waybill/internal/core/topic"
)

const (
	compactionInterval = time.Second
	// A pass reads the whole partition, however little it has to do. So the partition then rests for
	// this many times as long, up to longestRest, which is also how long it waits after meeting damage.
	// It rests for at least usualRest, or for its topic's lag if that is shorter.
	partitionRestFactor = 4
	usualRest           = 10 * time.Second
	longestRest         = 10 * time.Minute
)

// CompactionMemory is the memory for keys that any number of namespaces share. One pass at a time
// has all of it. What that takes, the chunk cache goes without.
type CompactionMemory struct {
	limit int
	cache *Cache
	turn  chan struct{}
}

// NewCompactionMemory allocates nothing until there is something to compact.
func NewCompactionMemory(bytes int, cache *Cache) *CompactionMemory {
	return &CompactionMemory{limit: bytes, cache: cache, turn: make(chan struct{}, 1)}
}

// Compactor finds the partitions of a log that are due for compaction, and gives each a pass in turn.
type Compactor struct {
	log    *Log
	memory *CompactionMemory
	// busy admits one round at a time, and guards the partitions' schedules.
	busy chan struct{}
}

// schedule is what spares a partition needless looks and passes. It is not stored.
type schedule struct {
	// dirtySince is the time of the chunk at dirtyFrom, or zero.
	dirtyFrom, dirtySince int64
	restUntil             time.Time
}

// NewCompactor does nothing until it is run.
func (l *Log) NewCompactor(memory *CompactionMemory) *Compactor {
	return &Compactor{log: l, memory: memory, busy: make(chan struct{}, 1)}
}

// Run compacts in the background until ctx ends.
func (c *Compactor) Run(ctx context.Context) {
	for pause := compactionInterval; wait.Sleep(ctx, pause); {
		passed, err := c.round(ctx, true)
		if err != nil {
			c.log.commits.Complain(ctx, "compaction failed and will be tried again", err)
		}
		if pause = compactionInterval; passed && err == nil {
			pause = 0
		}
	}
}

// Finish does, durably and without resting, all compaction that is due.
func (c *Compactor) Finish(ctx context.Context) (err error) {
	for again := true; again && err == nil; {
		again, err = c.round(ctx, false)
	}
	return err
}

func acquire(ctx context.Context, turn chan<- struct{}) error {
	select {
	case turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// round reports whether a partition has had a pass, after which another may be due.
func (c *Compactor) round(ctx context.Context, paced bool) (passed bool, _ error) {
	if err := acquire(ctx, c.busy); err != nil {
		return false, err
	}
	defer func() { <-c.busy }()
	var candidates []*Partition
	began := time.Now()
	err := c.log.eachOf(c.log.compacted, func(t *Topic) {
		rules := t.Compaction.Rules()
		for _, p := range t.partitions {
			if !p.mayBeDue(rules) {
				p.noteDue(p.awaitsReplay())
			} else if !paced || !began.Before(p.schedule.restUntil) {
				candidates = append(candidates, p)
			}
		}
	})
	for _, p := range candidates {
		done, passErr := c.compactIfDue(ctx, p, paced)
		if errors.Is(passErr, errs.ErrDamaged) {
			p.schedule.restUntil = time.Now().Add(longestRest)
		}
		if passErr != nil && !errors.Is(passErr, errInterrupted) {
			p.noteProgress(true, passErr)
			err = cmp.Or(err, fmt.Errorf("topic %d, partition %d: %w", p.Topic.ID, p.Index, passErr))
		}
		passed = passed || done
	}
	return passed, err
}

// compactableEnd is the offset that compaction may not pass.
func (p *Partition) compactableEnd() int64 { return min(p.heldFrom(), p.stableOffset()) }

// mayBeDue is false if the partition is sure to need no pass. It reads nothing.
func (p *Partition) mayBeDue(rules topic.CompactionRules) bool {
	now, dirty, end := p.log.commits.Now, p.books.Dirty().Offset, p.compactableEnd()
	switch {
	case end < p.books.Compaction.Goal:
		return false
	case p.books.CompactionOwed(rules, now):
		return true
	case p.schedule.dirtySince == 0 || p.schedule.dirtyFrom != dirty:
		return dirty < end
	}
	return dirty < end && p.books.WorthCompacting(rules, now, p.schedule.dirtySince, p.durableEnd)
}

func (c *Compactor) compactIfDue(ctx context.Context, p *Partition, paced bool) (passed bool, _ error) {
	goal, due, err := p.findGoal(ctx)
	if !due || err != nil {
		return false, err
	}
	if err := acquire(ctx, c.memory.turn); err != nil {
		return false, err
	}
	defer func() { c.memory.cache.lend(0); <-c.memory.turn }()
	pass := pass{partition: p, memory: c.memory, paced: paced}
	reachedGoal, err := pass.run(ctx, goal)
	if err == nil {
		p.noteProgress(!reachedGoal, nil)
	}
	if reachedGoal || err != nil {
		least := time.Duration(min(pass.rules.Lag, usualRest.Milliseconds())) * time.Millisecond
		p.schedule.restUntil = time.Now().Add(min(max(partitionRestFactor*pass.worked, least, compactionInterval/2), longestRest))
	}
	return err == nil, err
}

// findGoal returns the end of the last chunk that is old enough to compact, and whether a pass is due.
func (p *Partition) findGoal(ctx context.Context) (goal int64, due bool, err error) {
	commits := p.log.commits
	var rules topic.CompactionRules
	var reach topic.Position
	var now, limit int64
	if err := commits.Locked(func() error {
		rules, reach, now, limit = p.Topic.Compaction.Rules(), p.books.Dirty(), commits.Now, p.compactableEnd()
		return nil
	}); err != nil {
		return 0, false, err
	}
	// The first look is at the first dirty chunk, and the rest bisect.
	dirty := reach.Offset
	for middle, high := dirty, limit; reach.Offset < high; middle = (reach.Offset + high) / 2 {
		entries, err := p.entries(ctx, middle, 1)
		if err != nil || len(entries) == 0 {
			return 0, false, cmp.Or(err, errInterrupted)
		}
		if middle == dirty {
			p.schedule.dirtyFrom, p.schedule.dirtySince = dirty, entries[0].Time
		}
		if entry := entries[0]; entry.End.Offset <= limit && now-entry.Time >= rules.Lag {
			reach, goal = entry.End, entry.End.Offset
		} else {
			high = min(middle, entry.Start.Offset)
		}
	}
	err = commits.Locked(func() error {
		// A goal that moved on with each pass could stay out of reach, and the partition would never rest.
		if p.books.MidCompaction() {
			goal = 0
		}
		due = p.books.CompactionOwed(rules, commits.Now) || p.books.WorthCompacting(rules, commits.Now, p.schedule.dirtySince, reach)
		p.noteDue(due || p.awaitsReplay())
		return nil
	})
	return goal, due, err
}
