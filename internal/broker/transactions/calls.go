package transactions

import (
	"context"
	"errors"
	"fmt"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/core/txn"
	"waybill/internal/event"
)

// Transactions is a namespace's transactions, for callers that do not hold its lock. Beside the
// broker's errors, its methods give those of package txn. Batches are published with a Step.
type Transactions struct {
	Current func() *Coordinator
	Groups  *groups.Groups
}

// Start gives an id's producer its epoch, which fences any earlier one and aborts what that left open.
// claim is who the caller was until now, or txn.NoProducer.
func (ts Transactions) Start(ctx context.Context, name string, timeout time.Duration, claim txn.Producer) (given txn.Producer, _ error) {
	if err := catalog.ValidateName("transactional id", name); err != nil {
		return given, err
	}
	if err := txn.CheckTimeout(timeout.Milliseconds()); err != nil {
		return given, err
	}
	c := ts.Current()
	err := c.commits.Apply(ctx, func() (err error) {
		var ending *txn.Ending
		t := c.byName[name]
		if t != nil {
			ending, err = t.Restart(c.commits.Now, timeout.Milliseconds(), claim, c.log.NextProducerID)
		} else {
			t, err = c.add(name, timeout)
		}
		if err == nil {
			c.settle(t, ending)
			given = t.Producer
		}
		return err
	})
	return given, err
}

func (c *Coordinator) add(name string, timeout time.Duration) (*transactor, error) {
	if len(c.byName) >= MaxIDs {
		oldest := c.longestIdle()
		if oldest == nil {
			return nil, event.TooLarge("open transactions", len(c.byName)+1, MaxIDs)
		}
		c.forget(oldest)
	}
	c.byName[name] = &transactor{Transactor: txn.New(c.commits.Now, timeout.Milliseconds(), c.log.NextProducerID), name: name}
	return c.byName[name], nil
}

// AddPartitions adds all of them to the caller's transaction, or none. It begins one if none is open.
func (ts Transactions) AddPartitions(ctx context.Context, from Caller, partitions []groups.TopicPartition) error {
	if len(partitions) > MaxPartitions {
		return event.TooLarge("partitions in a transaction", len(partitions), MaxPartitions)
	}
	c := ts.Current()
	return c.commits.Apply(ctx, func() error {
		t, err := c.find(from)
		if err != nil {
			return err
		}
		var added []*log.Partition
		for _, at := range partitions {
			p, err := c.partition(at)
			if err != nil {
				return err
			}
			if _, joined := p.OpenTransaction(t.ID); !joined {
				added = append(added, p)
			}
		}
		if err := c.checkRoom(t, len(added)); err != nil {
			return err
		}
		c.begin(t)
		for _, p := range added {
			c.join(t, p, false)
		}
		return nil
	})
}

// Verify gives txn.ErrNotAdded unless the partition is in the caller's transaction.
func (ts Transactions) Verify(from Caller, at groups.TopicPartition) error {
	c := ts.Current()
	return c.commits.Locked(func() error {
		p, err := c.partition(at)
		if err != nil {
			return err
		}
		return c.CheckWrite(from, p)
	})
}

func (c *Coordinator) partition(at groups.TopicPartition) (*log.Partition, error) {
	entry, err := c.catalog.Topic(at.Topic)
	if err != nil {
		return nil, err
	}
	if p := c.log.Partition(entry.ID, at.Partition); p != nil {
		return p, nil
	}
	return nil, errs.NoPartition(at.Topic, at.Partition)
}

// AllowOffsets lets the caller's transaction take groups' offsets. It begins one if none is open.
func (ts Transactions) AllowOffsets(ctx context.Context, from Caller) error {
	c := ts.Current()
	return c.commits.Apply(ctx, func() error {
		t, err := c.find(from)
		if err != nil {
			return err
		}
		if c.begin(t); !t.TakesOffsets {
			t.TakesOffsets = true
			c.commits.Set(t.key(), t.Encode())
		}
		return nil
	})
}

// BeginStageOffsets gives the caller's transaction the positions that a group takes if it commits.
func (ts Transactions) BeginStageOffsets(ctx context.Context, from Caller, group string, positions []groups.Position) (stored *commit.Commit, _ error) {
	c := ts.Current()
	err := ts.Groups.Stage(ctx, group, positions, func(offsets []txn.Offset) (err error) {
		stored, err = c.commits.Begin(func() error { return c.stage(from, offsets) })
		return err
	})
	return stored, err
}

