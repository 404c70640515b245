package groups

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/documents"
	"waybill/internal/core/txn"
)

// Stage checks positions as a commit would, makes the group if need be, and hands them to keep as
// offsets for a transaction. The group does not move. No BeginCommitStaged runs meanwhile.
func (gs *Groups) Stage(ctx context.Context, group string, positions []Position, keep func([]txn.Offset) error) error {
	_, err := gs.begin(ctx, func(tx *turn) error {
		if err := tx.check(positions); err != nil {
			return err
		}
		if _, err := tx.findOrMake(group); err != nil || tx.failed != nil {
			return cmp.Or(err, tx.failed)
		}
		offsets := make([]txn.Offset, len(positions))
		for i, p := range positions {
			offsets[i] = txn.Offset{
				Group: group, Topic: p.Topic, TopicUID: tx.log(p.Topic).uid, Partition: p.Partition,
				Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata, At: tx.now.UnixMilli(),
			}
		}
		return keep(offsets)
	})
	return err
}

// BeginCommitStaged is BeginCommitWith for the offsets that staged returns. It passes over those
// whose topic has gone, and those that a later commit has overtaken.
func (gs *Groups) BeginCommitStaged(ctx context.Context, staged func() ([]txn.Offset, error),
	begin func([]documents.Document) (*commit.Commit, error),
) (*commit.Commit, error) {
	return gs.begin(ctx, func(tx *turn) error {
		offsets, err := staged()
		if err != nil {
			return err
		}
		// The offsets go to copies, and their rows after those that finding the groups gave.
		moved := map[string]*storedGroup{}
		for _, o := range offsets {
			if moved[o.Group] == nil {
				if _, err := tx.findOrMake(o.Group); err != nil {
					return err
				}
				moved[o.Group] = &storedGroup{offsets: map[TopicPartition]storedOffset{}}
			}
		}
		found := len(tx.writes)
		for _, o := range offsets {
			g, at, sentAt := tx.groups[o.Group], TopicPartition{o.Topic, o.Partition}, commit.TimeOf(o.At)
			if tx.log(o.Topic).err != nil || tx.log(o.Topic).uid != o.TopicUID || g.offsets[at].CommittedAt.After(sentAt) {
				continue
			}
			row := tx.moved(g, Position{at, o.Offset, o.LeaderEpoch, o.Metadata})
			row.CommittedAt = sentAt
			tx.putOffset(moved[o.Group], row)
		}
		if tx.failed != nil {
			return tx.failed
		}
		written, err := begin(tx.writes)
		if tx.writes = slices.Clip(tx.writes[:found]); err != nil {
			return err
		}
		for name, g := range moved {
			maps.Copy(tx.groups[name].offsets, g.offsets)
		}
		gs.written, tx.writes = written, nil
		return nil
	})
}
