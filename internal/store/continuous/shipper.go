package continuous

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/store"
	"waybill/internal/store/archive"
)

// The defaults of Config.
const (
	DefaultRetention   = 24 * time.Hour
	DefaultMemoryBytes = 32 << 20
	// It leaves an upload more than a second, if a restore is to miss at most two.
	defaultInterval  = 750 * time.Millisecond
	defaultHeartbeat = 5 * time.Second
)

const (
	// pollInterval paces the waits that are too rare to deserve a signal.
	pollInterval = 10 * time.Millisecond
	firstPause   = 50 * time.Millisecond
)

// Config is what a Shipper needs. A zero duration or size means its default.
type Config struct {
	Bucket *archive.Bucket
	// Database must take no commits but through the Shipper.
	Database store.Database
	// StoreID tells this data directory from its copies, and Dir is its path.
	StoreID, Dir string
	// Retention is how far back the restore points reach.
	Retention time.Duration
	// Interval is the longest that a commit waits for its segment to fill.
	Interval time.Duration
	// Heartbeat is the time between signs of life, and the longest pause between attempts.
	Heartbeat time.Duration
	// MemoryBytes bounds the commits that wait in memory. More wait in temporary files, while HasRoom is nil or true.
	MemoryBytes int
	HasRoom     func() bool
	Logger      *slog.Logger
}

// Shipper is a database whose commits are also sent to the archive. A commit only copies its rows, and never
// waits for the archive. When too many are waiting they are given up, and a new chain begins with a snapshot.
type Shipper struct {
	store.Database
	config  Config
	lineage *lineage
	stop    context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// chain is nil from the end of one until the archive answers again.
	chain *chain
	// gapSince is the time of the oldest commit that only a new snapshot can save, or zero.
	gapSince time.Time
	// committing counts the commits that have begun since it was last replaced, and are not yet in the chain.
	committing *sync.WaitGroup
	// awaiting admits one at a time of those who replace it. It is taken before mu.
	awaiting sync.Mutex
	oldest   time.Time
	// A cut is a new snapshot, and the end of every restore point before it.
	cutsWanted, cutsDone int
	// isStopped refuses commits, which a paused chain would miss.
	isStopped bool
	troubles  map[string]trouble
}

// trouble is why a job is being tried again.
type trouble struct {
	err   error
	since time.Time
}

// Start sends no request before it returns, so a server can start while the archive is down.
func Start(config Config) (*Shipper, error) {
	config.Retention = cmp.Or(config.Retention, DefaultRetention)
	config.Interval = cmp.Or(config.Interval, defaultInterval)
	config.Heartbeat = cmp.Or(config.Heartbeat, defaultHeartbeat)
	config.MemoryBytes = cmp.Or(config.MemoryBytes, DefaultMemoryBytes)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	lineage, err := openLineage(config)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Shipper{
		Database: config.Database, config: config, lineage: lineage, stop: stop,
		gapSince: cmp.Or(lineage.current().BehindSince, time.Now()), committing: &sync.WaitGroup{}, troubles: map[string]trouble{},
	}
	resumed, err := s.resume(ctx)
	if err != nil {
		stop()
		return nil, err
	} else if resumed != nil {
		s.chain, s.gapSince = resumed, time.Time{}
	}
	s.running.Go(func() { s.runChains(ctx, resumed) })
	s.running.Go(func() {
		for wait.Sleep(ctx, config.Heartbeat) {
			s.noteLag(config.Heartbeat)
		}
	})
	return s, nil
}

// runChains begins a chain only when the archive has answered, so a long outage costs nothing once it has ended one.
func (s *Shipper) runChains(ctx context.Context, resumed *chain) {
	const job = "reach the archive"
	if c := resumed; c != nil {
		s.run(ctx, c, func() bool { return s.persist(c.life, job, func() error { return s.renew(c.life, c) }) })
	}
	var dir string
	for ctx.Err() == nil && s.persist(ctx, job, func() (err error) { dir, err = s.lineage.begin(ctx); return err }) {
		c := newChain(ctx, dir, s.config.MemoryBytes)
		s.mu.Lock()
		s.chain = c
		s.mu.Unlock()
		s.run(ctx, c, func() bool { return true })
	}
}

// run returns when the chain has ended. It sends nothing until confirm has returned true.
func (s *Shipper) run(ctx context.Context, c *chain, confirm func() bool) {
	var jobs sync.WaitGroup
	jobs.Go(func() { s.spill(c.life, c) })
	if confirm() {
		for _, job := range []func(context.Context, *chain){s.ship, s.tend, s.beat} {
			jobs.Go(func() { job(c.life, c) })
		}
	}
	jobs.Wait()
	c.release()
	if ctx.Err() == nil {
		s.config.Logger.Warn("continuous backup starts again with a new snapshot", "reason", context.Cause(c.life))
		wait.Sleep(ctx, s.config.Interval)
	}
}

