package delivery

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"waybill/internal/broker/cleanup"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store/tier"
)

// reviewers is how many subscriptions have their pages reviewed at once. Each may have to wait for a commit.
const reviewers = 16

// ReviewPages applies record retention to the pages that the tasks name.
func (d *Dispatcher) ReviewPages(ctx context.Context, tasks []cleanup.Task) (failed []cleanup.Failure) {
	tasks = slices.SortedFunc(slices.Values(tasks), func(a, b cleanup.Task) int {
		return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Number, b.Number))
	})
	var owned [][]cleanup.Task
	for start, i := 0, 1; i <= len(tasks); i++ {
		if i == len(tasks) || tasks[i].Owner != tasks[start].Owner {
			owned, start = append(owned, tasks[start:i]), i
		}
	}
	failures := make([][]cleanup.Failure, len(owned))
	var group errgroup.Group
	group.SetLimit(reviewers)
	for i := range owned {
		group.Go(func() error {
			for slice := range slices.Chunk(owned[i], ledger.SlicePages) {
				failures[i] = append(failures[i], cleanup.Isolate(ctx, slice, d.reviewSlice)...)
			}
			return nil
		})
	}
	_ = group.Wait() // they report through failures
	return slices.Concat(failures...)
}

// reviewSlice takes tasks of one subscription, in order of page.
func (d *Dispatcher) reviewSlice(ctx context.Context, tasks []cleanup.Task) error {
	s, err := commit.View(d.commits, func() (*subscription, error) {
		if s := d.subscriptions[tasks[0].Owner]; s != nil && !s.Deleted {
			return s, nil
		}
		for _, task := range tasks {
			d.cleanup.Finish(task)
		}
		return nil, nil
	})
	if s == nil {
		return err
	}
	firsts := make([]uint64, len(tasks))
	for i, task := range tasks {
		firsts[i] = task.Number
	}
	removed := map[event.ID]bool{}
	read := func() ([]ledger.Page, error) {
		pages, err := d.lookUpPages(ctx, s, slices.Compact(firsts))
		return pages, cmp.Or(err, d.findRemoved(ctx, pages, removed))
	}
	retentionOf := func(id event.ID) (int64, bool) {
		retention, kept := d.retentionOf(id)
		return retention, kept && !removed[id]
	}
	_, err = d.withPagesAtOnce(ctx, s, read, func() error {
		for _, task := range tasks {
			d.cleanup.Finish(task)
			if task.Due = s.ledger.Review(d.commits.Now, task.Number, retentionOf); task.Due != ledger.Never {
				d.cleanup.Add(task)
			}
		}
		return nil
	})
	if errors.Is(err, errs.ErrNotFound) { // It has been deleted meanwhile.
		return d.reviewSlice(ctx, tasks)
	}
	return err
}

// findRemoved notes the events of each page that have left the log, up to the first that has not.
// The records of compacted events would otherwise stay for as long as their offsets are retained, which may be for ever.
func (d *Dispatcher) findRemoved(ctx context.Context, pages []ledger.Page, removed map[event.ID]bool) error {
	reader := &log.Reader{}
	for i := 0; i < len(pages) && d.log.HasGaps(); i++ {
		for _, r := range pages[i].Records {
			// Housekeeping does not wait for the archive. An event there is taken to be kept.
			gone, err := d.log.Gone(tier.LocalOnly(ctx), reader, r.Event)
			if err != nil && !errors.Is(err, tier.ErrNotLocal) {
				return err
			} else if !gone {
				break
			}
			removed[r.Event] = true
		}
	}
	return nil
}

func (d *Dispatcher) retentionOf(id event.ID) (retention int64, kept bool) {
	if p := d.log.PartitionOf(id); p != nil && p.Keeps(id.Offset) {
		return p.Topic.Retention.Age.Milliseconds(), true
	}
	return 0, false
}
