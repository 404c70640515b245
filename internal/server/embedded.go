package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"waybill/internal/broker"
	"waybill/internal/store"
	"waybill/internal/store/backup"
	"waybill/internal/store/pebble"
	"waybill/internal/store/tier"
)

// embedded serves every namespace of a data directory.
type embedded struct {
	*broker.Registry
	db        *pebble.DB
	tier      *tier.Archive
	dir       string
	diskShort func() bool
	// rows is db as every commit must reach it, so that continuous backup sees them all.
	rows       store.Database
	stopBackup func()
}

func (s *Server) openEmbedded(ctx context.Context) (storage, error) {
	dir := cmp.Or(s.Settings.Data, DefaultData)
	db, err := pebble.Open(dir, pebble.Options{MemTableBytes: int(s.memory.shares.writeBuffer), Logger: s.Logger, OnFatal: s.Fail})
	if errors.Is(err, store.ErrCorrupt) || errors.Is(err, store.ErrNewerFormat) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: choose another directory with --data", err)
	}
	if s.tier != nil {
		if s.tier.StoreID, err = db.Identity(); err == nil {
			err = s.requireOwnArchive(ctx, db)
		}
		if err != nil {
			return nil, errors.Join(err, db.Close())
		}
		s.relieveDisk(db.DiskSpace, db.WantSpace)
	}
	rows, err := s.startBackup(db, dir)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	options := s.brokerOptions()
	options.DiskShort = s.watchDisk(db.DiskSpace, db.WantSpace)
	opener := func(namespace string) store.Opener { return backup.Guard(rows.Opener(namespace)) }
	registry := broker.NewRegistry(opener, options, func(ns *broker.Namespace) { broker.Shared[runningWorkers](ns).stop = s.startWorkers(ns) })
	registry.BeforeDelete = func(ns *broker.Namespace) { broker.Shared[runningWorkers](ns).stop() }
	registry.PrepareStandIn = s.createSystemTopic
	return &embedded{Registry: registry, db: db, tier: s.tier, dir: dir, diskShort: options.DiskShort, rows: rows, stopBackup: s.stopBackup}, nil
}

// Start opens every stored namespace, since each may have pushes and timers due.
func (e *embedded) Start(ctx context.Context) error {
	names, err := e.db.Namespaces()
	if err != nil {
		return err
	}
	for _, name := range append(names, broker.DefaultNamespace) {
		if name == store.GlobalNamespace {
			continue
		}
		if _, err := e.Namespace(ctx, name); err != nil {
			return fmt.Errorf("open namespace %q: %w", name, err)
		}
	}
	return nil
}

func (e *embedded) Ready() error {
	for _, ns := range e.Namespaces() {
		if err := ns.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (e *embedded) Identity(context.Context) (string, error) { return e.db.Identity() }

func (e *embedded) StoreUp() bool { return e.Ready() == nil }

func (e *embedded) Close() error {
	err := e.Registry.Close()
	e.stopBackup()
	return errors.Join(err, e.db.Close())
}

// Database is the store under the namespaces.
func (e *embedded) Database() store.Database { return e.tier.Snapshots(e.rows) }
