// Package delivery runs the subscriptions of a namespace. It stores the pages of their ledgers, hands
// records to workers, walks the log for replays, and answers operators. The rules are package ledger's.
package delivery

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/cleanup"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// Options tune a dispatcher.
type Options struct {
	// Window bounds the records of one subscription that are in memory, and Pool those of all.
	Window int
	Pool   *ledger.Pool
	// FailureLogRate is the most lines in a second for one subscription; negative is no limit.
	FailureLogRate int
	// Forward publishes a dead letter and settles its record, under the lock. It gives an error, and
	// does neither, if nothing would keep the event or the screening is undecided. letter has one event.
	Forward func(letter []event.Event, to *catalog.Forward, settlement Settlement, screening *catalog.Screening) error
	// AskToMend reports whether the namespace will stop, and be loaded again after a Mend.
	AskToMend func() bool
	// Tracer may be nil.
	Tracer Tracer
}

// Dispatcher is the subscriptions of one load of a namespace. Methods that take a context take the
// namespace's lock themselves, and the others need it held.
type Dispatcher struct {
	commits *commit.Pipeline
	catalog *catalog.Catalog
	log     *log.Log
	cleanup *cleanup.Queue
	opts    Options

	// subscriptions also holds those that are deleted but not yet cleared away.
	subscriptions map[uint32]*subscription
	// touched is what the open commit must look at, and sealed what the one that is syncing has done.
	touched []*subscription
	// served holds the consumers with leases in the open commit.
	served []*Consumer
	sealed struct {
		subscriptions []*subscription
		consumers     []*Consumer
		failures      []failedAttempt
	}
	// overLimit holds what the call under way has taken past a limit, and freed the credits that have come to have room.
	overLimit []*subscription
	freed     []*Credit
	// forwarding holds the subscriptions in which a call has left dead letters to be forwarded.
	forwarding map[*subscription]struct{}
	// inTransaction holds the records of each open transaction, by its number.
	inTransaction map[uint64][]*uncommitted

	alarms     alarms
	failureLog failureLog
	// traced counts the attempts in flight that the tracer follows.
	traced int

	chores     [choreLines][]*subscription
	choresWake chan struct{}
	// asides has the slices that wait for the archive, of which asideTurns admits a few.
	asides     sync.WaitGroup
	asideTurns chan struct{}
	// toSurvey holds the subscriptions whose large backlogs are to be counted.
	toSurvey    []*subscription
	surveysWake chan struct{}
	keyListing  atomic.Pointer[keyListing]
	// largeBacklogs is how many had changed since their count, at the last call of CountBlockedKeys.
	largeBacklogs atomic.Int64
	// startedAt is when this load began to serve.
	startedAt int64
	// publishedAt is the last publish by the machine's steady clock, which only paces repairs.
	publishedAt time.Time
	// gaveBackAt is when GiveBackMemory last looked.
	gaveBackAt int64
}

// New returns a dispatcher with no subscriptions.
func New(commits *commit.Pipeline, settings *catalog.Catalog, events *log.Log, tasks *cleanup.Queue, opts Options) *Dispatcher {
	return &Dispatcher{
		commits: commits, catalog: settings, log: events, cleanup: tasks, opts: opts,
		subscriptions: map[uint32]*subscription{}, choresWake: make(chan struct{}, 1), surveysWake: make(chan struct{}, 1),
		inTransaction: map[uint64][]*uncommitted{}, forwarding: map[*subscription]struct{}{},
		failureLog: failureLog{logger: commits.Logger, rate: opts.FailureLogRate, counts: map[string]lineCount{}, wake: make(chan struct{}, 1)},
	}
}

// Load reads which pages are open, and the heads of the lanes. The pages follow in the background, but for the leased ones.
func (d *Dispatcher) Load(ctx context.Context, entries []*catalog.SubscriptionEntry) error {
	for _, entry := range entries {
		s := d.add(entry)
		s.sources.since = d.commits.NextSeq
		d.touch(s)
	}
	load := func(kind rows.Kind, restore func(s *subscription, k rows.Key, value []byte) error) error {
		return d.commits.Store.Decode(ctx, kind, func(k rows.Key, value []byte) error {
			if s := d.subscriptions[k.Owner()]; s != nil {
				return restore(s, k, value)
			}
			return rows.ErrOrphan
		})
	}
	return cmp.Or(
		load(rows.Header, func(s *subscription, _ rows.Key, value []byte) error { return s.ledger.RestoreHeader(value) }),
		load(rows.Cursor, func(s *subscription, _ rows.Key, value []byte) error { return d.restoreCursor(s, value) }),
		load(rows.KeyIndex, func(s *subscription, _ rows.Key, value []byte) error { return s.keys.restore(value) }),
		load(rows.KeySources, func(s *subscription, _ rows.Key, value []byte) error { return s.sources.restore(value) }),
		load(rows.LaneHead, func(s *subscription, k rows.Key, value []byte) error {
			head, err := decodeHead(k, value)
			return cmp.Or(err, s.ledger.Window.RestoreHead(head))
		}),
		load(rows.Correction, func(s *subscription, _ rows.Key, _ []byte) error { s.corrections++; return nil }),
		load(rows.Uncommitted, d.restoreUncommitted),
		d.loadMarkers(ctx, load),
	)
}

