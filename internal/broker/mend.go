package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/damage"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/store"
)

// A lost page leaves counters, lanes, keys and pins untrue, in memory as on disk. So it is mended in the store,
// between two loads, where no rule of the running engine needs to know of it.

// mender decides when a namespace stops for that.
type mender struct {
	mu sync.Mutex
	// stop ends the engine that is running.
	stop  context.CancelCauseFunc
	asked bool
	// A mend that changes nothing is followed by a rest, which doubles. One that damage prevents leaves stuck.
	rest      time.Duration
	restUntil time.Time
	stuck     error
	// putOff is set while a mend waits for the archive. Each try would be a reload, so none is made until that answers.
	putOff atomic.Bool
}

// watch returns the context of an engine's run.
func (m *mender) watch(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx, m.stop = context.WithCancelCause(ctx); m.asked {
		m.stop(delivery.ErrPageDamaged)
	}
	return ctx, m.stop
}

// ask reports whether the namespace will stop and mend its pages.
func (m *mender) ask() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stuck != nil || m.putOff.Load() || time.Now().Before(m.restUntil) {
		return false
	}
	if m.asked = true; m.stop != nil {
		m.stop(delivery.ErrPageDamaged)
	}
	return true
}

// load is the function of that name, after a mend if one has been asked for or a leased page needs it.
func (m *mender) load(ctx context.Context, lock *commit.Lock, s store.Store, opts Options) (*engine, error) {
	m.mu.Lock()
	asked := m.asked
	m.mu.Unlock()
	opts.askToMend = m.ask
	if m.putOff.Store(false); !asked {
		if e, err := load(ctx, lock, s, opts); !errors.Is(err, delivery.ErrPageDamaged) {
			return m.noteStuck(e), err
		}
	}
	changed, err := mendPages(ctx, lock, s, opts)
	unread, needsArchive := errors.AsType[*log.UnreadChunks](err)
	if err != nil && !needsArchive && !errors.Is(err, errs.ErrDamaged) {
		return nil, err
	}
	m.mu.Lock()
	if m.asked = false; needsArchive {
		m.putOff.Store(true)
	} else if m.stuck = err; !changed {
		m.rest = max(2*m.rest, time.Minute)
		m.restUntil = time.Now().Add(m.rest)
	}
	m.mu.Unlock()
	e, err := load(ctx, lock, s, opts)
	if needsArchive && err == nil {
		detail := fmt.Sprintf("A page of delivery records is damaged, and its subscription waits until the archive gives the page's events: %v.", unread)
		e.log.Damage().Stuck(e.commits, pagesPlace, damage.Loss{Detail: detail}, m.putOff.Load)
		go m.awaitArchive(e.commits, unread.Keys)
	}
	return m.noteStuck(e), err
}

// awaitArchive lets a mend be asked for again once some chunks can be read. It ends with the pipeline.
func (m *mender) awaitArchive(commits *commit.Pipeline, chunks store.Range) {
	for pause := time.Second; ; pause = min(2*pause, time.Minute) {
		select {
		case <-commits.Done():
			return
		case <-time.After(pause):
		}
		if _, err := commits.Store.Scan(context.Background(), chunks); err == nil || errors.Is(err, errs.ErrDamaged) {
			m.putOff.Store(false)
			return
		}
	}
}

// pagesPlace is what the register of damage calls all the pages.
const pagesPlace = "pages"

func (m *mender) noteStuck(e *engine) *engine {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stuck != nil && e != nil {
		detail := fmt.Sprintf("Delivery records cannot be read, and cannot be passed: %v. %s", m.stuck, damage.Salvage)
		e.log.Damage().Stuck(e.commits, pagesPlace, damage.Loss{Detail: detail}, func() bool { return true })
	}
	return e
}

// mendPages makes one commit, so a crash leaves nothing half done.
func mendPages(ctx context.Context, lock *commit.Lock, s store.Store, opts Options) (changed bool, _ error) {
	e, subscriptions, err := loadLog(ctx, lock, s, opts)
	if err != nil {
		return false, err
	}
	defer e.unload()
	if err := e.delivery.Mend(ctx, subscriptions); err != nil {
		return false, err
	}
	return e.commitOffline(ctx)
}

func (e *engine) commitOffline(ctx context.Context) (changed bool, _ error) {
	e.log.Seal()
	changed, err := e.commits.CommitOffline(ctx)
	return changed, rows.StoreError(err)
}

// unload gives back the shared memory of an engine that never ran.
func (e *engine) unload() {
	e.log.Stop()
	e.delivery.Stop()
}

// Mend makes the rows of a namespace that nothing else is using agree again, after some were lost. Every row must
// have its topic or subscription. No counter is left below least. It stores known among the losses, and returns them all.
func Mend(ctx context.Context, s store.Store, least commit.Counters, known []damage.Loss) ([]damage.Loss, error) {
	e, subscriptions, err := loadLog(ctx, commit.NewLock(time.Now), s, Options{}.withDefaults())
	if err != nil {
		return nil, err
	}
	defer e.unload()
	c, register := e.commits, e.log.Damage()
	earlier := len(register.Since(time.Time{}))
	c.NextSeq, c.NextID, c.ProducerID = max(c.NextSeq, least.NextSeq), max(c.NextID, least.NextID), max(c.ProducerID, least.ProducerID)
	c.SaveCounters()
	for _, loss := range known {
		register.Add(c, loss)
	}
	save := func() error { _, err := e.commitOffline(ctx); return err }
	for _, step := range []func() error{
		func() error { return e.log.RestoreBounds(ctx) },
		func() error { return e.delivery.Mend(ctx, subscriptions) },
		save,
		func() error { return e.log.MendAll(ctx, save) },
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return register.Since(time.Time{})[earlier:], nil
}
