// Package groups stores the positions of consumer groups on logs, and the roster of each group.
package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/group"
)

// Limits on groups.
const (
	MaxGroups              = 100_000
	MaxOffsetMetadataBytes = 4096
)

// TopicPartition names one log.
type TopicPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

// Position is the next offset that a group will read from a log.
type Position struct {
	TopicPartition
	Offset int64 `json:"offset"`
	// LeaderEpoch and Metadata are the consumer's own, and come back unchanged.
	LeaderEpoch int32  `json:"leader_epoch"`
	Metadata    string `json:"metadata,omitempty"`
}

// Offset is a committed position, measured against its log.
type Offset struct {
	Position
	TopicUID    [16]byte
	CommittedAt time.Time
	Log         log.Bounds
	// Lag counts the retained events from the position on. Age is how long ago the first of them
	// was published; only MeasureAges sets it.
	Lag int64
	Age time.Duration
	// Missed counts the events that left the log before the group committed past them, ever.
	Missed int64
	// Overtaken says that the group has yet to move on from the latest such gap. MovedOnAt is when
	// it last did so by itself; a reset clears that.
	Overtaken bool
	MovedOnAt time.Time
}

// Group is a set of positions on logs, and whoever is reading from them.
type Group struct {
	Name string
	group.Roster
	// Offsets is in order of topic and partition.
	Offsets []Offset
}

// Lag sums up offsets: Lag and Missed are totals, and Age is the greatest.
type Lag struct {
	Lag, Missed int64
	Age         time.Duration
}

func (l Lag) plus(o Offset) Lag {
	return Lag{Lag: l.Lag + o.Lag, Missed: l.Missed + o.Missed, Age: max(l.Age, o.Age)}
}

// Total sums up all the group's offsets.
func (g Group) Total() (total Lag) {
	for _, o := range g.Offsets {
		total = total.plus(o)
	}
	return total
}

// ByTopic sums up the group's offsets in each topic.
func (g Group) ByTopic() map[string]Lag {
	topics := map[string]Lag{}
	for _, o := range g.Offsets {
		topics[o.Topic] = topics[o.Topic].plus(o)
	}
	return topics
}

// Get returns one group, or ErrNotFound.
func (gs *Groups) Get(ctx context.Context, name string) (view Group, err error) {
	err = gs.with(ctx, func(tx *turn) error {
		g, err := tx.find(name)
		if err == nil {
			view = tx.view(g)
		}
		return err
	})
	return view, err
}

// List lists the groups by name.
func (gs *Groups) List(ctx context.Context) (groups []Group, err error) {
	err = gs.with(ctx, func(tx *turn) error {
		for _, name := range slices.Sorted(maps.Keys(tx.groups)) {
			if g, err := tx.find(name); err == nil {
				groups = append(groups, tx.view(g))
			}
		}
		return nil
	})
	return groups, err
}

