// Package transactions runs the Kafka transactions of a namespace. It stores each transactional id,
// and ends a transaction in the log, the subscriptions and the groups with one commit. The rules are
// package txn's.
package transactions

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"slices"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/txn"
	"waybill/internal/event"
)

// Limits on transactions.
const (
	// MaxIDs is how many transactional ids a namespace remembers. Past it, the longest idle is forgotten.
	MaxIDs = 100_000
	// MaxPartitions bounds the markers that one transaction writes, in one hold of the lock.
	MaxPartitions = 8192

	// These two bound all open transactions together.
	maxJoined      = 1 << 19
	maxStagedBytes = 32 << 20

	// idMemory is how long an id with no open transaction is remembered.
	idMemory = 7 * 24 * time.Hour
)

// Coordinator is the transactions of one load of a namespace. Methods that take a context take the
// namespace's lock themselves, and the others need it held.
type Coordinator struct {
	commits  *commit.Pipeline
	catalog  *catalog.Catalog
	log      *log.Log
	delivery *delivery.Dispatcher

	byName map[string]*transactor
	// open holds, by producer id, those with a transaction open. idle holds the others, the longest idle first.
	open map[int64]*transactor
	idle list.List
	// joined and stagedBytes add up the partitions and the offsets of the open transactions.
	joined, stagedBytes int
	// endedIn is the latest commit to end a transaction that had offsets, or nil.
	endedIn *commit.Commit
}

type transactor struct {
	txn.Transactor
	name string
	// partitions, stagedBytes and activeAt describe the open transaction.
	partitions  []*log.Partition
	stagedBytes int
	activeAt    int64
	idlePlace   *list.Element
}

func (t *transactor) key() rows.Key { return append(rows.Transactor.All(), t.name...) }

// New returns a coordinator that knows no ids.
func New(commits *commit.Pipeline, settings *catalog.Catalog, events *log.Log, records *delivery.Dispatcher) *Coordinator {
	return &Coordinator{
		commits: commits, catalog: settings, log: events, delivery: records,
		byName: map[string]*transactor{}, open: map[int64]*transactor{},
	}
}

var errNoOwner = errors.New("no transactional id has it open")

// Load reads the ids, and finds the partitions of their open transactions. The log has been loaded.
func (c *Coordinator) Load(ctx context.Context) error {
	var idle []*transactor
	err := c.commits.Store.Each(ctx, rows.Transactor.All(), func(k rows.Key, value []byte) error {
		stored, err := txn.Decode(value)
		t := &transactor{Transactor: stored, name: string(k[1:]), stagedBytes: txn.OffsetBytes(stored.Offsets), activeAt: c.commits.Now}
		if err != nil {
			return errs.Damaged("transactional id %q fails its checksum", t.name)
		}
		if c.byName[t.name] = t; t.State == txn.Open {
			c.open[t.ID], c.stagedBytes = t, c.stagedBytes+t.stagedBytes
		} else {
			idle = append(idle, t)
		}
		return nil
	})
	if err != nil {
		return err
	}
	slices.SortFunc(idle, func(a, b *transactor) int { return cmp.Compare(a.ChangedAt, b.ChangedAt) })
	for _, t := range idle {
		t.idlePlace = c.idle.PushBack(t)
	}
	return c.log.LoadTransactions(ctx, func(p *log.Partition, producerID int64, number uint64) error {
		t := c.open[producerID]
		if t == nil || t.Number != number {
			return errNoOwner
		}
		t.partitions = append(t.partitions, p)
		c.joined++
		return nil
	})
}

// Check verifies, where nothing is writing, what Load has not: that no record waits for a transaction
// which will never end, and that the aborts can be read.
func (c *Coordinator) Check(ctx context.Context) error {
	open := map[uint64]bool{}
	for _, t := range c.open {
		open[t.Number] = true
	}
	for _, number := range c.delivery.OpenTransactions() {
		if !open[number] {
			return errs.Damaged("records wait for transaction %d, and %v", number, errNoOwner)
		}
	}
	return c.log.CheckAborts(ctx)
}

// Caller is a producer that acts in the transaction of its id.
type Caller struct {
	Name string
	txn.Producer
	// Implicit is KIP-890's flow: what the caller writes is added to the transaction by that alone,
	// and each transaction has an epoch of its own.
	Implicit bool
}