// abandon gives up what the chain has not shipped. The caller holds mu.
func (s *Shipper) abandon(c *chain, why error) {
	if s.chain == c {
		s.gapSince, s.chain = s.behindSince(), nil
		c.end(why)
	}
}

// persist repeats a job until it succeeds, and reports whether it did before ctx ended.
func (s *Shipper) persist(ctx context.Context, job string, attempt func() error) bool {
	defer s.report(job, nil)
	for pause := firstPause; ; pause = min(2*pause, s.config.Heartbeat) {
		err := attempt()
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		if s.report(job, err); !wait.Sleep(ctx, pause) {
			return false
		}
	}
}

func (s *Shipper) report(job string, err error) {
	s.mu.Lock()
	before, known := s.troubles[job]
	if err == nil {
		delete(s.troubles, job)
	} else {
		s.troubles[job] = trouble{err, cmp.Or(before.since, time.Now())}
	}
	s.mu.Unlock()
	if err != nil && !known {
		s.config.Logger.Warn("continuous backup cannot "+job+", and keeps trying", "error", err)
	}
}

// Status is how the backup stands.
type Status struct {
	// BehindSince is the time of the oldest commit that a restore would miss, or zero if it would miss none.
	BehindSince time.Time
	// NeedsSnapshot says that the backup will catch up only when a snapshot is complete.
	NeedsSnapshot bool
	// Oldest is a little before the first restore point. It is zero until this process has looked.
	Oldest time.Time
	// Err is the latest error of the job that has been failing for longest.
	Err          error
	FailingSince time.Time
	// MemoryBytes and DiskBytes hold the commits that wait.
	MemoryBytes, DiskBytes int
	// DamagedAt is when the latest snapshot was taken, if it met damage. LacksRows says that it could not make up for that.
	DamagedAt time.Time
	LacksRows bool
}

// Lag is how long ago BehindSince was.
func (s Status) Lag() time.Duration {
	if s.BehindSince.IsZero() {
		return 0
	}
	return max(time.Since(s.BehindSince), 0)
}

// Status is cheap.
func (s *Shipper) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := Status{BehindSince: s.behindSince(), NeedsSnapshot: !s.gapSince.IsZero(), Oldest: s.oldest}
	if s.chain != nil {
		status.MemoryBytes, status.DiskBytes = s.chain.memoryBytes, s.chain.diskBytes
		if newest := s.chain.newest; len(newest.Holes) > 0 {
			status.DamagedAt, status.LacksRows = newest.Began, len(newest.lost()) > 0
		}
	}
	for _, t := range s.troubles {
		if status.Err == nil || t.since.Before(status.FailingSince) {
			status.Err, status.FailingSince = t.err, t.since
		}
	}
	return status
}

func (s *Shipper) behindSince() time.Time {
	if s.gapSince.IsZero() && s.chain != nil && len(s.chain.segments) > 0 {
		return s.chain.segments[0].first
	}
	return s.gapSince
}

// noteLag stores a lag of more than least, so that a restart does not hide it.
func (s *Shipper) noteLag(least time.Duration) {
	status := s.Status()
	if status.Lag() <= least {
		status.BehindSince = time.Time{}
	}
	var err error
	if !s.lineage.current().BehindSince.Equal(status.BehindSince) {
		err = s.lineage.change(func(n *note) { n.BehindSince = status.BehindSince })
	}
	s.report("note its lag", err)
}

// Stop ships what is left, unless that fails or outlasts ctx. It leaves the database open.
func (s *Shipper) Stop(ctx context.Context) {
	s.mu.Lock()
	s.isStopped = true
	s.mu.Unlock()
	s.awaitCommits()
	s.mu.Lock()
	if s.chain != nil {
		s.chain.seal()
	}
	s.mu.Unlock()
	status := s.Status()
	for !status.BehindSince.IsZero() && (status.Err == nil || time.Since(status.FailingSince) < time.Second) && wait.Sleep(ctx, pollInterval) {
		status = s.Status()
	}
	if !status.BehindSince.IsZero() {
		s.config.Logger.Warn("the archive lacks the latest commits", "since", status.BehindSince)
	}
	s.stop()
	s.running.Wait()
	s.noteLag(0)
	s.pause()
}