func (tx *turn) view(g *storedGroup) Group {
	view := Group{Name: g.Name, Roster: g.Roster, Offsets: make([]Offset, 0, len(g.offsets))}
	for at, o := range g.offsets {
		log := tx.log(at.Topic).partitions[at.Partition]
		view.Offsets = append(view.Offsets, Offset{
			Position: o.Position, TopicUID: o.TopicUID, CommittedAt: o.CommittedAt, Log: log, Lag: log.Behind(o.Offset),
			Missed: o.Missed + o.gap(log), Overtaken: o.gap(log) > 0, MovedOnAt: o.MovedOnAt,
		})
	}
	slices.SortFunc(view.Offsets, func(a, b Offset) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return view
}

// MeasureAges sets the Age of each of the group's offsets. It reads from the index of every log
// that lags, and no events.
func (gs *Groups) MeasureAges(ctx context.Context, g *Group) error {
	now := gs.now()
	for i := range g.Offsets {
		o := &g.Offsets[i]
		if o.Lag == 0 {
			continue
		}
		// A topic that is not found was deleted a moment ago.
		at, err := gs.logs.PublishedAt(ctx, o.Topic, o.Partition, o.Offset)
		if err != nil && !errors.Is(err, errs.ErrNotFound) {
			return err
		}
		if !at.IsZero() {
			o.Age = max(now.Sub(at), 0)
		}
	}
	return nil
}

// BeginCommitOffsets stores a group's positions, making the group if need be. Calls are ordered as
// they are made. One bad position refuses them all.
func (gs *Groups) BeginCommitOffsets(ctx context.Context, group string, positions ...Position) (*commit.Commit, error) {
	return gs.BeginCommitWith(ctx, group, positions, gs.write)
}

// BeginCommitWith is BeginCommitOffsets for a caller that has more for the same commit. begin is
// given the rows to store, and the group moves only if it succeeds.
func (gs *Groups) BeginCommitWith(ctx context.Context, group string, positions []Position,
	begin func([]documents.Document) (*commit.Commit, error),
) (*commit.Commit, error) {
	return gs.begin(ctx, func(tx *turn) error {
		if len(positions) == 0 {
			return errs.Invalid("a commit needs at least one position")
		}
		if err := tx.check(positions); err != nil {
			return err
		}
		_, unknown := tx.find(group)
		found := len(tx.writes)
		g, err := tx.findOrMake(group)
		if err = cmp.Or(err, tx.failed); err != nil {
			return err
		}
		// The offsets go to a copy, and their rows after those that finding the group gave.
		moved := &storedGroup{offsets: map[TopicPartition]storedOffset{}}
		for _, p := range positions {
			tx.putOffset(moved, tx.moved(g, p))
		}
		written, err := begin(tx.writes)
		if tx.writes = tx.writes[:found]; err == nil {
			maps.Copy(g.offsets, moved.offsets)
			gs.written, tx.writes = written, nil
		} else if unknown != nil {
			delete(tx.groups, group)
		}
		return err
	})
}

// CommitOffsets is BeginCommitOffsets with the wait.
func (gs *Groups) CommitOffsets(ctx context.Context, group string, positions ...Position) error {
	stored, err := gs.BeginCommitOffsets(ctx, group, positions...)
	if err != nil {
		return err
	}
	return stored.Wait(ctx)
}

func (tx *turn) check(positions []Position) error {
	for _, p := range positions {
		log := tx.log(p.Topic)
		switch {
		case log.err != nil:
			return log.err
		case p.Partition < 0 || int(p.Partition) >= len(log.partitions):
			return errs.NoPartition(p.Topic, p.Partition)
		case len(p.Metadata) > MaxOffsetMetadataBytes:
			return fmt.Errorf("%w: an offset's metadata has at most %d bytes", errs.ErrTooLarge, MaxOffsetMetadataBytes)
		}
	}
	return nil
}

// moved returns the group's row for a partition as it stands once the group is at p.
func (tx *turn) moved(g *storedGroup, p Position) storedOffset {
	topic := tx.log(p.Topic)
	log := topic.partitions[p.Partition]
	o, known := g.offsets[p.TopicPartition]
	if !known {
		o = storedOffset{Group: g.Name, TopicUID: topic.uid, Reached: log.Start}
	}
	if gap := o.gap(log); gap > 0 && p.Offset >= log.Start {
		o.Missed += gap
		o.MovedOnAt = tx.now
	}
	o.Position, o.CommittedAt, o.Reached = p, tx.now, max(o.Reached, min(p.Offset, log.End))
	return o
}

// BeginSetRoster says who is in a group, making the group if need be. A classic group's roster is not
// stored in the middle of a rebalance, because its members will join again after a restart anyway.
// The commit may be nil, when there is nothing to wait for. After a restart or a reload the members
// lapse within their sessions, unless the roster is set again.
func (gs *Groups) BeginSetRoster(ctx context.Context, name string, roster group.Roster) (*commit.Commit, error) {
	return gs.begin(ctx, func(tx *turn) error {
		g, err := tx.findOrMake(name)
		if err != nil {
			return err
		}
		g.Roster, g.ChangedAt, g.lapsesAt = roster, tx.now, time.Time{}
		rebalancing := roster.State == group.Joining || roster.State == group.Assigning
		if wasConsumer := len(g.memberRevisions) > 0; !rebalancing || wasConsumer {
			tx.putGroup(g)
		}
		return nil
	})
}

// Delete removes a group and its offsets. It gives ErrInUse while the group has members.
func (gs *Groups) Delete(ctx context.Context, name string) error {
	return gs.with(ctx, func(tx *turn) error {
		g, err := tx.findIdle(name)
		if err == nil {
			tx.deleteGroup(g)
		}
		return err
	})
}

// DeleteOffsets makes a group forget its positions in those partitions, and returns the ones that it had.
func (gs *Groups) DeleteOffsets(ctx context.Context, group string, partitions ...TopicPartition) (deleted []Position, err error) {
	err = gs.with(ctx, func(tx *turn) error {
		g, err := tx.find(group)
		if err != nil {
			return err
		}
		for _, at := range partitions {
			if was, had := g.offsets[at]; had {
				deleted = append(deleted, was.Position)
				tx.deleteOffset(g, at)
			}
		}
		return nil
	})
	return deleted, err
}
