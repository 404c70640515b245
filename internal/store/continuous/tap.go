package continuous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/store"
)

var errTooMuch = errors.New("more commits were waiting for the archive than could be kept")

// Opener implements store.Database.
func (s *Shipper) Opener(namespace string) store.Opener {
	return wrap(s.Database.Opener(namespace), func(inner store.Store) store.Store { return tap{inner, s, namespace} })
}

func wrap(open store.Opener, around func(store.Store) store.Store) store.Opener {
	return func(ctx context.Context) (store.Store, error) {
		inner, err := open(ctx)
		if err != nil {
			return nil, err
		}
		return around(inner), nil
	}
}

// tap ships a commit only once it is durable, so a restore never shows what the store itself could have lost.
type tap struct {
	store.Store
	shipper   *Shipper
	namespace string
}

func (t tap) Commit(ctx context.Context, batch *store.Batch) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s := t.shipper
	s.mu.Lock()
	if s.isStopped {
		s.mu.Unlock()
		return store.ErrClosed
	}
	committing := s.committing
	committing.Add(1)
	s.mu.Unlock()
	defer committing.Done()

	err := t.Store.Commit(ctx, batch)
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.chain; c != nil && err != nil {
		s.abandon(c, fmt.Errorf("the outcome of a commit is unknown: %w", err))
	} else if c != nil && !c.add(t.namespace, batch) {
		s.abandon(c, errTooMuch)
	}
	if s.chain == nil || !s.chain.hasSnapshot() {
		s.gapSince = cmp.Or(s.gapSince, time.Now())
	}
	return err
}

// awaitCommits returns once the chain has every commit that a read could have seen.
func (s *Shipper) awaitCommits() {
	s.awaiting.Lock()
	defer s.awaiting.Unlock()
	s.mu.Lock()
	begun := s.committing
	s.committing = &sync.WaitGroup{}
	s.mu.Unlock()
	begun.Wait()
}

// Scrub also ends each of the store's restore points that could hold what was deleted.
func (t tap) Scrub(ctx context.Context) error {
	if err := t.Store.Scrub(ctx); err != nil {
		return err
	}
	return t.shipper.Cut(ctx)
}

// Cut takes a snapshot, and ends the store's restore points before it. It gives up on an archive that keeps
// failing, so that its caller can say why it waits.
func (s *Shipper) Cut(ctx context.Context) error {
	s.mu.Lock()
	s.cutsWanted++
	cut := s.cutsWanted
	if s.chain != nil {
		wait.Wake(s.chain.cutWanted)
	}
	s.mu.Unlock()
	for wait.Sleep(ctx, pollInterval) {
		s.mu.Lock()
		isDone := s.cutsDone >= cut
		s.mu.Unlock()
		if isDone {
			return nil
		}
		if status := s.Status(); status.Err != nil && time.Since(status.FailingSince) > 2*s.config.Heartbeat {
			return fmt.Errorf("end the restore points in the archive: %w", status.Err)
		}
	}
	return ctx.Err()
}

// Suspended is the database of a data directory that is not being backed up. If it has restore points from
// another time, it cannot end them, and so no Scrub succeeds.
func Suspended(db store.Database, dir string) (store.Database, error) {
	return suspended{db, filepath.Join(dir, noteFile)}, Interrupt(dir)
}

// HasRestorePoints reports whether a data directory that is not being backed up may have some from another time.
func HasRestorePoints(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, noteFile))
	return !errors.Is(err, fs.ErrNotExist)
}

type suspended struct {
	store.Database
	notePath string
}

func (s suspended) Opener(namespace string) store.Opener {
	return wrap(s.Database.Opener(namespace), func(inner store.Store) store.Store { return suspendedStore{inner, s.notePath} })
}

type suspendedStore struct {
	store.Store
	notePath string
}

func (s suspendedStore) Scrub(ctx context.Context) error {
	if err := s.Store.Scrub(ctx); err != nil {
		return err
	}
	if _, err := os.Stat(s.notePath); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fmt.Errorf("restore points in an archive may still hold the data, and continuous backup is off: turn it on, or delete them yourself and then remove %s", s.notePath)
}
