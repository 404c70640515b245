package tier

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"waybill/internal/store"
)

// Snapshots returns db with snapshots that show each namespace as if it had no archive, so that what is copied
// from one is self-contained. If a is nil, reading an archived row gives ErrNoArchive.
func (a *Archive) Snapshots(db store.Database) store.Database { return snapshots{db, a} }

// HasSnapshots reports whether one is open, in any process, and so may read any object that the store has ever needed.
func (a *Archive) HasSnapshots() bool {
	return a.snapshots.Load() > 0 || a.SnapshotsElsewhere != nil && a.SnapshotsElsewhere()
}

type snapshots struct {
	store.Database
	archive *Archive
}

func (db snapshots) Snapshot(ctx context.Context, namespace string) (store.Store, error) {
	release := func() {}
	if a := db.archive; a != nil {
		a.snapshots.Add(1)
		release = sync.OnceFunc(func() { a.snapshots.Add(-1) })
	}
	inner, err := db.Database.Snapshot(ctx, namespace)
	if err != nil {
		release()
		return nil, err
	}
	r, err := newReader(ctx, db.archive, inner)
	if err != nil {
		release()
		return nil, errors.Join(fmt.Errorf("read the archive's rows: %w", err), inner.Close())
	}
	r.patient = true
	return snapshot{r, release}, nil
}

type snapshot struct {
	*reader
	release func()
}

func (s snapshot) Close() error {
	s.release()
	return s.reader.Close()
}

// Scan leaves out the tier's own rows.
func (s snapshot) Scan(ctx context.Context, span store.Range) ([]store.Row, error) {
	own := under(ownPrefix)
	for {
		found, err := s.reader.Scan(ctx, span)
		if len(found) > 0 && own.has(found[0].Key) {
			if span.Reverse {
				span.To = []byte(own.from)
			} else {
				span.From = []byte(own.to)
			}
			continue
		}
		for i := range found {
			if own.has(found[i].Key) {
				return found[:i], nil
			}
		}
		return found, err
	}
}
