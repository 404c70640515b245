package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
)

// ResetGroup moves a group's offsets and returns them. Given the positions that a dry run showed, it
// moves the group to those, since "latest" moves on while the operator reads them.
func (o Operator) ResetGroup(ctx context.Context, name string, reset groups.Reset, confirmed []groups.Position) (moved []groups.Position, err error) {
	steps := []groups.Reset{reset}
	if len(confirmed) > 0 {
		if steps, err = o.stepsTo(ctx, name, reset, confirmed); err != nil {
			return nil, err
		}
	}
	for i := 0; i < len(steps) && err == nil; i++ {
		var more []groups.Position
		if more, err = o.Namespace.Groups.Reset(context.WithoutCancel(ctx), name, steps[i]); err == nil {
			moved = append(moved, more...)
		}
	}
	if len(moved) > 0 && !reset.DryRun {
		action := audit.On(audit.Reset, "group", name)
		action.Detail = reset.String()
		o.Record(ctx, action)
	}
	return moved, err
}

// stepsTo checks every position against the reset before any is taken.
func (o Operator) stepsTo(ctx context.Context, name string, reset groups.Reset, confirmed []groups.Position) (steps []groups.Reset, _ error) {
	trial := reset
	trial.DryRun = true
	selected, err := o.Namespace.Groups.Reset(ctx, name, trial)
	if err != nil {
		return nil, err
	}
	for _, p := range confirmed {
		i := slices.IndexFunc(selected, func(s groups.Position) bool { return s.TopicPartition == p.TopicPartition })
		if i < 0 {
			return nil, fmt.Errorf("%w: partition %d of topic %q is named twice, or is not part of this reset", errs.ErrConflict, p.Partition, p.Topic)
		}
		selected = slices.Delete(selected, i, i+1)
		steps = append(steps, groups.Reset{Topic: p.Topic, Partitions: []int32{p.Partition}, Offset: p.Offset, DryRun: reset.DryRun})
	}
	return steps, nil
}

// DeleteGroup removes the offsets of a group that has no members.
func (o Operator) DeleteGroup(ctx context.Context, name string) error {
	return o.do(ctx, audit.On(audit.Delete, "group", name), func(ctx context.Context) error { return o.Namespace.Groups.Delete(ctx, name) })
}

// DeleteGroupOffsets makes a group forget its positions in some partitions. The record says where it stood,
// which is what it takes to put it back.
func (o Operator) DeleteGroupOffsets(ctx context.Context, name string, partitions []groups.TopicPartition) error {
	deleted, err := o.Namespace.Groups.DeleteOffsets(context.WithoutCancel(ctx), name, partitions...)
	if err == nil && len(deleted) > 0 {
		action := audit.On(audit.Reset, "group", name)
		action.Detail = "deleted offsets: " + strings.Join(lists.Map(deleted, func(p groups.Position) string {
			return fmt.Sprintf("%s partition %d was at %d", p.Topic, p.Partition, p.Offset)
		}), ", ")
		o.Record(ctx, action)
	}
	return err
}
