package postgres

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"waybill/internal/store"
)

// Group is a main database, which holds the membership and most namespaces, and the databases of the
// namespaces that have their own. Those are opened on first use, so one that is down stops
// only its namespace.
type Group struct {
	Main *DB
	opts Options
	urls map[string]string // by namespace

	mu     sync.Mutex
	opened map[string]*DB // by URL; nil once the group is closed
}

var _ store.Database = (*Group)(nil)

// OpenGroup opens the main database. namespaceURLs holds the others, by namespace.
func OpenGroup(ctx context.Context, mainURL string, namespaceURLs map[string]string, opts Options) (*Group, error) {
	main, err := Open(ctx, mainURL, opts)
	if err != nil {
		return nil, err
	}
	return &Group{Main: main, opts: opts, urls: namespaceURLs, opened: map[string]*DB{mainURL: main}}, nil
}

// For returns the database of a namespace.
func (g *Group) For(ctx context.Context, namespace string) (*DB, error) {
	url, separate := g.urls[namespace]
	if !separate {
		return g.Main, nil
	}
	g.mu.Lock()
	db := g.opened[url]
	g.mu.Unlock()
	if db != nil {
		return db, nil
	}
	db, err := Open(ctx, url, g.opts)
	if err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened == nil {
		_ = db.Close()
		return nil, store.ErrClosed
	}
	if first := g.opened[url]; first != nil {
		return first, db.Close()
	}
	g.opened[url] = db
	return db, nil
}

// databases lists those that are open, which is none once the group is closed.
func (g *Group) databases() []*DB {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.opened))
}

// Separate lists the namespaces that have a database of their own.
func (g *Group) Separate() []string { return slices.Sorted(maps.Keys(g.urls)) }

func (g *Group) Opener(namespace string) store.Opener {
	return func(ctx context.Context) (store.Store, error) {
		db, err := g.For(ctx, namespace)
		if err != nil {
			return nil, err
		}
		return db.Opener(namespace)(ctx)
	}
}

func (g *Group) Snapshot(ctx context.Context, namespace string) (store.Store, error) {
	db, err := g.For(ctx, namespace)
	if err != nil {
		return nil, err
	}
	return db.Snapshot(ctx, namespace)
}

// Namespaces leaves out the rows that a namespace left behind in a database it no longer uses.
func (g *Group) Namespaces() ([]string, error) {
	names, err := g.Main.Namespaces()
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return g.urls[name] != "" })
	for name := range g.urls {
		var there []string
		db, err := g.For(g.Main.life, name)
		if err == nil {
			there, err = db.Namespaces()
		}
		if err != nil && !errors.Is(err, ErrNoStore) {
			return nil, err
		}
		if slices.Contains(there, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

func (g *Group) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, db := range g.opened {
		_ = db.Close() // it has no error to give
	}
	g.opened = nil
	return nil
}
