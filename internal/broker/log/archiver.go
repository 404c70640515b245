package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/event"
	"waybill/internal/store"
	"waybill/internal/store/tier"
)

const (
	archiveInterval    = time.Second
	longestArchiveRest = 8 * time.Second
	// Chunks that fill no object wait for others for as long again as their local retention, within these bounds.
	leastSlack, mostSlack = 10 * time.Second, time.Hour
	// A stretch of the key index is archived once it has this many tails' worth of runs. A smaller one is soon merged.
	archivedStretchTails = 4
)

// Archiver tells the store's tier which chunks and stretches of the key index go to the archive, and when.
// Nothing else in the log knows where a row is.
type Archiver struct {
	log *Log
	// busy admits one round at a time, and guards the partitions' archiving.
	busy chan struct{}
}

// archiving is what spares a partition needless looks. It is not stored.
type archiving struct {
	progress tier.Progress
	// stretches holds the ids of those that have been moved. local is one whose events had not, when last seen.
	stretches []uint64
	local     uint64
}

// NewArchiver does nothing until it is run, nor then if s is nil or only reads its archive.
func (l *Log) NewArchiver(s *tier.Store) *Archiver {
	l.tier = s
	return &Archiver{log: l, busy: make(chan struct{}, 1)}
}

func (a *Archiver) idle() bool { return a.log.tier == nil || a.log.tier.ReadOnly() }

// Run archives in the background until ctx ends.
func (a *Archiver) Run(ctx context.Context) {
	for pause := archiveInterval; !a.idle() && wait.Sleep(ctx, pause); {
		switch more, err := a.round(ctx, true); {
		case err != nil:
			a.log.commits.Complain(ctx, "archiving failed and will be tried again", err)
			if pause = min(max(2*pause, archiveInterval), longestArchiveRest); more {
				pause = archiveInterval / 10 // One object that cannot be moved must not hold back the rest.
			}
		case more:
			pause = 0
		default:
			pause = archiveInterval
		}
	}
}

// Finish does, durably and without resting, all archiving that is due.
func (a *Archiver) Finish(ctx context.Context) (err error) {
	for more := !a.idle(); more && err == nil; {
		more, err = a.round(ctx, false)
	}
	return err
}

// round gives each partition one step, so that a short disk is relieved by all alike.
func (a *Archiver) round(ctx context.Context, paced bool) (more bool, _ error) {
	if err := acquire(ctx, a.busy); err != nil {
		return false, err
	}
	defer func() { <-a.busy }()
	l := a.log
	more, collectErr := l.tier.Collect(ctx, paced)
	more = more && collectErr == nil
	var partitions []*Partition
	err := l.eachIn(maps.Values(l.topics), func(t *Topic) {
		for _, p := range t.partitions {
			if p.keptFrom() < p.durableEnd.Offset {
				partitions = append(partitions, p)
			}
		}
	})
	// A bad row or object is one partition's trouble. Any other error would meet the next one too.
	for i := 0; i < len(partitions) && (err == nil || errors.Is(err, store.ErrCorrupt) || tier.SeemsLost(err)); i++ {
		p := partitions[i]
		advanced, stepErr := p.archive(ctx)
		if more = more || advanced; stepErr != nil {
			p.mendAfter(ctx, stepErr)
			err = fmt.Errorf("topic %d, partition %d: %w", p.Topic.ID, p.Index, stepErr)
		}
	}
	err = cmp.Or(collectErr, err)
	l.tier.Report(err)
	return more, err
}

func (p *Partition) archive(ctx context.Context) (advanced bool, _ error) {
	p.log.commits.Lock()
	plan, stretches := p.archivePlan(), p.keys.Stretches
	p.log.commits.Unlock()
	state, archive := &p.archiving, p.log.tier
	advanced, err := archive.Advance(ctx, plan, &state.progress)
	if err != nil {
		return false, err
	}
	if advanced {
		state.local = 0
	}
	var moved []uint64
	for _, s := range stretches {
		if s.ID == state.local {
			break
		} else if s.Runs < archivedStretchTails*p.log.stretchEvents {
			continue
		}
		if !slices.Contains(state.stretches, s.ID) {
			if left, err := archive.Moved(ctx, p.key(rows.Chunk, s.End-1)); err != nil {
				return advanced, err
			} else if !left {
				state.local = s.ID
				break
			}
			// The directory lists a stretch from when its last blocks are in the open commit.
			if err := cmp.Or(p.log.commits.Barrier(ctx), archive.Move(ctx, p.blockKey(s.ID, 0), p.blockKey(s.ID+1, 0))); err != nil {
				return advanced, err
			}
		}
		moved = append(moved, s.ID)
	}
	state.stretches = moved
	return advanced, nil
}

func (p *Partition) archivePlan() tier.Plan {
	t, local := p.Topic, *cmp.Or(p.Topic.LocalRetention, new(catalog.DefaultLocalRetention))
	plan := tier.Plan{
		End: p.key(rows.Chunk, p.durableEnd.Offset), Written: p.durableEnd.Bytes, TimeOf: event.ChunkTime,
		Due: p.log.commits.Now - local.Milliseconds(), Slack: min(max(local, leastSlack), mostSlack).Milliseconds(),
	}
	if local == catalog.Forever {
		plan.Due = math.MinInt64
	}
	// An early copy is wasted on what retention or compaction will have changed before it is to leave.
	outlasts := t.Retention.Age == catalog.Forever || local != catalog.Forever && t.Retention.Age > local
	plan.Early = outlasts && !t.Compact && t.Retention.Bytes == 0
	return plan
}

// Archive describes a namespace's part of the archive. It gives false if the server has none.
func (ls Logs) Archive() (tier.Status, bool) {
	if s := ls.Current().tier; s != nil {
		return s.Status(), true
	}
	return tier.Status{}, false
}

// AbandonArchive comes just before the namespace is deleted, so that its objects will be too.
func (ls Logs) AbandonArchive(ctx context.Context) error {
	if s := ls.Current().tier; s != nil {
		return s.Abandon(ctx)
	}
	return nil
}

// spareChunk returns the archive's copy of the chunk that holds an offset, if it has one while the chunk is still local.
func (p *Partition) spareChunk(ctx context.Context, offset int64) (*event.Chunk, error) {
	if p.log.tier == nil {
		return nil, nil
	}
	key, row, err := p.log.tier.Spare(ctx, p.key(rows.Chunk, offset))
	if err = rows.StoreError(err); row == nil {
		if errors.Is(err, errs.ErrDamaged) {
			err = nil
		}
		return nil, err
	}
	if chunk, _ := decodeChunk(key, row); chunk != nil && chunk.First() <= offset {
		return chunk, nil
	}
	return nil, nil
}