func (c *Coordinator) stage(from Caller, offsets []txn.Offset) error {
	t, err := c.find(from)
	if err != nil {
		return err
	}
	if !t.TakesOffsets && !from.Implicit {
		return txn.ErrNotAdded
	}
	merged, err := txn.MergeOffsets(t.Offsets, offsets)
	if err != nil {
		return err
	}
	bytes := txn.OffsetBytes(merged)
	total := c.stagedBytes - t.stagedBytes + bytes
	if total > maxStagedBytes {
		return event.TooLarge("bytes of offsets in all open transactions", total, maxStagedBytes)
	}
	c.begin(t)
	t.TakesOffsets, t.Offsets, t.stagedBytes, c.stagedBytes = true, merged, bytes, total
	c.commits.Set(t.key(), t.Encode())
	return nil
}

// errOtherOffsets has End start again: the offsets that it brought are not those that it would commit.
var errOtherOffsets = errors.New("the transaction has other offsets")

// End commits or aborts the caller's transaction, and returns who the caller is from now on.
// Repeating it does no harm.
func (ts Transactions) End(ctx context.Context, from Caller, commits bool) (next txn.Producer, _ error) {
	c := ts.Current()
	// The groups' lock comes before the namespace's, and most transactions do not need it.
	// So the first try brings no offsets. broughtFor is the transaction whose offsets a later one brings.
	var broughtFor uint64
	needed := func() (number uint64, offsets []txn.Offset) {
		if t := c.byName[from.Name]; t != nil && commits && len(t.Offsets) > 0 && t.Producer == from.Producer {
			return t.Number, t.Offsets
		}
		return 0, nil
	}
	begin := func(offsetRows []documents.Document) (*commit.Commit, error) {
		return c.commits.Begin(func() error {
			if number, _ := needed(); number != broughtFor {
				return errOtherOffsets
			}
			t := c.byName[from.Name]
			if t == nil {
				return txn.ErrUnknownProducer
			}
			ending, err := t.End(c.commits.Now, from.Producer, commits, from.Implicit, c.log.NextProducerID)
			if err == nil {
				c.settle(t, ending)
				documents.Set(c.commits, offsetRows)
				next = t.Producer
			}
			return err
		})
	}
	stored, err := begin(nil)
	for errors.Is(err, errOtherOffsets) {
		_, err = ts.Groups.BeginCommitStaged(ctx, func() ([]txn.Offset, error) {
			return commit.View(c.commits, func() (offsets []txn.Offset, _ error) {
				broughtFor, offsets = needed()
				return offsets, nil
			})
		}, func(offsetRows []documents.Document) (_ *commit.Commit, err error) {
			stored, err = begin(offsetRows)
			return stored, err
		})
	}
	if err != nil {
		return next, err
	}
	return next, stored.Wait(ctx)
}

// Abort is an operator's: it aborts the whole transaction that a producer has open in a partition,
// and fences the producer. It returns the transactional id, or nothing if there is no such transaction.
func (ts Transactions) Abort(ctx context.Context, producer txn.Producer, in groups.TopicPartition) (name string, _ error) {
	c := ts.Current()
	err := c.commits.Apply(ctx, func() error {
		p, err := c.partition(in)
		if err != nil {
			return err
		}
		if _, joined := p.OpenTransaction(producer.ID); !joined {
			return nil
		}
		t := c.open[producer.ID]
		if err := t.Check(producer); err != nil {
			return err
		}
		name = t.name
		c.settle(t, t.Abandon(c.commits.Now, c.log.NextProducerID))
		return nil
	})
	return name, err
}

// AbortNamed is Abort for the transaction that an id has open. If startedAt is not zero, the transaction
// must have begun then, so that an operator who confirmed one does not abort the next.
func (ts Transactions) AbortNamed(ctx context.Context, name string, startedAt time.Time) (aborted Summary, _ error) {
	c := ts.Current()
	err := c.commits.Apply(ctx, func() error {
		t := c.byName[name]
		if t == nil {
			return errs.NotFound("transactional id", name)
		}
		if aborted = t.summary(); t.State != txn.Open || !startedAt.IsZero() && !startedAt.Equal(aborted.StartedAt) {
			return fmt.Errorf("%w: that transaction of %q has ended", errs.ErrConflict, name)
		}
		c.settle(t, t.Abandon(c.commits.Now, c.log.NextProducerID))
		return nil
	})
	return aborted, err
}