func (d *Dispatcher) loadMarkers(ctx context.Context, load func(rows.Kind, func(*subscription, rows.Key, []byte) error) error) error {
	var leased []rows.Key
	err := load(rows.OpenMarker, func(s *subscription, k rows.Key, value []byte) error {
		oldestSince, isLeased, err := decodeOpenMarker(value)
		if s.ledger.Window.NoteOpen(k.Last64(), oldestSince); isLeased {
			leased = append(leased, k)
		}
		return err
	})
	// A lease holds its key and must be answerable wherever its page lies.
	for i := 0; i < len(leased) && err == nil; i++ {
		var pages []ledger.Page
		s := d.subscriptions[leased[i].Owner()]
		pages, err = d.readPages(ctx, s, []uint64{leased[i].Last64()})
		s.ledger.Window.Admit(d.commits.Now, pages, nil)
	}
	return err
}

// Start deletes the transient subscriptions, and starts the clock of those that expire when idle.
func (d *Dispatcher) Start() {
	d.startedAt = d.commits.Now
	for _, s := range d.subscriptions {
		if s.usedAt = d.commits.Now; s.Transient && !s.Deleted {
			d.delete(s)
		}
	}
}

// Stop gives the windows' memory back to the pool.
func (d *Dispatcher) Stop() {
	for _, s := range d.subscriptions {
		s.ledger.Window.Close()
	}
}

// Run does the background work until ctx ends.
func (d *Dispatcher) Run(ctx context.Context) {
	var workers sync.WaitGroup
	workers.Go(func() { d.failureLog.run(ctx) })
	workers.Go(func() { d.doSurveys(ctx) })
	workers.Go(func() { d.watchLoading(ctx) })
	d.doChores(ctx)
	workers.Wait()
}

// Add makes a subscription's record of an event that is being published. It returns false if the
// length limit rejected it. ApplyLimits should follow the last of a call.
func (d *Dispatcher) Add(to *catalog.SubscriptionEntry, ev *event.Event) bool {
	s := d.subscriptions[to.ID]
	d.touch(s)
	d.noteSource(s, ev)
	if s.ledger.WouldReject(1, int64(len(ev.Body))) {
		// What a waiting worker would take at the seal must not use up the room.
		d.serve(s)
	}
	added := s.ledger.Add(ev)
	if !added || s.ledger.MustShed() {
		d.noteOverLimit(s)
	}
	return added
}

// WouldReject reports whether a subscription's length limit leaves no room for that many records and bytes.
func (d *Dispatcher) WouldReject(to *catalog.SubscriptionEntry, records, bytes int64) bool {
	return d.subscriptions[to.ID].ledger.WouldReject(records, bytes)
}

// NotePublish has repairs give way for a while.
func (d *Dispatcher) NotePublish() { d.publishedAt = time.Now() }

// touch has the open commit run the subscription's timers, hand out its records and store its changes.
func (d *Dispatcher) touch(s *subscription) {
	if !s.touched {
		s.touched = true
		d.touched = append(d.touched, s)
		d.commits.Open()
	}
}

// Seal gives each touched subscription its turn in the open commit.
func (d *Dispatcher) Seal(arena []byte) []byte {
	// Advancing one subscription can touch another, by freeing credit that they share.
	for i := 0; i < len(d.touched); i++ {
		s := d.touched[i]
		s.touched = false
		d.advance(s)
		arena = d.flush(s, arena)
		// A read that a worker waits for can overlap the sync.
		d.queueChores(s)
	}
	for _, c := range d.served {
		c.seal()
	}
	d.sealed.subscriptions, d.sealed.consumers, d.touched, d.served = d.touched, d.served, nil, nil
	return arena
}

// Reveal gives consumers the leases of the commit that has become durable.
func (d *Dispatcher) Reveal() {
	sealed := &d.sealed
	for _, c := range sealed.consumers {
		c.reveal()
	}
	for _, s := range sealed.subscriptions {
		d.dropIfCleared(s)
		d.trim(s)
	}
	d.failureLog.add(sealed.failures)
	sealed.subscriptions, sealed.consumers, sealed.failures = nil, nil, nil
}

func millis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }
