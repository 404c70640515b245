// Package broker is the engine of one namespace. It builds the parts in the packages below it on one
// lock and one line of commits, and joins them in the one atomic Step.
package broker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/encryption"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/broker/quotas"
	"waybill/internal/broker/rows"
	"waybill/internal/broker/transactions"
	"waybill/internal/core/ledger"
	"waybill/internal/store"
	"waybill/internal/store/tier"
)

// Defaults of Options.
const (
	DefaultWindow         = 1_000_000
	DefaultCacheBytes     = 48 << 20
	DefaultFailureLogRate = 100

	DefaultCompactionBytes = DefaultCacheBytes / 2
)

// Options tune a namespace. The zero value gives the defaults.
type Options struct {
	// Window bounds the records of one subscription that are in memory. Pool, if set, bounds those
	// of all the namespaces that share it.
	Window int
	Pool   *ledger.Pool
	// Cache holds chunks for all the namespaces that share it. Without one, each has its own of CacheBytes.
	Cache      *log.Cache
	CacheBytes int
	// CompactionMemory is shared likewise. Without it, each namespace has DefaultCompactionBytes.
	CompactionMemory *log.CompactionMemory
	// Keys encrypt the rows that may hold a secret.
	Keys *encryption.Keys
	// Archive, if set, takes the old parts of the logs of all the namespaces that share it.
	Archive *tier.Archive
	// StretchEvents is how many events the key index takes at a time, if not the default.
	StretchEvents int
	// Now is the wall clock. A test that moves it calls Tick afterwards.
	Now func() time.Time
	// DiskShort, while true, refuses publishes with ErrDiskShort. It must be cheap.
	DiskShort func() bool
	// Logger gets a line for each failed attempt, with the record's fields. Nil discards.
	Logger *slog.Logger
	// FailureLogRate is how many such lines a subscription may have in a second. Past it, they
	// are counted instead. Negative is no limit.
	FailureLogRate int
	// ReservedTopics take only events whose origin is the server.
	ReservedTopics []string
	// SystemTopics are the server's own, and count against no quota of topics.
	SystemTopics []string
	// TracerOf, if set, gives a namespace its tracer, which may be nil.
	TracerOf func(namespace string) Tracer
	tracer   Tracer

	askToMend func() bool
	quotas    *quotas.Keeper
}

func (o Options) withDefaults() Options {
	o.Window = cmp.Or(o.Window, DefaultWindow)
	o.Cache = cmp.Or(o.Cache, log.NewCache(cmp.Or(o.CacheBytes, DefaultCacheBytes)))
	o.CompactionMemory = cmp.Or(o.CompactionMemory, log.NewCompactionMemory(DefaultCompactionBytes, o.Cache))
	o.FailureLogRate = cmp.Or(o.FailureLogRate, DefaultFailureLogRate)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.Now == nil {
		o.Now = time.Now
	}
	o.quotas = quotas.NewKeeper(o.Now)
	return o
}

// Namespace is one separate set of topics and subscriptions. Its fields are the ways in to its parts,
// and stay good across reloads. All their methods, and its own, may be called concurrently. One that
// changes something returns once that is durable.
type Namespace struct {
	Topics        catalog.Topics
	Logs          log.Logs
	Subscriptions delivery.Subscriptions
	Workers       delivery.Workers
	Records       delivery.Records
	Groups        *groups.Groups
	Transactions  transactions.Transactions
	Documents     documents.Documents
	Quotas        *quotas.Keeper

	name   string
	opts   Options
	lock   *commit.Lock
	engine atomic.Pointer[engine]

	stop    context.CancelFunc
	stopped chan struct{}
	standIn bool
	mender  mender
	// tier is under the store that was opened last, if there is an archive. Only load reads it.
	tier *tier.Store
	// shared holds the values of Shared, by type.
	shared sync.Map
	// settingQuota admits one SetQuota at a time.
	settingQuota sync.Mutex
}

// Open loads a namespace. After a failed commit it calls open again and reloads by itself;
// meanwhile its methods give ErrUnavailable.
func Open(ctx context.Context, name string, open store.Opener, opts Options) (*Namespace, error) {
	opts = opts.withDefaults()
	opts.Logger = opts.Logger.With("namespace", name)
	if opts.TracerOf != nil {
		opts.tracer = opts.TracerOf(name)
	}
	n := &Namespace{Quotas: opts.quotas, name: name, opts: opts, lock: commit.NewLock(opts.Now), stopped: make(chan struct{})}
	open = opts.Keys.Opener(withArchive(open, opts.Archive, name, func(s *tier.Store) { n.tier = s }))
	dispatcher := func() *delivery.Dispatcher { return n.engine.Load().delivery }
	n.Topics.Current = func() *catalog.Catalog { return n.engine.Load().catalog }
	n.Logs.Current = func() *log.Log { return n.engine.Load().log }
	n.Subscriptions.Current, n.Workers.Current, n.Records.Current = dispatcher, dispatcher, dispatcher
	n.Documents.Current = func() *commit.Pipeline { return n.engine.Load().commits }
	n.Groups = groups.New(n.Documents, n.Topics, n.Logs, n.Now)
	n.Transactions.Current = func() *transactions.Coordinator { return n.engine.Load().transactions }
	n.Transactions.Groups = n.Groups

	if err := n.load(ctx, open); err != nil {
		return nil, fmt.Errorf("open namespace %q: %w", name, err)
	}
	_ = n.engine.Load().measureStored() // If it fails, the namespace reloads, and housekeeping measures.
	ctx, n.stop = context.WithCancel(context.Background())
	go n.supervise(ctx, open)
	return n, nil
}

// load builds a new engine from the store, and makes it the current one.
func (n *Namespace) load(ctx context.Context, open store.Opener) error {
	s, err := open(ctx)
	if err != nil {
		return rows.StoreError(err)
	}
	e, err := n.mender.load(ctx, n.lock, s, n.opts)
	if err == nil {
		if err = e.catalog.MoveBindings(ctx, s); err != nil {
			e.delivery.Stop()
		}
	}
	if err != nil {
		_ = s.Close()
		return err
	}
	e.archiver = e.log.NewArchiver(n.tier)
	return e.commits.Locked(func() error {
		e.start()
		n.engine.Store(e)
		e.commits.Start()
		return nil
	})
}

// supervise runs one engine after another. Once a commit has failed, memory may be ahead of the
// store, so the only safe state is the one that start-up would build.
func (n *Namespace) supervise(ctx context.Context, open store.Opener) {
	defer close(n.stopped)
	const firstPause, longestPause = 10 * time.Millisecond, time.Second
	for {
		running, stop := n.mender.watch(ctx)
		err := cmp.Or(n.engine.Load().run(running), context.Cause(running))
		if stop(nil); ctx.Err() != nil {
			return
		}
		for pause := firstPause; err != nil; pause = min(2*pause, longestPause) {
			n.opts.Logger.Error("the namespace is reloading from its store", "error", err)
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			err = n.load(ctx, open)
		}
	}
}

// Close stores what has been accepted, ends consumers and waiting receives, and closes the store.
func (n *Namespace) Close() error {
	n.stop()
	<-n.stopped
	return nil
}

// Name is the namespace's name.
func (n *Namespace) Name() string { return n.name }

// Now is the namespace's clock, which never runs backwards.
func (n *Namespace) Now() time.Time { return n.lock.Now() }

// Stats returns the namespace's own counters.
func (n *Namespace) Stats() commit.Stats { return n.lock.Stats() }

// Err is nil while the namespace is serving.
func (n *Namespace) Err() error { return n.engine.Load().commits.Err() }

// DiskShort reports whether publishes are being refused for lack of disk.
func (n *Namespace) DiskShort() bool { return n.opts.DiskShort != nil && n.opts.DiskShort() }

// Changed is closed at the next durable change to any topic's or subscription's settings or
// pauses, though not for a single bind or unbind, and when the namespace stops or reloads.
func (n *Namespace) Changed() <-chan struct{} { return n.lock.Changed() }

// Tick does, durably, everything that is due by the clock: timers, paging, catching up,
// forwarding, compaction, retention, indexing and archiving. The namespace does these by itself; Tick is for a clock that jumps.
func (n *Namespace) Tick(ctx context.Context) error {
	e := n.engine.Load()
	return cmp.Or(e.delivery.FinishChores(ctx), e.compactor.Finish(ctx), e.tidyUp(ctx), e.delivery.FinishChores(ctx), e.indexer.Finish(ctx), e.archiver.Finish(ctx))
}
