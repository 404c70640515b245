package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"waybill/internal/store"
	"waybill/internal/store/backup"
	"waybill/internal/store/continuous"
	"waybill/internal/store/pebble"
	"waybill/internal/store/postgres"
)

// OpenToRead opens the existing store that the settings name, with no server on top, and leaves its
// format as it is. A data directory must not be in use; a PostgreSQL store may be.
func OpenToRead(ctx context.Context, settings *Settings) (backup.Offline, error) {
	archive, err := settings.tierToRead(ctx)
	if err != nil {
		return backup.Offline{}, err
	}
	if settings.Store == "" {
		db, err := openDirectory(settings, pebble.Options{MustExist: true})
		if err != nil {
			return backup.Offline{}, err
		}
		return backup.Offline{Database: archive.Snapshots(db), Format: db.Format}, nil
	}
	databases, err := openDatabases(ctx, settings, postgres.Options{MustExist: true})
	if err != nil {
		return backup.Offline{}, err
	}
	return backup.Offline{Database: archive.Snapshots(databases.AsServed()), Format: databases.Format}, nil
}

// OpenToRestore opens or makes the store that the settings name, unless a server is using it or it
// holds the namespace only (any namespace, if that is empty).
func OpenToRestore(ctx context.Context, settings *Settings, only string) (store.Database, error) {
	// Opening it for writing upgrades it, which a restore that is refused must not do.
	err := requireVacant(ctx, settings, only)
	if err != nil && !errors.Is(err, pebble.ErrNoStore) && !errors.Is(err, postgres.ErrNoStore) {
		return nil, err
	}
	if settings.Store == "" {
		if err := continuous.Interrupt(cmp.Or(settings.Data, DefaultData)); err != nil {
			return nil, err
		}
		return openDirectory(settings, pebble.Options{})
	}
	return openDatabases(ctx, settings, postgres.Options{})
}

func requireVacant(ctx context.Context, settings *Settings, only string) error {
	if settings.Store == "" {
		db, err := openDirectory(settings, pebble.Options{MustExist: true})
		if err != nil {
			return err
		}
		return errors.Join(backup.RequireEmpty(ctx, db, only), db.Close())
	}
	databases, err := openDatabases(ctx, settings, postgres.Options{MustExist: true})
	if err != nil {
		return err
	}
	defer databases.Close()
	if err := requireNoNodes(ctx, databases.Main); err != nil {
		return err
	}
	return backup.RequireEmpty(ctx, databases, only)
}

func openDirectory(settings *Settings, opts pebble.Options) (*pebble.DB, error) {
	return pebble.Open(cmp.Or(settings.Data, DefaultData), opts)
}

func requireNoNodes(ctx context.Context, db *postgres.DB) error {
	membership, err := db.OpenMembership()
	if err != nil {
		return err
	}
	defer membership.Close()
	members, _, err := membership.Read(ctx)
	for _, m := range members {
		if !m.Expired {
			return fmt.Errorf("node %s is running on %s: stop every node first", m.Name, db)
		}
	}
	return err
}
