package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/keyindex"
	"waybill/internal/core/topic"
)

// A tail is closed when it is long, or sooner as it ages. That bounds what a search must read after a
// crash, and spares a slow partition many small stretches.
const (
	defaultStretchEvents = 1 << 14
	stretchBytes         = 32 << 20
	// After shortTailAge, a tail is closed at a shortTailPart of those sizes, and after tailAge at any.
	shortTailAge  = 10 * time.Second
	shortTailPart = 16
	tailAge       = 2 * time.Minute

	shortHoleStretches = 32

	indexInterval = time.Second
	// Past roundSlice, a round only closes tails, which would outgrow their memory behind many merges.
	roundSlice = 100 * time.Millisecond
)

// Indexer keeps the key indexes of a log's partitions up with their events, behind the commit.
type Indexer struct {
	log *Log
	// busy admits one round at a time, and guards damagedAt.
	busy chan struct{}
	// damagedAt holds when a partition's holes could not be read.
	damagedAt map[*Partition]time.Time
}

// NewIndexer does nothing until it is run. stretchEvents may be zero, for the default.
func (l *Log) NewIndexer(stretchEvents int) *Indexer {
	l.stretchEvents = int64(cmp.Or(stretchEvents, defaultStretchEvents))
	return &Indexer{log: l, busy: make(chan struct{}, 1), damagedAt: map[*Partition]time.Time{}}
}

// Run indexes in the background until ctx ends.
func (x *Indexer) Run(ctx context.Context) {
	ticker := time.NewTicker(indexInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-x.log.indexWake:
		}
		if err := x.finish(ctx, true); err != nil {
			x.log.commits.Complain(ctx, "indexing keys failed and will be tried again", err)
			wait.Sleep(ctx, indexInterval)
		}
	}
}

// Finish does, durably and without resting, all indexing that is due.
func (x *Indexer) Finish(ctx context.Context) error { return x.finish(ctx, false) }

func (x *Indexer) finish(ctx context.Context, paced bool) (err error) {
	for again := true; again && err == nil; {
		again, err = x.round(ctx, paced)
	}
	return err
}

// round gives each queued partition one step, and reports whether any changed.
func (x *Indexer) round(ctx context.Context, paced bool) (changed bool, _ error) {
	if err := acquire(ctx, x.busy); err != nil {
		return false, err
	}
	defer func() { <-x.busy }()
	l := x.log
	queue, err := commit.View(l.commits, func() (queue []*Partition, _ error) {
		queue, l.toIndex = l.toIndex, nil
		return queue, nil
	})
	began := time.Now()
	for _, p := range queue {
		done, waiting, stepErr := x.step(ctx, p, paced, changed && time.Since(began) > roundSlice)
		if stepErr != nil && !errors.Is(stepErr, errInterrupted) {
			err = cmp.Or(err, fmt.Errorf("topic %d, partition %d: %w", p.Topic.ID, p.Index, stepErr))
		}
		if changed = changed || done; done || waiting || stepErr != nil && p.inLog() {
			l.commits.Lock()
			p.queueIndexing()
			l.commits.Unlock()
		}
	}
	if changed {
		// The next step may read this one's blocks, or delete them by range.
		err = cmp.Or(err, l.commits.Barrier(ctx))
	}
	return changed, err
}

// indexable is false once the partition's rows have been dropped, or are about to be.
func (p *Partition) indexable() bool {
	return p.log.topics[p.Topic.ID] == p.Topic && (p.Topic.InboxOf == nil || !p.Topic.InboxOf.Deleted)
}

// inLog is indexable for a caller that does not hold the lock.
func (p *Partition) inLog() bool {
	p.log.commits.Lock()
	defer p.log.commits.Unlock()
	return p.indexable()
}

// step does the most pressing thing that a partition's index needs. waiting says that time alone will bring more.
func (x *Indexer) step(ctx context.Context, p *Partition, paced, onlyTail bool) (done, waiting bool, _ error) {
	indexable, err := commit.View(x.log.commits, func() (bool, error) {
		p.keys.queued = false
		p.forgetTail(p.keptFrom()) // So a queue that keeps up writes no index.
		return p.indexable(), nil
	})
	if !indexable {
		delete(x.damagedAt, p)
		return false, false, err
	}
	v, err := p.viewIndex()
	if err != nil {
		return false, false, err
	}
	useless := slices.DeleteFunc(slices.Clone(v.Stretches), func(s keyindex.Stretch) bool {
		return v.kept.Overlaps(s.Span) && !s.Stale() && !slices.Contains(v.damaged, s.ID)
	})
	if len(useless) > 0 || v.Strays {
		err = p.dropStretches(useless)
		return err == nil, false, err
	}

	tail := topic.Span{First: v.tail.first, End: v.durableEnd}
	holes := v.Holes(min(tail.First, tail.End))
	hole := slices.IndexFunc(holes, v.kept.Overlaps)
	fillHole := hole >= 0 && time.Since(x.damagedAt[p]) > longestRest
	// A short hole slows searches more than a late merge does. A long one would leave too much to merge.
	shortHole := fillHole && holes[hole].Len() <= shortHoleStretches*x.log.stretchEvents
	var work func() error
	var rest time.Duration
	if v.kept.Overlaps(tail) && x.tailIsDue(&v, tail) {
		work = func() error { return p.indexTail(ctx, &v) }
	} else if onlyTail {
		return false, true, nil
	} else if inputs := v.NextMerge(v.kept); inputs != nil && !shortHole {
		work = func() error { return p.merge(ctx, &v, inputs) }
	} else if fillHole {
		work = func() error {
			began := time.Now()
			err := p.indexHole(ctx, &v, holes[hole])
			if rest = time.Since(began); errors.Is(err, errs.ErrDamaged) {
				x.damagedAt[p] = began
			}
			return err
		}
	} else {
		return false, hole >= 0 || v.kept.Overlaps(topic.Span{First: min(tail.First, tail.End), End: math.MaxInt64}), nil
	}
	if err := acquire(ctx, x.log.cache.indexTurn); err != nil {
		return false, false, err
	}
	err = work()
	<-x.log.cache.indexTurn
	if paced && rest > 0 && !shortHole {
		wait.Sleep(ctx, min(rest, indexInterval)) // Reading a whole log takes half of one core at most.
	}
	return err == nil, false, err
}

func (x *Indexer) tailIsDue(v *indexView, tail topic.Span) bool {
	part := int64(1)
	switch age := time.Duration(v.now-v.tail.since) * time.Millisecond; {
	case age >= tailAge:
		return true
	case age >= shortTailAge:
		part = shortTailPart
	}
	return tail.Len()*part >= x.log.stretchEvents || tail.Len()*part*v.eventBytes >= stretchBytes ||
		v.tail.search(tail.End) >= crowdedPostings && x.log.cache.chargeTails(0) > crowded
}