func (c *Coordinator) find(from Caller) (*transactor, error) {
	t := c.byName[from.Name]
	if t == nil {
		return nil, txn.ErrUnknownProducer
	}
	return t, t.Check(from.Producer)
}

// CheckWrite says whether the caller may write a batch to a partition, and changes nothing.
func (c *Coordinator) CheckWrite(from Caller, p *log.Partition) error {
	t, err := c.find(from)
	if err != nil {
		return err
	}
	if _, joined := p.OpenTransaction(t.ID); joined {
		return nil
	} else if !from.Implicit {
		return txn.ErrNotAdded
	}
	return c.checkRoom(t, 1)
}

func (c *Coordinator) checkRoom(t *transactor, partitions int) error {
	if n := len(t.partitions) + partitions; n > MaxPartitions {
		return event.TooLarge("partitions in a transaction", n, MaxPartitions)
	}
	if n := c.joined + partitions; n > maxJoined {
		return event.TooLarge("partitions in all open transactions", n, maxJoined)
	}
	return nil
}

// Write comes before the caller's batch, or a copy of one of its events, is given its ids. CheckWrite
// has passed. It returns the transaction's number.
func (c *Coordinator) Write(from Caller, p *log.Partition) uint64 {
	t := c.byName[from.Name]
	c.begin(t)
	c.join(t, p, true)
	return t.Number
}

// begin opens a transaction, unless one is open.
func (c *Coordinator) begin(t *transactor) {
	if t.activeAt = c.commits.Now; t.State == txn.Open {
		return
	}
	// It takes a sequence number, which no other transaction can then have.
	t.Begin(c.commits.Now, c.commits.NextSeq)
	c.commits.NextSeq++
	c.idle.Remove(t.idlePlace)
	c.open[t.ID], t.idlePlace = t, nil
	c.commits.Set(t.key(), t.Encode())
}

func (c *Coordinator) join(t *transactor, p *log.Partition, writing bool) {
	if p.Join(t.ID, t.Number, writing) {
		t.partitions = append(t.partitions, p)
		c.joined++
	}
}

// settle stores an id that has no transaction open, after carrying out the ending, if there is one.
func (c *Coordinator) settle(t *transactor, ending *txn.Ending) {
	if ending != nil {
		for _, p := range t.partitions {
			p.AppendMarker(ending)
		}
		c.delivery.EndTransaction(ending)
		if t.stagedBytes > 0 {
			c.endedIn = c.commits.Open()
		}
		delete(c.open, ending.Marker.ID)
		c.joined, c.stagedBytes = c.joined-len(t.partitions), c.stagedBytes-t.stagedBytes
		t.partitions, t.stagedBytes = nil, 0
	}
	if t.idlePlace == nil {
		t.idlePlace = c.idle.PushBack(t)
	} else {
		c.idle.MoveToBack(t.idlePlace)
	}
	c.commits.Set(t.key(), t.Encode())
}

// longestIdle returns nil if every id has a transaction open.
func (c *Coordinator) longestIdle() *transactor {
	if c.idle.Len() == 0 {
		return nil
	}
	return c.idle.Front().Value.(*transactor)
}

func (c *Coordinator) forget(t *transactor) {
	c.idle.Remove(t.idlePlace)
	delete(c.byName, t.name)
	c.commits.Set(t.key(), nil)
}

// Expire aborts the transactions that have outlasted their timeouts, and forgets a slice of the ids that have long been idle.
func (c *Coordinator) Expire(ctx context.Context) error {
	const sliceIDs = 1024
	overdue := func(t *transactor) bool { return t.State == txn.Open && t.Deadline() <= c.commits.Now }
	var due []*transactor
	err := c.commits.Locked(func() error {
		for _, t := range c.open {
			if overdue(t) {
				due = append(due, t)
			}
		}
		for range sliceIDs {
			t := c.longestIdle()
			if t == nil || t.ChangedAt+idMemory.Milliseconds() > c.commits.Now {
				break
			}
			c.forget(t)
		}
		return nil
	})
	for i := 0; i < len(due) && err == nil && ctx.Err() == nil; i++ {
		t, aborted := due[i], false
		_, err = c.commits.Begin(func() error {
			if aborted = overdue(t); aborted {
				c.settle(t, t.Abandon(c.commits.Now, c.log.NextProducerID))
			}
			return nil
		})
		if aborted {
			c.commits.Logger.Warn("a transaction outlasted its timeout and was aborted", "transactional_id", t.name)
		}
	}
	return err
}
