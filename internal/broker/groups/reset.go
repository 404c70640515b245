package groups

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
)

// LatestOffset, as the offset of a reset, means the end of each log.
const LatestOffset = math.MaxInt64

// Reset moves a group's positions.
type Reset struct {
	// Topic selects all its partitions, or those in Partitions. With no topic, the group moves
	// wherever it has a position.
	Topic      string
	Partitions []int32
	// The group goes to the first event published at or after Time, if that is set. Otherwise it goes
	// to Offset, or as near as each log allows: zero is the earliest.
	Time   time.Time
	Offset int64
	DryRun bool
}

// String words a reset for people: "to offset 7 in orders [0 2]".
func (r Reset) String() string {
	text := fmt.Sprint("to offset ", r.Offset)
	switch {
	case r.Time.Equal(catalog.Earliest), r.Time.IsZero() && r.Offset == 0:
		text = "to the earliest"
	case !r.Time.IsZero():
		text = "to " + r.Time.UTC().Format(time.RFC3339)
	case r.Offset == LatestOffset:
		text = "to the latest"
	}
	if r.Topic != "" {
		text += " in " + r.Topic
	}
	if len(r.Partitions) > 0 {
		text += fmt.Sprint(" ", r.Partitions)
	}
	return text
}

// Reset returns the new positions. It gives ErrInUse while the group has members, who would
// overwrite them with their next commit.
func (gs *Groups) Reset(ctx context.Context, name string, reset Reset) ([]Position, error) {
	var positions []Position
	err := gs.with(ctx, func(tx *turn) error {
		g, err := tx.find(name)
		if err == nil {
			positions, err = tx.selectPositions(g, reset)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if !reset.Time.IsZero() {
		for i, p := range positions {
			if positions[i].Offset, err = gs.logs.OffsetAt(ctx, p.Topic, p.Partition, reset.Time); err != nil {
				return nil, err
			}
		}
	}
	err = gs.with(ctx, func(tx *turn) error { return tx.reset(name, positions, reset.DryRun) })
	return positions, err
}

func (tx *turn) selectPositions(g *storedGroup, reset Reset) (positions []Position, err error) {
	add := func(at TopicPartition) {
		positions = append(positions, Position{TopicPartition: at, Offset: reset.Offset, LeaderEpoch: -1})
	}
	switch {
	case reset.Topic == "" && len(reset.Partitions) > 0:
		return nil, errs.Invalid("partitions need a topic")
	case reset.Topic == "" && len(g.offsets) == 0:
		return nil, errs.Invalid("group %q has no offsets yet, so name a topic", g.Name)
	case reset.Topic == "":
		for _, o := range tx.view(g).Offsets {
			add(o.TopicPartition)
		}
	case len(reset.Partitions) > 0:
		for _, p := range slices.Compact(slices.Sorted(slices.Values(reset.Partitions))) {
			add(TopicPartition{reset.Topic, p})
		}
	default:
		log := tx.log(reset.Topic)
		for p := range log.partitions {
			add(TopicPartition{reset.Topic, int32(p)})
		}
		return positions, log.err
	}
	return positions, tx.check(positions)
}

func (tx *turn) reset(name string, positions []Position, dryRun bool) error {
	g, err := tx.findIdle(name)
	if err != nil {
		return err
	}
	if err := tx.check(positions); err != nil {
		return err
	}
	for i := range positions {
		p := &positions[i]
		log := tx.log(p.Topic).partitions[p.Partition]
		p.Offset = min(max(p.Offset, log.Start), log.End)
		if !dryRun {
			o := tx.moved(g, *p)
			o.MovedOnAt = time.Time{}
			tx.putOffset(g, o)
		}
	}
	return nil
}

func (tx *turn) findIdle(name string) (*storedGroup, error) {
	g, err := tx.find(name)
	if err == nil && len(g.Members) > 0 {
		return nil, fmt.Errorf("%w: group %q has members; stop its consumers first", errs.ErrInUse, name)
	}
	return g, err
}
