package broker

import (
	"cmp"
	"context"
	"sync"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/cleanup"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/log"
	"waybill/internal/broker/quotas"
	"waybill/internal/broker/rows"
	"waybill/internal/broker/transactions"
	"waybill/internal/store"
)

// engine is a namespace's memory, from one load until a commit fails or the namespace closes.
type engine struct {
	store    store.Store
	commits  *commit.Pipeline
	catalog  *catalog.Catalog
	cleanup  *cleanup.Queue
	log      *log.Log
	delivery *delivery.Dispatcher

	compactor    *log.Compactor
	indexer      *log.Indexer
	archiver     *log.Archiver
	transactions *transactions.Coordinator

	quotas       *quotas.Keeper
	systemTopics []string

	// plan is the scratch space of a step, under the lock.
	plan plan
	// housekeeping admits one pass of tidyUp at a time.
	housekeeping sync.Mutex
}

// load builds the parts from a store, each on those before it. Nobody else knows them yet, so it needs no lock.
func load(ctx context.Context, lock *commit.Lock, s store.Store, opts Options) (*engine, error) {
	e, subscriptions, err := loadLog(ctx, lock, s, opts)
	if err == nil {
		if err = e.delivery.Load(ctx, subscriptions); err != nil {
			e.delivery.Stop()
		}
	}
	return e, err
}

// loadLog is load without the subscriptions' records.
func loadLog(ctx context.Context, lock *commit.Lock, s store.Store, opts Options) (_ *engine, subscriptions []*catalog.SubscriptionEntry, err error) {
	e := &engine{store: s, quotas: opts.quotas, systemTopics: opts.SystemTopics}
	if e.commits, err = commit.Load(ctx, lock, s, opts.Logger); err != nil {
		return nil, nil, err
	}
	e.catalog = catalog.New(e.commits, opts.ReservedTopics)
	e.catalog.MayAddTopic, e.catalog.MayAddSubscription = e.mayAddTopic, e.mayAddSubscription
	e.cleanup = cleanup.NewQueue(e.commits)
	e.log = log.New(e.commits, e.catalog, e.cleanup, opts.Cache)
	e.compactor = e.log.NewCompactor(opts.CompactionMemory)
	e.indexer = e.log.NewIndexer(opts.StretchEvents)
	e.delivery = delivery.New(e.commits, e.catalog, e.log, e.cleanup,
		delivery.Options{Window: opts.Window, Pool: opts.Pool, FailureLogRate: opts.FailureLogRate, Forward: e.forward, Tracer: opts.tracer, AskToMend: opts.askToMend})
	e.transactions = transactions.New(e.commits, e.catalog, e.log, e.delivery)

	limits, err := quotas.Load(ctx, documents.Stored{Rows: e.commits.Store})
	if err == nil {
		e.quotas.Enforce(limits)
		subscriptions, err = e.catalog.Load(ctx)
	}
	if err == nil {
		err = e.log.Load(ctx)
	}
	if err == nil {
		err = e.transactions.Load(ctx)
	}
	return e, subscriptions, err
}

// start makes the changes that each load begins with. The lock is held.
func (e *engine) start() {
	e.log.Start()
	e.delivery.Start()
	e.catalog.DeleteTransientTopics()
}

const (
	// closeGrace is how long a closing namespace waits for a store that does not answer.
	closeGrace           = 5 * time.Second
	housekeepingInterval = time.Second
)

// run serves until ctx ends or a commit fails, and then closes the store.
func (e *engine) run(ctx context.Context) error {
	background, stopBackground := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	workers.Go(func() { e.delivery.Run(background) })
	workers.Go(func() { e.keepHouse(background) })
	workers.Go(func() { e.compactor.Run(background) })
	workers.Go(func() { e.indexer.Run(background) })
	workers.Go(func() { e.archiver.Run(background) })
	defer context.AfterFunc(ctx, func() {
		select {
		case <-background.Done():
		case <-time.After(closeGrace):
			stopBackground()
		}
	})()

	err := e.commits.Run(background, ctx.Done(), commit.Stages{
		Timers: func() int64 { e.delivery.GiveBackMemory(); return e.delivery.RingAlarms() },
		// Delivery goes first, because the records that it settles unpin their events.
		Seal:   func(arena []byte) []byte { arena = e.delivery.Seal(arena); e.log.Seal(); return arena },
		Encode: e.log.Encode,
		Reveal: func() { e.log.Reveal(); e.delivery.Reveal() },
	})
	stopBackground()
	e.commits.Lock()
	e.log.Stop()
	e.delivery.Stop()
	e.commits.Unlock()
	workers.Wait()
	_ = e.store.Close() // every commit has had its answer
	return err
}

func (e *engine) keepHouse(ctx context.Context) {
	ticker := time.NewTicker(housekeepingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := e.tidyUp(ctx); err != nil {
			e.commits.Complain(ctx, "housekeeping failed and will be tried again", err)
		}
	}
}

// tidyUp ends the transactions, events, records, dedup keys and bindings whose time has come. It goes on until
// clean-up has caught up, and gives the others their turn at the usual interval meanwhile.
func (e *engine) tidyUp(ctx context.Context) (err error) {
	e.housekeeping.Lock()
	defer e.housekeeping.Unlock()
	reviewers := cleanup.Reviewers{rows.Dedup: e.log.ReviewDedupKeys, rows.Page: e.delivery.ReviewPages}
	for more := true; more && err == nil; {
		e.commits.Wake()
		// Retention goes first, because a record lives as long as its event.
		retentionErr := cmp.Or(e.transactions.Expire(ctx), e.catalog.RemoveDeadBindings(), e.log.ApplyRetention(ctx), e.measureStored())
		more, err = e.cleanup.WorkOff(ctx, reviewers, housekeepingInterval)
		err = cmp.Or(retentionErr, err)
	}
	return err
}
