package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"waybill/internal/base/lists"
	"waybill/internal/store"
)

const (
	restoreBatchBytes = 4 << 20
	restoreBatchRows  = 8192
)

var (
	// ErrNotEmpty means a restore would have mixed two histories.
	ErrNotEmpty = errors.New("the target is not empty")
	// ErrInterrupted means a restore into the namespace did not finish.
	ErrInterrupted = errors.New("a restore into it was interrupted: run the restore again")
)

// unfinishedKey is in a namespace from the first commit of a restore to the last. No one
// transaction could hold a whole backup, and half of one must never be served.
var unfinishedKey = []byte("\x00restoring")

// RequireWhole gives ErrInterrupted for a store that holds part of a backup.
func RequireWhole(ctx context.Context, s store.Store) error {
	values, err := s.Get(ctx, unfinishedKey)
	if err == nil && values[0] != nil {
		return ErrInterrupted
	}
	return err
}

// Guard makes an opener refuse what RequireWhole does.
func Guard(open store.Opener) store.Opener {
	return func(ctx context.Context) (store.Store, error) {
		s, err := open(ctx)
		if err != nil {
			return nil, err
		}
		if err := RequireWhole(ctx, s); err != nil {
			return nil, errors.Join(err, s.Close())
		}
		return s, nil
	}
}

// Restore writes a backup into db, given the manifest from a Verify of the same bytes. db must
// hold nothing but what an interrupted restore left. If only names a namespace, the others are
// neither restored nor required to be empty. It returns what it restored.
func Restore(ctx context.Context, db store.Database, r io.Reader, verified Manifest, only string) (Manifest, error) {
	names := lists.Map(verified.Namespaces, func(namespace Namespace) string { return namespace.Name })
	names, err := narrow(names, only)
	if err != nil {
		return Manifest{}, err
	}
	loader := loader{stores: map[string]store.Store{}}
	defer loader.close()
	if err := loader.start(ctx, db, only); err != nil {
		return Manifest{}, err
	}
	for _, name := range names {
		if err := loader.begin(ctx, db, name); err != nil {
			return Manifest{}, err
		}
	}
	restored, err := read(r, func(namespace string, row store.Row) error { return loader.add(ctx, namespace, row) })
	if err != nil {
		return Manifest{}, err
	}
	if !slices.Equal(restored.Namespaces, verified.Namespaces) {
		return Manifest{}, damaged("it changed while it was being read")
	}
	restored.Namespaces = slices.DeleteFunc(restored.Namespaces, func(n Namespace) bool { return loader.stores[n.Name] == nil })
	return restored, loader.finish(ctx)
}

// RequireEmpty gives ErrNotEmpty for a database that Restore would refuse.
// It looks through snapshots, since opening a namespace would depose its owner.
func RequireEmpty(ctx context.Context, db store.Database, only string) error {
	names, err := db.Namespaces()
	if err != nil {
		return err
	}
	for _, name := range names {
		if only != "" && name != only {
			continue
		}
		snapshot, err := db.Snapshot(ctx, name)
		if err != nil {
			return err
		}
		first, err := snapshot.Scan(ctx, store.Range{MaxRows: 1})
		if err == nil {
			err = RequireWhole(ctx, snapshot)
		}
		_ = snapshot.Close()
		if err == nil && len(first) > 0 {
			return fmt.Errorf("%w: it holds %s", ErrNotEmpty, Describe(name))
		} else if err != nil && !errors.Is(err, ErrInterrupted) {
			return err
		}
	}
	return nil
}

// Describe names a namespace in a message. The global one has no name that a person knows.
func Describe(namespace string) string {
	if namespace == store.GlobalNamespace {
		return "a server's stored settings"
	}
	return fmt.Sprintf("namespace %q", namespace)
}

// loader gathers rows into commits.
type loader struct {
	stores map[string]store.Store

	current    store.Store
	batch      store.Batch
	batchBytes int
}

// MarkUnfinished keeps a server from starting on a database that a whole restore is about to fill.
func MarkUnfinished(ctx context.Context, db store.Database) error {
	l := loader{stores: map[string]store.Store{}}
	defer l.close()
	if err := l.start(ctx, db, ""); err != nil {
		return err
	}
	return l.begin(ctx, db, store.GlobalNamespace)
}

// start takes over what an interrupted restore left, which may be namespaces that this one lacks.
func (l *loader) start(ctx context.Context, db store.Database, only string) error {
	if err := RequireEmpty(ctx, db, only); err != nil || only != "" {
		return err
	}
	names, err := db.Namespaces()
	for i := 0; i < len(names) && err == nil; i++ {
		err = l.begin(ctx, db, names[i])
	}
	return err
}

// begin leaves the namespace with nothing in it but the mark, unless it has been begun.
func (l *loader) begin(ctx context.Context, db store.Database, name string) error {
	if l.stores[name] != nil {
		return nil
	}
	s, err := db.Opener(name)(ctx)
	if err != nil {
		return err
	}
	l.stores[name] = s
	last, err := s.Scan(ctx, store.Range{Reverse: true, MaxRows: 1})
	if err != nil {
		return err
	}
	var batch store.Batch
	if len(last) > 0 {
		batch.DeleteRange(nil, append(bytes.Clone(last[0].Key), 0))
	}
	batch.Set(unfinishedKey, nil)
	return s.Commit(ctx, &batch)
}

func (l *loader) add(ctx context.Context, namespace string, row store.Row) error {
	s := l.stores[namespace]
	if s == nil {
		return ctx.Err()
	}
	if s != l.current || l.batchBytes >= restoreBatchBytes || len(l.batch.Writes) >= restoreBatchRows {
		if err := l.flush(ctx); err != nil {
			return err
		}
	}
	l.current = s
	l.batch.Set(row.Key, row.Value)
	l.batchBytes += len(row.Value)
	return nil
}

func (l *loader) flush(ctx context.Context) error {
	batch := l.batch
	l.batch, l.batchBytes = store.Batch{}, 0
	if batch.Empty() {
		return nil
	}
	return l.current.Commit(ctx, &batch)
}

func (l *loader) finish(ctx context.Context) error {
	if err := l.flush(ctx); err != nil {
		return err
	}
	var unmark store.Batch
	unmark.Delete(unfinishedKey)
	// A namespace that is unmarked would stop a second try, so Ctrl-C no longer counts.
	for _, s := range l.stores {
		if err := s.Commit(context.WithoutCancel(ctx), &unmark); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) close() {
	for _, s := range l.stores {
		_ = s.Close() // every commit has already been reported
	}
}
