package transactions

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/core/txn"
)

// Summary is a transactional id, and how its latest transaction stands.
type Summary struct {
	Name string
	txn.Producer
	State   txn.State
	Timeout time.Duration
	// StartedAt is zero if the producer has begun no transaction. ActiveAt is when the open one
	// was last added to, or else when the namespace was loaded.
	StartedAt, ActiveAt time.Time
}

func (t *transactor) summary() Summary {
	return Summary{
		Name: t.name, Producer: t.Producer, State: t.State, Timeout: time.Duration(t.TimeoutMillis) * time.Millisecond,
		StartedAt: commit.TimeOf(t.StartedAt), ActiveAt: commit.TimeOf(t.activeAt),
	}
}

// List lists every transactional id, by name.
func (ts Transactions) List() ([]Summary, error) {
	c := ts.Current()
	return summarize(c, c.byName)
}

// Open lists the ids that have a transaction open, by name.
func (ts Transactions) Open() ([]Summary, error) {
	c := ts.Current()
	all, err := summarize(c, c.open)
	return slices.DeleteFunc(all, func(s Summary) bool { return s.State != txn.Open }), err
}

// summarize lets go of the lock between slices.
func summarize[K comparable](c *Coordinator, set map[K]*transactor) ([]Summary, error) {
	all, err := commit.View(c.commits, func() ([]*transactor, error) {
		return slices.AppendSeq(make([]*transactor, 0, len(set)), maps.Values(set)), nil
	})
	summaries := make([]Summary, 0, len(all))
	for slice := range slices.Chunk(all, 4096) {
		err = cmp.Or(err, c.commits.Locked(func() error {
			for _, t := range slice {
				summaries = append(summaries, t.summary())
			}
			return nil
		}))
	}
	slices.SortFunc(summaries, func(a, b Summary) int { return cmp.Compare(a.Name, b.Name) })
	return summaries, err
}

// Describe returns one id and, in order, the partitions of its open transaction. An unknown id is ErrNotFound.
func (ts Transactions) Describe(name string) (summary Summary, partitions []groups.TopicPartition, _ error) {
	c := ts.Current()
	err := c.commits.Locked(func() error {
		t := c.byName[name]
		if t == nil {
			return errs.NotFound("transactional id", name)
		}
		summary = t.summary()
		for _, p := range t.partitions {
			if !p.Topic.Deleted {
				partitions = append(partitions, groups.TopicPartition{Topic: p.Topic.Name, Partition: p.Index})
			}
		}
		return nil
	})
	slices.SortFunc(partitions, func(a, b groups.TopicPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return summary, partitions, err
}

// Unstable returns the partitions in which an open transaction may yet move a group. A position that
// is read afterwards, in any other partition, will not be overwritten by what had been sent by now.
func (ts Transactions) Unstable(ctx context.Context, group string) (map[groups.TopicPartition]bool, error) {
	c := ts.Current()
	var staged [][]txn.Offset
	endedIn, err := commit.View(c.commits, func() (*commit.Commit, error) {
		for _, t := range c.open {
			if len(t.Offsets) > 0 {
				staged = append(staged, t.Offsets)
			}
		}
		return c.endedIn, nil
	})
	// A crash would open again a transaction whose abort is not yet durable.
	if endedIn != nil {
		err = endedIn.Wait(ctx)
	}
	unstable := map[groups.TopicPartition]bool{}
	for _, offsets := range staged {
		for i := range offsets {
			if o := &offsets[i]; o.Group == group {
				unstable[groups.TopicPartition{Topic: o.Topic, Partition: o.Partition}] = true
			}
		}
	}
	return unstable, err
}
